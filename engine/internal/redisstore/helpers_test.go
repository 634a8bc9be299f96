package redisstore

import (
	"bytes"
	"flag"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// Most tests here wait on a server, so more can run at once than there are cores.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "16"); err != nil {
		panic(err)
	}
	m.Run()
}

// ample is a timeout that a working server meets on any machine.
const ample = 30 * time.Second

var algorithms = map[string]limit.Algorithm{"window": limit.SlidingWindow, "token": limit.TokenBucket, "log": limit.SlidingLog, "paced": limit.PacedWindow}

// node is a store as one process has it, with its log.
type node struct {
	*Store
	t testing.TB

	logMu  sync.Mutex
	logged bytes.Buffer
}

// newNode returns a store that is not yet started, with an ample timeout by default.
func newNode(t testing.TB, o Options) *node {
	t.Helper()
	if o.Timeout == 0 {
		o.Timeout = ample
	}
	n := &node{t: t}
	store, err := New("test", o, slog.New(slog.NewTextHandler(n, nil)))
	if err != nil {
		t.Fatal(err)
	}
	n.Store = store
	t.Cleanup(func() {
		store.mu.Lock()
		clear(store.leases)
		store.mu.Unlock()
		store.Close()
	})
	return n
}

// connect returns a store that is up.
func connect(t testing.TB, o Options) *node {
	t.Helper()
	n := newNode(t, o)
	n.Start()
	n.awaitUp()
	return n
}

func (n *node) Write(line []byte) (int, error) {
	n.logMu.Lock()
	defer n.logMu.Unlock()
	return n.logged.Write(line)
}

func (n *node) logText() string {
	n.logMu.Lock()
	defer n.logMu.Unlock()
	return n.logged.String()
}

func (n *node) awaitUp() {
	n.t.Helper()
	n.await("the store to be up", func() bool { return n.Health().Up })
}

// awaitDown waits for the breaker to be open for a cause.
func (n *node) awaitDown(cause string) {
	n.t.Helper()
	n.await("the store to be down with "+cause, func() bool {
		h := n.Health()
		return !h.Up && h.LastError != "" && strings.Contains(h.LastError, cause)
	})
}

func (n *node) await(what string, done func() bool) {
	n.t.Helper()
	for deadline := time.Now().Add(2 * ample); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			n.t.Fatalf("gave up waiting for %s; health %+v\n%s", what, n.Health(), n.logText())
		}
	}
}

func (n *node) isQueueEmpty() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.queue) == 0
}

func (n *node) limiter(name string, a limit.Algorithm) *limit.Limiter {
	return &limit.Limiter{
		Buckets: limit.NewBuckets(a, 100), Slots: limit.NewSlots(100),
		Store: n.Store, OnStoreError: limit.FailClosed, BucketSpace: name, SlotSpace: name,
	}
}

// daily returns a charge on a quota that refills nothing while a test runs.
func (n *node) daily(name string, events int64) limit.Charge {
	return limit.Charge{Limiter: n.limiter(name, limit.SlidingWindow), Quota: limit.Quota{Events: events, Window: 24 * time.Hour}, Cost: 1}
}

// capped returns a charge that only takes a slot.
func (n *node) capped(name string, slots int64) limit.Charge {
	c := limit.Charge{Limiter: n.limiter(name, limit.SlidingWindow), Cost: 1}
	c.Limiter.Concurrent = slots
	return c
}

// expect makes an event at a time on the caller's clock, and checks its verdict.
func expect(t testing.TB, at time.Duration, c limit.Charge, want limit.Verdict) limit.Charge {
	t.Helper()
	got := takeAt(at, c)
	if got.Verdict != want {
		t.Fatalf("verdict %d, want %d: %+v; health %+v", got.Verdict, want, got.Result, c.Limiter.Store.(*Store).Health())
	}
	return got
}

func takeAt(at time.Duration, c limit.Charge) limit.Charge {
	group := []limit.Charge{c}
	limit.Take(int64(at), group)
	return group[0]
}

// remaining asks the store what is left of a charge's quota, until it answers.
func (n *node) remaining(c limit.Charge) int64 {
	n.t.Helper()
	n.await("an answer", func() bool { return limit.Peek(0, &c) == nil })
	return c.Remaining
}

// clockedBackend is a store on the contract suite's clock.
type clockedBackend struct {
	*node
	now, limiters atomic.Int64
}

func newClockedBackend(t *testing.T, o Options) *clockedBackend {
	b := &clockedBackend{node: newNode(t, o)}
	b.clock = func() int64 { return b.now.Load() / 1000 }
	return b
}

func (b *clockedBackend) SetTime(now int64) { b.now.Store(now) }

func (b *clockedBackend) NewLimiter(a limit.Algorithm) limit.Limiter {
	n := b.limiters.Add(1)
	l := b.limiter(strconv.FormatInt(n, 10), a)
	// Keeping copies must change no answer.
	l.Copies = n%3 == 0
	return *l
}

func inParallel(callers int, work func(caller int)) {
	var wg sync.WaitGroup
	for caller := range callers {
		wg.Go(func() { work(caller) })
	}
	wg.Wait()
}
