package source

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/fetch"
)

// slowHosts take a second for each answer. They have nothing at /missing, and never answer at /silent.
type slowHosts struct {
	mu         sync.Mutex
	asked      int
	open, most map[string]int
}

func (p *slowHosts) count(host string, by int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.asked += max(by, 0)
	for _, name := range []string{host, "all"} {
		p.open[name] += by
		p.most[name] = max(p.most[name], p.open[name])
	}
}

func (p *slowHosts) RoundTrip(r *http.Request) (*http.Response, error) {
	p.count(r.URL.Host, 1)
	defer p.count(r.URL.Host, -1)
	answer := httptest.NewRecorder()
	switch r.URL.Path {
	case "/silent":
		<-r.Context().Done()
		return nil, r.Context().Err()
	case "/missing":
		answer.WriteHeader(http.StatusNotFound)
	default:
		time.Sleep(time.Second)
		_, _ = answer.WriteString("one")
	}
	return answer.Result(), nil
}

// beginAll begins a load of URLs, in which N stands for each number below count.
func (h *harness) beginAll(optional bool, count int, urls ...string) *slowHosts {
	p := &slowHosts{open: map[string]int{}, most: map[string]int{}}
	h.set = h.newSet()
	h.set.FetchWith(Downloads{Network: &fetch.Network{Transport: p}})
	f := h.format()
	f.Empty = func() *string { return new(string) }
	for _, pattern := range urls {
		for n := range count {
			url := strings.ReplaceAll(pattern, "N", fmt.Sprint(n))
			request, err := fetch.URL(url, url, nil)
			h.must(err)
			_, wait, err := Begin(h.set, Location{Remote: Remote{Request: request, Optional: optional}}, Watch{}, f, nil)
			if h.must(err); wait != nil {
				h.set.Defer(wait, func(err error) error { return fmt.Errorf("the user of %s: %w", url, err) })
			}
		}
	}
	return p
}

func TestALoadFetchesSideBySideWithinItsBounds(t *testing.T) {
	h := newHarness(t)
	for _, c := range []struct {
		url              string
		optional         bool
		asked, atOnce    int
		takes            time.Duration
		missingAfterward int
	}{
		{"https://lists.example/N", false, 96, firstFromPublisher, 16 * time.Second, 0},
		{"https://lists-N.example/", false, 96, firstAtOnce, 3 * time.Second, 0},
		{"https://lists.example/same", false, 1, 1, time.Second, 0},
		{"https://lists.example/silent?N", true, firstFromPublisher, firstFromPublisher, optionalPatience, 96},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			p := h.beginAll(c.optional, 96, c.url)
			h.must(h.set.Await())
			missing := 0
			for _, status := range h.set.Status(time.Now()) {
				if status.Missing {
					missing++
				}
			}
			if took := time.Since(began); p.asked != c.asked || p.most["all"] != c.atOnce || took != c.takes || missing != c.missingAfterward {
				t.Errorf("%+v: %d were asked for, %d at once, in %s, and %d are missing", c, p.asked, p.most["all"], took, missing)
			}
		})
	}
}

func TestALoadThatHasFailedAsksForNoMore(t *testing.T) {
	h := newHarness(t)
	synctest.Test(t, func(t *testing.T) {
		p := h.beginAll(false, 60, "https://a.example/missing", "https://b.example/N")
		if err := h.set.Await(); err == nil || !strings.HasPrefix(err.Error(), "the user of https://a.example/missing: https://a.example/missing: the publisher answered 404") {
			t.Errorf("the load ends with %v", err)
		}
		if h.set.Abandon(); p.asked > 1+firstFromPublisher {
			t.Errorf("there were %d requests", p.asked)
		}

		p = h.beginAll(false, 60, "https://b.example/N")
		synctest.Wait()
		if h.set.Abandon(); p.asked != firstFromPublisher || p.open["all"] != 0 {
			t.Errorf("an abandoned load made %d requests, of which %d are open", p.asked, p.open["all"])
		}
	})
}
