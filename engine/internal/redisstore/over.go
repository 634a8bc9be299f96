package redisstore

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

const (
	// recheckEvery bounds how long another node's refund or reset goes unseen.
	recheckEvery = time.Second
	overShards   = 16
	// maxOverKeys bounds the memory of refusals. A key that is pushed out only
	// costs a round trip.
	maxOverKeys = 32768
	// floodAfter is how many refusals for concurrency in a row make a flood.
	// Until then the store is asked, as any node may free a slot at any moment.
	floodAfter = 8
)

// overKeys remembers the keys that the store refused, so that a flood from
// them is refused here.
type overKeys struct {
	seed   maphash.Seed
	shards [overShards]overShard
}

type overShard struct {
	sync.Mutex
	refusals map[overKey]refusal
	// forgotten counts the calls of forget, in a few counters that keys share.
	forgotten [64]ticket
}

// ticket tells whether a key was forgotten while the store was being asked
// about it, in which case the answer may already be out of date.
type ticket uint32

type overKey struct {
	space string
	key   limit.Key
}

// terms are what a refusal depends on besides the key's counts.
type terms struct {
	quota            limit.Quota
	cost, concurrent int64
	ban              time.Duration
}

func termsOf(c *limit.Charge) terms {
	return terms{c.Quota, c.Cost, c.Limiter.Concurrent, c.Limiter.Ban}
}

type refusal struct {
	terms
	remaining int64
	// The refusal stands until endsAt, and the event would pass at passesAt.
	recheckAt, endsAt, passesAt int64
	// crowded counts the refusals in a row, if they are for concurrency.
	crowded int
}

func newOverKeys() *overKeys { return &overKeys{seed: maphash.MakeSeed()} }

// lock returns the key's shard, locked, and its counter there.
func (o *overKeys) lock(l *limit.Limiter, k limit.Key) (*overShard, overKey, *ticket) {
	key := overKey{l.BucketSpace, k}
	hash := maphash.Comparable(o.seed, key)
	shard := &o.shards[hash%overShards]
	shard.Lock()
	return shard, key, &shard.forgotten[hash/overShards%uint64(len(shard.forgotten))]
}

// KnownOver fills in the result of a charge whose key the store refused on the
// same terms within the last second, and reports whether it did.
func (s *Store) KnownOver(now int64, c *limit.Charge) bool {
	shard, key, _ := s.over.lock(c.Limiter, c.Key)
	known, found := shard.refusals[key]
	shard.Unlock()
	if !found || now >= min(known.recheckAt, known.endsAt) || known.terms != termsOf(c) {
		return false
	}
	if known.crowded > 0 {
		if known.crowded < floodAfter {
			return false
		}
		c.Result = limit.Result{Verdict: limit.OverConcurrency, Wait: limit.ShortWait, Reset: limit.ShortWait, Remaining: known.remaining}
		return true
	}
	verdict, wait := limit.OverRate, time.Duration(known.passesAt-now)
	if known.ban > 0 {
		verdict = limit.Banned
	}
	if size := sizeOf(c); c.Cost > size || size == 0 {
		// Such an event never passes, and is always told to wait a window.
		wait = max(wait, c.Quota.Window)
	}
	c.Result = limit.Result{Verdict: verdict, Wait: wait, Reset: wait, Remaining: known.remaining}
	return true
}

// Forget drops what this process remembers of a key's refusal.
func (s *Store) Forget(l *limit.Limiter, k limit.Key) {
	shard, key, forgotten := s.over.lock(l, k)
	defer shard.Unlock()
	delete(shard.refusals, key)
	*forgotten++
}

// ask notes that a charge is on its way to the store. If it is a recheck, the
// rest of the flood stays here meanwhile.
func (o *overKeys) ask(now int64, c *limit.Charge) ticket {
	shard, key, forgotten := o.lock(c.Limiter, c.Key)
	defer shard.Unlock()
	if known, found := shard.refusals[key]; found && known.terms == termsOf(c) {
		known.recheckAt = now + int64(recheckEvery)
		shard.refusals[key] = known
	}
	return *forgotten
}

// learn records the store's answer, which stands for the given time.
func (o *overKeys) learn(now int64, c *limit.Charge, stands time.Duration, asked ticket) {
	shard, key, forgotten := o.lock(c.Limiter, c.Key)
	defer shard.Unlock()
	crowded := 0
	if c.Verdict == limit.OverConcurrency {
		// It stands beyond the recheck, so that a flood stays here during that.
		crowded, stands = 1, 2*recheckEvery
		if known := shard.refusals[key]; now < known.endsAt {
			crowded += known.crowded
		}
	}
	if stands <= 0 || c.Shadow || c.Limiter.CountOnly || asked != *forgotten {
		delete(shard.refusals, key)
		return
	}
	shard.makeRoom(now)
	shard.refusals[key] = refusal{
		terms:     termsOf(c),
		remaining: c.Remaining,
		recheckAt: now + int64(recheckEvery),
		endsAt:    now + int64(stands),
		passesAt:  now + int64(c.Wait),
		crowded:   crowded,
	}
}

// makeRoom looks at two keys picked at random. It drops those that have gone
// quiet, and any if the shard is full.
func (s *overShard) makeRoom(now int64) {
	if s.refusals == nil {
		s.refusals = map[overKey]refusal{}
	}
	seen := 0
	for key, known := range s.refusals {
		if now >= known.recheckAt+int64(recheckEvery) || len(s.refusals) >= maxOverKeys/overShards {
			delete(s.refusals, key)
		}
		if seen++; seen == 2 {
			break
		}
	}
}
