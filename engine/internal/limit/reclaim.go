package limit

// How many entries one step looks at. These bound the time that a lock is held.
const (
	// searchPerInsert reclaims idle keys faster than new ones arrive, so a
	// table that is never swept still follows the keys in use.
	searchPerInsert = 4
	searchWhenFull  = 32
	searchPerSweep  = 256
)

// searchPause is the microseconds between long searches that find nothing, so
// that a flood of new keys does not pay for one with every event.
const searchPause = 1000

// Sweep reclaims the keys that are idle at now and the memory they took. It
// locks a small part of the table at a time.
func (b *Buckets) Sweep(now int64) {
	now = b.time(micros(now))
	for s := range b.eachShard() {
		for position, more := 0, true; more; {
			position, more = b.sweepFrom(now, s, position)
		}
	}
	// A table that was made smaller keeps its shards until its keys have gone.
	if 2*b.shardsNeeded() <= len(*b.shards.Load()) {
		b.rebuild(now)
	}
}

// sweepFrom sweeps one batch of entries and returns where to go on. An entry
// that an insert moves meanwhile may be left for the next sweep.
func (b *Buckets) sweepFrom(now int64, s *shard, position int) (next int, more bool) {
	s.Lock()
	defer s.Unlock()
	size := len(s.entries)
	for stop := min(position+searchPerSweep, size); position < stop; position++ {
		if s.taken(position) && b.reclaim(now, s, &s.entries[position]) && len(s.entries) != size {
			// The shard shrank, which moved every entry.
			return 0, true
		}
	}
	if s.len == 0 {
		s.tags, s.entries, s.logs, s.others, s.links = nil, nil, nil, nil, nil
	}
	if len(s.debts) == 0 {
		s.debts = nil // a map never gives memory back
	}
	return position, position < len(s.entries)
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
	e.keepUnprotected(b.activity.tick())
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
		s.tidyAt = s.after(s.tidyAt)
		b.reclaim(now, s, &s.entries[s.tidyAt])
	}
}

// makeRoom claims room for a new key, and reports whether there was any.
func (b *Buckets) makeRoom(now int64, s *shard) bool {
	if b.tidy(now, s, searchPerInsert); b.claim() {
		return true
	}
	if now < s.searchAt {
		return false
	}
	if b.tidy(now, s, searchWhenFull); b.claim() {
		return true
	}
	if s.len > searchWhenFull {
		s.searchAt = now + searchPause
	}
	return false
}

// idleInReach reports whether makeRoom would find an idle key.
func (b *Buckets) idleInReach(now int64, s *shard) bool {
	reach, position := searchPerInsert, s.tidyAt
	if now >= s.searchAt {
		reach += searchWhenFull
	}
	for range min(reach, s.len) {
		position = s.after(position)
		if b.bucket(s, &s.entries[position]).idle(now) {
			return true
		}
	}
	return false
}
