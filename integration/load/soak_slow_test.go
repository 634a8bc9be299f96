package load

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// What examples/hardened-edge sets.
const (
	edgeConnectionCap = 64
	edgeHeaderTimeout = 5 * time.Second
	edgeBodyTimeout   = 30 * time.Second
)

// slowClients each send an opening, and then a byte a second if they drip.
var slowClients = []struct {
	opening string
	drips   bool
	timeout time.Duration
}{
	{"", false, edgeHeaderTimeout},
	{"GET / HTTP/1.1\r\nHost: localhost\r\nX-Slow: ", true, edgeHeaderTimeout},
	{"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100000\r\n\r\n", true, edgeBodyTimeout},
}

func TestSoakSlowClients(t *testing.T) {
	const connectionsEach = 100
	sources := min(max(int(soak(t)*30), len(slowClients)), 200)
	upstream := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // the slow bodies are cut off
	}))
	defer upstream.Close()
	example, err := os.ReadFile("../../examples/hardened-edge/Caddyfile")
	must(t, err)
	c := ct.New(t)
	c.Env = []string{c.WithPorts("SITE=http://localhost:$PORT"), "UPSTREAM=" + upstream.Listener.Addr().String()}
	c.ExpectError("i/o timeout") // reverse_proxy reports each body that is cut off
	c.Start(string(example))

	var trips []time.Duration
	visit := func() {
		start := time.Now()
		c.Want(200, "/", ct.Header("Host", "localhost"), ct.Via("127.0.0.2"))
		trips = append(trips, time.Since(start))
	}
	visit()
	before := vitalsOf(t, c)

	var open, overdue atomic.Int64
	var slow sync.WaitGroup
	for i := range sources * connectionsEach {
		source := i % sources
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(fmt.Sprint("127.0.0.", 10+source))}}
		conn, err := dialer.Dial("tcp", c.Address("PORT"))
		if err != nil {
			continue // reset before the dial returned
		}
		open.Add(1)
		slow.Go(func() {
			defer open.Add(-1)
			defer conn.Close()
			kind := slowClients[source%len(slowClients)]
			if !closedInTime(conn, kind.opening, kind.drips, 2*kind.timeout) {
				overdue.Add(1)
			}
		})
	}
	visit()
	during := vitalsOf(t, c)
	// Paced to stay under the example's own limits.
	for ticker := time.Tick(100 * time.Millisecond); open.Load() > 0; <-ticker {
		visit()
	}
	slow.Wait()

	t.Logf("%d slow connections from %d addresses: %v", sources*connectionsEach, sources, during)
	t.Logf("an ordinary client, %d times: %s", len(trips), spread(trips))
	if overdue.Load() > 0 {
		t.Errorf("%d slow connections outlived their timeout", overdue.Load())
	}
	c.WantDecisions(float64(sources*(connectionsEach-edgeConnectionCap)), "policy=connections", "result=blocked")
	ct.Eventually(t, "every slot to be freed", func() bool { return c.Metric("caddy_guard_rate_limit_in_flight") == 0 })
	after := vitalsOf(t, c)
	t.Logf("afterwards: %v", after)
	before.series = after.series // a result gets its series when it first occurs
	wantNoGrowth(t, before, after, 8)
}

// closedInTime behaves as a slow client until the server hangs up.
func closedInTime(conn net.Conn, opening string, drips bool, patience time.Duration) bool {
	for start, next := time.Now(), opening; time.Since(start) < patience; {
		_, _ = io.WriteString(conn, next) // the read sees any failure
		_ = conn.SetReadDeadline(time.Now().Add(time.Second))
		if _, err := io.Copy(io.Discard, conn); !errors.Is(err, os.ErrDeadlineExceeded) {
			return true
		}
		if drips {
			next = "a"
		}
	}
	return false
}
