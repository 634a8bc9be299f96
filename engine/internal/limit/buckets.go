package limit

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
)

// Buckets holds one limiter's counts and bans in memory, for a bounded number
// of keys. It takes memory as it fills and runs no goroutine.
type Buckets struct {
	algorithm Algorithm
	// tracked is set while changes are noted, and skew makes events' times the table's.
	tracked atomic.Bool
	// linked is set once a store has had a part in these counts: see copies.go.
	linked atomic.Bool
	skew   atomic.Int64
	table
	// records counts the live records of all logs. From maxRecords on they are full.
	records    atomic.Int64
	maxRecords int64
	// The padding keeps what all events read off the line that new keys write.
	_        [64]byte
	activity activityClock
	// heededUntil ends the time in which a Store's limiter heeds these counts too.
	heededUntil atomic.Int64
	// family is that of [Buckets.SetFamily], and uncopiedAt when a copy last found no room.
	family, uncopiedAt atomic.Int64
	// user is the limiter that last put an event to a store for these counts.
	user atomic.Pointer[Limiter]
	// listing guards the shards' lists of keys, and keeps the table from being resized.
	// It is taken before a shard's lock, and never for an event.
	listing sync.Mutex
}

// NewBuckets returns an empty table that holds up to maxKeys keys.
func NewBuckets(a Algorithm, maxKeys int) *Buckets {
	b := &Buckets{algorithm: a, maxRecords: MaxLogEvents}
	b.init(maxKeys)
	b.activity.init(maxKeys)
	b.family.Store(1 + rand.Int64N(1<<24-1))
	return b
}

// Algorithm returns the way that the table counts.
func (b *Buckets) Algorithm() Algorithm { return b.algorithm }

// Len returns the number of keys held, idle ones not yet reclaimed included.
func (b *Buckets) Len() int { return int(b.keys.Load()) }

// The methods below need the lock of the shard that they are given.

func (b *Buckets) bucket(s *shard, e *entry) bucket {
	k := bucket{entry: e, beside: &s.others, algorithm: b.algorithm}
	if b.algorithm == SlidingLog {
		k.log = s.logs[e.fingerprint]
	}
	return k
}

// insert adds a key for which room has been claimed.
func (b *Buckets) insert(s *shard, fingerprint uint64) *entry {
	if b.algorithm == SlidingLog {
		if s.logs == nil {
			s.logs = make(map[uint64]*eventLog)
		}
		s.logs[fingerprint] = new(eventLog)
	}
	e := s.insert(fingerprint)
	e.setProtectedUntil(b.activity.tick())
	return e
}

// remove forgets a key and frees its room.
func (b *Buckets) remove(s *shard, e *entry) {
	b.unlink(s, e)
	b.keys.Add(-1)
}

// unlink forgets a key and leaves its room claimed.
func (b *Buckets) unlink(s *shard, e *entry) {
	if b.algorithm == SlidingLog {
		b.records.Add(-int64(len(s.logs[e.fingerprint].live())))
		delete(s.logs, e.fingerprint)
	}
	if s.others != nil {
		delete(s.others, e.fingerprint)
	}
	if s.links != nil {
		s.dropLink(e.fingerprint)
	}
	s.remove(e)
}

// logged returns the number of records that the bucket holds.
func (b bucket) logged() int {
	if b.log == nil {
		return 0
	}
	return len(b.log.live())
}

// recount books the records that a bucket gained or lost since it held before.
func (b *Buckets) recount(k bucket, before int) {
	if k.log != nil {
		b.recountLog(k.log, before)
	}
}

func (b *Buckets) recountLog(log *eventLog, before int) {
	if change := len(log.live()) - before; change != 0 {
		b.records.Add(int64(change))
		log.shrink()
	}
}

// logFull reports whether the logs have used up their records. Events that race
// in different shards can each add one past the cap, and [Evict] a few for each key.
func (b *Buckets) logFull() bool {
	return b.algorithm == SlidingLog && b.records.Load() >= b.maxRecords
}

// judge gives a charge its verdict on a cost. It pins the key's entry, making
// one if there is room; settle must follow under the same lock.
func (b *Buckets) judge(now int64, s *shard, fingerprint uint64, c *Charge, cost int64) {
	now = b.time(now)
	e, tick := s.find(fingerprint), b.activity.count(s)
	if e == nil {
		if !b.makeRoom(now, s) {
			b.judgeStranger(now, c, cost, true)
			return
		}
		e = b.insert(s, fingerprint)
	}
	e.set(pinned)
	e.protect(tick)
	k := b.bucket(s, e)
	before := k.logged()
	k.judge(now, c, b.algorithm.rate(c), cost)
	b.recount(k, before)
	if c.Verdict == Within && b.logFull() {
		if b.tidy(now, s, searchWhenFull); b.logFull() {
			c.meetFullTable(c.Quota.Window)
		}
	}
}

// judgeStranger answers for a key that has no entry, and makes none.
func (b *Buckets) judgeStranger(now int64, c *Charge, cost int64, full bool) {
	e, r := blankEntry(0), b.algorithm.rate(c)
	k := bucket{entry: &e, log: new(eventLog), algorithm: b.algorithm}
	k.judge(now, c, r, cost)
	if full && c.Verdict == Within {
		c.meetFullTable(duration(k.untilNextWindow(now, r)))
	}
	if c.Verdict != NoRoom {
		k.report(now, c, r, 0)
	}
}

