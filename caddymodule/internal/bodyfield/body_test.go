package bodyfield

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/caddyguard/caddy-guard/engine"
)

const (
	maxBody       = 512
	jsonType      = "application/json"
	withBoundary  = multipartType + "; boundary=B"
	lastBoundary  = "--B--\r\n"
	emailAsAQuery = "/?email=ann"
)

// post returns a request whose length is not declared, as a chunked one's is not.
func post(target, contentType, body string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, target, iotest.HalfReader(strings.NewReader(body)))
	r.Header.Set("Content-Type", contentType)
	return r
}

func part(name, value string) string {
	return "--B\r\nContent-Disposition: form-data; name=\"" + name + "\"\r\n\r\n" + value + "\r\n"
}

// emailPart is a whole multipart body of one field with more headers.
func emailPart(headers, value string) string {
	return strings.Replace(part("email", value), "\r\n", "\r\n"+headers+"\r\n", 1) + lastBoundary
}

func wantIntact(t *testing.T, r *http.Request, want string) {
	t.Helper()
	if got, err := io.ReadAll(r.Body); string(got) != want || err != nil {
		t.Errorf("the upstream reads %q, %v; want %q", got, err, want)
	}
}

func TestForm(t *testing.T) {
	for _, tc := range []struct {
		name, target, contentType, body, want string
		err                                   error
	}{
		{"urlencoded", "/", urlencodedType, "a=1&email=ann%40x+y&b=2", "ann@x y", nil},
		{"escape at the end", "/", urlencodedType, "email=an%6e", "ann", nil},
		{"stray percent", "/", urlencodedType, "a=%zz&email=100%", "100%", nil},
		{"escaped name", "/", urlencodedType, "%65mail=ann", "ann", nil},
		{"array form", "/", urlencodedType, "Email[]=ann", "ann", nil},
		{"no content type", "/", "", "email=ann", "ann", nil},
		{"absent", "/", urlencodedType, "emails=ann", "", nil},
		{"empty body", "/", urlencodedType, "", "", nil},
		{"as JSON", "/", jsonType, `{"email":"ann"}`, "ann", nil},
		{"as JSON of another type", "/", "text/plain", `{"email":"ann"}`, "ann", nil},
		{"as JSON with a link", "/", jsonType, `{"email":"ann","next":"/?a&email=bob"}`, "ann", nil},
		{"both a form and JSON", "/", urlencodedType + "; a=json", `{"email":"ann","a":"&email=bob&"}`, "", engine.ErrRepeatedField},
		{"starts like JSON", "/", urlencodedType, "[a]=1&email=ann", "ann", nil},
		{"JSON hidden behind a form", "/", "text/plain", `{"email":["ann"],"a":"&email=bob&"}`, "", engine.ErrUnreadableBody},
		{"legacy charset", "/", urlencodedType + `; Charset="Windows-1252"`, "email=ann", "ann", nil},
		{"charset that respells ASCII", "/", urlencodedType + "; charset=utf-8; charset=utf-7", "email=ann", "", engine.ErrUnreadableBody},
		{"in the query", emailAsAQuery, urlencodedType, "a=1", "ann", nil},
		{"query agrees", emailAsAQuery, urlencodedType, "email=Ann", "Ann", nil},
		{"query disagrees", emailAsAQuery, urlencodedType, "email=bob", "", engine.ErrRepeatedField},
		{"repeated", "/", urlencodedType, "email=ann&EMAIL=bob", "", engine.ErrRepeatedField},
		{"largest", "/", urlencodedType, "email=ann&" + strings.Repeat("x", maxBody-10), "ann", nil},
		{"padded", "/", urlencodedType, "email=ann&" + strings.Repeat("x", maxBody-9), "", engine.ErrBodyTooLarge},
		{"multipart", "/", withBoundary, part("a", "1") + part("email", "ann") + lastBoundary, "ann", nil},
		{"multipart repeated", "/", withBoundary, part("email", "ann") + part("email", "bob") + lastBoundary, "", engine.ErrRepeatedField},
		{"multipart as Java sends it", "/", withBoundary, emailPart("Content-Type: text/plain; charset=UTF-8\r\nContent-Transfer-Encoding: 8bit", "ann"), "ann", nil},
		{"multipart in base64", "/", withBoundary, emailPart("Content-Transfer-Encoding: base64", "YW5u"), "", engine.ErrUnreadableBody},
		{"multipart in UTF-16", "/", withBoundary, emailPart("Content-Type: text/plain; charset=utf-16le", "a\x00n\x00n\x00"), "", engine.ErrUnreadableBody},
		{"multipart cut short", "/", withBoundary, part("email", "ann"), "", engine.ErrUnreadableBody},
		{"multipart without a boundary", "/", multipartType, part("email", "ann") + lastBoundary, "", engine.ErrUnreadableBody},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r := post(tc.target, tc.contentType, tc.body)
			if got, err := Form(r, "email", maxBody); got != tc.want || !errors.Is(err, tc.err) {
				t.Errorf("got %q, %v; want %q, %v", got, err, tc.want, tc.err)
			}
			wantIntact(t, r, tc.body)
		})
	}
}

