package limit

import (
	"cmp"
	"iter"
	"maps"
	"math/bits"
	"slices"
)

// Saved is one key's counts apart from any table. Times are Unix microseconds.
type Saved struct {
	Key Key
	Count
	// Others has the counts of the key's other windows, and Log the events of a SlidingLog.
	Others []Count
	Log    []Event
	// Link is zero for counts in which no store has had a part.
	Link Link
}

// Count is a key's count in one window, as its algorithm has it. Window is zero if nothing is counted.
type Count struct {
	Start, Window, Events int64
	Extra                 uint32
	Late                  bool
}

// Event is one record of a SlidingLog.
type Event struct{ At, Cost int64 }

// Change is a key's counts, and how they came about since its last change.
type Change struct {
	Saved
	// Spent is the cost that was spent, less what was refunded.
	Spent int64
	// Replaces means that the key was reset, so that nothing earlier counts.
	Replaces bool
	// Copied means that the counts were taken from a store, and Spent came after that.
	Copied bool
}

// change is a [Change] that is yet to be asked for.
type change struct {
	spent         int64
	reset, copied bool
}

// Ended reports whether nothing in it still counts under an algorithm.
func (v *Saved) Ended(a Algorithm, wall int64) bool {
	return v.bucket(a, 0, new(bucketParts)).idle(wall)
}

// Ranks is how many values [Saved.Rank] has.
const Ranks = 2 * 33

// Rank orders keys by their claim to a place, from 0: those that were not in a spare
// one come first, and then those that have used most, to within a factor of two.
func (v *Saved) Rank(a Algorithm) int {
	used := v.Events
	for _, other := range v.Others {
		used = max(used, other.Events)
	}
	rank := max(32-bits.Len64(uint64(used)), 0)
	if a == FixedWindow && v.Extra == isSpare {
		rank += Ranks / 2
	}
	return rank
}

// AddTo makes the change's counts those of another table, with what it has spent on
// top. It does nothing, and returns false, if its own counts are at least as much.
func (c *Change) AddTo(other Saved, a Algorithm, wall int64) bool {
	sum := other.bucket(a, 0, new(bucketParts))
	if !sum.add(wall, c.bucket(a, 0, new(bucketParts)), c.Spent) {
		return false
	}
	// The other table's debt is its own to deliver.
	link := Link{Debt: c.Link.Debt}
	if c.Link != (Link{}) || other.Link != (Link{}) {
		link.Stamp, link.Local = other.Link.Stamp, other.Link.Local+c.Spent
	}
	c.Saved = sum.saved(c.Key, 0)
	c.Link = link
	return true
}

func (e *entry) saved(a Algorithm, shift int64) Count {
	if a == FixedWindow {
		return Count{Start: e.start + shift, Window: e.window(), Events: e.fixedCount(), Extra: e.extra & isSpare}
	}
	return Count{e.start + shift, e.window(), int64(e.count), e.extra, e.has(late)}
}

func (c Count) entry(fingerprint uint64, shift int64) entry {
	e := entry{fingerprint: fingerprint, start: c.Start + shift, overUntil: never, count: uint32(c.Events), extra: c.Extra}
	if c.Events>>32 > 0 {
		e.setFixedCount(c.Events) // no other count is as large
	}
	if e.setWindow(c.Window); c.Late {
		e.set(late)
	}
	return e
}

// bucketParts is the room for a bucket outside a table.
type bucketParts struct {
	entry  entry
	log    eventLog
	others otherCounts
}

// bucket returns the counts with their times moved.
func (v *Saved) bucket(a Algorithm, shift int64, room *bucketParts) bucket {
	room.entry = v.entry(v.Key.fingerprint(), shift)
	k := bucket{&room.entry, &room.log, &room.others, a}
	var others []entry
	for _, other := range v.Others[:min(len(v.Others), mostWindows-1)] {
		others = append(others, other.entry(k.fingerprint, shift))
	}
	k.setOthers(others)
	var total int64
	for _, event := range v.Log {
		total += event.Cost
		k.log.records = append(k.log.records, record{event.At + shift, total})
	}
	return k
}

