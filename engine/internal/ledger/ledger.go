// Package ledger keeps an operator's overrides in step between this process,
// its storage and its fleet.
//
// Entries never change, and a removal is an entry too, so copies merge by
// union: no order of writes, outage or flush loses an override or brings a
// removed one back. The price is remembering removals, up to a bound.
package ledger

import (
	"slices"
	"sync"
	"time"
)

// clockSlack keeps a removal past the override's end, for slow clocks.
const clockSlack = time.Hour

// Ledger is this process's copy. It is safe for concurrent use, and its lock
// is never held while a replica is being asked.
type Ledger struct {
	mu         sync.Mutex
	document   document
	nextExpiry time.Time
	// generation counts the changes of the document.
	generation uint64
	changed    chan struct{}
	links      [placeCount]link
}

// New returns an empty ledger.
func New() *Ledger {
	l := &Ledger{changed: make(chan struct{})}
	for place := range l.links {
		l.links[place].turn = make(chan struct{}, 1)
	}
	return l
}

// Snapshot is the ledger at one moment.
type Snapshot struct {
	// Generation is zero for a ledger that has never held anything.
	Generation uint64
	// Overrides and Resets are oldest first, and must not be changed.
	Overrides, Resets []Entry
	// NextExpiry is zero if nothing expires.
	NextExpiry time.Time
	// Changed is closed when the ledger changes, other than by time passing.
	Changed <-chan struct{}
}

// Snapshot returns what has not expired by now.
func (l *Ledger) Snapshot(now time.Time) Snapshot {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expire(now)
	return Snapshot{
		Generation: l.generation, Overrides: l.document.overrides, Resets: l.document.resets,
		NextExpiry: l.nextExpiry, Changed: l.changed,
	}
}

// Change is one step of an operator. All its parts are optional.
type Change struct {
	Overrides, Resets []Entry
	// Remove holds the ids of overrides; unknown ones are ignored.
	Remove []string
}

// Change applies all of a change, or none of it. The caller bounds the overrides:
// nodes that were cut off from each other can hold more together, and none is dropped.
func (l *Ledger) Change(change Change, now time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	step := document{overrides: change.Overrides, resets: change.Resets}
	for _, e := range l.document.overrides {
		if !slices.Contains(change.Remove, e.ID) {
			continue
		}
		removal := Entry{ID: e.ID, Policy: e.Policy, Created: now.UTC()}
		if !e.Expires.IsZero() {
			removal.Expires = e.Expires.Add(clockSlack)
		}
		entry, err := NewEntry(removal)
		if err != nil {
			return err
		}
		step.removed = append(step.removed, entry)
	}
	l.adopt(l.document.merge(step, now))
	return nil
}

func (l *Ledger) expire(now time.Time) {
	if !l.nextExpiry.IsZero() && !now.Before(l.nextExpiry) {
		l.adopt(l.document.merge(document{}, now))
	}
}

func (l *Ledger) adopt(next document) {
	if !next.equal(l.document) {
		l.document, l.nextExpiry = next, next.nextExpiry()
		l.generation++
		close(l.changed)
		l.changed = make(chan struct{})
	}
}
