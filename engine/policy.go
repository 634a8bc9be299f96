package engine

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/caddyguard/caddy-guard/engine/internal/peers"
)

// Policy is a compiled ip_acl, geo_acl, rate_limit or abuse_defense.
type Policy struct {
	name   string
	kind   Kind
	config policyConfig
	engine *Engine
	log    *slog.Logger
	// owners are the servers in which an inline policy is written.
	owners []string
	// attached is where gates hold this policy.
	attached [planeCount][scopeCount]bool
	// largestCost is the most that a directive charges in place of `cost`.
	largestCost int64
	// survey is set for a policy that judges by the client's address. It is
	// not pooled, because a reload may change which proxies are trusted.
	survey *peers.Survey

	// meteredZone is set for a zone that has caddy-ratelimit's metrics.
	meteredZone bool

	action            Action
	denied, overLimit Refusal
	exempt            exemptions
	tunable
	stats *stats

	// The part for the policy's kind; an abuse_defense has a limiter too.
	addresses *addressList
	places    *placeList
	limiter   *limiter
	abuse     *abuseDefense
}

// Name is the policy's name, written or derived.
func (p *Policy) Name() string { return p.name }

// Kind is the policy's directive.
func (p *Policy) Kind() Kind { return p.kind }

func (p *Policy) String() string { return fmt.Sprintf("%s %q", p.kind, p.name) }

func (p *Policy) inline() bool { return len(p.owners) > 0 }

// wrap names the policy and its line in an error.
func (p *Policy) wrap(err error) error { return p.config.common().Origin.Wrap(p.String(), err) }

// define compiles a policy and enters it under its name.
func (e *Engine) define(name string, config policyConfig) (*Policy, error) {
	common := config.common()
	p := &Policy{
		name:   name,
		kind:   config.kind(),
		config: config,
		engine: e,
		log:    e.host.Log.With("policy", name),
		action: ActionReject,
		denied: Refusal{Status: http.StatusForbidden, Message: deniedMessage},
	}
	if other, taken := e.policies[name]; taken {
		return nil, p.wrap(fmt.Errorf("the name is taken by the %s%s; all kinds of policy share one namespace: rename one",
			other.kind, other.config.common().Origin.at()))
	}
	if err := config.Check(); err != nil {
		return nil, p.wrap(err)
	}
	p.configured.mode = cmp.Or(common.Mode, ModeEnforce)
	if err := config.build(e, p); err != nil {
		return nil, p.wrap(err)
	}
	p.tuning.Store(&p.configured)
	p.denied.Action = p.action
	p.denied = common.shape(p.denied)
	p.overLimit = common.shape(plainRefusal(http.StatusTooManyRequests, p.action))
	p.stats = acquireZero[stats](e, "stats", p.String())
	if p.judgesClientIP() {
		p.survey = new(peers.Survey)
	}
	e.policies[name] = p
	return p, nil
}

// judge decides for every kind but rate_limit, whose policies are charged as
// a group. With dryRun it spends and counts nothing.
func (p *Policy) judge(ev *Event, settings *tuning, dryRun bool, d *Decision) {
	defer func() {
		if cause := recover(); cause != nil {
			p.fault(d, settings.mode, fmt.Errorf("panic: %v", cause))
		}
	}()
	switch p.kind {
	case KindIPACL:
		p.addresses.judge(ev, settings.mode, d)
	case KindGeoACL:
		p.places.judge(ev, settings.mode, dryRun, d)
	case KindAbuseDefense:
		p.abuse.judge(ev, settings, dryRun, d)
	}
}

// upkeep is the policy's share of the engine's background work.
func (p *Policy) upkeep(now int64) {
	if p.limiter != nil {
		p.limiter.upkeep(now)
	}
	p.stats.history.Sample(now, p.stats.outcomes)
	if summary := p.stats.hitters.Load(); summary != nil {
		summary.Age(now)
	}
	p.warnOfHiddenIP(now)
}
