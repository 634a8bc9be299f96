package engine

import (
	"fmt"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// chargeGroup puts an event to the gate's limiters, all or nothing.
func (g *Gate) chargeGroup(ev *Event, buffer []Decision) (decisions Decisions, hold *Hold) {
	defer func() {
		if cause := recover(); cause != nil {
			decisions, hold = buffer[:0], nil
			for _, p := range g.policies {
				decisions = append(decisions, Decision{Policy: p})
				p.fault(&decisions[len(decisions)-1], ModeEnforce, fmt.Errorf("panic: %v", cause))
			}
		}
	}()

	var chargeBuffer [UsualDecisions]limit.Charge
	var positionBuffer [UsualDecisions]int
	decisions = buffer[:0]
	charges, positions := chargeBuffer[:0], positionBuffer[:0]
	for _, p := range g.policies {
		settings := p.tuning.Load()
		if settings.mode == ModeOff {
			continue
		}
		decisions, charges = append(decisions, Decision{Policy: p}), append(charges, limit.Charge{})
		last := len(decisions) - 1
		next := p.limiter.prepare(ev, settings, g.cost, false, &decisions[last], &charges[len(charges)-1])
		switch {
		case next == toCharge:
			positions = append(positions, last)
			continue
		case next == absent:
			decisions = decisions[:last]
		case decisions[last].Refused:
			// The body was refused, so no limiter gets to judge or spend.
			decisions[0] = decisions[last]
			return decisions[:1], nil
		}
		charges = charges[:len(charges)-1]
	}
	if len(charges) == 0 {
		return decisions, nil
	}

	limit.Take(ev.Time, charges)
	for i := range charges {
		charge, d := &charges[i], &decisions[positions[i]]
		l := d.Policy.limiter
		l.conclude(charge, d)
		if charge.Crossed {
			l.reportCrossing(ev, charge, d)
		}
		if reserved := charge.Spent && len(l.countedStatuses) > 0; reserved || charge.Holding {
			if hold == nil {
				hold = &Hold{}
			}
			hold.charges = append(hold.charges, heldCharge{Charge: *charge, limiter: l, reserved: reserved})
		}
	}
	return decisions, hold
}

// Hold is what an admitted event keeps until it ends: concurrency slots, and
// quota that is reserved until the response's status is known. A nil Hold
// keeps nothing. It is for one goroutine at a time.
type Hold struct{ charges []heldCharge }

type heldCharge struct {
	limit.Charge
	limiter            *limiter
	reserved, refunded bool
}

// AwaitsStatus reports whether [Hold.Settle] has anything to do.
func (h *Hold) AwaitsStatus() bool {
	return h != nil && slices.ContainsFunc(h.charges, func(c heldCharge) bool { return c.reserved })
}

// Settle refunds the reservations of limiters that do not count this status.
// Only the first call has an effect; without one they stay spent.
func (h *Hold) Settle(status int, now int64) {
	if h == nil {
		return
	}
	for i := range h.charges {
		held := &h.charges[i]
		if held.reserved && !slices.ContainsFunc(held.limiter.countedStatuses, func(span [2]int) bool {
			return span[0] <= status && status <= span[1]
		}) {
			limit.Refund(now, &held.Charge)
			held.refunded = true
		}
		held.reserved = false
	}
}

// Refunded is what [Hold.Settle] added to the remaining quota of a policy.
func (h *Hold) Refunded(p *Policy) int64 {
	if h == nil {
		return 0
	}
	for i := range h.charges {
		// A key that was counted though over may have nothing left even now.
		if held := &h.charges[i]; held.limiter == p.limiter && held.refunded && held.Verdict == limit.Within {
			return held.Cost
		}
	}
	return 0
}

// Release frees the event's slots. A second call has no effect.
func (h *Hold) Release() {
	if h == nil {
		return
	}
	for i := range h.charges {
		limit.Release(&h.charges[i].Charge)
	}
}
