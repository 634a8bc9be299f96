package redisstore

import (
	"hash/maphash"
	"math"
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

const (
	// recheckEvery bounds how long another node's refund or reset goes unseen.
	recheckEvery = time.Second
	overShards   = 16
	// maxOverKeys bounds the memory of refusals. The keys that have been quiet
	// for longest make way, and the store is asked about them again.
	maxOverKeys = 32768
	// floodAfter is how many refusals for concurrency in a row make a flood.
	// Until then the store is asked, as any node may free a slot at any moment.
	floodAfter = 8
)

// overKeys remembers the keys that the store refused, so that a flood from
// them is refused here, and so that they stay refused if the store fails.
type overKeys struct {
	seed   maphash.Seed
	shards [overShards]overShard
}

type overShard struct {
	sync.Mutex
	refusals map[overKey]refusal
	// forgotten counts what may have ended a refusal, in a few counters that keys share.
	forgotten [64]ticket
}

// ticket tells whether a key was forgotten while the store was being asked
// about it, in which case the answer may already be out of date.
type ticket struct{ resets, releases uint32 }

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
	remaining, excess int64
	// The refusal stands until endsAt, and the event would pass at passesAt.
	recheckAt, endsAt, passesAt int64
	// crowded counts the refusals in a row, if they are for concurrency.
	crowded int
	// An event that costs at least leastCost is refused until leastPassesAt. That
	// outlasts the refusal of a dearer event, which says nothing of cheaper ones.
	leastCost, leastPassesAt int64
}

func newOverKeys() *overKeys { return &overKeys{seed: maphash.MakeSeed()} }

// Refusals is what a process knows of refused keys, apart from any one [Store].
type Refusals struct{ over *overKeys }

// NewRefusals returns a memory that knows of no refusal yet.
func NewRefusals() *Refusals { return &Refusals{newOverKeys()} }

// ShareRefusals has a store that is not yet in use remember its refusals in r,
// and uphold those that an earlier store left there.
func (s *Store) ShareRefusals(r *Refusals) { s.over = r.over }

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
	if known.crowded > 0 && known.crowded < floodAfter {
		return false
	}
	known.apply(now, c)
	return true
}

// apply gives a charge the result that the store would give.
func (r refusal) apply(now int64, c *limit.Charge) {
	verdict, wait := limit.OverRate, time.Duration(r.passesAt-now)
	if r.ban > 0 && c.Limiter.Ban > 0 && now < r.endsAt {
		verdict = limit.Banned
	}
	if size := sizeOf(c); r.crowded > 0 {
		verdict, wait = limit.OverConcurrency, limit.ShortWait
	} else if (c.Cost > size || size == 0) && c.Limiter.Calendar == nil {
		// Such an event never passes, and is always told to wait a window.
		wait = max(wait, c.Quota.Window)
	}
	c.Result = limit.Result{Verdict: verdict, Wait: wait, Reset: wait, Remaining: r.remaining, Excess: r.excess}
}

// uphold answers for a store that has failed, if a charge of the group is known
// to be refused. It reports whether it did; the other charges stay unjudged.
func (o *overKeys) uphold(now int64, charges []limit.Charge) (refused bool) {
	for i := range charges {
		c := &charges[i]
		c.Result = limit.Result{Unjudged: true}
		if c.Shadow || c.Limiter.CountOnly {
			continue
		}
		shard, key, _ := o.lock(c.Limiter, c.Key)
		known, found := shard.refusals[key]
		shard.Unlock()
		if !found {
			continue
		}
		if known.passesAt = known.refusesUntil(now, c); now < known.passesAt {
			known.apply(now, c)
			refused = true
		}
	}
	return refused
}

// refusesUntil returns the time before which the charge cannot pass, as far as
// this refusal shows. The charge's terms may differ from those that were refused.
func (r refusal) refusesUntil(now int64, c *limit.Charge) int64 {
	same := termsOf(c)
	same.cost = r.cost
	switch {
	case same == r.terms && c.Cost >= r.cost:
		return r.passesAt
	case r.crowded > 0 || c.Quota.Window == 0:
		return now
	case r.ban > 0 && c.Limiter.Ban > 0:
		return r.endsAt
	case same == r.terms && c.Cost >= r.leastCost:
		return r.leastPassesAt
	}
	return now
}

// Forget drops what this process remembers of a key's refusal.
func (s *Store) Forget(l *limit.Limiter, k limit.Key) {
	shard, key, forgotten := s.over.lock(l, k)
	defer shard.Unlock()
	delete(shard.refusals, key)
	forgotten.resets++
}

// noteRelease drops a refusal for concurrency. A free slot lifts no other.
func (o *overKeys) noteRelease(l *limit.Limiter, k limit.Key) {
	shard, key, forgotten := o.lock(l, k)
	defer shard.Unlock()
	if shard.refusals[key].crowded > 0 {
		delete(shard.refusals, key)
	}
	forgotten.releases++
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
	known, found := shard.refusals[key]
	crowded, outdated := 0, asked.resets != forgotten.resets
	// Memory lacks other nodes' counts, so it would grant more to a key that has just used up its quota.
	lastAdmitted := c.Verdict == limit.Within && c.Spent && c.Remaining < c.Cost && c.Limiter.OnStoreError == limit.FailLocal
	if c.Verdict == limit.OverConcurrency {
		// It stands beyond the recheck, so that a flood stays here during that.
		crowded, stands, outdated = 1, 2*recheckEvery, asked != *forgotten
		if now < known.endsAt {
			crowded += known.crowded
		}
	}
	if stands <= 0 && !lastAdmitted || c.Shadow || c.Limiter.CountOnly {
		delete(shard.refusals, key)
		return
	}
	if outdated {
		// Had it been this key that was forgotten, its refusal would be gone.
		return
	}
	if !found {
		shard.makeRoom(now)
	}
	latest := refusal{
		terms:         termsOf(c),
		remaining:     c.Remaining,
		excess:        c.Excess,
		recheckAt:     now + int64(recheckEvery),
		endsAt:        now + int64(stands),
		passesAt:      now + int64(c.Wait),
		crowded:       crowded,
		leastCost:     c.Cost,
		leastPassesAt: now + int64(c.Wait),
	}
	if lastAdmitted {
		// This is upheld only if the store fails, and is the first to make way.
		latest.recheckAt, latest.endsAt = 0, now
		latest.passesAt, latest.leastPassesAt = now+int64(c.Reset), now+int64(c.Reset)
	}
	if known.quota == c.Quota && known.crowded == 0 && known.leastCost < c.Cost && now < known.leastPassesAt {
		latest.leastCost, latest.leastPassesAt = known.leastCost, known.leastPassesAt
	}
	shard.refusals[key] = latest
}

// makeRoom looks at a few keys picked at random. It drops those whose wait has
// ended and, if the shard is still full, the one that has been quiet for longest.
func (s *overShard) makeRoom(now int64) {
	const sample = 4
	if s.refusals == nil {
		s.refusals = map[overKey]refusal{}
	}
	var quietest overKey
	seen, earliest := 0, int64(math.MaxInt64)
	for key, known := range s.refusals {
		if now >= max(known.endsAt, known.passesAt) {
			delete(s.refusals, key)
		} else if known.recheckAt < earliest {
			quietest, earliest = key, known.recheckAt
		}
		if seen++; seen == sample {
			break
		}
	}
	if len(s.refusals) >= maxOverKeys/overShards {
		delete(s.refusals, quietest)
	}
}
