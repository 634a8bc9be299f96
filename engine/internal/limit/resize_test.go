package limit

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/calendar"
)

func monthly(maxKeys int, events int64) Charge {
	c := newCharge(FixedWindow, maxKeys, events, calendar.Month)
	c.Limiter.Calendar, c.Limiter.WhenFull = new(calendar.Calendar), Evict
	return c
}

func TestATableIsExactWhileItIsResized(t *testing.T) {
	const keys, limit = 2000, 5
	charges := []Charge{monthly(keys, limit)}
	for a := range algorithmNames {
		charges = append(charges, newCharge(Algorithm(a), keys, limit, time.Hour))
	}
	for _, c := range charges {
		b := c.Limiter.Buckets
		b.TrackChanges(b.algorithm != PacedWindow)
		var counted atomic.Int64
		var clients sync.WaitGroup
		for range 4 {
			clients.Go(func() { counted.Add(int64(c.fill(0, 0, keys) + c.fill(0, 0, keys))) })
		}
		for _, maxKeys := range []int{50_000, keys, 1_000_000, 9000, 20_000} {
			b.Resize(0, maxKeys)
		}
		clients.Wait()
		if counted.Load() != keys*limit || b.Len() != keys {
			t.Errorf("algorithm %d counted %d events of %d keys", b.algorithm, counted.Load(), b.Len())
		}
		if listed := len(slices.Concat(slices.Collect(b.Keys())...)); b.tracked.Load() && listed != keys {
			t.Errorf("algorithm %d lists %d keys", b.algorithm, listed)
		}
	}
}

func TestASmallerTableKeepsItsCountsAndStillLimitsNewKeys(t *testing.T) {
	const keys = 20_000
	c := monthly(100_000, 3)
	b := c.Limiter.Buckets
	c.fill(0, 0, keys)
	c.fill(0, 0, 50)
	b.Resize(0, 100)
	if left := c.peek(0, keys-1).Remaining; left != 2 || b.Len() != keys {
		t.Errorf("a key has %d left, and the table %d keys", left, b.Len())
	}
	if counted := c.fill(0, keys, 3*keys); counted != 2*keys || b.Len() != keys {
		t.Errorf("%d new keys were counted, and the table has %d", counted, b.Len())
	}
	if first, second := c.fill(0, 0, 50), c.fill(0, 0, 50); first != 50 || second != 0 {
		t.Errorf("the keys that had used most passed %d and then %d times", first, second)
	}
	b.Sweep(40 * 24 * hour)
	if b.Len() != 0 || len(*b.shards.Load()) != 1 {
		t.Errorf("%d keys and %d shards are left", b.Len(), len(*b.shards.Load()))
	}
}

func BenchmarkResizeAMillionKeys(b *testing.B) {
	c := monthly(1_000_000, 3)
	c.fill(0, 0, 1_000_000)
	for maxKeys := 1_000_000; b.Loop(); {
		maxKeys += 500_000
		c.Limiter.Buckets.Resize(0, maxKeys)
	}
}
