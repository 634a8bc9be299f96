package integration

import (
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// limitUsers has ann and bob, both with the password "right".
const limitUsers = `basic_auth {
	ann $2a$04$BtHp419hNgXT1Z8K8MtZXerreW5I6w3P/UZoBPQC/0vvEqQGMLG0G
	bob $2a$04$BtHp419hNgXT1Z8K8MtZXerreW5I6w3P/UZoBPQC/0vvEqQGMLG0G
}`

func limitSignIn(credentials string) ct.Option {
	return ct.Header("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(credentials)))
}

func TestRateLimitKeyAttributes(t *testing.T) {
	t.Parallel()
	type request struct {
		suffix  string
		options []ct.Option
	}
	with := func(options ...ct.Option) request { return request{options: options} }
	from := func(address string) request { return with(ct.From(address)) }
	header := func(name, value string) request { return with(ct.Header(name, value)) }
	at := func(suffix string) request { return request{suffix: suffix} }
	cases := map[string]struct {
		options            string
		first, same, other request
	}{
		"v4":     {"", from("192.0.2.1"), from("::ffff:192.0.2.1"), from("192.0.2.2")},
		"v6":     {"", from("2001:db8::1"), from("2001:db8::ffff:0:0:2"), from("2001:db8:0:1::1")},
		"net4":   {"ipv4_prefix 24", from("192.0.2.1"), from("192.0.2.255"), from("192.0.3.1")},
		"net6":   {"ipv6_prefix 48", from("2001:db8::1"), from("2001:db8:0:ffff::1"), from("2001:db8:1::1")},
		"forged": {"", with(ct.Via("127.0.0.2")), with(ct.Via("127.0.0.2"), ct.From("192.0.2.9")), with(ct.Via("127.0.0.3"))},
		"host":   {"key host", header("Host", "a.test"), header("Host", "A.Test:81"), header("Host", "b.test")},
		"method": {"key method", with(), from("192.0.2.1"), with(ct.Method("PUT"))},
		"path":   {"key path", at("/a"), at("//b/../%61?x"), at("/b")},
		"query":  {"key query", at("?a=1"), at("/x?a=1"), at("?a=2")},
		"param":  {"key query:id", at("?id=a"), at("?x=1&id=%61&id=a"), at("?id=b")},
		"header": {"key header:x-key", header("X-Key", "a"), with(ct.Header("X-Key", "a"), ct.Header("X-Key", "a")), header("X-Key", "A")},
		"cookie": {"key cookie:id", header("Cookie", "id=a"), header("Cookie", `x=1; id="a"`), header("Cookie", "xid=a; id=b")},
		"holder": {"key {query.id}", at("?id=a"), at("?id=a&x"), at("?id=b")},
		"pair":   {"key query:a query:b", at("?a=ab&b=c"), at("?b=c&a=ab"), at("?a=a&b=bc")},
		"five":   {"key client_ip host method path query", at("?a"), at("?a"), at("?b")},
		"either": {"key header:Authorization|client_ip", header("Authorization", "127.0.0.1"), with(ct.Header("Authorization", "127.0.0.1"), ct.From("192.0.2.1")), with()},
		"twins":  {"key query:a|query:b", at("?a=1"), at("?a=1&b=2"), at("?b=1")},
		"shared": {"key query:id\nmissing_key shared", with(), from("192.0.2.1"), at("?id=missing")},
	}
	directives := limitOn("everyone", "1/h", "key none")
	for name, tc := range cases {
		directives += limitOn(name, "1/h", tc.options)
	}
	c := ct.Start(t, ct.Site("", directives))
	for name, tc := range cases {
		c.Want(200, "/"+name+tc.first.suffix, tc.first.options...)
		c.Want(429, "/"+name+tc.same.suffix, tc.same.options...)
		limitWantLeft(t, c, 1, "/"+name+tc.other.suffix, tc.other.options...)
	}
	c.Want(200, "/everyone", ct.From("192.0.2.1"))
	c.Want(429, "/everyone", ct.From("2001:db8::1"))
	c.WantLoadError(ct.Site("", limitOn("six", "1/h", "key client_ip host method path query cookie:a")), "limit of 5")

	c.Reload(`{"apps": {"http": {"servers": {"main": {"listen": ["127.0.0.1:$PORT"],
		"routes": [{"handle": [{"handler": "rate_limit", "rate": "1/h", "keys": []}]}]}}}}}`)
	c.Want(200, "/", ct.Via("127.0.0.2"))
	c.Want(429, "/", ct.Via("127.0.0.3"))
}

func TestRateLimitMissingKeyWarnsOnce(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("", limitOn("absent", "1/h", "key header:Token", "missing_key exempt")+limitOn("typo", "25/h", "key {no.such.thing}")+
		limitOn("early", "25/h", "key {http.auth.user.id}")+`
		route /late {
			`+limitUsers+`
			rate_limit 2/h {
				key {http.auth.user.id}
			}
		}`))
	for range 25 {
		for _, path := range []string{"/absent", "/typo", "/early"} {
			c.Want(200, path)
		}
	}
	c.WantDecisions(25, "policy=absent", "result=exempt")
	c.WantMetric(0, limitKeysMetric, "policy=absent")
	c.WantLogs(1, "has been missing", "header:Token")
	c.WantLogs(1, "has been missing", "http.auth.user.id")
	c.WantLogs(1, "does not know this placeholder", "no.such.thing")

	limitWantLeft(t, c, 2, "/late", limitSignIn("ann:right"))
	limitWantLeft(t, c, 2, "/late", limitSignIn("bob:right"))
}

func TestRateLimitBodyKeys(t *testing.T) {
	t.Parallel()
	backend := startLimitBackend(t)
	c := ct.Start(t, backend.site("", limitOn("form", "3/h", "key form:email")+limitOn("json", "2/h", "key json:user.email")+
		limitOn("small", "9/h", "key form:email", "max_body 16B")))
	const jsonType, multipartType = "application/json", "multipart/form-data; boundary=B"
	const field = "--B\r\nContent-Disposition: form-data; name=email\r\n\r\nann@x.test\r\n"
	padding := strings.Repeat("x", 64<<10)
	for _, tc := range []struct {
		status                  int
		path, contentType, body string
	}{
		{200, "/form", limitFormType, "email=ann%40x.test"},
		{200, "/form", limitFormType, padding[:60_000] + "&email=+ANN@X.test+"},
		{200, "/form", multipartType, field + "--B--\r\n"},
		{429, "/form", limitFormType, "email=Ann@x.test"},
		{200, "/form", limitFormType, "email=bob@x.test"},
		{413, "/form", limitFormType, padding + "&email=ann@x.test"},
		{400, "/form", limitFormType, "email=new@x.test&email=ann@x.test"},
		{400, "/form?email=ann@x.test", limitFormType, "email=new@x.test"},
		{400, "/form", multipartType, field + field + "--B--\r\n"},
		{200, "/json", jsonType, `{"user": {"email": "Straße@x.test"}}`},
		{200, "/json", "text/plain", `{"n": [1], "user": {"email": " STRASSE@x.test"}}`},
		{429, "/json", jsonType, `{"user": {"email": "\u0073trasse@x.test"}}`},
		{400, "/json", jsonType, `{"user": {"email": "new", "email": "strasse@x.test"}}`},
		{413, "/json", jsonType, `{"pad": "` + padding + `", "user": {"email": "strasse@x.test"}}`},
		{200, "/small", limitFormType, "email=0123456789"},
		{413, "/small", limitFormType, "email=0123456789a"},
	} {
		calls := backend.calls.Load()
		response := c.Want(tc.status, tc.path, ct.Post(tc.contentType, tc.body))
		if served := tc.status == 200; served != (backend.calls.Load() > calls) || served && response.Body != tc.body {
			t.Errorf("%s with %.60q: the backend echoed %.60q", tc.path, tc.body, response.Body)
		}
	}
	chunked := limitSend(t, c, "127.0.0.1", "POST /small HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n11\r\nemail=0123456789a\r\n0\r\n\r\n")
	if status := limitStatus(chunked); status != 413 {
		t.Errorf("a chunked body over max_body got %d", status)
	}
}

// Counted from its headers, a request that holds back its body would leave the
// window before it had reached the upstream.
func TestRateLimitCountsASlowBodyFromItsEnd(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, startLimitBackend(t).site("", limitOn("login", "1/h", "key form:email", "algorithm sliding_log")))
	const body, proceed = "email=ann", "HTTP/1.1 100 Continue\r\n\r\n"
	slow := limitSend(t, c, "127.0.0.1", "POST /login HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n")
	if _, err := io.ReadFull(slow, make([]byte, len(proceed))); err != nil {
		t.Fatal(err)
	}
	time.Sleep(1100 * time.Millisecond) // Retry-After has whole seconds
	sent := time.Now()
	if _, err := io.WriteString(slow, body); err != nil || limitStatus(slow) == 0 {
		t.Fatalf("the slow request got no answer (error: %v)", err)
	}
	refusal := c.Want(429, "/login", ct.Post(limitFormType, body))
	if wait, _ := time.ParseDuration(refusal.Header.Get("Retry-After") + "s"); wait < time.Hour-time.Since(sent) {
		t.Errorf("the wait is %v, which is less than an hour from the body", wait)
	}
}

