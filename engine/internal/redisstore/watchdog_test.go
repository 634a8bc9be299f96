package redisstore

import (
	"context"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

func TestValuesAreCountedHoweverTheyAreCut(t *testing.T) {
	t.Parallel()
	values := []string{
		"+OK\r\n", "-ERR 12 - *3\r\n", ":-7\r\n", "$-1\r\n", "*-1\r\n", "*0\r\n", "_\r\n", "$0\r\n\r\n", "$6\r\n*2\r\n\n$\r\n",
		"*3\r\n$1\r\na\r\n*2\r\n:1\r\n*0\r\n-LATE\r\n", "%2\r\n+a\r\n~1\r\n#t\r\n+b\r\n,-1.5\r\n", "|1\r\n+a\r\n:1\r\n=5\r\ntxt:\n\r\n",
	}
	for size := 1; size < 12; size++ {
		var counter valueCounter
		for i, value := range values {
			for piece := range slices.Chunk([]byte(value), size) {
				if counter.values != int64(i) {
					t.Fatalf("in pieces of %d, %q was counted early", size, value)
				}
				counter.scan(piece)
			}
			if counter.values != int64(i+1) {
				t.Fatalf("in pieces of %d, %q makes %d values", size, value, counter.values)
			}
		}
	}
}

func TestOnlyAnAnswerThatHasNotArrivedIsLate(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	const timeout = 10 * time.Millisecond
	conn, err := newWatchdog(timeout).dial(context.Background(), server.Addr, &net.Dialer{Timeout: ample}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	s := conn.(*socket)
	wantInTime := func(when string) {
		t.Helper()
		if time.Sleep(3 * timeout); s.isLate() {
			t.Fatalf("the server is late %s", when)
		}
	}
	ping := func() {
		if _, err := io.WriteString(conn, "*1\r\n$4\r\nPING\r\n"); err != nil {
			t.Fatal(err)
		}
	}
	wantInTime("before it was asked")
	ping()
	wantInTime("while its answer waits to be read")
	if _, err := io.ReadFull(conn, make([]byte, len("+PONG\r\n"))); err != nil {
		t.Fatal(err)
	}
	go func() { _, _ = io.Copy(io.Discard, conn) }()
	wantInTime("after its answer")

	server.Freeze()
	ping()
	n := newNode(t, Options{URL: server.URL()})
	n.await("a frozen server to be late", s.isLate)
	server.Thaw()
	n.await("a thawed server to be in time", func() bool { return !s.isLate() })
}

// The server's time for a request runs from when it has it. One that was queued
// until a slow answer came would wait for that and then for a whole timeout.
func TestARequestIsNotQueuedUntilASlowAnswerComes(t *testing.T) {
	t.Parallel()
	for name, op := range map[string]operation{"decisions": opTake, "refunds": opGiveBack} {
		t.Run("behind "+name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, redistest.Options{})
			proxy := server.Proxy(nil)
			n := connect(t, Options{URL: proxy.URL(), Timeout: 4 * time.Second})
			ahead, c := n.daily("ahead", 5), n.daily("api", 5)
			requestOf := func(op operation, c limit.Charge) *request {
				_, parts := n.seat(n.connection.Load(), &c, nil, false)
				parts[0].op = op
				return parts[0]
			}
			proxy.Delay(ample)
			n.enqueue(requestOf(op, ahead), requestOf(op, ahead))
			n.await("the first batch to leave the queue", n.isQueueEmpty)
			n.enqueue(requestOf(opTake, c))
			n.await("the request to leave the queue", n.isQueueEmpty)
			if !n.Health().Up {
				t.Fatal("it was queued until the store went down")
			}
			n.await("the request to arrive", func() bool { return server.Int("EXISTS", n.namespace.bucketKey(c.Limiter, c.Key)) == 1 })
		})
	}
}

func TestAStoreThatAnswersWithinItsTimeoutIsUp(t *testing.T) {
	t.Parallel()
	const timeout, roundTrip = time.Second, 600 * time.Millisecond
	proxy := redistest.Start(t, redistest.Options{}).Proxy(nil)
	n := connect(t, Options{URL: proxy.URL(), Timeout: timeout})
	c := n.daily("api", 1000)
	c.Limiter.Concurrent = 1000
	held := expect(t, 0, c, limit.Within)
	proxy.Delay(roundTrip)
	limit.Release(&held)
	inParallel(20, func(caller int) {
		time.Sleep(time.Duration(caller) * roundTrip / 20)
		if got := takeAt(0, c); got.Verdict != limit.Within {
			t.Errorf("caller %d got %+v", caller, got.Result)
		}
	})

	proxy.Delay(ample)
	began := time.Now()
	expect(t, 0, c, limit.StoreDown)
	if waited := time.Since(began); waited < timeout || waited > maxOwnDelay/2 {
		t.Errorf("a silent server held a request for %s", waited)
	}
}

func TestConnectingMayTakeLongerThanTheTimeout(t *testing.T) {
	t.Parallel()
	proxy := redistest.Start(t, redistest.Options{}).Proxy(nil)
	proxy.Delay(150 * time.Millisecond)
	n := newNode(t, Options{URL: proxy.URL(), Timeout: 700 * time.Millisecond})
	expect(t, 0, n.daily("api", 1), limit.Within)
}

func TestNoNumberOfCallersTakesTheStoreDown(t *testing.T) {
	if t.Parallel(); testing.Short() {
		t.Skip("the race detector allows fewer goroutines")
	}
	server := redistest.Start(t, redistest.Options{})
	n := connect(t, Options{URL: server.URL()})
	const callers = maxQueued + 1000
	c := n.daily("api", callers)
	server.Freeze()
	inParallel(callers+1, func(caller int) {
		if caller < callers {
			takeAt(0, c)
			return
		}
		defer server.Thaw()
		n.await("all to wait", func() bool {
			n.mu.Lock()
			defer n.mu.Unlock()
			return len(n.queue)+n.connection.Load().underWay == callers
		})
	})
	if left := n.remaining(c); left != 0 || strings.Contains(n.logText(), "store is down") {
		t.Errorf("%d callers were not counted\n%s", left, n.logText())
	}
}

func TestARequestThatThisProcessDelayedIsSentAgain(t *testing.T) {
	t.Parallel()
	late := make(chan struct{}, 1)
	proxy := redistest.Start(t, redistest.Options{}).Proxy(func(command []string) []string {
		// A deadline of zero is as if the request had been held up for years.
		if i := slices.IndexFunc(command, func(word string) bool { return strings.Contains(word, "}w") }); i > 0 && len(late) == 0 {
			late <- struct{}{}
			command[i+1] = string(appendNumbers(nil, 0)) + command[i+1][numberBytes:]
		}
		return command
	})
	n := connect(t, Options{URL: proxy.URL()})
	if got := expect(t, 0, n.daily("api", 5), limit.Within); got.Remaining != 4 || len(late) == 0 {
		t.Errorf("%d remain, want 4", got.Remaining)
	}
}
