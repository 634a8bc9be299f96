package resend

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"testing/iotest"
)

// unsealed leaves forms as they are. The engine's sealing is tested in a real Caddy.
type unsealed struct{}

func (unsealed) Seal(form []byte) []byte              { return form }
func (unsealed) Unseal(sealed []byte) ([]byte, error) { return sealed, nil }

func request(method string, body io.Reader, fields ...string) *http.Request {
	r := httptest.NewRequest(method, "/a?b", body)
	for i := 0; i < len(fields); i += 2 {
		r.Header.Add(fields[i], fields[i+1])
	}
	return r
}

func post(body io.Reader, fields ...string) *http.Request {
	return request(http.MethodPost, body, append(fields, "Content-Type", urlencoded)...)
}

func seen(r *http.Request) string {
	return strings.Join([]string{field(r, siteField), field(r, "Origin"), field(r, "Referer"), field(r, "Cookie")}, "|")
}

func memory(t *testing.T, client string) *Memory {
	m := MemoryFor(netip.MustParseAddr(client))
	t.Cleanup(m.Release)
	return m
}

func sendBack(t *testing.T, sealed []byte, fields ...string) *http.Request {
	t.Helper()
	r := post(iotest.HalfReader(strings.NewReader(Field+"="+encoding.EncodeToString(sealed))), fields...)
	if !IsSealed(r) {
		t.Fatal("the page's post was not recognised")
	}
	if _, err := memory(t, "192.0.2.1").Restore(r, unsealed{}); err != nil {
		t.Fatal(err)
	}
	return r
}

func TestABodyOfAnySizeUpToTheLimitComesBackUnchanged(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for _, size := range []int{0, 1, 4000, 4096, ownBytes, 300_001, MostForm - 1, MostForm, MostForm + 1} {
		body := make([]byte, size)
		_, _ = random.Read(body)
		// The second reader hides the length, as a proxy that sends chunks does.
		for _, reader := range []io.Reader{bytes.NewReader(body), iotest.DataErrReader(bytes.NewReader(body))} {
			r := request(http.MethodPost, reader, "Content-Type", "multipart/form-data; boundary=x")
			sealed, _ := memory(t, "192.0.2.1").Hold(r, unsealed{})
			if (sealed == nil) != (size > MostForm) {
				t.Fatalf("%d bytes were held as %d", size, len(sealed))
			}
			if sealed == nil {
				continue
			}
			r = sendBack(t, sealed, siteField, "")
			if got, _ := io.ReadAll(r.Body); !bytes.Equal(got, body) || r.ContentLength != int64(size) || field(r, "Content-Type") != "multipart/form-data; boundary=x" {
				t.Errorf("%d bytes came back as %d, with %v", size, len(got), r.Header)
			}
		}
	}
}

func TestABrokenUploadIsNotHeld(t *testing.T) {
	broken := io.MultiReader(strings.NewReader("a=b"), iotest.ErrReader(io.ErrUnexpectedEOF))
	if sealed, _ := memory(t, "192.0.2.1").Hold(post(broken), unsealed{}); sealed != nil {
		t.Error("half a form would be sent as the whole")
	}
}

func TestOtherBodiesAreLeftWhole(t *testing.T) {
	for _, body := range []string{"a=b", "caddy_guard_for", "caddy_guard_forms=1&and=a+long+rest", strings.Repeat("x", 100)} {
		r := post(iotest.OneByteReader(strings.NewReader(body)))
		if IsSealed(r) || iotest.TestReader(r.Body, []byte(body)) != nil {
			t.Errorf("%q was taken for a sealed form, or changed", body)
		}
	}
	r := post(iotest.TimeoutReader(iotest.OneByteReader(strings.NewReader("caddy_guard_form=x"))))
	sealed := IsSealed(r)
	if _, err := io.ReadAll(r.Body); sealed || !errors.Is(err, iotest.ErrTimeout) {
		t.Errorf("a failure while peeking became %v", err)
	}
}

func TestAFloodOfFormsLeavesRoomForOthers(t *testing.T) {
	large := make([]byte, MostForm)
	hold := func(client string, body []byte) bool {
		sealed, _ := memory(t, client).Hold(post(bytes.NewReader(body)), unsealed{})
		return sealed != nil
	}
	for hold("203.0.113.1", large) {
	}
	if !hold("192.0.2.1", large) {
		t.Error("one client has taken all the memory")
	}
	for i := 2; hold(fmt.Sprint("203.0.113.", i), large); i++ {
	}
	if lent := shared.Lent(); lent > sharedBytes || !hold("192.0.2.2", large[:20_000]) {
		t.Errorf("%d bytes are lent, or a comment found no room", lent)
	}
}

