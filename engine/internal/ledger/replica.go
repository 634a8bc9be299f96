package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// Replica is a copy of the ledger outside this process.
type Replica interface {
	// Read returns the document and its revision, which is zero if there is
	// none. It may leave out a document whose revision is the known one.
	Read(ctx context.Context, known uint64) (doc []byte, revision uint64, err error)
	// Swap replaces the document if its revision is still the expected one.
	Swap(ctx context.Context, expect uint64, doc []byte) (swapped bool, err error)
	// Name is for messages, and tells one replica from the next.
	Name() string
	// Location says where a person finds the document.
	Location() string
}

// Place is the role of a replica.
type Place int

// The places.
const (
	Storage Place = iota
	Fleet
	placeCount
)

// link is what the ledger knows of one replica.
type link struct {
	// turn is held for a whole exchange with the replica.
	turn chan struct{}
	linkState
}

// linkState is guarded by the ledger's mutex.
type linkState struct {
	// name is empty when the place has no replica.
	name     string
	revision uint64
	// seen is the last readable document there.
	seen document
	// agreed means that seen lacked nothing at the generation agreedAt.
	agreed   bool
	agreedAt uint64
	// unreadable is about the document, and failure about reaching it.
	unreadable, failure string
}

// swapAttempts bounds the races that one exchange may lose to other writers.
const swapAttempts = 20

// Load merges a replica's document into the ledger, and writes nothing.
func (l *Ledger) Load(ctx context.Context, place Place, r Replica, now time.Time) {
	l.exchange(ctx, place, r, func() error { return l.read(ctx, place, r, now) })
}

// Sync is [Ledger.Load], and then writes whatever the replica lacks. It never
// writes over a document that it cannot read. Failures show in [Ledger.Problems].
func (l *Ledger) Sync(ctx context.Context, place Place, r Replica, now time.Time) {
	l.exchange(ctx, place, r, func() error {
		for range swapAttempts {
			if err := l.read(ctx, place, r, now); err != nil {
				return err
			}
			next, revision, needed := l.toWrite(place, now)
			if !needed {
				return nil
			}
			swapped, err := r.Swap(ctx, revision, next.encode())
			if err != nil {
				return err
			}
			if swapped {
				l.mu.Lock()
				l.links[place].seen, l.links[place].revision = next, 0 // the new revision is not known
				l.mu.Unlock()
				return nil
			}
		}
		return errors.New("other writers keep changing it")
	})
}

// Forget notes that the place has no replica.
func (l *Ledger) Forget(place Place) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.relink(place, "")
}

func (l *Ledger) relink(place Place, name string) {
	if link := &l.links[place]; link.name != name {
		link.linkState = linkState{name: name}
	}
}

// exchange runs talk when no other exchange with the place is running, and
// notes its outcome.
func (l *Ledger) exchange(ctx context.Context, place Place, r Replica, talk func() error) {
	link := &l.links[place]
	var err error
	select {
	case link.turn <- struct{}{}:
		defer func() { <-link.turn }()
		l.mu.Lock()
		l.relink(place, r.Name())
		l.mu.Unlock()
		err = talk()
	case <-ctx.Done():
		err = ctx.Err()
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err == nil:
		link.failure = ""
	case errors.Is(ctx.Err(), context.Canceled): // the caller is stopping, which says nothing of the replica
	case ctx.Err() != nil:
		link.failure = "it does not answer in time"
	default:
		link.failure = err.Error()
	}
}

func (l *Ledger) read(ctx context.Context, place Place, r Replica, now time.Time) error {
	link := &l.links[place]
	l.mu.Lock()
	known := link.revision
	l.mu.Unlock()

	data, revision, err := r.Read(ctx, known)
	if err != nil || revision == known && known != 0 {
		return err
	}
	var theirs document
	var unreadable string
	if revision != 0 {
		if theirs, err = decode(data); errors.Is(err, errNewer) {
			unreadable = fmt.Sprintf("the overrides in %s cannot be read: %v; upgrade this node, or delete %s", r.Name(), err, r.Location())
		} else if err != nil {
			unreadable = fmt.Sprintf("the overrides in %s are corrupt (%.200v); repair or delete %s", r.Name(), err, r.Location())
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	link.revision, link.unreadable = revision, unreadable
	if unreadable != "" || revision == 0 && link.seen.equal(document{}) {
		return nil
	}
	link.seen, link.agreed = theirs, false
	// The fleet's copy of an entry has the last word, so that damage to one
	// node's file is repaired instead of spread.
	l.adopt(l.document.merge(theirs, now).merge(l.links[Fleet].seen, now))
	return nil
}

func (l *Ledger) toWrite(place Place, now time.Time) (next document, revision uint64, needed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expire(now)
	link := &l.links[place]
	if link.unreadable != "" || link.agreed && link.agreedAt == l.generation {
		return document{}, 0, false
	}
	link.agreed, link.agreedAt = !l.document.addsTo(link.seen), l.generation
	return l.document, link.revision, !link.agreed
}

// Unreadable says which replica holds a document that cannot be read, and what to
// do about it. It is empty if none does.
func (l *Ledger) Unreadable() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return cmp.Or(l.links[Storage].unreadable, l.links[Fleet].unreadable)
}

// Problems says what is wrong with each replica that is not sound.
func (l *Ledger) Problems() (problems []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for place := range placeCount {
		link := &l.links[place]
		// A store reports its own outages. They matter here only if something waits.
		if place == Fleet && link.unreadable == "" && (link.failure == "" || !l.document.addsTo(link.seen)) {
			continue
		}
		if problem := link.problem(); problem != "" {
			problems = append(problems, problem)
		}
	}
	return problems
}

func (s *linkState) problem() string {
	if s.name != "" && s.unreadable == "" && s.failure != "" {
		return fmt.Sprintf("overrides cannot reach %s: %s", s.name, s.failure)
	}
	return s.unreadable
}

// Backlog is what the replicas have yet to hear.
type Backlog struct {
	// Overrides, Removals and Resets are by id.
	Overrides, Removals, Resets map[string]Unsent
}

// Unsent is an entry that a replica lacks.
type Unsent struct {
	// Policy is the one that the entry names, if any.
	Policy string
	// Replica is its name; the fleet's if both lack the entry.
	Replica string
}

// Backlog compares the ledger with what its replicas were last seen to hold.
func (l *Ledger) Backlog() Backlog {
	l.mu.Lock()
	defer l.mu.Unlock()
	b := Backlog{Overrides: map[string]Unsent{}, Removals: map[string]Unsent{}, Resets: map[string]Unsent{}}
	for place := range placeCount {
		link := &l.links[place]
		// Sound storage is only ever a moment behind.
		if link.name == "" || place == Storage && link.problem() == "" {
			continue
		}
		note := func(unsent map[string]Unsent, ours, theirs entries) {
			for _, e := range ours.without(theirs) {
				unsent[e.ID] = Unsent{e.Policy, link.name}
			}
		}
		note(b.Overrides, l.document.overrides, link.seen.overrides)
		note(b.Removals, l.document.removed, link.seen.removed)
		note(b.Resets, l.document.resets, link.seen.resets)
	}
	return b
}
