package crowdsec

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"
)

const secret = "s3cret-key"

// bench is a feed with an API whose answers the test writes, and a clock that it moves.
type bench struct {
	*Bouncer
	t   testing.TB
	now int64

	mu       sync.Mutex
	answer   http.HandlerFunc
	wasWhole bool
}

func newBench(t testing.TB) *bench {
	b := &bench{t: t, now: 1}
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b.mu.Lock()
		defer b.mu.Unlock()
		if r.URL.Path != streamPath || r.Header.Get("X-Api-Key") != secret {
			t.Errorf("it asks for %s with %v", r.URL, r.Header)
		}
		b.wasWhole = r.URL.Query().Get("startup") == "true"
		b.answer(w, r)
	}))
	t.Cleanup(api.Close)
	stream, err := ParseURL(api.URL + "/")
	if err != nil {
		t.Fatal(err)
	}
	b.Bouncer = &Bouncer{Feed: NewFeed(stream, slog.New(slog.DiscardHandler)), Spares: func(client netip.Addr) bool { return client.String() == "198.51.100.1" }}
	return b
}

func (b *bench) after(d time.Duration, answer http.HandlerFunc) (whole bool, err error) {
	b.mu.Lock()
	b.now, b.answer = b.now+int64(d), answer
	b.mu.Unlock()
	err = b.ask(secret, func() int64 { return b.now })
	b.note(err)
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.wasWhole, err
}

func text(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }
}

// next answers the next request, which must be for a whole copy or not.
func (b *bench) next(d time.Duration, wantWhole bool, added, deleted string) {
	b.t.Helper()
	if whole, err := b.after(d, text(fmt.Sprintf(`{"deleted":[%s],"new":[%s]}`, deleted, added))); err != nil || whole != wantWhole {
		b.t.Fatalf("a whole copy: %v, want %v; error: %v", whole, wantWhole, err)
	}
}

func (b *bench) want(client string, left time.Duration) {
	b.t.Helper()
	if got := b.Ban(b.now, netip.MustParseAddr(client)); got != left {
		b.t.Errorf("%s is banned for %s, want %s", client, got, left)
	}
}

func wire(id int, origin, scope, kind, value, duration string) string {
	return fmt.Sprintf(`{"duration":%q,"id":%d,"origin":%q,"scenario":"crowdsecurity/http-probing","scope":%q,"type":%q,"value":%q}`, duration, id, origin, scope, kind, value)
}

func banOf(id int, value, duration string) string {
	return wire(id, "CAPI", "Ip", "ban", value, duration)
}

func all(decisions ...string) string { return strings.Join(decisions, ",") }

func TestDecisionsHoldUntilTheirEndOrDeletion(t *testing.T) {
	b := newBench(t)
	b.next(0, true, all(banOf(1, "203.0.113.7", "1h"), banOf(2, "203.0.113.7", "3h"), banOf(3, "203.0.113.99/24", "2h"), banOf(4, "192.0.2.1", "15s")), "")
	b.want("203.0.113.7", 3*time.Hour)
	b.want("203.0.113.8", 2*time.Hour)
	b.want("203.0.114.0", 0)
	b.next(0, false, banOf(5, "192.0.2.2", "1h"), all(banOf(2, "203.0.113.7", "-1s"), banOf(5, "192.0.2.2", "-1s")))
	b.want("203.0.113.7", 2*time.Hour)
	b.want("192.0.2.2", 0)
	b.next(0, false, "", banOf(3, "203.0.113.99/24", "-1s"))
	b.want("203.0.113.7", time.Hour)
	b.want("203.0.113.8", 0)
	b.now += int64(15 * time.Second)
	b.want("192.0.2.1", 0)
}

func TestWhomADecisionFallsOn(t *testing.T) {
	b := newBench(t)
	b.next(0, true, all(
		banOf(1, "198.51.100.0/24", "1h"), banOf(2, "10.0.0.0/8", "2h"), wire(3, "cscli", "ip", "Ban", "10.0.0.3", "1h"),
		banOf(4, "::ffff:192.0.2.4", "1h"), banOf(5, "64:ff9b::192.0.2.5", "1h"), banOf(6, "::ffff:192.0.2.8/126", "1h"), banOf(7, "2001:db8::1/48", "1h"),
		wire(8, "crowdsec", "Ip", "captcha", "192.0.2.20", "1h"), wire(9, "cscli", "Country", "ban", "FR", "1h"),
		wire(10, "cscli", "Ip", "throttle", "192.0.2.21", "1h"), banOf(11, "nobody", "1h"), banOf(12, "192.0.2.22", "soon"), banOf(13, "192.0.2.23", "2562047h"),
	), "")
	for client, banned := range map[string]bool{
		"198.51.100.1": false, "198.51.100.2": true, "10.0.0.2": false, "10.0.0.3": true, "192.0.2.4": true, "192.0.2.5": true, "192.0.2.11": true,
		"2001:db8:0:9::9": true, "192.0.2.20": false, "192.0.2.21": false, "192.0.2.22": false, "192.0.2.23": true,
	} {
		address, listed := netip.MustParseAddr(client), false
		for ban := range b.Running(b.now, address) {
			listed = listed || !ban.Doubtful
		}
		if got := b.Ban(b.now, address) > 0; got != banned || listed != banned {
			t.Errorf("%s is banned: %v, and listed: %v; want %v", client, got, listed, banned)
		}
	}
	if !b.Captcha(b.now, netip.MustParseAddr("192.0.2.20")) || b.Captcha(b.now, netip.MustParseAddr("192.0.2.4")) {
		t.Error("the captcha is on the wrong client")
	}
	const want = "8 1 map[an unreadable address:1 an unreadable duration:1 scope Country:1 type throttle:1]"
	if s := b.Status(b.now); fmt.Sprint(s.Bans, s.Captchas, s.Ignored) != want {
		t.Errorf("the status is %+v", s)
	}
}

