package engine

import (
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"
	"weak"

	"github.com/caddyguard/caddy-guard/engine/internal/limiter"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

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
	plane verdict.Plane
	scope verdict.Scope
	// peeks is set if the gate only looks.
	peeks bool
	// policies are in written order, and each must let an event through.
	policies []*Policy
	// group has the limiters of the policies of a rate_limit, and the directive's price.
	group limiter.Group
	// serving is the copy that judges. A reload replaces it and clears engine and
	// policies above, so that a gate which outlives its config keeps little alive.
	serving atomic.Pointer[Gate]
}

func (g *Gate) add(p *Policy) {
	if len(g.policies) == 0 {
		g.engine.handover.gates = append(g.engine.handover.gates, weak.Make(g))
	}
	g.policies = append(g.policies, p)
	g.serving.Store(g.judgingBy(g.engine, g.policies))
	p.attached[g.plane][g.scope] = p.attached[g.plane][g.scope] || !g.peeks
}

// judgingBy returns a gate at the same place that has these policies, of this engine.
func (g *Gate) judgingBy(e *Engine, policies []*Policy) *Gate {
	other := &Gate{engine: e, kind: g.kind, plane: g.plane, scope: g.scope, peeks: g.peeks, policies: policies}
	other.group = limiter.Group{Price: g.group.Price, Remembers: g.plane == PlaneHTTP, Record: func(ev Event, d Decision) { other.record(&ev, &d) }}
	if g.kind == KindRateLimit {
		for _, p := range policies {
			other.group.Limiters = append(other.group.Limiters, p.limiter)
		}
	}
	return other
}

// current is the gate that judges for g now. Every exported method starts here.
func (g *Gate) current() *Gate { return cmp.Or(g.serving.Load(), g) }

// Decide judges an event, and counts and logs what it decides. The decisions
// are appended to buffer[:0]. Lists judge in turn until one refuses; limiters
// are charged together. A non-nil Hold must be released when the event ends.
// Decide does not panic: on a fault, lists refuse and limiters serve.
func (g *Gate) Decide(ev *Event, buffer []Decision) (decisions Decisions, hold *Hold) {
	g = g.current()
	decisions = buffer[:0]
	if g.engine.MayBan() && !ev.NotBanned && !g.peeks {
		if decisions = g.refuseBanned(ev, decisions); len(decisions) > 0 {
			return decisions, nil
		}
	}
	for next := 0; next < len(g.policies) && decisions.Refusal() == nil; {
		decisions, hold, next = g.judge(ev, decisions, next)
	}
	return decisions, hold
}

// judge adds the decisions of the policies from an index on. It returns the index
// at which to go on, which is short of the end after a list has broken.
func (g *Gate) judge(ev *Event, decided Decisions, from int) (decisions Decisions, hold *Hold, next int) {
	decisions, next = decided, from
	defer func() {
		if cause := recover(); cause != nil {
			hold.Release()
			broken := g.policies[next : next+1]
			if g.kind == KindRateLimit {
				broken = g.policies
			}
			decisions, hold, next = g.fault(decided, broken, fmt.Errorf("panic: %v", cause)), nil, next+len(broken)
		}
	}()
	switch {
	case g.peeks:
		for _, l := range g.group.Limiters {
			decisions = append(decisions, l.Peek(ev))
		}
	case g.kind == KindRateLimit:
		decisions, hold = g.group.Take(ev, decided)
		for i := range decisions {
			g.record(ev, &decisions[i])
		}
	default:
		for ; next < len(g.policies); next++ {
			p := g.policies[next]
			settings := p.tuning.Load()
			if settings.Mode == ModeOff {
				continue
			}
			decisions = verdict.Extend(decided)
			d := &decisions[len(decided)]
			d.Policy = &p.Author
			p.judge(ev, settings, false, d)
			p.record(g.plane, g.scope, ev, d)
			if decided = decisions; d.Refused {
				break
			}
		}
	}
	return decisions, hold, len(g.policies)
}

// fault decides and counts in place of policies that broke, until one refuses.
func (g *Gate) fault(decisions Decisions, broken []*Policy, cause error) Decisions {
	for _, p := range broken {
		if mode := p.tuning.Load().Mode; mode != ModeOff && decisions.Refusal() == nil {
			decisions = append(decisions, p.Fault(mode, cause))
			// The event itself may be what cannot be read.
			p.record(g.plane, g.scope, &Event{Time: Now()}, &decisions[len(decisions)-1])
		}
	}
	return decisions
}

// Fault takes the place of [Gate.Decide] for a transport that broke before it
// could ask. It counts and logs as a fault inside Decide does.
func (g *Gate) Fault(cause error) (refused bool) {
	g = g.current()
	return g.fault(nil, g.policies, cause).Refusal() != nil
}

// record counts a decision of one of the gate's policies.
func (g *Gate) record(ev *Event, d *Decision) {
	for _, p := range g.policies {
		if &p.Author == d.Policy && !d.Pending {
			p.record(g.plane, g.scope, ev, d)
			return
		}
	}
}

// refuseBanned appends and counts the refusal of a client that an operator has banned,
// or whose ban holds everywhere.
func (g *Gate) refuseBanned(ev *Event, decisions Decisions) Decisions {
	if len(g.policies) == 0 {
		return decisions
	}
	p, d := g.engine.banOf(ev, g.policies[0], false)
	// An HTTP connection is accepted, so that its requests can be told 403.
	if p == nil || d.Reason == verdict.ReasonBannedEverywhere && g.plane == PlaneHTTP && g.policies[0].judgesConnections() {
		return decisions
	}
	p.record(g.plane, g.scope, ev, &d)
	return append(decisions, d)
}

// Bans reports whether [Gate.Decide] would refuse the event's client as banned,
// whatever the policies say. It counts nothing.
func (g *Gate) Bans(ev *Event) bool {
	e := g.current().engine
	e.control.Restore()
	p, _ := e.banOf(ev, e.operator, false)
	return p != nil
}

// Kind is the kind of the gate's policies.
func (g *Gate) Kind() Kind { return g.kind }

// Peeks reports whether the gate only looks at its limiters.
func (g *Gate) Peeks() bool { return g.peeks }

// Policies returns the gate's policies in written order.
func (g *Gate) Policies() []*Policy { return slices.Clone(g.current().policies) }

// has reports whether any policy of the gate, in the mode that it has right now, is as asked.
func (g *Gate) has(is func(*Policy, Mode) bool) bool {
	g = g.current()
	g.engine.control.Restore()
	return slices.ContainsFunc(g.policies, func(p *Policy) bool { return is(p, p.tuning.Load().Mode) })
}

// Off reports whether every policy of the gate is switched off right now.
func (g *Gate) Off() bool { return !g.has(func(_ *Policy, mode Mode) bool { return mode != ModeOff }) }

// Enforces reports whether any policy of the gate is in mode enforce right now.
func (g *Gate) Enforces() bool {
	return !g.peeks && g.has(func(_ *Policy, mode Mode) bool { return mode == ModeEnforce })
}

// MayRefuse reports whether any policy of the gate can turn an event away right now.
func (g *Gate) MayRefuse() bool {
	return g.has(func(p *Policy, mode Mode) bool { return mode == ModeEnforce && !p.MarksRequests() })
}

// MayWait reports whether a decision can involve a round trip to a store.
func (g *Gate) MayWait() bool {
	return slices.ContainsFunc(g.current().policies, func(p *Policy) bool { return p.limiter != nil && p.limiter.Store != nil })
}
