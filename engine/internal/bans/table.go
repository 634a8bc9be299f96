package bans

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unique"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

const (
	// Capacity is the most records in a table. Making room drops several at once,
	// so it is somewhat above the million that always fit.
	Capacity   = 1 << 20
	shardCount = 256
)

// Table holds bans, and the offences of those that have ended. It is safe for
// concurrent use. Its methods take the time of the events' clock, in nanoseconds.
type Table struct {
	size     atomic.Int64
	capacity int64
	seed     limit.Key
	// drift is how far the wall clock is ahead of the events' clock.
	drift  atomic.Int64
	shards [shardCount]shard

	// displaced counts the running bans that were dropped for lack of room.
	displaced         atomic.Uint64
	swept             atomic.Uint32
	unsaved, unshared backlog
}

type shard struct {
	sync.RWMutex
	// entries has a chain for each key, with a link for each policy.
	entries map[limit.Key]*entry
	// running counts the bans by scope. It is right until countedUntil.
	running      map[unique.Handle[Scope]]int
	countedUntil Millis
	// sweepAt is the earliest that a record here can be dropped.
	sweepAt Millis
}

// entry is a record, with what a lookup needs of it at hand.
type entry struct {
	next   *entry
	scope  unique.Handle[Scope]
	end    Millis
	record record
	// retryAfter is Retry less End, in milliseconds.
	retryAfter uint32
	// seenIn is the reading of the fleet's log in which the record was last seen.
	seenIn uint32
}

func (e *entry) ban() Ban {
	b, _ := e.record.ban() // only sound records are entered
	return b
}

// NewTable returns an empty table, which takes memory as it fills.
func NewTable() *Table {
	return &Table{capacity: Capacity, seed: limit.Key{Hi: rand.Uint64(), Lo: rand.Uint64()}}
}

// Wall is a time of the events' clock as bans are dated.
func (t *Table) Wall(now int64) Millis {
	return Millis((now + t.drift.Load()) / int64(time.Millisecond))
}

// follow notes a step of the wall clock, by which other processes date their bans.
func (t *Table) follow(now int64, wall time.Time) {
	if drift := wall.UnixNano() - now; time.Duration(drift-t.drift.Load()).Abs() > time.Second {
		t.drift.Store(drift)
	}
}

// shard is seeded, so that clients cannot aim at one lock.
func (t *Table) shard(k limit.Key) *shard {
	high, low := bits.Mul64(k.Hi^t.seed.Hi, k.Lo^t.seed.Lo)
	return &t.shards[(high^low)*0x9e3779b97f4a7c15>>56]
}

// Running is a ban that has not ended.
type Running struct {
	Scope
	// Left is the time until it ends, and Wait until the rate has room as well.
	Left, Wait time.Duration
}

// Find appends the running bans of a key to found. It does not allocate while
// found has room.
func (t *Table) Find(now int64, k limit.Key, found []Running) []Running {
	if t.size.Load() == 0 {
		return found
	}
	s := t.shard(k)
	s.RLock()
	for e := s.entries[k]; e != nil; e = e.next {
		if left := e.end.Sub(t.Wall(now)); left > 0 {
			found = append(found, Running{e.scope.Value(), left, left + time.Duration(e.retryAfter)*time.Millisecond})
		}
	}
	s.RUnlock()
	return found
}

// Of returns the records of a key, those of ended bans too.
func (t *Table) Of(k limit.Key) (all []Ban) {
	s := t.shard(k)
	s.RLock()
	defer s.RUnlock()
	for e := s.entries[k]; e != nil; e = e.next {
		all = append(all, e.ban())
	}
	return all
}