func TestRateLimitBodyKeysOnEveryHTTPVersion(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, "https://localhost:$PORT {\n"+limitOn("login", "3/h", "key form:user[email]", "max_body 64B", "count_status 401")+
		"reverse_proxy "+startLimitBackend(t).address+"\n}")
	const target = "https://127.0.0.1:$PORT/login?status=401"
	host, versions := ct.Header("Host", "localhost"), httpVersions(t, "127.0.0.1")
	ct.Eventually(t, "the certificate", func() bool {
		_, err := c.Try(target, host, ct.Using(versions["HTTP/1.1"]))
		return err == nil
	})
	for version, post := range map[string][2]string{
		"HTTP/1.1": {limitFormType + "; charset=ISO-8859-1", "user%5Bemail%5D=ann"},
		"HTTP/2.0": {"application/json", `{"user": {"email": "Ann"}}`},
		"HTTP/3.0": {"text/plain", `{"user": {"email": "\ufeffann\u0000"}}`},
	} {
		using := ct.Using(undeclaredLength{versions[version]})
		c.Want(413, target, host, using, ct.Post(post[0], post[1]+strings.Repeat(" ", 64)))
		if echo := c.Want(401, target, host, using, ct.Post(post[0], post[1])).Body; echo != post[1] {
			t.Errorf("%s: the backend echoed %q", version, echo)
		}
	}
	c.Want(429, target, host, ct.Using(versions["HTTP/2.0"]), ct.Post(limitFormType, "user[email]=ann"))
}

// undeclaredLength sends bodies as streams.
type undeclaredLength struct{ http.RoundTripper }

func (u undeclaredLength) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.ContentLength = -1
	return u.RoundTripper.RoundTrip(r)
}
