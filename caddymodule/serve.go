package caddymodule

import (
	"cmp"
	"context"
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/describe"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/firstbyte"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/respond"
	"github.com/caddyguard/caddy-guard/engine"
)

// passage is what a guard has made of a request.
type passage struct {
	// answered means that the request goes no further.
	answered bool
	// errand is set for a request that a challenge has let by without a pass.
	errand engine.Errand
	// These are left for when the answer is known.
	notes  *describe.Notes
	hold   *engine.Hold
	quota  respond.QuotaFields
	charge *describe.Charge
	finish func()
}

func (p *passage) keepsNothing() bool { return p.hold == nil && p.quota == nil && p.finish == nil }

// ServeHTTP implements [caddyhttp.MiddlewareHandler].
func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	var p passage
	defer func() {
		if p.finish != nil {
			p.finish()
		}
	}()
	for ; g != nil && p.keepsNothing(); g = g.following {
		if err := g.judge(w, r, &p); p.answered {
			return err
		}
	}
	if p.errand != engine.NoErrand {
		next = respond.Confine(r, p.errand, next)
	}
	if g != nil {
		next = g.before(next)
	}
	if p.hold == nil && p.quota == nil {
		return next.ServeHTTP(w, r)
	}
	return serveHolding(w, r, next, &p)
}

func (g *guard) before(next caddyhttp.Handler) caddyhttp.Handler {
	return caddyhttp.HandlerFunc(func(w http.ResponseWriter, r *http.Request) error { return g.ServeHTTP(w, r, next) })
}

// judge returns before the site runs, so that the site's frames reuse the stack that it needed.
func (g *guard) judge(w http.ResponseWriter, r *http.Request, p *passage) error {
	var event engine.Event
	notes := notedEvent(r, &event, g.counts || g.hasNeighbour, g.counts)
	notes.DropForgedMarks(r)
	p.notes = notes
	gate := g.gateFor(r)
	if gate == nil {
		return nil
	}
	if isTooEarly(r, gate) {
		p.answered = true
		return g.refuse(w, r, &respond.TooEarly)
	}
	var buffer [engine.UsualDecisions]engine.Decision
	var decisions engine.Decisions
	if g.waits {
		decisions, p.hold, p.finish = decideWaiting(gate, r, &event, buffer[:])
		if len(decisions) == 0 && firstbyte.ClientContext(r).Err() != nil {
			p.answered = true
			return caddyhttp.Error(statusClientLeft, context.Canceled)
		}
	} else {
		decisions, p.hold = gate.Decide(&event, buffer[:])
	}
	if g.challenges {
		p.errand = cmp.Or(p.errand, notePass(r, notes, &event, decisions))
	}
	if gate.Kind() == engine.KindRateLimit {
		notes.Quota(r, decisions, gate.Peeks())
		p.charge = notes.Usage(r, decisions, gate.Peeks())
	}
	if g.annotates {
		describe.Locations(r, decisions)
		p.quota = respond.QuotaFieldsOf(decisions)
	}
	refusal := decisions.Refusal()
	if refusal == nil {
		describe.Served(r, decisions)
		return nil
	}
	p.answered = true
	p.quota.AddTo(w.Header())
	return g.turnAway(w, r, &event, refusal)
}

func (g *guard) turnAway(w http.ResponseWriter, r *http.Request, event *engine.Event, refusal *engine.Decision) error {
	a := respond.To(r, refusal)
	if g.challenges {
		a.AddChallengePage(event, refusal)
	}
	return g.refuse(w, r, &a)
}

func (g *guard) refuse(w http.ResponseWriter, r *http.Request, a *respond.Answer) error {
	if g.beforeSites {
		return a.SendBeforeSites(w, r)
	}
	return a.Send(w, r)
}

// gateFor returns the gate for the request's path; nil means no policy. Where upstreams
// would read the path differently, the gate has the policies of every reading.
func (g *guard) gateFor(r *http.Request) (gate *engine.Gate) {
	if len(g.paths) == 0 {
		return g.gate
	}
	var buffer [4]int
	for _, choice := range g.paths.AppendChoices(buffer[:0], r) {
		if choice < len(g.pathGates) {
			gate = gate.With(g.pathGates[choice])
		} else {
			gate = gate.With(g.gate)
		}
	}
	return gate
}