func TestFormNamesAsFrameworksReadThem(t *testing.T) {
	for _, tc := range []struct{ name, contentType, body string }{
		{"user_email", urlencodedType, "user.email=ann"},
		{"user_email", urlencodedType, "user+email=ann"},
		{"user_email", urlencodedType, "user[email=ann"},
		{"email", urlencodedType, "email%00x=ann"},
		{"user.email", urlencodedType, "user.email=ann"},
		{"user[email]", urlencodedType, "user%5Bemail%5D=ann&user[name]=bob"},
		{"user[email]", jsonType, `{"user":{"email":"ann"}}`},
		{"user[email]", jsonType, `{"user[email]":"ann"}`},
	} {
		if got, err := Form(post("/", tc.contentType, tc.body), tc.name, maxBody); got != "ann" || err != nil {
			t.Errorf("%s of %q: got %q, %v", tc.name, tc.body, got, err)
		}
	}
}

func TestWebSocketStreamIsNoBody(t *testing.T) {
	for name, open := range map[string]func(*http.Request){
		"HTTP/2": func(r *http.Request) { r.ProtoMajor, r.Header[":protocol"] = 2, []string{"websocket"} },
		"HTTP/3": func(r *http.Request) { r.ProtoMajor, r.Proto = 3, "websocket" },
	} {
		r := post("/", "", "")
		r.Method, r.Body = http.MethodConnect, io.NopCloser(iotest.ErrReader(errors.New("a read would wait for ever")))
		open(r)
		if got, err := Form(r, "email", maxBody); got != "" || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestJSON(t *testing.T) {
	for _, tc := range []struct {
		path, body, want string
		err              error
	}{
		{"user.email", `{"a":[{"email":1}],"user":{"email":"\u0061nn"}}`, "ann", nil},
		{"user.email", "\xef\xbb\xbf {\"USER\":{\"\\u0065mail\":\"ann\"}} trailing", "ann", nil},
		{"to.1", `{"to":["ann","bob"]}`, "bob", nil},
		{"id", `{"id":0.7e1}`, "7", nil},
		{"id", `{"id":12345678901234567890123}`, "12345678901234567890123", nil},
		{"id", `{"id":true}`, "true", nil},
		{"id", `{"id":null}`, "", nil},
		{"user.email", `{"user":"ann"}`, "", nil},
		{"id", `"id"`, "", nil},
		{"id", `{"id":1,"Id":2}`, "", engine.ErrRepeatedField},
		{"user.email", `{"user":{"email":"ann"},"user":{}}`, "", engine.ErrRepeatedField},
		{"id", `{"id":["ann"]}`, "", engine.ErrUnreadableBody},
		{"id", `{"id":1,`, "", engine.ErrUnreadableBody},
		{"id", "\xff\xfe{\x00}\x00", "", engine.ErrUnreadableBody},
	} {
		r := post("/", jsonType, tc.body)
		if got, err := JSON(r, tc.path, maxBody); got != tc.want || !errors.Is(err, tc.err) {
			t.Errorf("%s of %q: got %q, %v; want %q, %v", tc.path, tc.body, got, err, tc.want, tc.err)
		}
		wantIntact(t, r, tc.body)
	}
}

func TestBodiesThatCannotBeInspected(t *testing.T) {
	for name, tc := range map[string]struct {
		spoil func(*http.Request)
		err   error
	}{
		"compressed":        {func(r *http.Request) { r.Header.Set("Content-Encoding", "gzip") }, engine.ErrUnreadableBody},
		"compressed second": {func(r *http.Request) { r.Header["Content-Encoding"] = []string{"identity", "gzip"} }, engine.ErrUnreadableBody},
		"two content types": {func(r *http.Request) { r.Header.Add("Content-Type", withBoundary) }, engine.ErrUnreadableBody},
		"broken off":        {func(r *http.Request) { r.Body = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF)) }, engine.ErrUnreadableBody},
		"declared too long": {func(r *http.Request) { r.ContentLength = maxBody + 1 }, engine.ErrBodyTooLarge},
		"capped earlier":    {func(r *http.Request) { r.Body = http.MaxBytesReader(nil, r.Body, 3) }, engine.ErrBodyTooLarge},
	} {
		r := post("/", urlencodedType, "email=ann")
		tc.spoil(r)
		if _, err := Form(r, "email", maxBody); !errors.Is(err, tc.err) || Filled(r, "email", maxBody) {
			t.Errorf("%s: got %v, want %v and nothing filled", name, err, tc.err)
		}
	}
}