func (b bucket) saved(key Key, shift int64) Saved {
	v := Saved{Key: key, Count: b.entry.saved(b.algorithm, shift)}
	for _, other := range b.others() {
		v.Others = append(v.Others, other.saved(b.algorithm, shift))
	}
	if b.log != nil {
		before := b.log.forgotten
		for _, r := range b.log.live() {
			v.Log, before = append(v.Log, Event{r.at + shift, r.total - before}), r.total
		}
	}
	return v
}

// TrackChanges says whether the table notes the keys whose counts change.
func (b *Buckets) TrackChanges(on bool) { b.tracked.Store(on) }

func (b *Buckets) noteChange(s *shard, key Key, next change) {
	if b.tracked.Load() {
		s.noteChange(key, next)
	}
}

func (s *shard) noteChange(key Key, next change) {
	if s.changed == nil {
		s.changed = map[Key]change{}
	} else if len(s.changed) > 2*max(s.len, s.share)+groupLen {
		// The keys that a flood has evicted must not pile up here.
		maps.DeleteFunc(s.changed, func(k Key, c change) bool { return !c.reset && s.find(k.fingerprint()) == nil })
	}
	if earlier := s.changed[key]; next.copied {
		next.reset = earlier.reset
	} else if !next.reset {
		next = change{earlier.spent + next.spent, earlier.reset, earlier.copied}
	}
	s.changed[key] = next
}

// toWall is what makes the table's times the system's. ahead is how many
// microseconds the system's clock is ahead of the one that times events.
func (b *Buckets) toWall(ahead int64) int64 {
	if b.algorithm == FixedWindow {
		return 0
	}
	return ahead
}

// Changes yields, a shard at a time, the keys that have changed since it last yielded
// them. With all, it yields the other keys too. One goroutine at a time may call it or [Buckets.Restore].
func (b *Buckets) Changes(ahead int64, all bool) iter.Seq[[]Change] {
	return func(yield func([]Change) bool) {
		for s := range b.eachShard() {
			if !yield(b.changesIn(s, b.toWall(ahead), all)) {
				return
			}
		}
	}
}

// Keys yields, a shard at a time, the keys that were tracked or copied from a store.
// If the table is resized meanwhile, it yields some of them twice.
func (b *Buckets) Keys() iter.Seq[[]Key] {
	return func(yield func([]Key) bool) {
		for s := range b.eachShard() {
			if !yield(b.keysIn(s)) {
				return
			}
		}
	}
}

func (b *Buckets) keysIn(s *shard) []Key {
	b.listing.Lock()
	defer b.listing.Unlock()
	s.Lock()
	keys := slices.AppendSeq(slices.Collect(maps.Keys(s.changed)), s.linkedKeys())
	s.Unlock()
	return b.held(distinctKeys(append(keys, s.keys...)))
}

func distinctKeys(keys []Key) []Key {
	slices.SortFunc(keys, func(a, b Key) int { return cmp.Or(cmp.Compare(a.Hi, b.Hi), cmp.Compare(a.Lo, b.Lo)) })
	return slices.Compact(keys)
}

// held leaves out the keys that the table does not hold.
func (b *Buckets) held(keys []Key) []Key {
	return slices.DeleteFunc(keys, func(k Key) bool { return !b.Holds(k) })
}

func (b *Buckets) changesIn(s *shard, shift int64, all bool) (changes []Change) {
	b.listing.Lock()
	defer b.listing.Unlock()
	s.Lock()
	keys, held := slices.Collect(maps.Keys(s.changed)), s.len
	s.Unlock()
	if s.keys = append(s.keys, keys...); all || len(s.keys) > held+held/4 {
		if s.keys = distinctKeys(s.keys); all {
			keys = s.keys
		}
		s.keys = slices.Clone(b.held(slices.Clone(s.keys)))
	}
	for _, key := range keys {
		s.Lock()
		noted, changed := s.changed[key]
		if delete(s.changed, key); len(s.changed) == 0 {
			s.changed = nil // a map never gives memory back
		}
		if e := s.find(key.fingerprint()); e != nil {
			v := b.bucket(s, e).saved(key, shift)
			v.Link = s.linkOf(key)
			changes = append(changes, Change{v, noted.spent, noted.reset, noted.copied})
		} else if changed {
			changes = append(changes, Change{Saved{Key: key}, noted.spent, noted.reset, noted.copied})
		}
		s.Unlock()
	}
	return changes
}

