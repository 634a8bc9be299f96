package integration

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/websocket"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

const (
	limitKeysMetric     = "caddy_guard_rate_limit_keys"
	limitInFlightMetric = "caddy_guard_rate_limit_in_flight"
	limitFormType       = "application/x-www-form-urlencoded"
)

// limitBackend is an upstream that echoes the body and counts its calls.
// The query says what else it does:
//
//	status=401  answers with that status
//	to=/path    sets that Location
//	hold        waits for finish, or for the client to leave, before the status
//	stream      sends one line, then waits likewise
//	hints       sends 103 first
//	own         sets its own X-RateLimit-Limit
//
// A WebSocket is echoed.
type limitBackend struct {
	address string
	calls   atomic.Int64
	finish  func()
}

func startLimitBackend(t *testing.T) *limitBackend {
	finished := make(chan struct{})
	b := &limitBackend{finish: sync.OnceFunc(func() { close(finished) })}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") != "" {
			websocket.Handler(func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) }).ServeHTTP(w, r)
			return
		}
		body, _ := io.ReadAll(r.Body)
		b.calls.Add(1)
		query := r.URL.Query()
		if query.Has("hints") {
			w.WriteHeader(http.StatusEarlyHints)
		}
		if query.Has("own") {
			w.Header().Set("X-RateLimit-Limit", "777")
		}
		w.Header()["Seen-Limited"] = r.Header["X-Guard-Rate-Limited"]
		w.Header()["Location"] = query["to"]
		w.Header()["Seen-Plan"] = r.Header["X-Plan"]
		if query.Has("stream") {
			fmt.Fprintln(w, "first")
			w.(http.Flusher).Flush()
		}
		if query.Has("hold") || query.Has("stream") {
			select {
			case <-finished:
			case <-r.Context().Done():
			}
		}
		var status int
		if _, err := fmt.Sscan(query.Get("status"), &status); err == nil {
			w.WriteHeader(status)
		}
		_, _ = w.Write(body)
	}))
	t.Cleanup(server.Close)
	t.Cleanup(b.finish)
	b.address = server.Listener.Addr().String()
	return b
}

// site is [ct.Site] with this backend behind the directives.
func (b *limitBackend) site(definitions, directives string) string {
	return strings.Replace(ct.Site(definitions, directives), "respond ok", "reverse_proxy "+b.address, 1)
}

func (b *limitBackend) awaitCalls(t *testing.T, want int64) {
	t.Helper()
	ct.Eventually(t, fmt.Sprint(want, " calls of the backend"), func() bool { return b.calls.Load() >= want })
}

// limitOn is an inline limiter, named after its path, with options in a block.
func limitOn(name, rate string, options ...string) string {
	return fmt.Sprintf("rate_limit /%s* %s {\nname %[1]s\n%[3]s\n}\n", name, rate, strings.Join(options, "\n"))
}

// limitFollowLeavers shows when a request for /leave has ended. In log_only its slot does not outlast the client.
const limitFollowLeavers = "rate_limit /leave* {\nname leavers\nconcurrent 1\nmode log_only\n}\n"

// limitWantLeft checks that exactly so many more requests pass.
func limitWantLeft(t *testing.T, c *ct.Caddy, left int, target string, options ...ct.Option) {
	t.Helper()
	var got []int
	for range left + 1 {
		got = append(got, c.Get(target, options...).Status)
	}
	if want := append(slices.Repeat([]int{200}, left), 429); !slices.Equal(got, want) {
		t.Errorf("%s: statuses %v, want %v", target, got, want)
	}
}

func limitWantHeader(t *testing.T, response ct.Response, name string, want ...string) {
	t.Helper()
	if got := response.Header.Values(name); !slices.Equal(got, want) {
		t.Errorf("%s is %q, want %q", name, got, want)
	}
}

// limitWantWait checks Retry-After, allowing for the time that a test takes.
func limitWantWait(t *testing.T, response ct.Response, want time.Duration) {
	t.Helper()
	if got, err := time.ParseDuration(response.Header.Get("Retry-After") + "s"); err != nil || got > want || got < want-ct.Patience {
		t.Errorf("Retry-After is %q, want %v or a little less", response.Header.Get("Retry-After"), want)
	}
}

func limitAwaitInFlight(t *testing.T, c *ct.Caddy, policy string, want float64) {
	t.Helper()
	ct.Eventually(t, fmt.Sprint(want, " in flight for ", policy), func() bool {
		return c.Metric(limitInFlightMetric, "policy="+policy) == want
	})
}

// limitSend opens a connection from a loopback source and sends a text on it.
// A connection that is reset at once is returned as nil.
func limitSend(t *testing.T, c *ct.Caddy, source, text string) net.Conn {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}
	conn, err := dialer.Dial("tcp", c.Address("PORT"))
	if err != nil {
		return nil
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(ct.Patience))
	_, _ = io.WriteString(conn, text) // a reset shows when reading
	return conn
}

func limitRequest(target string) string {
	return "GET " + target + " HTTP/1.1\r\nHost: localhost\r\n\r\n"
}

// limitStatus reads the status of the request sent on a connection; 0 is none.
func limitStatus(conn net.Conn) int {
	if conn == nil {
		return 0
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0
	}
	return response.StatusCode
}

// limitWebSocket opens a WebSocket and checks that it echoes.
func limitWebSocket(t *testing.T, c *ct.Caddy, path string) *websocket.Conn {
	t.Helper()
	conn, err := websocket.Dial("ws://"+c.Address("PORT")+path, "", "http://localhost")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(ct.Patience))
	var echo string
	if err := websocket.Message.Send(conn, "ping"); err != nil || websocket.Message.Receive(conn, &echo) != nil || echo != "ping" {
		t.Fatalf("the WebSocket echoed %q (error: %v)", echo, err)
	}
	return conn
}

// limitBurst sends requests at once, and yields each status as it arrives.
func limitBurst(t *testing.T, c *ct.Caddy, requests int, target string) <-chan int {
	statuses := make(chan int, requests)
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	for range requests {
		wg.Go(func() {
			response, _ := c.Try(target) // a failure shows as status 0
			statuses <- response.Status
		})
	}
	return statuses
}

func limitWantStatuses(t *testing.T, statuses <-chan int, count, want int) {
	t.Helper()
	for range count {
		if got := <-statuses; got != want {
			t.Errorf("status %d, want %d", got, want)
		}
	}
}
