package waiting

import (
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// The most events that wait for outcomes at one limiter, and for one of its keys.
const mostAwaiting, mostAwaitingForKey = 1024, 128

// Outcomes follows the events of one limiter that have reserved quota, or are asking
// for it, and whose status is not known yet. A key that is over only because of
// them may have room in a moment. It has an entry for each such key, and the zero
// value is ready for use.
type Outcomes struct {
	mu       sync.Mutex
	keys     map[limit.Key]*openKey
	awaiting int
}

type openKey struct {
	events, awaiting int
	refunds          uint64
	// changed is closed at a refund, and when the last event ends.
	changed chan struct{}
	// ifNoRefund runs when the last event ends, unless a refund comes first.
	ifNoRefund func(now int64)
}

// Outcome is one event among those of [Outcomes]. The zero value is none.
type Outcome struct {
	of  *Outcomes
	key limit.Key
	// refunds is the key's count of them when the event asked.
	refunds uint64
}

// Enter comes just before an event asks for quota, so that no other event can find
// its reservation and not know of it. [Outcome.Settle] must follow.
func (o *Outcomes) Enter(k limit.Key) Outcome {
	o.mu.Lock()
	defer o.mu.Unlock()
	state := o.keys[k]
	if state == nil {
		if o.keys == nil {
			o.keys = map[limit.Key]*openKey{}
		}
		state = new(openKey)
		o.keys[k] = state
	}
	state.events++
	return Outcome{o, k, state.refunds}
}

// Defer reports whether the key has open events. If so, the first work that is
// deferred runs once they have all ended without a refund.
func (o *Outcomes) Defer(k limit.Key, work func(now int64)) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	state := o.keys[k]
	if state == nil || state.events == 0 {
		return false
	}
	if state.ifNoRefund == nil {
		state.ifNoRefund = work
	}
	return true
}

// Settle ends the event. A second call does nothing.
func (e *Outcome) Settle(now int64, refunded bool) {
	o := e.of
	if o == nil {
		return
	}
	e.of = nil
	o.mu.Lock()
	state := o.keys[e.key]
	due := state.end(refunded)
	o.forgetIfIdle(e.key, state)
	o.mu.Unlock()
	if due != nil {
		due(now)
	}
}

// end returns the deferred work if it is now due.
func (k *openKey) end(refunded bool) (due func(now int64)) {
	k.events--
	if refunded {
		k.refunds++
		k.ifNoRefund = nil
	}
	if k.changed != nil && (refunded || k.events == 0) {
		close(k.changed)
		k.changed = nil
	}
	if k.events == 0 {
		due, k.ifNoRefund = k.ifNoRefund, nil
	}
	return due
}

func (o *Outcomes) forgetIfIdle(k limit.Key, state *openKey) {
	if state.events == 0 && state.awaiting == 0 {
		delete(o.keys, k)
	}
}

// News is what an event that found no room has learned by waiting.
type News uint8

const (
	// AllCounted means that every other event has ended, and none was refunded.
	AllCounted News = iota
	// Refunded means that there may be room now.
	Refunded
	// StillOpen means that the event could not wait for long enough.
	StillOpen
)

// Await holds an event that found no room until the key's other events tell more.
// begin is called if it has to sleep, and returns what ends its patience. The event
// is still open afterwards.
func (e *Outcome) Await(patience time.Duration, begin func() (gone <-chan struct{})) News {
	o := e.of
	o.mu.Lock()
	defer o.mu.Unlock()
	state := o.keys[e.key]
	news := AllCounted
	switch {
	case state.refunds != e.refunds || state.events == 1:
	case patience <= 0 || o.awaiting == mostAwaiting || state.awaiting == mostAwaitingForKey:
		return StillOpen
	default:
		state.events--
		if !o.sleep(state, patience, begin) {
			news = StillOpen
		}
		state.events++
	}
	if state.refunds != e.refunds {
		e.refunds = state.refunds
		return Refunded
	}
	return news
}

// sleep lets go of the lock until the key changes, and reports whether it did.
func (o *Outcomes) sleep(state *openKey, patience time.Duration, begin func() <-chan struct{}) bool {
	if state.changed == nil {
		state.changed = make(chan struct{})
	}
	changed := state.changed
	state.awaiting++
	o.awaiting++
	o.mu.Unlock()
	defer func() {
		o.mu.Lock()
		state.awaiting--
		o.awaiting--
	}()
	select {
	case <-changed:
		return true
	case <-begin():
	case <-time.After(patience):
	}
	return false
}
