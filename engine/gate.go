package engine

import (
	"slices"
	"sync/atomic"
	"weak"
)

// UsualDecisions is the size of a buffer with which [Gate.Decide] allocates
// nothing, unless a directive names more policies than this.
const UsualDecisions = 4

// Gate is the policies of one directive at one place. A transport keeps one for
// each handler or matcher, and every decision on live traffic is made by
// [Gate.Decide].
//
// A gate has no counts of its own. They belong to its policies, so two gates
// that name one limiter draw on one quota. It is safe for concurrent use, and
// keeps judging by the same definitions after its engine is closed.
type Gate struct {
	engine *Engine
	// kind is that of all its policies, since a directive names only one kind.
	kind Kind
	// plane and scope label the gate's decisions in the metrics.
	plane Plane
	scope Scope
	// policies are in written order, and each must let an event through.
	policies []*Policy
	// readings, in a gate of [Gate.forEachKey], has the event as each of the policies reads it.
	readings []Attributes
	// cost replaces the limiters' own unless it is zero.
	cost int64
	// price is what the directive wrote beside its limiters' names.
	price price
	// peeks is set if the gate only looks.
	peeks bool
	// serving is the copy that judges. A reload replaces it and clears engine and
	// policies above, so that a gate which outlives its config keeps little alive.
	serving atomic.Pointer[Gate]
}

func (g *Gate) add(p *Policy) {
	if len(g.policies) == 0 {
		g.engine.handover.gates = append(g.engine.handover.gates, weak.Make(g))
	}
	g.policies = append(g.policies, p)
	g.serveBy(g.engine, g.policies)
	p.attached[g.plane][g.scope] = p.attached[g.plane][g.scope] || !g.peeks
	p.largestCost = max(p.largestCost, g.cost)
}

// Decide judges an event, and counts and logs what it decides. The decisions
// are appended to buffer[:0]. Lists judge in turn until one refuses; limiters
// are charged together. A non-nil Hold must be released when the event ends.
// Decide does not panic: on a fault, lists refuse and limiters serve.
func (g *Gate) Decide(ev *Event, buffer []Decision) (decisions Decisions, hold *Hold) {
	g = g.current()
	g.engine.control.Restore()
	if g.peeks {
		return g.peekGroup(ev, buffer[:0]), nil
	}
	decisions = buffer[:0]
	if g.engine.control.InForce() != nil || g.engine.BansEverywhere() {
		decisions = g.refuseBanned(ev, decisions)
	}
	switch {
	case len(decisions) > 0:
	case g.kind == KindRateLimit:
		arrived := ev.Time
		if decisions, hold = g.chargeGroup(ev, buffer); g.plane == PlaneHTTP {
			hold = g.remember(ev, arrived, decisions, hold)
		}
	default:
		for _, p := range g.policies {
			settings := p.tuning.Load()
			if settings.mode == ModeOff {
				continue
			}
			decisions = extended(decisions)
			d := &decisions[len(decisions)-1]
			d.Policy = p
			if p.judge(ev, settings, false, d); d.Refused {
				break
			}
		}
	}
	for i := range decisions {
		g.record(ev, &decisions[i])
	}
	return decisions, hold
}

func (g *Gate) banned(ev *Event) bool {
	overrides := g.engine.control.InForce()
	if ev.Client.IsValid() {
		return overrides.Bans(ev.Client)
	}
	return overrides.Bans(ev.Peer)
}

// refuseBanned appends the refusal of a client that an operator has banned, or
// whose ban holds everywhere.
func (g *Gate) refuseBanned(ev *Event, decisions Decisions) Decisions {
	if g.banned(ev) {
		return append(decisions, Decision{Policy: g.policies[0], Result: Blocked, Reason: ReasonOperatorBan, Refused: true})
	}
	// An HTTP connection is accepted, so that its requests can be told 403.
	accepts := g.plane == PlaneHTTP && len(g.policies) > 0 && g.policies[0].judgesConnections()
	if ban := (Decision{}); !accepts && g.engine.bans.refuse(ev, &ban, false) {
		return append(decisions, ban)
	}
	return decisions
}

// Kind is the kind of the gate's policies.
func (g *Gate) Kind() Kind { return g.kind }

// Policies returns the gate's policies in written order.
func (g *Gate) Policies() []*Policy { return slices.Clone(g.current().policies) }

// Off reports whether every policy of the gate is switched off right now.
func (g *Gate) Off() bool {
	g = g.current()
	g.engine.control.Restore()
	return !slices.ContainsFunc(g.policies, func(p *Policy) bool { return p.tuning.Load().mode != ModeOff })
}

// Enforces reports whether any policy of the gate is in mode enforce right now.
func (g *Gate) Enforces() bool {
	g = g.current()
	g.engine.control.Restore()
	return !g.peeks && slices.ContainsFunc(g.policies, func(p *Policy) bool { return p.tuning.Load().mode == ModeEnforce })
}

// Bans reports whether [Gate.Decide] would refuse the event's client as banned,
// whatever the policies say. It counts nothing.
func (g *Gate) Bans(ev *Event) bool {
	g = g.current()
	g.engine.control.Restore()
	return g.banned(ev) || g.engine.bans.refuse(ev, new(Decision), false)
}

// MayWait reports whether a decision can involve a round trip to a store.
func (g *Gate) MayWait() bool {
	g = g.current()
	return slices.ContainsFunc(g.policies, func(p *Policy) bool { return p.limiter != nil && p.limiter.core.Store != nil })
}