// Impose bans a client for its next offence, and fills in the number and the
// times. wait is how long the rate alone would refuse it. If the client is banned
// already nothing changes: that ban is returned, and fresh is false.
func (t *Table) Impose(now int64, b Ban, terms Terms, wait time.Duration) (_ Ban, fresh bool) {
	wall, s := t.Wall(now), t.shard(b.Key)
	b.Host, b.Path = printable(b.Host, maxHost), printable(b.Path, maxPath)
	s.Lock()
	defer s.Unlock()
	var earlier Ban
	e := s.find(&b)
	if e != nil {
		earlier = e.ban()
	}
	if earlier.End > wall && earlier.Scope == b.Scope {
		return earlier, false
	}
	if b.Offence = 1; earlier.Forget > wall {
		b.Offence += earlier.Offence
	}
	b.Start, b.End = wall, wall.add(terms.duration(b.Offence))
	b.Retry, b.Forget = max(b.End, wall.add(wait)), b.End.add(terms.Forget)
	t.change(s, e, &b, &earlier, wall)
	return b, true
}

// Lift ends a ban and forgets the client's offences, unless a newer ban has
// taken its place. It reports whether it did.
func (t *Table) Lift(now int64, b Ban) bool { return t.endEarly(now, b, 0) }

// Pardon is [Table.Lift] for a ban that was not earned. Earlier offences still count.
func (t *Table) Pardon(now int64, b Ban) bool { return t.endEarly(now, b, max(b.Offence-1, 0)) }

func (t *Table) endEarly(now int64, b Ban, offences int) bool {
	wall, s := t.Wall(now), t.shard(b.Key)
	s.Lock()
	defer s.Unlock()
	e := s.find(&b)
	if e == nil {
		return false
	}
	earlier := e.ban()
	if earlier.Start != b.Start || earlier.Offence <= offences {
		return false
	}
	// Its end is zero, so that it is over on a node whose clock is behind too.
	b.Lifted, b.Offence, b.End, b.Retry, b.Host, b.Path = true, offences, 0, 0, "", ""
	t.change(s, e, &b, &earlier, wall)
	return true
}

// change enters a record that this process made.
func (t *Table) change(s *shard, e *entry, b, earlier *Ban, wall Millis) {
	b.changed, b.keep = max(wall, earlier.changed+1), max(b.Forget, earlier.keep)
	r := b.record()
	t.put(s, e, b, r, wall)
	t.unsaved.add(r)
	t.unshared.add(r)
}

// merge enters a record from storage or, with a reading, from the fleet's log.
// It reports whether the record was news.
func (t *Table) merge(wall Millis, r record, reading uint32) (b Ban, news bool) {
	b, _ = r.ban() // the format has checked it
	s := t.shard(b.Key)
	s.Lock()
	defer s.Unlock()
	e := s.find(&b)
	switch {
	case e == nil:
		news = b.keep > wall
	case e.record != r:
		held := e.ban()
		news = b.changed > held.changed || b.changed == held.changed && r > e.record
	}
	if news {
		// A copy, or the record would keep its whole batch alive.
		e = t.put(s, e, &b, record(strings.Clone(string(r))), wall)
	}
	if reading != 0 && e != nil && e.record == r {
		if e.seenIn = reading; news {
			t.unsaved.add(e.record)
		}
	}
	return b, news
}

// find returns the entry that a ban would replace, or nil.
func (s *shard) find(b *Ban) *entry {
	for e := s.entries[b.Key]; e != nil; e = e.next {
		if scope := e.scope.Value(); scope.Policy == b.Policy && scope.Shadow == b.Shadow && scope.Doubtful == b.Doubtful {
			return e
		}
	}
	return nil
}

// put writes a record into an entry, or for nil into a new one.
func (t *Table) put(s *shard, e *entry, b *Ban, r record, wall Millis) *entry {
	if e == nil {
		if t.size.Add(1) > t.capacity {
			t.makeRoom(s, wall)
		}
		if s.entries == nil {
			s.entries = map[limit.Key]*entry{}
		}
		e = &entry{next: s.entries[b.Key]}
		s.entries[b.Key] = e
	}
	e.scope, e.end, e.record, e.seenIn = unique.Make(b.Scope), b.End, r, 0
	e.retryAfter = uint32(min(max(b.Retry-b.End, 0), math.MaxUint32))
	s.countedUntil, s.sweepAt = 0, min(s.sweepAt, b.keep)
	return e
}

// Len is the number of records, running or not.
func (t *Table) Len() int { return int(t.size.Load()) }

// Displaced counts the running bans that were dropped because the table was full.
func (t *Table) Displaced() uint64 { return t.displaced.Load() }
