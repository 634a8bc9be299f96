package limit

import "math"

// How many entries one step looks at. These bound the time that a lock is held.
const (
	// searchPerInsert reclaims idle keys faster than new ones arrive, so a
	// table that is never swept still follows the keys in use.
	searchPerInsert = 4
	searchWhenFull  = 32
	searchForVictim = 64
	searchPerSweep  = 256
)

// Sweep reclaims the keys that are idle at now and the memory they took. It
// locks a small part of the table at a time.
func (b *Buckets) Sweep(now int64) {
	now = micros(now)
	for i := range b.shards {
		if s := b.shards[i].Load(); s != nil {
			for position := math.MaxInt; position > 0; {
				position = b.sweepBelow(now, s, position)
			}
		}
	}
}

// sweepBelow sweeps one batch of entries below a position and returns where it
// stopped. Removal only moves entries down, so going downwards misses none.
func (b *Buckets) sweepBelow(now int64, s *shard, position int) int {
	s.Lock()
	defer s.Unlock()
	position = min(position, s.len)
	for stop := max(position-searchPerSweep, 0); position > stop; {
		position--
		b.reclaim(now, s, s.at(position))
	}
	if s.len == 0 {
		s.index, s.chunks, s.logs = nil, nil, nil
	}
	return position
}

// reclaim removes an idle entry and reports whether it did. From a log that
// stays, it takes the expired records.
func (b *Buckets) reclaim(now int64, s *shard, e *entry) bool {
	if e.has(pinned) {
		return false
	}
	k := b.bucket(s, e)
	if k.idle(now) {
		b.remove(s, e)
		return true
	}
	if k.log != nil {
		before := k.logged()
		k.log.expire(now, k.window())
		b.recount(k, before)
	}
	return false
}

// tidy reclaims what it can of the shard's next few entries.
func (b *Buckets) tidy(now int64, s *shard, entries int) {
	for range min(entries, s.len) {
		if s.tidyAt <= 0 || s.tidyAt > s.len {
			s.tidyAt = s.len
		}
		s.tidyAt--
		b.reclaim(now, s, s.at(s.tidyAt))
	}
}

// makeRoom claims room for a new key, and reports whether there was any.
func (b *Buckets) makeRoom(now int64, s *shard) bool {
	b.tidy(now, s, searchPerInsert)
	if b.claim() {
		return true
	}
	b.tidy(now, s, searchWhenFull)
	return b.claim()
}

// idleInReach reports whether makeRoom would find an idle key.
func (b *Buckets) idleInReach(now int64, s *shard) bool {
	position := min(s.tidyAt, s.len)
	for range min(searchPerInsert+searchWhenFull, s.len) {
		position = (position + s.len - 1) % s.len
		if b.bucket(s, s.at(position)).idle(now) {
			return true
		}
	}
	return false
}

// evictFor forgets another key so that this one can spend, and reports whether
// it can.
func (b *Buckets) evictFor(now int64, s *shard, fingerprint uint64, cost int64) bool {
	tracked := s.find(fingerprint) != nil
	if tracked && !b.logFull() {
		return true
	}
	victim := b.victim(now, s, cost)
	if victim == nil {
		return false
	}
	if tracked {
		b.remove(s, victim)
		return !b.logFull()
	}
	b.unlink(s, victim)
	b.insert(s, fingerprint).set(pinned)
	return !b.logFull()
}

// victim picks the key that is cheapest to forget: the next in turn that has
// used no more than the newcomer will, or else the lightest in reach. The
// newest key is always in reach. In a flood that is one of the flood's own, so
// the flood replaces itself and not the keys that are limited.
func (b *Buckets) victim(now int64, s *shard, cost int64) *entry {
	var lightest *entry
	least := int64(math.MaxInt64)
	consider := func(e *entry) {
		if weight := b.bucket(s, e).weight(now); weight < least && !e.has(pinned) {
			lightest, least = e, weight
		}
	}
	for range min(searchForVictim, s.len) {
		if s.evictAt++; s.evictAt >= s.len {
			s.evictAt = 0
		}
		if consider(s.at(s.evictAt)); least <= cost {
			return lightest
		}
	}
	if s.len > 0 {
		consider(s.at(s.len - 1))
	}
	return lightest
}

// weight ranks how much would be lost by forgetting the key.
func (b bucket) weight(now int64) int64 {
	const limited = 1 << 40
	switch {
	case b.overUntil > now && b.has(banned):
		return 2 * limited
	case b.overUntil > now:
		return limited
	case b.idle(now):
		return 0
	case b.algorithm == SlidingLog:
		return b.log.used()
	}
	e := *b.entry
	return bucket{entry: &e, algorithm: b.algorithm}.advance(now, rate{window: e.window()})
}
