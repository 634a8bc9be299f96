package redisstore

import (
	"fmt"
	"maps"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/calendar"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

// quota is one node's limiter of 1,000 that refills nothing while a test runs.
type quota struct {
	*node
	charge limit.Charge
}

func (n *node) quota(a limit.Algorithm) quota {
	l := n.limiter("quota", a)
	l.Copies, l.OnStoreError, l.WhenFull = true, limit.FailLocal, limit.Evict
	c := limit.Charge{Limiter: l, Quota: limit.Quota{Events: 1000, Window: 30 * 24 * time.Hour}}
	if l.KeepsWindows = a != limit.FixedWindow; a == limit.FixedWindow {
		l.Calendar, c.Quota.Window = new(calendar.Calendar), calendar.Month
	}
	return quota{n, c}
}

// alone is the same table under a config that has no store.
func (q quota) alone() quota {
	q.charge.Limiter = new(*q.charge.Limiter)
	q.charge.Limiter.Store = nil
	return q
}

func (q quota) spend(cost int64) limit.Charge {
	q.charge.Cost = cost
	return takeAt(time.Duration(clock.Now()), q.charge)
}

func (q quota) used() int64 {
	q.await("an answer", func() bool { return limit.Peek(clock.Now(), &q.charge) == nil })
	return q.charge.Quota.Events - q.charge.Remaining
}

func (q quota) wantUsed(t *testing.T, want int64) {
	t.Helper()
	if got := q.used(); got != want {
		t.Errorf("%d are used, want %d", got, want)
	}
}

// eachQuota runs a test for each algorithm, with two nodes on a server of its own.
func eachQuota(t *testing.T, test func(t *testing.T, server *redistest.Server, a, b quota)) {
	t.Parallel()
	all := maps.Clone(algorithms)
	all["fixed"] = limit.FixedWindow
	for name, algorithm := range all {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, redistest.Options{})
			test(t, server, connect(t, Options{URL: server.URL()}).quota(algorithm), connect(t, Options{URL: server.URL()}).quota(algorithm))
		})
	}
}

func TestNodesPutBackWhatTheyLastKnewInAnyOrder(t *testing.T) {
	eachQuota(t, func(t *testing.T, server *redistest.Server, a, b quota) {
		a.spend(5)
		b.spend(3)
		server.Do("FLUSHALL")
		// A node that knew nothing comes first, then the one that knew less.
		connect(t, Options{URL: server.URL()}).quota(a.charge.Limiter.Buckets.Algorithm()).spend(1)
		a.wantUsed(t, 6)
		a.spend(1)
		b.wantUsed(t, 10)
		a.wantUsed(t, 10)

		b.spend(2)
		server.Do("FLUSHALL")
		b.wantUsed(t, 12)
		a.wantUsed(t, 12)
		if logged := a.logText() + b.logText(); !strings.Contains(logged, "putting back") {
			t.Errorf("the nodes logged %s", logged)
		}
	})
}

func TestAServerThatGoesBackToASnapshotIsBroughtUpToDate(t *testing.T) {
	eachQuota(t, func(t *testing.T, server *redistest.Server, a, b quota) {
		a.spend(5)
		key := a.namespace.bucketKey(a.charge.Limiter, a.charge.Key)
		snapshot := server.Text("DUMP", key)
		a.spend(2)
		b.spend(3)
		server.Do("RESTORE", key, "600000", snapshot, "REPLACE")
		a.spend(1)
		b.wantUsed(t, 11)
	})
}

func TestNeitherARefundNorAResetLooksLikeALoss(t *testing.T) {
	eachQuota(t, func(t *testing.T, server *redistest.Server, a, b quota) {
		first := a.spend(100)
		b.wantUsed(t, 100)
		limit.Refund(clock.Now(), &first)
		b.wantUsed(t, 0)
		first, second := a.spend(100), b.spend(200)
		limit.Refund(clock.Now(), &first)
		limit.Refund(clock.Now(), &second)
		a.wantUsed(t, 0)

		for _, lostBefore := range []bool{false, true} {
			b.spend(7)
			if lostBefore {
				server.Do("FLUSHALL")
			}
			if found, err := limit.Reset(a.charge.Limiter, a.charge.Key); err != nil || found == lostBefore {
				t.Errorf("the reset found counts: %v, %v", found, err)
			}
			b.wantUsed(t, 0)
		}
		b.spend(1)
		server.Do("FLUSHALL")
		b.wantUsed(t, 1)
	})
}

func TestCountsGoIntoAStoreAndComeOutOfIt(t *testing.T) {
	eachQuota(t, func(t *testing.T, _ *redistest.Server, a, b quota) {
		inFlight := a.alone().spend(8)
		b.alone().spend(4)
		a.wantUsed(t, 8)
		b.spend(1)
		a.wantUsed(t, 13)
		limit.Correct(clock.Now(), &inFlight, 6)
		a.wantUsed(t, 11)

		a.alone().wantUsed(t, 11)
		a.alone().spend(3)
		b.alone().spend(2)
		a.wantUsed(t, 14)
		b.wantUsed(t, 16)
	})
}

