package limit

import (
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"time"
)

// A limiter that has Copies keeps in its own table what its store last said of each key.
// That copy is put back if the store loses it, and is what memory goes on from while the
// store is down, or once it is removed. What memory spends meanwhile is a debt to the
// store. So a key's counts in memory are always
//
//	what the store had at the link's stamp + the link's Local
//
// This file has the table's side of that, and merge.go says what the store is given.

// Stamp dates a store's counts of a key. Of two stamps, the greater is the later.
type Stamp struct {
	// Born is when the store began this record of the key, in Unix microseconds. A
	// reset begins a new one, and so does a loss.
	Born int64
	// Edits counts the record's changes.
	Edits int64
}

func (s Stamp) isZero() bool { return s.Born == 0 }

// Before reports whether the stamp is older than the other.
func (s Stamp) Before(other Stamp) bool {
	return s.Born < other.Born || s.Born == other.Born && s.Edits < other.Edits
}

// Link ties a key's counts in memory to those in a store.
type Link struct {
	// Stamp is zero if the store has never had these counts.
	Stamp Stamp
	// Local is what memory has spent since, less what it has refunded.
	Local int64
	Debt  Debt
}

// Debt is the part of Local that no queued settlement will bring to the store.
type Debt struct {
	// ID is about when the debt began, in Unix nanoseconds. It is zero for no debt.
	ID int64
	// Edits counts its changes. The store keeps it with the ID, so a debt can be offered any number of times.
	Edits int64
	// Amount is all that was spent under this ID, and Paid how much of it the store is known to have.
	Amount, Paid int64
}

// link is a [Link] in a shard, which keeps the few debts apart.
type link struct {
	key   Key
	stamp Stamp
	local int64
	// former is the last stamp of the record that the copy came from before this one. It is not saved.
	former Stamp
}

type debt struct {
	Debt
	// offered means that the store may have some of it.
	offered bool
}

func (s *shard) linkOf(key Key) Link {
	if s.links == nil && s.debts == nil {
		return Link{}
	}
	l := s.links[key.fingerprint()]
	return Link{l.stamp, l.local, s.debts[key].Debt}
}

// dropLink is for a key that leaves the table. A refund that is owed outlasts it.
func (s *shard) dropLink(fingerprint uint64) {
	l, linked := s.links[fingerprint]
	if d := s.debts[l.key]; linked && d.Amount >= d.Paid && (d.Amount > 0 || !d.offered) {
		delete(s.debts, l.key)
	}
	delete(s.links, fingerprint)
}

// noteLocal books what memory has spent on a key that has an entry.
func (b *Buckets) noteLocal(now int64, s *shard, key Key, cost int64, owed bool) {
	if cost == 0 || !b.linked.Load() {
		return
	}
	l := s.links[key.fingerprint()]
	put(&s.links, key.fingerprint(), link{key, l.stamp, l.local + cost, l.former})
	if !owed {
		return
	}
	d := s.debts[key]
	if d.ID == 0 {
		d.ID = now*1000 + rand.Int64N(1000) // two nodes may begin one in the same microsecond
	}
	d.Edits, d.Amount = d.Edits+1, d.Amount+cost
	put(&s.debts, key, d)
}

// link makes the table book what it spends from now on.
func (b *Buckets) link() {
	if !b.linked.Load() {
		b.linked.Store(true)
	}
}

// hasCounts reports whether anything that an entry has counted still weighs. e may be nil.
func (b *Buckets) hasCounts(now int64, s *shard, e *entry) bool {
	if e == nil {
		return false
	}
	counts := *e
	counts.overUntil = never
	return !b.bucket(s, &counts).idle(now)
}

// StampOf returns the stamp that the store's counts of a key must have reached. ahead
// means that memory has counts which the store may lack.
func (b *Buckets) StampOf(now int64, key Key) (stamp Stamp, ahead bool) {
	b.link()
	s := b.lock(key.fingerprint())
	defer s.Unlock()
	l := s.linkOf(key)
	if !b.hasCounts(b.time(micros(now)), s, s.find(key.fingerprint())) {
		return Stamp{}, l.Debt.ID != 0
	}
	return l.Stamp, l.Debt.ID != 0 || l.Stamp.isZero()
}

