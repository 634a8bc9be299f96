package bans

import (
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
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
	// drift is how far the wall clock is ahead of the events' clock.
	drift  atomic.Int64
	shards [shardCount]shard

	// displaced counts the running bans that were dropped for lack of room, and
	// crowded names the limiter of the latest.
	displaced         atomic.Uint64
	crowded           atomic.Pointer[string]
	swept             atomic.Uint32
	unsaved, unshared backlog[record]
	// unmirrored is kept once [Table.Changed] has been called.
	unmirrored backlog[Target]
	mirrored   atomic.Bool
}

// NewTable returns an empty table, which takes memory as it fills.
func NewTable() *Table { return &Table{capacity: Capacity} }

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

// shardOf takes a key's fingerprint, so that clients cannot aim at one lock.
func shardOf(hash uint64) uint8 { return uint8(hash >> 56) }

func (t *Table) shard(hash uint64) *shard { return &t.shards[shardOf(hash)] }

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
	hash := k.Fingerprint()
	s := t.shard(hash)
	s.RLock()
	for at := range s.of(k, hash) {
		found = s.cell(*at).appendIfRunning(found, t.Wall(now))
	}
	s.RUnlock()
	return found
}

func (c cell) appendIfRunning(found []Running, wall Millis) []Running {
	var b Ban
	if c.head(&b); b.End <= wall {
		return found
	}
	return append(found, Running{b.Scope, b.End.Sub(wall), max(b.End, b.Retry).Sub(wall)})
}

// Of returns the records of a key, those of ended bans too.
func (t *Table) Of(k limit.Key) (all []Ban) {
	hash := k.Fingerprint()
	s := t.shard(hash)
	s.RLock()
	defer s.RUnlock()
	for at := range s.of(k, hash) {
		all = append(all, s.cell(*at).ban())
	}
	return all
}

// Impose bans a client for its next offence, and fills in the number and the
// times. wait is how long the rate alone would refuse it. If the client is banned
// already nothing changes: that ban is returned, and fresh is false.
func (t *Table) Impose(now int64, b Ban, terms Terms, wait time.Duration) (_ Ban, fresh bool) {
	wall, s := t.Wall(now), t.shard(b.Key.Fingerprint())
	b.Host, b.Path = Printable(b.Host, maxHost), Printable(b.Path, maxPath)
	s.Lock()
	defer s.Unlock()
	earlier, at := s.find(&b)
	if earlier.End > wall && earlier.Scope == b.Scope {
		return earlier, false
	}
	if b.Offence = 1; earlier.Forget > wall {
		b.Offence += earlier.Offence
	}
	b.Start, b.End = wall, wall.add(terms.duration(b.Offence))
	b.Retry, b.Forget = max(b.End, wall.add(wait)), b.End.add(terms.Forget)
	t.change(s, at, &b, &earlier, wall)
	return b, true
}

// Lift ends a ban and forgets the client's offences, unless a newer ban has
// taken its place. It reports whether it did.
func (t *Table) Lift(now int64, b Ban) bool { return t.endEarly(now, b, 0) }

// Pardon is [Table.Lift] for a ban that was not earned. Earlier offences still count.
func (t *Table) Pardon(now int64, b Ban) bool { return t.endEarly(now, b, max(b.Offence-1, 0)) }

func (t *Table) endEarly(now int64, b Ban, offences int) bool {
	wall, s := t.Wall(now), t.shard(b.Key.Fingerprint())
	s.Lock()
	defer s.Unlock()
	earlier, at := s.find(&b)
	if at == nil || earlier.Start != b.Start || earlier.Offence <= offences {
		return false
	}
	// Its end is zero, so that it is over on a node whose clock is behind too.
	b.Lifted, b.Offence, b.End, b.Retry, b.Host, b.Path = true, offences, 0, 0, "", ""
	t.change(s, at, &b, &earlier, wall)
	return true
}

// change enters a record that this process made.
func (t *Table) change(s *shard, at *slot, b, earlier *Ban, wall Millis) {
	b.changed, b.keep = max(wall, earlier.changed+1), max(b.Forget, earlier.keep)
	t.put(s, at, b, false, wall)
	r := b.record()
	t.unsaved.add(r)
	t.unshared.add(r)
}

// merge enters a record from storage or, with a reading, from the fleet's log.
// It reports whether the record was news.
func (t *Table) merge(wall Millis, r record, reading uint32) (b Ban, news bool) {
	b, _ = r.ban() // the format has checked it
	s, shared := t.shard(b.Key.Fingerprint()), reading != 0
	s.Lock()
	defer s.Unlock()
	if shared {
		s.beginReading(reading)
	}
	switch held, at := s.find(&b); {
	case at != nil && held == b:
		s.cells[at.place()] |= flagIf(shared, flagSeen)
	case at == nil && b.keep > wall, at != nil && b.replaces(&held):
		t.put(s, at, &b, shared, wall)
		if shared {
			// A copy, or the record would keep its whole batch alive.
			t.unsaved.add(b.record())
		}
		return b, true
	}
	return b, false
}

// replaces orders two records of one client and policy, in the same way on every node.
func (b *Ban) replaces(held *Ban) bool {
	return b.changed > held.changed || b.changed == held.changed && b.record() > held.record()
}

// put writes a ban into a slot, or for nil into a new one.
func (t *Table) put(s *shard, at *slot, b *Ban, seen bool, wall Millis) {
	if at == nil && (t.size.Add(1) > t.capacity || s.count >= maxInShard) {
		t.makeRoom(s, wall)
	}
	s.write(at, b, seen)
	// A record that is replaced may have held everywhere, though this one does not.
	if b.Everywhere || at != nil {
		t.noteChange(b)
	}
}

func (t *Table) noteChange(b *Ban) {
	if t.mirrored.Load() && !b.Shadow && !b.Doubtful && !key.IsHashed(b.Key) {
		t.unmirrored.add(Target{b.Key, b.Bits})
	}
}

// Changed returns the targets whose bans that hold everywhere may have begun, been
// lifted or been dropped since the last call, unless they were too many to keep.
func (t *Table) Changed() (targets []Target, overflowed bool) {
	t.mirrored.Store(true)
	return t.unmirrored.take()
}

// Len is the number of records, running or not.
func (t *Table) Len() int { return int(t.size.Load()) }

// Displaced counts the running bans that were dropped because the table was full.
func (t *Table) Displaced() uint64 { return t.displaced.Load() }