func TestABadAnswerLiftsNothingAndIsFollowedByAWholeCopy(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a redirect was given the key") }))
	defer elsewhere.Close()
	for name, answer := range map[string]http.HandlerFunc{
		"null": text("null"), "another object": text(`{"message":"` + secret + `"}`), "a page": text("<html>"), "nothing": text(""),
		"cut off":       text(`{"deleted":null,"new":[` + banOf(2, "192.0.2.2", "1h")),
		"not closed":    text(`{"deleted":null,"new":null`),
		"a wrong type":  text(`{"new":[{"id":"` + secret + `"}]}`),
		"endless":       text(`{"new":[{"value":"` + strings.Repeat("a", 2*maxValue) + `"}]}`),
		"lost":          func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"a refused key": func(w http.ResponseWriter, _ *http.Request) { http.Error(w, secret, http.StatusForbidden) },
		"a redirect":    func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, elsewhere.URL, http.StatusFound) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.next(0, true, banOf(1, "203.0.113.7", "1h"), "")
			for range 2 { // the changes, and then a whole copy
				if _, err := b.after(0, answer); err == nil || !strings.Contains(b.Problem(), "is down") || strings.Contains(b.Problem(), secret) || b.Status(b.now).Up {
					t.Errorf("the error is %v, and the problem %q", err, b.Problem())
				}
				b.want("203.0.113.7", time.Hour)
			}
			if whole, err := b.after(0, text(`{"deleted":null,"new":null}`)); !whole || err != nil || b.Problem() != "" {
				t.Errorf("a whole copy: %v; error: %v", whole, err)
			}
			b.want("203.0.113.7", 0)
			b.want("192.0.2.2", 0)
		})
	}
}

func TestChangesThatAnotherNodeTookArriveWithinAMinute(t *testing.T) {
	b := newBench(t)
	b.next(0, true, all(banOf(1, "192.0.2.1", "1h"), banOf(2, "192.0.2.2", "1h")), "")
	for range 5 {
		b.next(askEvery, false, "", "")
	}
	b.next(askEvery, true, all(banOf(2, "192.0.2.2", "59m"), banOf(3, "192.0.2.3", "1h")), "")
	b.want("192.0.2.1", 0)
	b.want("192.0.2.2", 59*time.Minute)
	b.want("192.0.2.3", time.Hour)

	before := b.Edition()
	if b.next(time.Minute, true, all(banOf(3, "192.0.2.3", "58m59s"), banOf(2, "192.0.2.2", "58m")), ""); b.Edition() != before {
		t.Error("a copy with no news was compiled anew")
	}
	b.next(time.Minute, true, banOf(3, "192.0.2.3", "58m"), "")
	b.want("192.0.2.2", 0)
}

func TestURLs(t *testing.T) {
	for written, want := range map[string]string{
		"http://crowdsec:8080": "http://crowdsec:8080", "http://crowdsec:8080/v1/": "http://crowdsec:8080", "https://a.example/lapi/v1/decisions/stream": "https://a.example/lapi",
		"crowdsec:8080": "", secret: "", "http://a.example/?key=" + secret: "",
	} {
		u, err := ParseURL(written)
		if err != nil && (want != "" || strings.Contains(err.Error(), secret)) || err == nil && u.String() != want+streamPath+"?"+filters {
			t.Errorf("%s gives %v, %v", written, u, err)
		}
	}
}

func FuzzStream(f *testing.F) {
	f.Add(`{"deleted":null,"new":[` + banOf(1, "::ffff:0:0/95", "1h") + `]}`)
	f.Fuzz(func(t *testing.T, answer string) {
		s := newSet()
		_ = decode(strings.NewReader(answer), func(w *wireDecision, _ bool) { s.add(0, w, s) })
		x := s.compile()
		for _, d := range x.all {
			if d.remedy != ignored && x.every[d.remedy].Lookup(d.target.Network().Addr()) == 0 {
				t.Errorf("%+v does not hold", d)
			}
		}
	})
}

// BenchmarkDecisions loads 100,000 scattered addresses, and looks up clients that are not among them.
func BenchmarkDecisions(b *testing.B) {
	address := func(n uint32) netip.Addr {
		n *= 2654435761
		return netip.AddrFrom4([4]byte{byte(12 + n>>26), byte(n >> 16), byte(n >> 8), byte(n)})
	}
	decisions := make([]string, 100_000)
	for n := range decisions {
		decisions[n] = banOf(n, address(uint32(n)).String(), fmt.Sprint(1+n%1000, "h59m59.137069132s"))
	}
	answer, feed := text(`{"deleted":null,"new":[`+all(decisions...)+`]}`), newBench(b)
	b.Run("load", func(b *testing.B) {
		for b.Loop() {
			feed.held = newSet()
			if _, err := feed.after(copyEvery, answer); err != nil || len(feed.current.Load().all) != len(decisions) {
				b.Fatal(err)
			}
		}
	})
	b.Run("bystander", func(b *testing.B) {
		for b.Loop() {
			client := address(100_000 + rand.Uint32N(1<<20))
			feed.Ban(feed.now, client)
			feed.Captcha(feed.now, client)
		}
	})
}
