package limit

import (
	"cmp"
	"slices"
)

// mostSources is how many debts and families a store remembers for one key.
const mostSources = 16

// Stored is a key's counts as a store has them.
type Stored struct {
	Saved
	Stamp Stamp
	Notes Notes
	// Now is the store's time, in Unix microseconds.
	Now int64
	// Summed is set for a SlidingLog that comes without its events. Events is then their sum.
	Summed bool
}

// Notes say what a store's counts of a key have been given from nodes' memories, so that
// nothing is added twice, whichever nodes offer it and however often.
type Notes struct {
	// ResetAt is when the key was last reset. Nothing from before that is taken.
	ResetAt int64
	// Lost dates the latest copy of a lost record that was put back, and LostAmount is its count.
	Lost       Stamp
	LostAmount int64
	Sources    []Source
}

// Source is a [Debt] as far as the store has it. Or else it is what a family of tables
// had counted before it had the store, and its ID is -1 less the family.
type Source struct{ ID, Edits, Amount int64 }

func (n *Notes) source(id int64) Source {
	if i := slices.IndexFunc(n.Sources, func(s Source) bool { return s.ID == id }); i >= 0 {
		return n.Sources[i]
	}
	return Source{}
}

// enter replaces a source, and makes room by forgetting the oldest debt.
func (n *Notes) enter(next Source) {
	sources := slices.DeleteFunc(slices.Clone(n.Sources), func(s Source) bool { return s.ID == next.ID })
	if len(sources) >= mostSources {
		oldest := max(slices.IndexFunc(sources, func(s Source) bool { return s.ID > 0 }), 0)
		sources = slices.Delete(sources, oldest, oldest+1)
	}
	n.Sources = append(sources, next)
}

// beforeStore is what the nodes had counted before they had the store. Families counted
// apart, so they add up. Family zero may have any of the others' counts.
func (n *Notes) beforeStore() (sum int64) {
	for _, s := range n.Sources {
		if s.ID < -1 {
			sum += s.Amount
		}
	}
	return max(sum, n.source(-1).Amount)
}

// Offer is all that a table has of a key.
type Offer struct {
	Saved
	algorithm Algorithm
	family    int64
	// former is the stamp that the copy had before it came to its present record.
	former Stamp
}

// Merge is a store's counts with an offer in them.
type Merge struct {
	Stored
	// Changed is false if they already had all of it. Repairs means that the store had lost counts.
	Changed, Repairs bool
}

// MergeInto adds to a store's counts whatever of the offer they lack.
func (o *Offer) MergeInto(stored Stored) Merge {
	m := Merge{Stored: stored}
	used := o.used(o.algorithm, m.Now)
	if used == 0 && stored.Stamp.isZero() {
		return m
	}
	amount, at := int64(0), m.Now
	if used > 0 {
		amount = o.putBack(&m, max(used-o.Link.Local, 0))
	}
	if d := o.Link.Debt; d.Edits > m.Notes.source(d.ID).Edits {
		paid := d.Paid
		if taken := m.Notes.source(d.ID); taken.ID != 0 {
			paid = taken.Amount
		}
		if began := d.ID / 1000; began >= m.Notes.ResetAt {
			amount, at = amount+d.Amount-paid, began
		}
		m.Notes.enter(Source{d.ID, d.Edits, d.Amount})
		m.Changed = true
	}
	if m.Changed {
		sum := m.bucket(o.algorithm, 0, new(bucketParts))
		sum.join(m.Now, &o.Saved, amount, at)
		m.Saved, m.Stamp.Born = sum.saved(o.Key, 0), cmp.Or(m.Stamp.Born, m.Now)
	}
	return m
}

// putBack returns how much the store lacks of the counts that are not Local, and notes that it gets them.
func (o *Offer) putBack(m *Merge, known int64) (lacking int64) {
	stamp, notes := o.Link.Stamp, &m.Notes
	switch {
	case stamp.isZero():
		id, before := -1-o.family, notes.beforeStore()
		if known <= notes.source(id).Amount || notes.ResetAt > o.Start {
			return 0
		}
		notes.enter(Source{ID: id, Amount: known})
		m.Changed = true
		return notes.beforeStore() - before

	// The store has nothing, or has gone back to a snapshot, a replica or the limiter's earlier name.
	case m.Stamp.Before(stamp):
		// Of a record that the copy went on from, the copy has everything, and later refunds too.
		if m.Stamp.Born == stamp.Born || m.Stamp == o.former && !m.Stamp.isZero() || m.used(o.algorithm, m.Now) < known {
			m.Saved, lacking = Saved{Key: o.Key}, known
		}
		m.Stamp.Born, m.Repairs = max(m.Now, stamp.Born+1), true

	// The store has begun again, and may have an earlier copy from another node.
	case stamp.Born < m.Stamp.Born && stamp.Born >= notes.ResetAt && notes.Lost.Before(stamp):
		// Only where counts do not fade does a lower one show a refund.
		if lacking = known - notes.LostAmount; lacking < 0 && (o.algorithm != FixedWindow || len(o.Others) > 0 || stamp.Born != notes.Lost.Born) {
			lacking, known = 0, notes.LostAmount
		}
		m.Repairs = notes.Lost.isZero() && lacking > 0

	default:
		return 0
	}
	notes.Lost, notes.LostAmount, m.Changed = stamp, known, true
	return lacking
}

// used is the most that any of the key's windows has in use.
func (v *Saved) used(a Algorithm, now int64) int64 {
	return v.bucket(a, 0, new(bucketParts)).largestUse(now)
}

// join adds an amount of what is counted elsewhere. A negative one is a refund of what was spent at a time.
func (b bucket) join(now int64, elsewhere *Saved, amount, at int64) {
	from := elsewhere.bucket(b.algorithm, 0, new(bucketParts))
	if b.algorithm == FixedWindow {
		if amount < 0 {
			b.fixedRefund(now, at, -amount)
		} else {
			b.fixedJoin(now, from, amount)
		}
		return
	}
	used := elsewhere.used(b.algorithm, now)
	if amount = min(amount, used); amount > 0 && b.idle(now) {
		b.copyCounts(from)
		amount -= used
	}
	if amount != 0 && b.largestUse(now) > 0 || amount > 0 {
		b.spendUnrated(now, amount)
	}
}

// fixedJoin adds an amount to the count of each period that another bucket has, as far as that has it.
func (b bucket) fixedJoin(now int64, from bucket, amount int64) {
	var space, fromSpace countSpace
	counts, others := b.liveCounts(now, &space), from.liveCounts(now, &fromSpace)
	// A month ends with its last day, so the counts with one end are paired in the order of their starts.
	byStart := func(x, y entry) int { return cmp.Compare(x.start, y.start) }
	slices.SortFunc(counts, byStart)
	slices.SortFunc(others, byStart)
	var joined []entry
	for _, e := range others {
		end, sum := e.fixedEnd(), min(amount, e.fixedCount())
		if i := slices.IndexFunc(counts, func(own entry) bool { return own.fixedEnd() == end }); i >= 0 {
			sum += counts[i].fixedCount()
			e.start = min(e.start, counts[i].start) // a refund goes only to the counts that began before its event
			counts = slices.Delete(counts, i, i+1)
		}
		e.setWindow(end - e.start)
		e.setFixedCount(sum)
		if sum > 0 {
			joined = append(joined, e)
		}
	}
	for _, e := range counts {
		joined = append(withoutShortest(joined, (*entry).fixedEnd), e)
	}
	b.setFixed(joined)
}