func TestAFormIsNeverMoreTrustedThanItWas(t *testing.T) {
	const own, other = "https://example.com", "https://other.test"
	hold := func(fields ...string) ([]byte, string) {
		sealed, ticket := memory(t, "192.0.2.1").Hold(post(strings.NewReader("a=b"), fields...), unsealed{})
		return sealed, string(ticket)
	}
	foreign, ticket := hold(siteField, "cross-site", "Origin", other, "Referer", other+"/", "Cookie", "none=1; twice=1")
	// Any client can have a form sealed that claims to be the site's own.
	claimed, _ := hold(siteField, "same-origin", "Origin", own, "Referer", own+"/form")
	plain, _ := hold("Origin", "http://example.com")
	for _, c := range []struct {
		sealed []byte
		fields []string
		want   string
	}{
		{foreign, []string{siteField, "same-origin", "Origin", own, "Cookie", "strict=1; none=2; twice=1; twice=2; caddy_guard_pass=p"}, "cross-site|" + other + "|" + other + "/|none=2; caddy_guard_pass=p"},
		{foreign, []string{siteField, "cross-site", "Origin", "null", "Cookie", "__Host-" + ticket}, "cross-site|" + other + "|" + other + "/|"},
		{foreign, []string{siteField, "cross-site", "Origin", "https://third.test"}, "cross-site|null||"},
		{foreign, []string{siteField, "same-site", "Cookie", ticket}, "cross-site|null||"},
		{claimed, []string{siteField, "cross-site", "Origin", other, "Cookie", "none=1"}, "cross-site|null||none=1"},
		{claimed, []string{siteField, "same-site", "Origin", "https://user.example.com"}, "same-site|null||"},
		{claimed, []string{siteField, "same-origin", "Origin", own, "Cookie", "strict=1"}, "same-origin|" + own + "|" + own + "/form|strict=1"},
		{plain, []string{"Origin", "http://other.test"}, "|null||"},
		{claimed, []string{"Origin", "http://other.test"}, "|null||"},
	} {
		if got := seen(sendBack(t, c.sealed, c.fields...)); got != c.want {
			t.Errorf("sent with %q, the upstream sees %q, want %q", c.fields, got, c.want)
		}
	}
}

func TestNotes(t *testing.T) {
	note := func(fields ...string) string {
		return string(AppendNote(nil, request(http.MethodGet, nil, fields...), "/a?b"))
	}
	foreign, own := note(siteField, "cross-site", "Referer", "https://other.test/", "Cookie", "lax=1"), note(siteField, "same-origin", "Referer", "https://example.com/x")
	elsewhere := string(AppendNote(nil, request(http.MethodGet, nil, siteField, "cross-site"), "/other"))
	for _, c := range []struct{ site, notes, want string }{
		{"same-origin", foreign, "cross-site||https://other.test/|lax=1"},
		{"same-origin", own, "same-origin||https://example.com/x|lax=1; strict=1"},
		{"same-origin", own + "; " + foreign + "; " + own, "cross-site||https://other.test/|lax=1"},
		{"same-origin", strings.Repeat(own+"; ", mostNotes) + foreign, "cross-site|||"},
		{"", own, "||https://example.com/x|lax=1; strict=1"},
		{"cross-site", own, "cross-site|||lax=1; strict=1"},
		{"same-origin", elsewhere, "same-origin|||lax=1; strict=1; " + elsewhere},
	} {
		r := request(http.MethodGet, nil, siteField, c.site, "Cookie", "lax=1; strict=1; "+c.notes)
		if RestoreNotes(r); seen(r) != c.want {
			t.Errorf("with %.60s the upstream sees %q, want %q", c.notes, seen(r), c.want)
		}
	}
	if long := note(siteField, "cross-site", "Referer", "https://other.test/"+strings.Repeat("a", 5000), "Cookie", strings.Repeat("a=b; ", 1000)); len(long) > 4000 {
		t.Errorf("no browser keeps a cookie of %d bytes", len(long))
	}
}

func TestASiblingHostsNoteCannotNameTheReferrer(t *testing.T) {
	const own = "https://example.com"
	note := string(AppendNote(nil, request(http.MethodGet, nil, siteField, "same-site", "Origin", own, "Referer", own+"/admin"), "/a?b"))
	for cookie, want := range map[string]string{note: "same-site|||", securePrefix + note: "same-site|" + own + "|" + own + "/admin|"} {
		r := request(http.MethodGet, nil, siteField, "same-site", "Referer", "https://user.example.com/", "Cookie", cookie)
		r.TLS = new(tls.ConnectionState)
		if RestoreNotes(r); seen(r) != want {
			t.Errorf("with %.30s the upstream sees %q, want %q", cookie, seen(r), want)
		}
	}
}

func FuzzTrace(f *testing.F) {
	f.Add((&trace{site: crossSite, withholds: true, cookies: []byte("abcd"), referer: "https://other.test/"}).appendTo(nil))
	f.Fuzz(func(t *testing.T, raw []byte) {
		parsed, _, ok := parseTrace(raw)
		if !ok {
			return
		}
		r := request(http.MethodGet, nil, siteField, "same-site", "Cookie", "a=b")
		parsed.restoreFields(r)
		parsed.withholdCookies(r)
		if siteOf(r) < sameSite || strings.ContainsAny(seen(r), "\r\n\x00") {
			t.Errorf("the upstream sees %q", seen(r))
		}
	})
}
