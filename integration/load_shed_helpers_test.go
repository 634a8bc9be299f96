package integration

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

const (
	shedRegular, shedFlooder = "198.51.100.7", "203.0.113.9"
	// shedPile is how many requests at once make a stalled upstream look overloaded.
	shedPile = 60
)

// stallingApp answers at once until it is stalled. Like most applications, it then keeps
// each request even if the proxy leaves. It never waits for the body of a GET.
type stallingApp struct {
	address string
	stalled atomic.Bool
	resume  func()

	mu sync.Mutex
	// arrived counts the stalled requests by their header X-Label, and bodies those that came whole.
	arrived, bodies map[string]int
}

func startStallingApp(t *testing.T) *stallingApp {
	resumed := make(chan struct{})
	a := &stallingApp{arrived: map[string]int{}, bodies: map[string]int{}, resume: sync.OnceFunc(func() { close(resumed) })}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if !a.stalled.Load() {
			return
		}
		a.count(a.arrived, r.Header.Get("X-Label"), 1)
		if r.Method != http.MethodGet {
			if _, err := io.Copy(io.Discard, r.Body); err == nil {
				a.count(a.bodies, r.Header.Get("X-Label"), 1)
			}
		}
		<-resumed
	}))
	t.Cleanup(server.Close)
	t.Cleanup(server.CloseClientConnections)
	t.Cleanup(a.resume)
	a.address = server.Listener.Addr().String()
	return a
}

func (a *stallingApp) count(counts map[string]int, label string, change int) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	counts[label] += change
	return counts[label]
}

func (a *stallingApp) arrivals(label string) int { return a.count(a.arrived, label, 0) }

func (a *stallingApp) site(definitions, directives string) string {
	return strings.Replace(ct.Site(definitions, directives), "respond ok", "reverse_proxy "+a.address, 1)
}

// shedSite is a Caddy with a load_shed named app before a [stallingApp].
type shedSite struct {
	operator
	app    *stallingApp
	labels atomic.Int64
	// url comes before each path. It is empty for plain HTTP.
	url string
}

// startShedSite returns once the policy has learned how fast the app is, and knows a regular.
func startShedSite(t *testing.T, definitions, directives string, regular ...ct.Option) *shedSite {
	s := &shedSite{app: startStallingApp(t)}
	s.operator = operate(t, s.app.site(definitions, directives))
	s.learn(regular...)
	return s
}

func (s *shedSite) learn(regular ...ct.Option) {
	regular = append(regular, ct.From(shedRegular))
	s.Want(200, s.url+"/", regular...)
	// A regular is a client that was known a second before the overload.
	for known, n := time.Now().Add(1200*time.Millisecond), 0; n < 30 || time.Now().Before(known); n++ {
		s.Want(200, s.url+"/", regular...)
		time.Sleep(30 * time.Millisecond)
	}
}

// send returns the request's label, and its answer to come.
func (s *shedSite) send(path string, options ...ct.Option) (label string, answer <-chan ct.Response) {
	label, answers := fmt.Sprint(s.labels.Add(1)), make(chan ct.Response, 1)
	go func() {
		response, _ := s.Try(s.url+path, append(options, ct.Header("X-Label", label))...) // a failure shows as status 0
		answers <- response
	}()
	return label, answers
}

// try returns the refusal of a request, or the zero value once it has reached the stalled app.
func (s *shedSite) try(path string, options ...ct.Option) (refusal ct.Response) {
	s.t.Helper()
	label, answer := s.send(path, options...)
	ct.Eventually(s.t, "a refusal or an arrival", func() bool {
		select {
		case refusal = <-answer:
			return true
		default:
			return s.app.arrivals(label) > 0
		}
	})
	return refusal
}

func (s *shedSite) wantIn(who, path string, options ...ct.Option) {
	s.t.Helper()
	if refusal := s.try(path, options...); refusal.Status != 0 {
		s.t.Errorf("%s got status %d", who, refusal.Status)
	}
}

// pileUp stalls the app under a flooder's requests.
func (s *shedSite) pileUp(flooder ...ct.Option) {
	s.app.stalled.Store(true)
	for range shedPile {
		s.send("/", append([]ct.Option{ct.From(shedFlooder)}, flooder...)...)
	}
}

// overload returns the flooder's first refusal.
func (s *shedSite) overload(flooder ...ct.Option) (refusal ct.Response) {
	s.t.Helper()
	s.pileUp(flooder...)
	ct.Eventually(s.t, "the flooder to be refused", func() bool {
		refusal = s.try("/", append(flooder, ct.From(shedFlooder))...)
		return refusal.Status != 0
	})
	return refusal
}

// sendRaw sends a request's head for a client. Each field ends with its line break.
func sendRaw(t *testing.T, c *ct.Caddy, method, client, label, fields string) *net.TCPConn {
	head := fmt.Sprintf("%s / HTTP/1.1\r\nHost: %s\r\nX-Forwarded-For: %s\r\nX-Label: %s\r\n%s\r\n", method, c.Address("PORT"), client, label, fields)
	return limitSend(t, c, "127.0.0.1", head).(*net.TCPConn)
}