// Restore enters saved counts, and reports whether there was room. If the key has
// been counted meanwhile, that is spent on top of them, unless the table's counts
// include the saved ones. If it has been reset meanwhile, they are dropped.
func (b *Buckets) Restore(now, ahead int64, v *Saved, included bool) bool {
	now = b.time(micros(now))
	saved, fingerprint := v.bucket(b.algorithm, -b.toWall(ahead), new(bucketParts)), v.Key.fingerprint()
	b.listing.Lock()
	defer b.listing.Unlock()
	s := b.lock(fingerprint)
	defer s.Unlock()
	if saved.idle(now) || s.changed[v.Key].reset {
		return true
	}
	e := s.find(fingerprint)
	var usedMeanwhile int64
	switch {
	case e != nil:
		if b.noteChange(s, v.Key, change{}); included {
			return true
		}
		if !s.links[fingerprint].stamp.isZero() {
			b.restoreBehindCopy(now, s, b.bucket(s, e), v)
			return true
		}
		meanwhile := b.bucket(s, e).saved(v.Key, 0)
		usedMeanwhile = meanwhile.used(b.algorithm, now)
		if !saved.add(now, meanwhile.bucket(b.algorithm, 0, new(bucketParts)), MaxFixedCount) {
			return true
		}
	case b.claim():
		e = b.insert(s, fingerprint)
	case b.algorithm == FixedWindow && b.claimSpare():
		e = b.insert(s, fingerprint)
		e.extra = isSpare
	default:
		return false
	}
	s.keys = append(s.keys, v.Key)
	b.replaceCounts(b.bucket(s, e), saved)
	b.restoreLink(now, s, v, usedMeanwhile)
	return true
}

// add spends now what a later bucket has spent, as far as that still counts there, or
// refunds a negative amount. It returns false instead if the later bucket has as much as the sum.
func (b bucket) add(now int64, later bucket, spent int64) bool {
	used, laterUsed := b.largestUse(now), later.largestUse(now)
	switch spent = min(spent, laterUsed); {
	case used == 0 || used+spent <= laterUsed:
		return false
	case b.algorithm == FixedWindow:
		b.fixedAdd(now, later, spent)
	default:
		b.spendUnrated(now, spent)
	}
	return true
}

// spendUnrated spends, or refunds, in a rolling bucket that has been moved to now.
func (b bucket) spendUnrated(now, cost int64) {
	switch {
	case cost < 0 && b.algorithm == SlidingLog:
		b.log.dropNewest(-cost)
	case cost < 0:
		refund := Charge{Cost: -cost}
		refund.Receipt.At = now
		b.takeBack(now, &refund)
	case b.algorithm == PacedWindow:
		b.spendInOthers(now, cost)
		b.windowSpend(cost) // its pace is not known
	default:
		r := b.widestRate()
		b.spendInOthers(now, cost)
		b.spend(now, &Charge{Cost: cost}, r, b.advance(now, r))
	}
}

// widestRate stands in for a rate that is not known. It lets no window drop a count.
func (b bucket) widestRate() rate {
	if b.algorithm == TokenBucket {
		return rate{events: int64(b.extra), window: b.window(), size: MaxEvents}
	}
	return rate{events: MaxEvents, window: b.window(), size: MaxEvents}
}

// largestUse moves the bucket to now, and returns the most that any of its windows has in use.
func (b bucket) largestUse(now int64) (used int64) {
	if b.algorithm == FixedWindow {
		return b.fixedLargest(now)
	} else if b.idle(now) {
		return 0
	}
	used = b.advance(now, b.widestRate())
	b.changeOthers(now, func(_ bucket, other int64) { used = max(used, other) })
	return used
}

// Holds reports whether the table has an entry for a key.
func (b *Buckets) Holds(key Key) bool {
	s := b.lock(key.fingerprint())
	defer s.Unlock()
	return s.find(key.fingerprint()) != nil
}
