package engine

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"

	"github.com/caddyguard/caddy-guard/engine/internal/peers"
	"github.com/caddyguard/caddy-guard/engine/internal/recent"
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
	stats  *stats
	// The request path reaches rules through one of these; an abuse_defense has a limiter too.
	addresses *addressList
	places    *placeList
	limiter   *limiter
	abuse     *abuseDefense
	// challenge is set if the action is "challenge".
	challenge *challenging
	// survey is set for a policy that judges by the client's address. It is
	// not pooled, because a reload may change which proxies are trusted.
	survey *peers.Survey
	// recent keeps the requests of a policy that counts, for a live replay. It may be nil.
	recent *recent.Log
	engine *Engine
	// exempt are the clients that it does not judge.
	exempt     exemptions
	configured tuning

	name   string
	kind   Kind
	config policyConfig
	log    *slog.Logger
	// rules is what the kind compiled.
	rules rules
	// action is what becomes of an objection in the mode enforce.
	action Action
	// denied answers a client for who it is, and overLimit for how much it sent.
	denied, overLimit Refusal

	// owners are the servers in which an inline policy is written.
	owners []string
	// sites are those in which a directive applies it.
	sites []string
	// attached is where gates hold this policy.
	attached [planeCount][scopeCount]bool
	// largestCost is the most that a directive charges in place of `cost`.
	largestCost int64
	// meteredZone is set for a zone that has caddy-ratelimit's metrics.
	meteredZone bool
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
	if p.action == ActionChallenge {
		p.addChallenge()
	}
	p.stats = acquireMemory(e, "stats", p.String(), newStats)
	if p.judgesClientIP() {
		p.survey = new(peers.Survey)
	}
	e.openLog(p)
	e.policies[name] = p
	return p, nil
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

func (p *Policy) isAttached() bool { return p.attached != [planeCount][scopeCount]bool{} }
