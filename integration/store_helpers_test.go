package integration

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

const (
	storeUpMetric = "caddy_guard_store_up"
	storeUpLine   = `"msg":"store is up`
	storeDownLine = `"msg":"store is down`
)

// storeAt defines the store named default, with a timeout that a busy machine meets.
func storeAt(url, options string) string {
	return fmt.Sprintf("store default redis %s {\ntimeout 30s\n%s\n}\n", url, options)
}

// storedLimiter defines a limiter that counts in the store named default.
func storedLimiter(nameAndRate, options string) string {
	return fmt.Sprintf("rate_limit %s {\nstore default\n%s\n}\n", nameAndRate, options)
}

// startStoreFleet runs one config in several processes.
func startStoreFleet(t *testing.T, size int, config string) []*ct.Caddy {
	t.Helper()
	fleet := make([]*ct.Caddy, size)
	for i := range fleet {
		fleet[i] = ct.Start(t, config)
	}
	return fleet
}

func awaitStoreState(t *testing.T, c *ct.Caddy, up bool) {
	t.Helper()
	ct.Eventually(t, fmt.Sprint(storeUpMetric, " to be ", up), func() bool {
		series := c.Series(storeUpMetric, "store=default")
		return len(series) == 1 && (series[0].Value == 1) == up
	})
}

// admittedByFleet has 64 clients send requests to the nodes in turn, and
// returns how many passed. Anything but a pass or a 429 fails the test.
func admittedByFleet(t *testing.T, fleet []*ct.Caddy, each int, target string, options func(client int) []ct.Option) int {
	t.Helper()
	var admitted atomic.Int64
	var clients sync.WaitGroup
	for client := range 64 {
		clients.Go(func() {
			var own []ct.Option
			if options != nil {
				own = options(client)
			}
			for i := range each {
				switch response, err := fleet[(client+i)%len(fleet)].Try(target, own...); {
				case err != nil || response.Status != 200 && response.Status != 429:
					t.Errorf("%s: status %d, %v", target, response.Status, err)
				case response.Status == 200:
					admitted.Add(1)
				}
			}
		})
	}
	clients.Wait()
	return int(admitted.Load())
}

// storeBackend refuses a request with ?wrong, and keeps one with ?hold in flight.
type storeBackend struct {
	address string
	calls   atomic.Int64
	entered chan struct{}
	finish  chan struct{}
}

func startStoreBackend(t *testing.T) *storeBackend {
	b := &storeBackend{entered: make(chan struct{}), finish: make(chan struct{})}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b.calls.Add(1)
		switch r.URL.RawQuery {
		case "wrong":
			w.WriteHeader(http.StatusUnauthorized)
		case "hold":
			b.entered <- struct{}{}
			select {
			case <-b.finish:
			case <-r.Context().Done():
			}
		}
	}))
	t.Cleanup(server.Close)
	b.address = server.Listener.Addr().String()
	return b
}

// hold starts a request that stays in flight, and returns where its status
// will arrive: zero if it breaks.
func (b *storeBackend) hold(t *testing.T, c *ct.Caddy, path string) <-chan int {
	t.Helper()
	status := make(chan int, 1)
	go func() {
		response, _ := c.Try(path + "?hold")
		status <- response.Status
	}()
	select {
	case <-b.entered:
	case early := <-status:
		t.Fatalf("the request to hold ended with status %d", early)
	}
	return status
}
