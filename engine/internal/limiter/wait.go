package limiter

import (
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
	"github.com/caddyguard/caddy-guard/engine/internal/waiting"
)

const (
	// outcomePatience is how long an event waits for those that have reserved its quota.
	outcomePatience = 5 * time.Second
	// Other nodes' reservations cannot be told from counts, so a key that a store has
	// only just found over is asked about again, this often and for this long.
	askStoreEvery, askStoreFor = 50 * time.Millisecond, time.Second
)

func (t taking) has(is func(s step) bool) bool {
	return slices.ContainsFunc(t.steps, func(s step) bool { return s.charge >= 0 && is(s) })
}

// awaitRoom takes the charges. An event that finds a quota only reserved waits for the
// outcomes, since a success gives it back. It reports whether the client has left.
func (t taking) awaitRoom(reserved []reservation) (left bool) {
	ev, arrived := t.ev, t.ev.Time
	if ev.Waiting == nil || !t.has(func(s step) bool { return s.limiter.outcomes != nil }) || t.has(func(s step) bool { return s.limiter.turn != nil }) {
		return t.withinHalves()
	}
	knownOver := slices.ContainsFunc(t.charges, func(c limit.Charge) bool { return c.Limiter.Store != nil && c.Limiter.Store.KnownOver(arrived, new(c)) })
	for {
		t.withinHalves()
		i := t.onlyReserved()
		if i < 0 {
			return false
		}
		refusal := &t.charges[i]
		news := reserved[i].outcome.Await(outcomePatience-time.Duration(ev.Time-arrived), ev.Waiting)
		ev.Time = clock.Now()
		if news == waiting.AllCounted && refusal.Receipt.Remote && !knownOver && awaitOtherNodes(ev, *refusal, arrived+int64(askStoreFor)) {
			news = waiting.Refunded
		}
		if news == waiting.StillOpen {
			refusal.Wait, refusal.Reset = limit.ShortWait, limit.ShortWait
		}
		if news != waiting.Refunded {
			return false
		}
		t.undo()
	}
}

func (t taking) undo() {
	for i := range t.charges {
		limit.Undo(t.ev.Time, &t.charges[i])
	}
}

// onlyReserved returns a charge that refuses the event, if only limiters that reserve
// do, and for their rate. Otherwise it returns -1.
func (t taking) onlyReserved() int {
	found := -1
	for _, s := range t.steps {
		if s.charge < 0 {
			continue
		}
		switch c := &t.charges[s.charge]; {
		case c.Verdict == limit.Within || c.Shadow || c.Limiter.CountOnly:
		// A store marks a ban at once, and a refund lifts that mark.
		case s.limiter.outcomes != nil && (c.Verdict == limit.OverRate || c.Verdict == limit.Banned):
			found = s.charge
		default:
			return -1
		}
	}
	return found
}

// awaitOtherNodes reports whether the store finds room for a charge in time.
func awaitOtherNodes(ev *verdict.Event, charge limit.Charge, until int64) bool {
	for gone := ev.Waiting(); ev.Time < until; {
		select {
		case <-gone:
			return false
		case <-time.After(askStoreEvery):
		}
		ev.Time = clock.Now()
		if limit.Peek(ev.Time, &charge) != nil {
			return false
		}
		if charge.Verdict == limit.Within {
			charge.Limiter.Store.Forget(charge.Limiter, charge.Key)
			return true
		}
	}
	return false
}

// withinHalves takes the charges, of which some may keep to the first half of their quota.
// One that does not fit there is put to its limiter with the second half as part of its
// cost, so that the limiter refuses it as it would any other. Always charging that much
// would be simpler, but would leave the visitor no room until the excess is given back.
func (t taking) withinHalves() (left bool) {
	if !t.has(func(s step) bool { return s.firstHalf }) {
		return t.inTurn()
	}
	added := make([]int64, len(t.charges))
	addWhere := func(reachesSecondHalf func(c limit.Charge, half int64) bool) (found bool) {
		for _, s := range t.steps {
			if s.charge < 0 || !s.firstHalf || added[s.charge] > 0 {
				continue
			}
			if half := secondHalf(&t.charges[s.charge]); half > 0 && reachesSecondHalf(t.charges[s.charge], half) {
				added[s.charge], found = half, true
			}
		}
		return found
	}
	addWhere(func(c limit.Charge, half int64) bool {
		c.Cost += half
		_ = limit.Peek(t.ev.Time, &c) // the verdict is then that of on_store_error
		return c.Verdict == limit.OverRate
	})
	left = t.inTurnWith(added)
	// Parallel requests may all have seen the same room.
	if addWhere(func(c limit.Charge, half int64) bool { return c.Spent && c.Remaining < half }) {
		t.undo()
		left = t.inTurnWith(added)
	}
	return left
}

func (t taking) inTurnWith(added []int64) (left bool) {
	for i := range t.charges {
		t.charges[i].Cost += added[i]
	}
	left = t.inTurn()
	for i := range t.charges {
		cost := t.charges[i].Cost - added[i]
		if added[i] > 0 && t.charges[i].Spent {
			limit.Correct(t.ev.Time, &t.charges[i], cost) // room was made meanwhile
		}
		t.charges[i].Cost = cost
	}
	return left
}

// inTurn is [limit.Take] for charges of which some may have `wait`. It reports whether
// the client has left, in which case nothing is spent.
func (t taking) inTurn() (left bool) {
	ev := t.ev
	if !t.has(func(s step) bool { return s.limiter.turn != nil }) {
		limit.Take(ev.Time, t.charges)
		return false
	}
	members := make([]waiting.Member, len(t.charges))
	for i, s := range t.steps {
		if s.charge < 0 {
			continue
		}
		l := s.limiter
		members[s.charge] = waiting.Member{Rule: l.turn, Client: l.Keys.OfAddress(ev.Client)}
		if l.turn != nil && t.charges[s.charge].Shadow && ev.Waiting != nil && l.Concurrent > 0 {
			members[s.charge].Later = l.recordLater(t.group.Record, verdict.Event{Client: ev.Client, Peer: ev.Peer}, t.decisions[i])
		}
	}
	ev.Time, left = waiting.Take(ev.Time, t.charges, members, ev.Waiting)
	return left
}

// recordLater counts a decision in log_only once its wait would have ended.
func (l *Limiter) recordLater(record func(verdict.Event, verdict.Decision), ev verdict.Event, d verdict.Decision) func(answer func() limit.Charge) {
	return func(answer func() limit.Charge) {
		defer l.contain()
		charge := answer()
		ev.Time = clock.Now()
		l.conclude(&charge, &d)
		l.report(&ev, &charge, &d)
		d.Pending = false
		record(ev, d)
	}
}
