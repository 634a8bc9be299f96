package engine

import (
	"errors"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/hitters"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// controlled is a policy as a [control.Policy]. It is a type of its own so that
// transports do not see these methods.
type controlled struct{ *Policy }

func (e *Engine) controlled() (all []control.Policy) {
	for _, p := range e.Policies() {
		all = append(all, controlled{p})
	}
	return all
}

func (p controlled) Facts() control.Facts {
	facts := control.Facts{
		Name: p.Name(), Kind: p.Kind(), Rank: rank(p.Kind()), Inline: p.inline(), Attached: p.isAttached(), Exempt: p.config.common().Exempt,
		NamesProxies: p.namesProxies(),
	}
	origin := p.config.common().Origin
	facts.Place = control.Place{File: origin.File, Line: origin.Line, Site: origin.Site, Matcher: origin.Matcher, OneLine: origin.OneLine, Shorthand: origin.Shorthand}
	if p.limiter != nil {
		p.limiter.Describe(&facts)
	}
	if p.shedding != nil {
		facts.SharesBy = &p.shedding.Keys
	}
	if p.crawlers != nil {
		facts.Crawlers = func() []api.CrawlerCount { return p.crawlers.census.Counts(p.Name(), clock.Wall) }
	}
	return facts
}

func (p controlled) State(now int64) control.State {
	current := p.tuning.Load()
	state := control.State{
		Origin: p.config.common().Origin.String(), Effective: p.rules.settings(current), Configured: p.rules.settings(&p.configured),
		Marks: p.MarksRequests(), Trouble: p.trouble(now),
		Challenges: p.Challenges(),
	}
	state.Sites = slices.Compact(slices.Sorted(slices.Values(p.sites)))
	p.tally.Describe(now, &state)
	if l := p.limiter; l != nil {
		state.Keys, state.UnderLoad, state.UnknownTiers = new(l.Level(now).KeyUse), l.UnderLoad(now), l.UnknownTiers(now)
	}
	if p.shedding != nil {
		state.Load = p.shedding.Load()
	}
	return state
}

// trouble is the gravest thing that keeps the policy from judging as it was meant to.
func (p *Policy) trouble(now int64) control.Trouble {
	if l := p.limiter; l != nil && l.StoreDown() != "" {
		return control.Trouble{Condition: api.ConditionStoreDown, Message: l.StoreDown()}
	}
	if trouble := p.sourceTrouble(); trouble != (control.Trouble{}) {
		return trouble
	}
	if cause := p.hiddenIP(now); cause != "" {
		return control.Trouble{Condition: api.ConditionClientIPHidden, Message: cause}
	}
	if p.Challenges() && p.engine.challenges.Secret.Problem() != "" {
		return control.Trouble{Condition: api.ConditionSecretNotStored, Message: p.engine.challenges.Secret.Problem()}
	}
	if p.limiter != nil {
		return p.limiter.Trouble(now)
	}
	return control.Trouble{}
}

func (p controlled) Hitters() []hitters.Hitter { return p.tally.Hitters() }

func (p controlled) Try(changes api.Settings) (api.Settings, error) {
	tuned, err := p.tune(changes)
	if err != nil {
		return api.Settings{}, err
	}
	return p.rules.settings(tuned), nil
}

func (p controlled) Apply(changes api.Settings) {
	tuned, _ := p.tune(changes) // the changes have passed Try
	p.setTuning(tuned)
}

func (p controlled) Explain(q control.Question) api.Verdict {
	v, _ := p.explain(q)
	return v
}

func (p controlled) TryFor(tier string, changes api.Settings) (spelled string, quota limit.Quota, err error) {
	if p.Kind() != KindRateLimit || p.limiter.IsZone || p.configured.Quota.Window == 0 {
		return "", quota, errors.New("only a rate_limit with a rate can have one for a tier or a key: leave out --tier and --key, or use `exempt --policy`")
	}
	return p.limiter.QuotaFor(tier, changes)
}