// settle ends what judge began: it spends if told to and reports the quota.
func (b *Buckets) settle(now int64, s *shard, fingerprint uint64, c *Charge, spend, full bool) {
	now = b.time(now)
	if spend = spend && c.Limiter.Spending != Deferred; spend && full {
		spend = c.Limiter.WhenFull == Evict && (s.find(fingerprint) != nil || b.evictFor(now, s, fingerprint, c))
	}
	e := s.find(fingerprint)
	if e == nil {
		return
	}
	k, r := b.bucket(s, e), b.algorithm.rate(c)
	before := k.logged()
	used := k.advance(now, r)
	if spend && full && b.logFull() {
		used = k.spend(k.log.coarseTime(now, r.window), c, r, used)
	} else if spend {
		used = k.spend(now, c, r, used)
	}
	if spend {
		b.noteChange(s, c.Key, change{spent: c.Cost})
	}
	if c.Spent {
		b.noteLocal(now, s, c.Key, c.Cost, !c.Receipt.Queued)
	}
	if c.Verdict != NoRoom {
		k.report(now, c, r, used)
	}
	b.recount(k, before)
}

// unpin lets go of a key that judge pinned, and drops it if it holds nothing.
func (b *Buckets) unpin(now int64, s *shard, fingerprint uint64) {
	if e := s.find(fingerprint); e != nil {
		e.clear(pinned)
		if b.bucket(s, e).idle(b.time(now)) {
			b.remove(s, e)
		}
	}
}

// The methods below take the lock themselves.

// isPlain reports a table that takeTracked can serve: it needs no log, no calendar
// and no note of its changes.
func (b *Buckets) isPlain() bool {
	return b.algorithm != SlidingLog && b.algorithm != FixedWindow && !b.tracked.Load() && !b.linked.Load()
}

// takeTracked decides the commonest event with one lookup: a lone charge on a
// key that already has a window or a token bucket. It reports whether it did.
func (b *Buckets) takeTracked(now int64, c *Charge) bool {
	if c.Limiter.KeepsWindows {
		return false
	}
	fingerprint := c.Key.fingerprint()
	// A shard that is retired has no keys, so that needs no check here.
	s, r := b.shard(fingerprint), b.algorithm.rate(c)
	s.Lock()
	defer s.Unlock()
	position := s.position(fingerprint)
	if position < 0 {
		return false
	}
	k := bucket{entry: &s.entries[position], algorithm: b.algorithm}
	k.protect(b.activity.count(s))
	used := k.judge(now, c, r, c.Cost)
	if c.Limiter.Spending != Deferred && (c.Verdict == Within || c.Limiter.alwaysCounts()) {
		used = k.spend(now, c, r, used)
	}
	k.report(now, c, r, used)
	return true
}

// peek judges a copy of the key's bucket.
func (b *Buckets) peek(now int64, c *Charge) {
	now = b.time(now)
	fingerprint := c.Key.fingerprint()
	s := b.lock(fingerprint)
	defer s.Unlock()
	e := s.find(fingerprint)
	if e == nil {
		b.judgeStranger(now, c, c.Cost, (b.full() || b.logFull()) && !b.idleInReach(now, s))
		return
	}
	entryCopy, logCopy := *e, eventLog{}
	if log := b.bucket(s, e).log; log != nil {
		logCopy = *log
	}
	var othersCopy otherCounts
	k, r := bucket{&entryCopy, &logCopy, &othersCopy, b.algorithm}, b.algorithm.rate(c)
	k.setOthers(s.others[fingerprint])
	before := k.logged()
	used := k.judge(now, c, r, c.Cost)
	if c.Verdict == Within && b.logFull() && k.logged() == before && !b.idleInReach(now, s) {
		c.meetFullTable(c.Quota.Window)
	}
	if c.Verdict != NoRoom {
		k.report(now, c, r, used)
	}
}

func (b *Buckets) refund(now int64, c *Charge) {
	now = b.time(now)
	fingerprint := c.Key.fingerprint()
	s := b.lock(fingerprint)
	defer s.Unlock()
	e := s.find(fingerprint)
	if e == nil {
		return
	}
	k := b.bucket(s, e)
	before, refunded := k.logged(), c.Cost
	if b.algorithm == FixedWindow {
		// What was spent in a period that has ended gives the next one nothing.
		refunded = k.fixedLargest(now)
	}
	// A copy of a log has the times at which this node learned of the events.
	if k.log != nil && b.linked.Load() && !k.log.has(c.Receipt.At) && c.Receipt.At > now-k.window() {
		k.log.dropNewest(c.Cost)
	}
	k.refund(now, c)
	if b.algorithm == FixedWindow {
		refunded -= k.fixedLargest(now)
	}
	b.noteChange(s, c.Key, change{spent: -refunded})
	b.noteLocal(now, s, c.Key, -refunded, true)
	b.recount(k, before)
	if k.idle(now) {
		b.remove(s, e)
	}
}

func (b *Buckets) reset(key Key) (found bool) {
	fingerprint := key.fingerprint()
	s := b.lock(fingerprint)
	defer s.Unlock()
	e := s.find(fingerprint)
	if e != nil {
		b.remove(s, e)
	}
	delete(s.debts, key)
	b.noteChange(s, key, change{reset: true})
	return e != nil
}
