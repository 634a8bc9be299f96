package engine

import (
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/waiting"
)

const (
	// outcomePatience is how long an event waits for those that have reserved its quota.
	outcomePatience = 5 * time.Second
	// Other nodes' reservations cannot be told from counts, so a key that a store has
	// only just found over is asked about again, this often and for this long.
	askStoreEvery, askStoreFor = 50 * time.Millisecond, time.Second
)

// enterOutcomes notes the charges of a group that reserve quota, before they are taken.
func enterOutcomes(charges []limit.Charge, decisions Decisions, positions []int) []waiting.Outcome {
	outcomes := make([]waiting.Outcome, len(charges))
	for i := range charges {
		if l := decisions[positions[i]].Policy.limiter; l.outcomes != nil {
			outcomes[i] = l.outcomes.Enter(charges[i].Key)
		}
	}
	return outcomes
}

// takeAfterOutcomes is take for a group that has limiters which reserve. An event that
// finds a quota reserved waits for the outcomes, since a success gives it back.
func takeAfterOutcomes(ev *Event, charges []limit.Charge, decisions Decisions, positions []int, outcomes []waiting.Outcome, take func()) {
	arrived := ev.Time
	knownOver := slices.ContainsFunc(charges, func(c limit.Charge) bool { return c.Limiter.Store != nil && c.Limiter.Store.KnownOver(arrived, &c) })
	for take(); ev.Waiting != nil; take() {
		i := onlyReserved(charges, decisions, positions)
		if i < 0 {
			return
		}
		refusal := charges[i]
		news := outcomes[i].Await(outcomePatience-time.Duration(ev.Time-arrived), ev.Waiting)
		if ev.Time = Now(); news == waiting.StillOpen {
			charges[i].Wait, charges[i].Reset = limit.ShortWait, limit.ShortWait
		}
		if news == waiting.AllCounted && refusal.Receipt.Remote && !knownOver && awaitOtherNodes(ev, refusal, arrived+int64(askStoreFor)) {
			news = waiting.Refunded
		}
		if news != waiting.Refunded {
			return
		}
		for i := range charges {
			limit.Undo(ev.Time, &charges[i])
		}
	}
}

// onlyReserved returns a charge that refuses the group, if only limiters that reserve
// do, and for their rate. Otherwise it returns -1.
func onlyReserved(charges []limit.Charge, decisions Decisions, positions []int) int {
	found := -1
	for i := range charges {
		c := &charges[i]
		if c.Verdict == limit.Within || c.Shadow || c.Limiter.CountOnly {
			continue
		}
		// A store marks a ban at once, and a refund lifts that mark.
		if decisions[positions[i]].Policy.limiter.outcomes == nil || c.Verdict != limit.OverRate && c.Verdict != limit.Banned {
			return -1
		}
		found = i
	}
	return found
}

// awaitOtherNodes reports whether the store finds room for a charge in time.
func awaitOtherNodes(ev *Event, charge limit.Charge, until int64) bool {
	for gone := ev.Waiting(); ev.Time < until; {
		select {
		case <-gone:
			return false
		case <-time.After(askStoreEvery):
		}
		if ev.Time = Now(); limit.Peek(ev.Time, &charge) != nil {
			return false
		}
		if charge.Verdict == limit.Within {
			charge.Limiter.Store.Forget(charge.Limiter, charge.Key)
			return true
		}
	}
	return false
}