// Offer returns what memory has of a key, to be merged into the store's counts.
// ahead is as for [Buckets.Changes].
func (b *Buckets) Offer(ahead int64, key Key) *Offer {
	b.link()
	s := b.lock(key.fingerprint())
	defer s.Unlock()
	o := &Offer{Saved: Saved{Key: key}, algorithm: b.algorithm, family: b.family.Load()}
	if e := s.find(key.fingerprint()); e != nil {
		o.Saved = b.bucket(s, e).saved(key, b.toWall(ahead))
	}
	if d, owes := s.debts[key]; owes {
		s.debts[key] = debt{d.Debt, true}
	}
	o.Link, o.former = s.linkOf(key), s.links[key.fingerprint()].former
	return o
}

// SetFamily names the tables that may have some of this one's counts too, as those
// have that were restored from the same files. Zero means that any other table may.
func (b *Buckets) SetFamily(family int64) { b.family.Store(family) }

// Family is random until it is set, and below 2^24.
func (b *Buckets) Family() int64 { return b.family.Load() }

// Debtors returns the keys for which the store is owed something.
func (b *Buckets) Debtors() (keys []Key) {
	for s := range b.eachShard() {
		s.Lock()
		keys = slices.AppendSeq(keys, maps.Keys(s.debts))
		s.Unlock()
	}
	return keys
}

// NoteUse is for a limiter that starts, or asks its store about a new event.
func (l *Limiter) NoteUse() {
	if l.Buckets.user.Load() == nil || l.Superseded() {
		l.Buckets.user.Store(l)
	}
}

// Superseded reports that a later config keeps the table's counts in another store, or under
// another name. What is left to settle is then owed to that one.
func (l *Limiter) Superseded() bool {
	user := l.Buckets.user.Load()
	return user != nil && (user.Store != l.Store || user.BucketSpace != l.BucketSpace)
}

// RefundCopy makes a debt of the refund of what the store admitted, and reports whether it did.
// A key with no count left is not saved, so such a refund is better sent while it can be.
func (b *Buckets) RefundCopy(now int64, c *Charge) bool {
	if used := b.Offer(0, c.Key).used(b.algorithm, b.time(micros(now))); used < c.Cost || used == c.Cost && !c.Limiter.Superseded() {
		return false
	}
	b.refund(micros(now), c)
	return true
}

// Uncopied reports whether, within the last minute, the table had no room for a copy.
func (b *Buckets) Uncopied(now int64) bool {
	last := b.uncopiedAt.Load()
	return last != 0 && b.time(micros(now))-last < time.Minute.Microseconds()
}

// Adopt makes a store's counts of a key the table's, with what it is still owed on top.
// merged is the offer that they are known to include, or nil. Counts that are older than
// the table's are ignored, and so are those that may lack what only the table has.
func (b *Buckets) Adopt(now, ahead int64, stored *Stored, merged *Offer) {
	now, key := b.time(micros(now)), stored.Key
	s := b.lock(key.fingerprint())
	defer s.Unlock()
	e, l := s.find(key.fingerprint()), s.linkOf(key)
	switch holds := b.hasCounts(now, s, e); {
	case merged != nil && merged.Link.Stamp == l.Stamp:
		if l.Stamp == stored.Stamp && l.Local == 0 && l.Debt.ID == 0 && !l.Stamp.isZero() {
			return
		}
	case stored.Stamp.isZero() || !l.Stamp.Before(stored.Stamp):
		return
	case holds && merged == nil && l.Stamp.Born != stored.Stamp.Born:
		return
	}
	owed := s.settleDebt(key, stored, merged)
	theirs := stored.Saved
	if stored.Stamp.isZero() {
		theirs = Saved{Key: key} // without a stamp they would pass for counts that the store lacks
	}
	next := theirs.bucket(b.algorithm, -b.toWall(ahead), new(bucketParts))
	if e == nil && (next.idle(now) && !stored.Summed || !b.placeCopy(now, s, key.fingerprint())) {
		return
	}
	k := b.bucket(s, s.find(key.fingerprint()))
	if stored.Summed {
		b.trueUpLog(now, k, stored.Count, owed)
	} else {
		if owed != 0 {
			mine := k.saved(key, 0)
			next.join(now, &mine, owed, now)
		}
		b.replaceCounts(k, next)
	}
	former := s.links[key.fingerprint()].former
	if stored.Stamp.Born != l.Stamp.Born {
		former = l.Stamp
	}
	put(&s.links, key.fingerprint(), link{key, stored.Stamp, owed, former})
	b.noteChange(s, key, change{copied: true})
	if k.idle(now) {
		b.remove(s, k.entry)
	}
}