func TestReadersWithDifferentCapsShareOneBody(t *testing.T) {
	body := strings.Repeat("x", 100) + "&email=ann"
	r := post("/", urlencodedType, body)
	for _, limit := range []int64{10, maxBody, 10, maxBody} {
		if got, err := Form(r, "email", limit); (got == "ann") != (limit == maxBody) {
			t.Errorf("with a cap of %d: %q, %v", limit, got, err)
		}
	}
	wantIntact(t, r, body)
}

func TestFilled(t *testing.T) {
	for _, tc := range []struct {
		contentType, body string
		want              bool
	}{
		{urlencodedType, "site=&site=x", true},
		{urlencodedType, "site=+", false},
		{withBoundary, part("site", "x") + lastBoundary, true},
		{jsonType, `{"site":"x"}`, true},
		{jsonType, `{"site":false}`, false},
		{"Application/vnd.api+JSON ; charset=utf-8", `{"site":"x"}`, true},
		{"text/plain", "site=x", false},
	} {
		r := post("/", tc.contentType, tc.body)
		if got := Filled(r, "site", maxBody); got != tc.want {
			t.Errorf("%s %q: got %t", tc.contentType, tc.body, got)
		}
		wantIntact(t, r, tc.body)
	}
}

func TestFilledReadsNoStream(t *testing.T) {
	for _, subtype := range []string{"x-ndjson", "jsonl", "json-seq", "stream+json", "connect+json", "grpc+json", "grpc-web+json"} {
		r := post("/", "application/"+subtype, `{"site":"x"}`)
		if body := r.Body; Filled(r, "site", maxBody) || r.Body != body {
			t.Errorf("a body of type %s was read", subtype)
		}
	}
}

// FuzzBodyKeys checks that an upstream written in Go never reads a value other
// than the one that was counted, unless the request was refused.
func FuzzBodyKeys(f *testing.F) {
	f.Add(uint8(0), "a=%zz&email=ann%40x")
	f.Add(uint8(1), part("a", "1")+part("email", "ann")+lastBoundary)
	f.Add(uint8(2), `{"a":[1,{}],"Email":"\u0061nn"}`)
	f.Fuzz(func(t *testing.T, kind uint8, body string) {
		contentType := []string{urlencodedType, withBoundary, jsonType}[kind%3]
		r := post("/", contentType, body)
		counted, err := Form(r, "email", maxBody)
		wantIntact(t, r, body)

		var upstream struct{ Email string }
		switch contentType {
		case urlencodedType:
			// net/url skips the pairs that it cannot parse.
			values, _ := url.ParseQuery(body)
			upstream.Email = values.Get("email")
		case withBoundary:
			upstream.Email = post("/", contentType, body).PostFormValue("email")
		default:
			_ = json.NewDecoder(strings.NewReader(body)).Decode(&upstream)
		}
		if err == nil && upstream.Email != "" && upstream.Email != counted {
			t.Errorf("counted %q, but the upstream reads %q", counted, upstream.Email)
		}
	})
}
