package engine

import (
	"cmp"
	"fmt"
	"sync/atomic"

	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/exempt"
	"github.com/caddyguard/caddy-guard/engine/internal/limiter"
	"github.com/caddyguard/caddy-guard/engine/internal/peers"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/shedding"
	"github.com/caddyguard/caddy-guard/engine/internal/succession"
	"github.com/caddyguard/caddy-guard/engine/internal/tally"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// Policy is one named rule, compiled: an ip_acl, geo_acl, rate_limit or
// abuse_defense. It judges nothing until a [Gate] holds it, and any number of
// gates may, on HTTP and on layer4.
//
// A policy has three layers. What the config says is fixed at load. What an
// operator may override is one immutable tuning, which is swapped whole. What
// it counts is pooled, and outlives the config while its identity is the same.
type Policy struct {
	// What every event reads comes first, in few cache lines.
	// tuning is the one in force: configured, or that of an override.
	tuning atomic.Pointer[tuning]
	tally  *tally.Tally
	// The request path reaches rules through one of these; an abuse_defense has a limiter too.
	addresses *addressList
	places    *placeList
	crawlers  *crawlerList
	limiter   *limiter.Limiter
	abuse     *abuseDefense
	shedding  *shedding.Policy
	// survey is set for a policy that judges by the client's address. It is
	// not pooled, because a reload may change which proxies are trusted.
	survey *peers.Survey
	engine *Engine
	// exempt are the clients that it does not judge.
	exempt     exempt.Set
	configured tuning
	// Author is what the policy's decisions refer to.
	verdict.Author

	config policyConfig
	// rules is what the kind compiled.
	rules rules
	// owners are the servers in which an inline policy is written.
	owners []string
	place  succession.Place
	// sites are those in which a directive applies it.
	sites []string
	// attached is where gates hold this policy.
	attached [verdict.PlaneCount][verdict.ScopeCount]bool
	// meteredZone is set for a zone that has caddy-ratelimit's metrics.
	meteredZone bool
}

func (p *Policy) inline() bool { return len(p.owners) > 0 }

// Origin is where the policy was written.
func (p *Policy) Origin() Origin { return p.config.common().Origin }

// wrap names the policy and its line in an error.
func (p *Policy) wrap(err error) error { return p.config.common().Origin.Wrap(p.String(), err) }

// define compiles a policy and enters it under its name.
func (e *Engine) define(name string, config policyConfig) (*Policy, error) {
	return e.defineAt(succession.Place{}, name, config)
}

func (e *Engine) defineAt(place succession.Place, name string, config policyConfig) (*Policy, error) {
	common := config.common()
	p := &Policy{Author: verdict.NewAuthor(name, config.kind(), e.host.Log.With("policy", name)), config: config, engine: e, place: place}
	if other, taken := e.policies[name]; taken {
		return nil, p.wrap(fmt.Errorf("the name is taken by the %s%s; all kinds of policy share one namespace: rename one",
			other.Kind(), other.config.common().Origin.At()))
	}
	if err := config.Check(); err != nil {
		return nil, p.wrap(err)
	}
	p.configured.Mode = cmp.Or(common.Mode, ModeEnforce)
	if err := config.build(e, p); err != nil {
		return nil, p.wrap(err)
	}
	if e.rehearses && !e.host.keepsModes && p.configured.Mode == ModeLogOnly {
		p.configured.Mode = ModeEnforce
	}
	p.setTuning(&p.configured)
	p.shapeRefusals()
	p.tally = pool.Memory(e.leases, "stats", p.String(), tally.New)
	if p.judgesClientIP() && !e.rehearses {
		p.survey = new(peers.Survey)
	}
	e.policies[name] = p
	return p, nil
}

// record is the one place where decisions are counted and logged.
func (p *Policy) record(plane verdict.Plane, scope verdict.Scope, ev *Event, d *Decision) {
	n := p.tally.Add(plane, scope, d)
	if p.survey != nil && plane == PlaneHTTP {
		if weight := p.survey.Weight(n, ev.Client); weight != 0 {
			p.survey.Sample(ev, weight)
		}
	}
	if d.Reason != verdict.ReasonNone && d.Objected() {
		p.recordObjection(plane, scope, ev, d)
	}
}

func (p *Policy) recordObjection(plane verdict.Plane, scope verdict.Scope, ev *Event, d *Decision) {
	address := ev.Address()
	if p.addresses != nil {
		address = cmp.Or(p.addresses.addressOf(ev), address)
	}
	if d.Crawler == nil && p.engine.crawlers.InUse() {
		d.Crawler = p.engine.crawlers.Identify(ev.Time, ev.Client, ev.Attributes)
	}
	p.tally.AddHitter(ev.Time, address, d)
	if p.engine.debug {
		p.Log.Debug("policy objected", "kind", string(p.Kind()), "result", d.Result.String(), "reason", d.Reason.String(),
			"client_ip", ev.Client.String(), "plane", plane.String(), "scope", scope.String())
	}
}

// upkeep is the policy's share of the engine's background work.
func (p *Policy) upkeep(now int64) {
	if p.limiter != nil {
		p.limiter.Upkeep(now)
	}
	if p.shedding != nil {
		p.shedding.Upkeep(now, p.tuning.Load().Mode)
	}
	p.tally.Upkeep(now)
	p.warnOfHiddenIP(now)
}

// inForce returns the overrides that bear on the policy's clients.
func (p *Policy) inForce() *control.InForce { return p.engine.control.InForce().For(p.Name()) }

// Attributes lists what the policy reads from an event, so that a stream
// transport can read ahead for those that are not there when it connects.
func (p *Policy) Attributes() []Attribute {
	switch {
	case p.limiter != nil:
		return p.limiter.Attributes()
	case p.shedding != nil:
		return p.shedding.Keys.Attributes()
	}
	return nil
}

// Waits reports whether the policy may hold a request.
func (p *Policy) Waits() bool { return p.shedding != nil || p.limiter != nil && p.limiter.Waits() }

// SendsQuota reports whether the policy is configured with policy_headers.
func (p *Policy) SendsQuota() bool { return p.limiter != nil && p.limiter.Headers != "" }

// RefusesNoOne reports whether the policy's configured mode or action lets
// through even the clients that it objects to.
func (p *Policy) RefusesNoOne() bool { return p.configured.Mode != ModeEnforce || p.MarksRequests() }

func (p *Policy) isAttached() bool {
	return p.attached != [verdict.PlaneCount][verdict.ScopeCount]bool{}
}