// settleDebt notes how much of a key's debt the store has, and returns the rest.
func (s *shard) settleDebt(key Key, stored *Stored, merged *Offer) (owed int64) {
	d, owes := s.debts[key]
	if !owes {
		return 0
	}
	taken := stored.Notes.source(d.ID)
	if merged != nil && merged.Link.Debt.ID == d.ID && merged.Link.Debt.Edits > taken.Edits {
		taken = Source{d.ID, merged.Link.Debt.Edits, merged.Link.Debt.Amount} // it had ended, so the store made no note
	}
	if taken.Edits >= d.Edits {
		delete(s.debts, key)
		return 0
	}
	if taken.ID != 0 {
		d.Paid = taken.Amount
		s.debts[key] = d
	}
	return d.Amount - d.Paid
}

// placeCopy gives a key an entry, if there is room. A copy evicts no other.
func (b *Buckets) placeCopy(now int64, s *shard, fingerprint uint64) bool {
	switch {
	case b.makeRoom(now, s):
		b.insert(s, fingerprint)
	case b.algorithm == FixedWindow && b.claimSpare():
		b.insert(s, fingerprint).extra = isSpare
	default:
		b.uncopiedAt.Store(now)
		return false
	}
	return true
}

// replaceCounts gives a bucket of the table other counts. It keeps its place and its ban.
func (b *Buckets) replaceCounts(k, counts bucket) {
	before, spare := k.logged(), k.extra&isSpare
	k.copyCounts(counts)
	if b.algorithm == FixedWindow {
		k.extra = k.extra&^isSpare | spare
	}
	b.recount(k, before)
}

func (b bucket) copyCounts(from bucket) {
	b.start, b.count, b.extra = from.start, from.count, from.extra
	b.setWindow(from.window())
	b.clear(late)
	if from.has(late) && !b.has(banned) {
		b.set(late)
	}
	b.setOthers(from.others())
	if b.log != nil {
		*b.log = *from.log
	}
}

// trueUpLog gives a log the sum that the store's has. Other nodes' events thus get the
// time at which this one learns of them.
func (b *Buckets) trueUpLog(now int64, k bucket, stored Count, owed int64) {
	before := k.logged()
	k.extra = stored.Extra
	k.setWindow(stored.Window)
	k.log.expire(now, stored.Window)
	switch lacking := stored.Events + owed - k.log.used(); {
	case lacking < 0:
		k.log.dropNewest(-lacking)
	case lacking > 0 && b.logFull():
		k.log.spend(k.log.coarseTime(now, stored.Window), lacking, MaxEvents)
	case lacking > 0:
		k.log.spend(now, lacking, MaxEvents)
	}
	b.recount(k, before)
}

// restoreLink gives a key the link that was saved with its counts, and keeps what it has
// spent meanwhile on top of that.
func (b *Buckets) restoreLink(now int64, s *shard, v *Saved, meanwhile int64) {
	if v.Link == (Link{}) {
		return
	}
	b.link()
	if _, linked := s.links[v.Key.fingerprint()]; !linked {
		b.noteLocal(now, s, v.Key, meanwhile, true)
	}
	// Settlements that were queued ended with their process, so only the debt is still to come.
	local := v.Link.Debt.Amount - v.Link.Debt.Paid
	put(&s.links, v.Key.fingerprint(), link{key: v.Key, stamp: v.Link.Stamp, local: local + s.links[v.Key.fingerprint()].local})
	if saved, later := v.Link.Debt, s.debts[v.Key]; saved.ID != 0 && !later.offered {
		saved.Edits, saved.Amount = saved.Edits+later.Edits, saved.Amount+later.Amount
		put(&s.debts, v.Key, debt{saved, true})
	}
}

// restoreBehindCopy is for saved counts that come after the store's own. Only what the
// store never had is news, and becomes the key's debt if it has none.
func (b *Buckets) restoreBehindCopy(now int64, s *shard, k bucket, v *Saved) {
	owed := v.Link.Debt
	if v.Link.Stamp.isZero() && owed.ID == 0 {
		used := v.used(b.algorithm, now)
		owed = Debt{ID: v.Start * 1000, Edits: used, Amount: used}
	}
	if _, owes := s.debts[v.Key]; owes || owed.ID == 0 {
		return
	}
	before, l := k.logged(), s.links[v.Key.fingerprint()]
	k.join(now, v, owed.Amount-owed.Paid, now)
	b.recount(k, before)
	s.links[v.Key.fingerprint()] = link{v.Key, l.stamp, l.local + owed.Amount - owed.Paid, l.former}
	put(&s.debts, v.Key, debt{owed, true})
}

// linkedKeys yields the keys of a shard that is locked.
func (s *shard) linkedKeys() iter.Seq[Key] {
	return func(yield func(Key) bool) {
		for _, l := range s.links {
			if !yield(l.key) {
				return
			}
		}
	}
}
