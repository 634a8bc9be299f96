package engine

import (
	"fmt"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/waiting"
)

// Each connection has a stack of its own, which is seldom in cache. So the common
// path keeps its frames small, and what options need is in functions apart.

// chargeGroup puts an event to the gate's limiters, all or nothing.
func (g *Gate) chargeGroup(ev *Event, buffer []Decision) (Decisions, *Hold) {
	if each := g.forEachKey(ev.Client, ev.Attributes); each != nil {
		return each.chargeEachKey(ev, buffer)
	}
	if len(g.policies) > 1 {
		return g.chargeSeveral(ev, buffer)
	}
	var charges [1]limit.Charge
	return g.charge(ev, buffer, charges[:0], false)
}

func (g *Gate) chargeSeveral(ev *Event, buffer []Decision) (Decisions, *Hold) {
	var charges [UsualDecisions]limit.Charge
	// A client that one limiter refuses is not asked for the body that another reads.
	if slices.ContainsFunc(g.policies, func(p *Policy) bool { return p.limiter.mayWait() }) {
		if decisions, _ := g.charge(ev, buffer, charges[:0], true); decisions.Refusal() != nil {
			return decisions, nil
		}
	}
	return g.charge(ev, buffer, charges[:0], false)
}

// charge decides the group. If early, it leaves out the limiters that would wait
// for the client, and has an effect only if the others refuse.
func (g *Gate) charge(ev *Event, buffer []Decision, charges []limit.Charge, early bool) (decisions Decisions, hold *Hold) {
	defer func() {
		if cause := recover(); cause != nil {
			decisions, hold = g.faultGroup(buffer, charges, fmt.Errorf("panic: %v", cause)), nil
		}
	}()

	var positionBuffer [UsualDecisions]int
	decisions, positions := buffer[:0], positionBuffer[:0]
	var waits, hasDistinct, reserves, halves bool
	for i, p := range g.policies {
		if g.readings != nil {
			ev.Attributes = g.readings[i]
		}
		l, settings := p.limiter, p.tuning.Load()
		if settings.mode == ModeOff || early && (l.mayWait() || l.wait != nil) {
			continue
		}
		decisions, charges = extended(decisions), extended(charges)
		last := len(decisions) - 1
		d, charge := &decisions[last], &charges[len(charges)-1]
		d.Policy = p
		next := l.prepare(ev, settings, g.cost, early, d, charge)
		if next == trapped {
			l.bans.offend(ev.Time, l.bans.offence(ev, d, charge), charge, d)
		}
		switch {
		case next == toCharge && early && l.outcomes != nil: // its quota may be only reserved
			decisions = decisions[:last]
		case next == toCharge:
			positions = append(positions, last)
			waits, hasDistinct = waits || l.wait != nil, hasDistinct || l.distinct != nil
			reserves, halves = reserves || l.outcomes != nil, halves || d.firstHalf
			continue
		case next == absent:
			decisions = decisions[:last]
		case d.Refused:
			// It was refused without a charge, so no limiter gets to judge or spend.
			decisions[0] = *d
			return decisions[:1], nil
		}
		charges = charges[:len(charges)-1]
	}
	if len(charges) == 0 {
		return decisions, nil
	}

	var claims []limit.Charge
	if hasDistinct && !early {
		claims = claimValues(ev.Time, charges, decisions, positions)
	}
	var outcomes []waiting.Outcome
	if reserves {
		outcomes = enterOutcomes(charges, decisions, positions)
		// The hold takes over those that it must settle.
		defer func() {
			for i := range outcomes {
				outcomes[i].Settle(ev.Time, false)
			}
		}()
	}
	switch {
	case early:
		if !limit.TakeIfRefused(ev.Time, charges) {
			return nil, nil
		}
	case !waits && !reserves && !halves:
		limit.Take(ev.Time, charges)
	case g.takeWithOptions(ev, charges, decisions, positions, outcomes, waits): // the client has left
		for i := range claims {
			limit.Refund(ev.Time, &claims[i])
		}
		return decisions[:0], nil
	}
	for i := range charges {
		charge, d := &charges[i], &decisions[positions[i]]
		l := d.Policy.limiter
		l.conclude(charge, d)
		if outcomes != nil && !charge.Spent {
			outcomes[i].Settle(ev.Time, false)
		}
		if l.bans != nil && charge.Verdict == limit.OverRate {
			l.bans.offend(ev.Time, l.bans.offence(ev, d, charge), charge, d)
		}
		if claims != nil && !charge.Spent {
			limit.Refund(ev.Time, &claims[i])
		}
		if charge.Crossed || charge.Full || charge.StoreFull {
			l.report(ev, charge, d)
		}
		if l.metered || l.counted != nil || charge.Holding {
			hold = g.keep(hold, ev, d, charges, claims, outcomes, i)
		}
	}
	return decisions, hold
}

// takeWithOptions is [limit.Take] for a group that may wait, or keeps to a half. It
// reports whether the client has left, in which case nothing is spent.
func (g *Gate) takeWithOptions(ev *Event, charges []limit.Charge, decisions Decisions, positions []int, outcomes []waiting.Outcome, waits bool) (left bool) {
	takeWhole := func() {
		if waits {
			left = g.takeInTurn(ev, charges, decisions, positions)
		} else {
			limit.Take(ev.Time, charges)
		}
	}
	take := func() { takeWithinHalves(ev, charges, decisions, positions, takeWhole) }
	if outcomes == nil || waits {
		take()
	} else {
		takeAfterOutcomes(ev, charges, decisions, positions, outcomes, take)
	}
	return left
}

// extended adds a zero element in place, where append would build it on the stack first.
func extended[E Decision | limit.Charge](s []E) []E {
	if len(s) == cap(s) {
		return append(s, make([]E, 1)...)
	}
	s = s[:len(s)+1]
	clear(s[len(s)-1:])
	return s
}

// keep adds to the event's hold whatever is left to do for the charge at index i.
func (g *Gate) keep(hold *Hold, ev *Event, d *Decision, charges, claims []limit.Charge, outcomes []waiting.Outcome, i int) *Hold {
	l, charge := d.Policy.limiter, &charges[i]
	metered := l.metered && charge.Spent && l.costSource(g.price) != nil
	awaits := l.counted != nil && (charge.Spent || limit.Defers(charges, charge))
	if hold == nil && (metered || awaits || charge.Holding) {
		hold = &Hold{client: ev.Client}
	}
	if metered {
		hold.meter(l, l.costSource(g.price), ev, d, charge)
	}
	if awaits || charge.Holding {
		hold.add(l, charge, awaits)
	}
	if awaits {
		var claim limit.Charge
		if claims != nil {
			claim = claims[i]
		}
		var outcome waiting.Outcome
		if outcomes != nil {
			outcome, outcomes[i] = outcomes[i], waiting.Outcome{}
		}
		hold.follow(ev, d, claim, outcome)
	}
	return hold
}

// faultGroup frees the slots that a group took before it broke, and serves the event.
func (g *Gate) faultGroup(buffer []Decision, charges []limit.Charge, cause error) Decisions {
	for i := range charges {
		limit.Release(&charges[i])
	}
	decisions := buffer[:0]
	for i, p := range g.policies {
		decisions = append(decisions, Decision{Policy: p})
		p.fault(&decisions[i], ModeEnforce, cause)
	}
	return decisions
}