func TestTablesThatMayHaveTheSameCountsAreNotAddedUp(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	n := connect(t, Options{URL: server.URL()})
	for _, step := range []struct{ family, has, used int64 }{{7, 5, 5}, {7, 6, 6}, {8, 3, 9}, {0, 10, 10}, {0, 10, 10}, {7, 4, 10}} {
		q := n.quota(limit.FixedWindow)
		q.charge.Limiter.Buckets.SetFamily(step.family)
		q.alone().spend(step.has)
		q.wantUsed(t, step.used)
	}
}

func TestADebtIsDeliveredOnceToAKeyThatNeverRests(t *testing.T) {
	eachQuota(t, func(t *testing.T, _ *redistest.Server, a, b quota) {
		a.spend(1)
		inParallel(8, func(caller int) {
			for range 25 {
				if caller < 4 {
					b.spend(1)
				} else {
					a.alone().spend(1)
					a.spend(1)
				}
			}
		})
		a.wantUsed(t, 301)
	})
}

func TestIdleKeysArePutBackWithoutARequest(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	q := connect(t, Options{URL: server.URL()}).quota(limit.FixedWindow)
	const keys = 100
	for q.charge.Key.Lo = range uint64(keys) {
		q.spend(3)
	}
	keeper := q.Keeper(q.charge.Limiter)
	for _, lose := range []func(){func() { server.Do("FLUSHALL") }, server.Restart} {
		lose()
		q.await("every key to be back", func() bool { keeper.Tend(true); return len(server.Keys("*}f*")) == keys })
	}
	connect(t, Options{URL: server.URL()}).quota(limit.FixedWindow).wantUsed(t, 3)
}

func TestSettlementsCountOnceWhateverBecomesOfTheirAnswers(t *testing.T) {
	t.Parallel()
	type outage func(*redistest.Server, *redistest.Proxy) (end func())
	for name, c := range map[string]struct {
		begin outage
		loses bool
	}{
		"frozen": {begin: func(s *redistest.Server, _ *redistest.Proxy) func() { s.Freeze(); return s.Thaw }},
		"killed": {func(s *redistest.Server, _ *redistest.Proxy) func() { s.Kill(); return s.Restart }, true},
		"full":   {begin: func(s *redistest.Server, _ *redistest.Proxy) func() { s.FillMemory(); return s.FreeMemory }},
		"answers lost": {begin: func(_ *redistest.Server, p *redistest.Proxy) func() {
			p.Delay(time.Hour)
			return func() { p.Delay(0) }
		}},
	} {
		for _, copies := range []bool{true, false} {
			if c.loses && !copies {
				continue
			}
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				server := redistest.Start(t, redistest.Options{})
				proxy := server.Proxy(nil)
				q := connect(t, Options{URL: proxy.URL(), Timeout: 500 * time.Millisecond}).quota(limit.FixedWindow)
				q.charge.Limiter.Copies = copies
				var calls [12]limit.Charge
				for i := range calls {
					calls[i] = q.spend(10)
				}
				end := c.begin(server, proxy)
				var want atomic.Int64
				settle := func(first, count int) {
					inParallel(count, func(i int) {
						actual := []int64{50, 4}[i%2]
						want.Add(actual)
						limit.Correct(clock.Now(), &calls[first+i], actual)
					})
				}
				settle(0, 8)
				q.awaitDown("")
				settle(8, 4)
				end()
				q.await("all to be settled", func() bool {
					q.mu.Lock()
					defer q.mu.Unlock()
					conn := q.connection.Load()
					return conn != nil && conn.senders == 0 && !q.owesLocked()
				})
				q.wantUsed(t, want.Load())
			})
		}
	}
}

func TestReceiptsAreTornUpAndWaitingSettlementsAreBounded(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	n := connect(t, Options{URL: server.URL()})
	taken := takeAt(0, n.daily("api", 10))
	n.Refund(taken)
	n.await("the receipt to go", func() bool { return server.Calls("del") > 1 && len(server.Keys("*}r*")) == 0 })

	server.Kill()
	n.awaitDown("")
	for range maxQueued + 5 {
		n.Refund(taken)
	}
	server.Restart()
	n.await("a line about the rest", func() bool { return strings.Contains(n.logText(), "requests=5") })
}

// BenchmarkCopies compares a calendar quota's decisions with and without copies, and times putting all back.
func BenchmarkCopies(b *testing.B) {
	server := redistest.Start(b, redistest.Options{})
	n := connect(b, Options{URL: server.URL()})
	for _, copies := range []bool{false, true} {
		q := n.quota(limit.FixedWindow)
		l := q.charge.Limiter
		l.Copies, l.Buckets, l.BucketSpace = copies, limit.NewBuckets(limit.FixedWindow, benchKeys), fmt.Sprint(copies)
		b.Run(fmt.Sprint("copies=", copies), manyReturning.benchmark(server, func(key uint64) bool {
			own := q
			own.charge.Key.Lo = key
			return own.spend(1).Spent
		}))
		if copies {
			b.Run("put back", func(b *testing.B) {
				for b.Loop() {
					server.Do("FLUSHALL")
					n.Keeper(l).Sweep()
				}
				keys := server.Keys("*}f*")
				b.ReportMetric(float64(len(keys)), "keys")
				b.ReportMetric(float64(server.Int("MEMORY", "USAGE", keys[0])), "bytes/key")
			})
		}
	}
}
