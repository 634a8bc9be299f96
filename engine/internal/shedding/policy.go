// Package shedding applies a load_shed to requests: it says who a request's client is,
// holds the request until its turn, and reports what happens. Package shed has the
// controller, which knows nothing of events or policies.
package shedding

import (
	"fmt"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/exempt"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/notify"
	"github.com/caddyguard/caddy-guard/engine/internal/passes"
	"github.com/caddyguard/caddy-guard/engine/internal/shed"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// Policy is one load_shed in one config.
type Policy struct {
	// Shedder is pooled, so what it has learned outlives the config.
	Shedder *shed.Shedder
	Author  *verdict.Author
	Exempt  *exempt.Set
	// Keys say who a client is. A request that has no such key goes by its address.
	Keys key.Spec
	// Wait is the longest that a request waits for a place.
	Wait      time.Duration
	Overrides func() *control.InForce
	Passes    *passes.Desk
	Webhooks  []*notify.Webhook
}

// Admit decides on a request, into d, and may hold it for [Policy.Wait]. It reports
// whether the client has left meanwhile, in which case there is no decision.
func (p *Policy) Admit(ev *verdict.Event, mode api.Mode, place *Place, d *verdict.Decision) (left bool) {
	defer func() {
		if cause := recover(); cause != nil {
			*d, left = p.Author.Fault(mode, fmt.Errorf("panic: %v", cause)), false
		}
	}()
	client, exempt := p.clientOf(ev)
	if exempt {
		d.Result = verdict.Exempt
		return false
	}
	if place.has(p.Shedder) {
		return false
	}
	s := place.add(p)
	s.Client, s.Trial = client, mode == api.ModeLogOnly
	// A pass costs a signature to check, and matters only once requests may be held back.
	s.HasPass = p.Shedder.IsAlarmed() && p.hasPass(ev, mode, false)
	outcome := p.Shedder.Enter(&s.Request, ev.Time)
	if outcome == shed.Waiting {
		outcome, left = s.await(place.Client.Waiting())
		ev.Time = clock.Now()
	}
	if outcome != shed.Admitted {
		p.object(client, s.HasPass, ev, mode, d)
	} else if s.HasPass && p.Author.Challenges() {
		d.Result = verdict.Passed
	}
	return left
}

// clientOf returns whose time a request uses.
func (p *Policy) clientOf(ev *verdict.Event) (client limit.Key, exempt bool) {
	overrides := p.Overrides()
	if p.Exempt.Admits(ev) || overrides.ExemptsAddress(ev.Client) {
		return client, true
	}
	client, _, err := p.Keys.Of(ev.Client, ev.Attributes)
	if p.Keys.MayWait {
		ev.Retime()
	}
	switch {
	case err == nil:
		return client, key.IsHashed(client) && overrides.ExemptsKey(client)
	case ev.Client.IsValid():
		return p.Keys.OfAddress(ev.Client), false
	}
	return key.Missing, false
}

// hasPass is false for a pass that is over its rate, so that many addresses cannot all come first on one.
func (p *Policy) hasPass(ev *verdict.Event, mode api.Mode, dryRun bool) bool {
	d := verdict.Decision{Policy: p.Author}
	return p.Passes.IsOpen() && p.Passes.JudgeHolder(ev, mode, dryRun, p.Overrides(), &d) && !d.Objected()
}

// object asks for a pass only where that could help: of a browser that can show the page and has none.
func (p *Policy) object(client limit.Key, hasPass bool, ev *verdict.Event, mode api.Mode, d *verdict.Decision) {
	reason := verdict.ReasonOverload
	if p.Author.Challenges() && !hasPass && browser.IsNavigation(ev.Attributes) {
		reason = verdict.ReasonOverloadWithoutPass
	}
	d.Object(reason, mode)
	d.Bucket, d.Keyed, d.Wait = client, true, retryAfter
}

// retryAfter is long enough that clients who obey it do not add to the flood.
const retryAfter = 5 * time.Second

// contain is deferred wherever the controller runs outside a gate, and at times on a goroutine that nothing else guards.
func (p *Policy) contain() {
	if cause := recover(); cause != nil {
		p.Author.Fault(api.ModeEnforce, fmt.Errorf("panic: %v", cause))
	}
}
