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
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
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

// hold returns the value of the page's field, or nil, and the ticket.
func hold(t *testing.T, r *http.Request) (value []byte, ticket string) {
	t.Helper()
	sealed := memory(t, "192.0.2.1").Hold(r, unsealed{})
	if sealed == nil {
		return nil, ""
	}
	var page bytes.Buffer
	if err := sealed.Send(&page); err != nil || page.Len() != sealed.Length {
		t.Fatalf("%d of %d bytes were sent: %v", page.Len(), sealed.Length, err)
	}
	return page.Bytes(), string(sealed.Ticket)
}

func pagesPost(t *testing.T, sealed []byte, fields ...string) *http.Request {
	t.Helper()
	r := post(iotest.HalfReader(strings.NewReader(Field+"="+string(sealed))), fields...)
	if !IsSealed(r) {
		t.Fatal("the page's post was not recognised")
	}
	return r
}

func sendBack(t *testing.T, sealed []byte, fields ...string) *http.Request {
	t.Helper()
	r := pagesPost(t, sealed, fields...)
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
			sealed, _ := hold(t, r)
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
	if sealed, _ := hold(t, post(broken)); sealed != nil {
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

// stall has a client send most of a large form. The rest follows when finish is called.
func stall(t *testing.T, client string) (finish func() (held bool)) {
	body, sender := io.Pipe()
	held := make(chan bool, 1)
	m := memory(t, client)
	go func() { held <- m.Hold(post(body), unsealed{}) != nil }()
	_, _ = sender.Write(make([]byte, MostForm-1)) // only this test closes the pipe
	synctest.Wait()
	t.Cleanup(func() { sender.Close() })
	return func() bool {
		sender.Close()
		return <-held
	}
}

func TestClientsThatStallGiveWayToVisitors(t *testing.T) {
	large := make([]byte, MostForm)
	for _, addresses := range []int{1, 10, 250} {
		synctest.Test(t, func(t *testing.T) {
			slowVisitor := stall(t, "192.0.2.2")
			for i := range 250 {
				stall(t, fmt.Sprint("203.0.113.", i%addresses))
			}
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			if lent := shared.Lent(); lent > sharedBytes || lent < sharedBytes/3 || stats.HeapAlloc > sharedBytes*5/4 {
				t.Errorf("%d addresses have borrowed %d bytes, and the heap has %d", addresses, lent, stats.HeapAlloc)
			}
			time.Sleep(time.Second)
			sealed, _ := hold(t, post(bytes.NewReader(large)))
			if sealed == nil {
				t.Fatalf("%d addresses have left no room for a visitor", addresses)
			}
			if got, _ := io.ReadAll(sendBack(t, sealed).Body); !bytes.Equal(got, large) {
				t.Errorf("beside %d addresses, the form came back as %d bytes", addresses, len(got))
			}
			// Among addresses with one form each, nothing tells the slow visitor from the others.
			if held := slowVisitor(); !held && addresses < 250 {
				t.Errorf("%d addresses have pushed a slow visitor out", addresses)
			}
		})
	}
	if lent := shared.Lent(); lent != 0 {
		t.Errorf("%d bytes are still lent", lent)
	}
}

func TestOnlyAShortageEndsASlowUploadOrDownload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second := stall(t, "192.0.2.2"), stall(t, "192.0.2.3")
		unread := memory(t, "192.0.2.4").Hold(post(bytes.NewReader(make([]byte, MostForm))), unsealed{})
		time.Sleep(time.Hour)
		if !first() {
			t.Error("a slow upload was given up while there was room")
		}
		for i := range sharedBytes/MostForm + 3 {
			stall(t, fmt.Sprint("203.0.113.", i))
		}
		if held, err := second(), unread.Send(io.Discard); held || !errors.Is(err, ErrNoRoom) {
			t.Errorf("after a shortage, an old upload is held: %v, and sending an old page gives %v", held, err)
		}
	})
}

func TestARestoredFormGivesWayOnlyOnceItIsAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sealed, _ := hold(t, post(bytes.NewReader(make([]byte, MostForm))))
		waiting, answered, m := sendBack(t, sealed), pagesPost(t, sealed), memory(t, "192.0.2.2")
		if _, err := m.Restore(answered, unsealed{}); err != nil {
			t.Fatal(err)
		}
		m.Answered()
		time.Sleep(time.Minute)
		for i := range sharedBytes/MostForm + 3 {
			stall(t, fmt.Sprint("203.0.113.", i))
		}
		if n, err := io.Copy(io.Discard, waiting.Body); n != MostForm || err != nil {
			t.Errorf("a slow upstream gets %d bytes: %v", n, err)
		}
		if _, err := io.Copy(io.Discard, answered.Body); !errors.Is(err, ErrNoRoom) {
			t.Errorf("a client that stalls its answer keeps its memory: %v", err)
		}
	})
}

func TestAFormThatHasBeenReadBorrowsNothing(t *testing.T) {
	sealed, _ := hold(t, post(bytes.NewReader(make([]byte, MostForm))))
	r := sendBack(t, sealed)
	before := shared.Lent()
	if _, err := io.CopyN(io.Discard, r.Body, MostForm); err != nil || before == 0 || shared.Lent() != 0 {
		t.Errorf("%d bytes were lent before reading and %d after: %v", before, shared.Lent(), err)
	}
}

func TestAFormExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sealed, _ := hold(t, post(strings.NewReader("a=b")))
		time.Sleep(formLasts)
		sendBack(t, sealed)
		time.Sleep(time.Second)
		if _, err := memory(t, "192.0.2.1").Restore(pagesPost(t, sealed), unsealed{}); !errors.Is(err, ErrUnreadable) {
			t.Errorf("an old form gives %v", err)
		}
	})
}

func TestAFormOpensOnlyWhereItWasPostedOrRedirected(t *testing.T) {
	restore := func(sealed []byte, host, path, cookie string) (*http.Request, *Notes) {
		r := pagesPost(t, sealed, "Cookie", cookie)
		r.Host, r.URL.Path = host, path
		notes, _ := memory(t, "192.0.2.1").Restore(r, unsealed{})
		return r, notes
	}
	sealed, _ := hold(t, post(strings.NewReader("a=b")))
	another, _ := hold(t, post(strings.NewReader("a=b")))
	r, notes := restore(sealed, "example.com", "/a", "")
	answer := http.Header{"Location": {"a/?b"}}
	notes.Answer(r, http.StatusPermanentRedirect, answer)
	permit, _, _ := strings.Cut(answer.Get("Set-Cookie"), ";")
	for _, c := range []struct {
		sealed             []byte
		host, path, cookie string
		opens              bool
	}{
		{sealed, "WWW.example.com:443", "/a", "", true},
		{sealed, "example.com", "/a/", permit, true},
		{sealed, "example.com", "/a/", "", false},
		{sealed, "tenant.example.com", "/a", "", false},
		{sealed, "example.com", "/echo", permit, false},
		{another, "example.com", "/a/", permit, false},
	} {
		if r, notes := restore(c.sealed, c.host, c.path, c.cookie); (notes != nil) != c.opens || c.opens && field(r, "Cookie") != "" {
			t.Errorf("at %s%s with %q: opened is %v, and the upstream gets %q", c.host, c.path, c.cookie, notes != nil, field(r, "Cookie"))
		}
	}
}

func TestAFormIsNeverMoreTrustedThanItWas(t *testing.T) {
	const own, other = "https://example.com", "https://other.test"
	hold := func(fields ...string) ([]byte, string) { return hold(t, post(strings.NewReader("a=b"), fields...)) }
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
