package waiting

import (
	"math/rand/v2"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

const (
	// A key's first waiter looks this often for what nothing tells it of: a reset,
	// or a waiter that left on another node. For a slot in a store it looks more often.
	lookEvery, lookForSlotEvery = 100 * time.Millisecond, 10 * time.Millisecond
	// lookPerKey keeps the waiters of many keys from flooding the store.
	lookPerKey, lookAtLeastEvery = time.Millisecond, 2 * time.Second
	// leeway is how late a turn may come, or be taken, without consequence.
	leeway = 100 * time.Millisecond
	// afterExit is how long waiters are still served once the process is ending.
	afterExit  = time.Second
	noPatience = -time.Hour
)

// Rule is one config's options for a room.
type Rule struct {
	Room       *Room
	Wait       time.Duration
	MaxWaiting int64
	// SharedKey is set if all clients have one key, which may then take every place.
	SharedKey bool
	// SharedLines is set if keys tell no clients apart, as a host or a path does not. In
	// the line of any other key, a client keeps to half only once a second client has come.
	SharedLines bool
	// Exiting reports that the process is shutting down. It may be nil.
	Exiting func() bool
}

type waiter struct {
	rule        *Rule
	charge      limit.Charge
	ticket      limit.Ticket
	key, client limit.Key
	// order is the ticket's, for others to read under the room's lock.
	order int64
	// askAt is when the event should pass, and deadline when it is refused.
	askAt, deadline int64
	wake            chan struct{}
}

// arrive puts a charge to its line. It returns a waiter if it is to wait, and
// otherwise leaves the answer in the charge.
func (rule *Rule) arrive(now, arrived int64, c *limit.Charge, client limit.Key) *waiter {
	// A replay has no upkeep to free the places of keys that have gone quiet.
	if now-rule.Room.caughtUpAt.Load() > int64(2*time.Second) {
		rule.Room.CatchUp(now)
	}
	rule.Room.catchUp(now, c.Key)
	deadline := arrived + int64(rule.Wait)
	ticket := limit.Ticket{ID: rand.Uint64N(1 << 53), MaxLate: leeway}
	ticket.MayJoin, ticket.Patience = rule.Room.terms(rule, c, client, time.Duration(deadline-now))
	if limit.Queue(now, c, &ticket); !ticket.Waiting {
		return nil
	}
	return &waiter{rule, *c, ticket, c.Key, client, ticket.Order, now + int64(c.Wait), deadline, make(chan struct{}, 1)}
}

// Look is what a charge would get, and whether that is to wait. It changes nothing.
func (rule *Rule) Look(now int64, c *limit.Charge, client limit.Key) (waits bool) {
	ticket := limit.Ticket{ID: 1 << 53, DryRun: true}
	ticket.MayJoin, ticket.Patience = rule.Room.terms(rule, c, client, rule.Wait)
	limit.Queue(now, c, &ticket)
	return ticket.Waiting
}

// lastMoment is when the waiter gives up. One that was promised a time by a rate
// is not refused because that slipped a little.
func (w *waiter) lastMoment() int64 {
	if w.charge.Verdict == limit.OverRate {
		return w.deadline + int64(max(leeway, w.rule.Wait/10))
	}
	return w.deadline
}

func (w *waiter) ask(now int64, patience time.Duration) (waits bool) {
	w.ticket.Patience = patience
	limit.Queue(now, &w.charge, &w.ticket)
	w.askAt = now + int64(w.charge.Wait)
	return w.ticket.Waiting
}

func (w *waiter) wakeUp() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// hold returns when the waiter's charge has its answer, or its client has left.
func (w *waiter) hold(watch func() <-chan struct{}) (left bool) {
	room, began := w.rule.Room, clock.Now()
	if !room.enter(w, room.held) {
		w.ask(began, noPatience)
		return false
	}
	room.Waiting.Add(1)
	defer func() {
		w.exit()
		room.Waiting.Add(-1)
		room.Waited.Add(clock.Now() - began)
	}()
	left = w.sleepUntilAnswered(watch())
	switch {
	case left:
		room.Left.Add(1)
	case w.charge.Verdict == limit.Within:
		room.Served.Add(1)
	default:
		room.Refused.Add(1)
	}
	return left
}

func (w *waiter) exit() {
	limit.Leave(&w.charge, &w.ticket)
	w.rule.Room.exit(w, w.rule.Room.held)
}

func (w *waiter) sleepUntilAnswered(gone <-chan struct{}) (left bool) {
	// A slot may have been freed before the room knew of this waiter.
	if first, _ := w.rule.Room.position(w); first && w.charge.Verdict == limit.OverConcurrency {
		w.wakeUp()
	}
	timer := time.NewTimer(w.sleep(clock.Now()))
	defer timer.Stop()
	for {
		select {
		case <-gone:
		case <-w.wake:
		case <-timer.C:
		}
		select {
		case <-gone:
			return true
		default:
		}
		now := clock.Now()
		patience := time.Duration(w.lastMoment() - now)
		if w.rule.Exiting != nil && w.rule.Exiting() {
			w.rule.Room.exitSeen.CompareAndSwap(0, now)
			patience = min(patience, time.Duration(w.rule.Room.exitSeen.Load()-now)+afterExit)
		}
		if !w.ask(now, patience) {
			return false
		}
		timer.Reset(w.sleep(clock.Now()))
	}
}

// sleep is how long the waiter has nothing to ask. Those behind the first are
// woken when it is their turn to be first.
func (w *waiter) sleep(now int64) time.Duration {
	untilEnd := time.Duration(w.lastMoment() - now)
	first, keys := w.rule.Room.position(w)
	if !first {
		return untilEnd
	}
	every := lookEvery
	if w.charge.Verdict == limit.OverRate {
		untilEnd = min(untilEnd, time.Duration(w.askAt-now))
	} else if w.ticket.Remote {
		every = lookForSlotEvery
	}
	return min(untilEnd, max(every, min(time.Duration(keys)*lookPerKey, lookAtLeastEvery)))
}
