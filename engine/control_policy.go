package engine

import (
	"cmp"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/hitters"
)

// controlled is a policy as a [control.Policy]. It is a type of its own so that
// these methods are no promise to users.
type controlled struct{ *Policy }

func (e *Engine) controlled() (all []control.Policy) {
	for _, p := range e.Policies() {
		all = append(all, controlled{p})
	}
	return all
}

func (p controlled) Facts() control.Facts {
	facts := control.Facts{
		Name: p.name, Kind: p.kind, Rank: rank(p.kind), Inline: p.inline(), Attached: p.isAttached(), Exempt: p.config.common().Exempt,
		NamesProxies: p.namesProxies(),
	}
	if l := p.limiter; l != nil {
		facts.Keys, facts.Limiter, facts.Store = &l.keys, &l.core, l.config.Store
		facts.Apart = l.countsApart()
	}
	if c := p.challenge; c != nil && c.load != nil {
		facts.ForgetLoad = c.load.Forget
	}
	return facts
}

func (p controlled) State(now int64) control.State {
	current := p.tuning.Load()
	state := control.State{
		Origin: p.config.common().Origin.String(), Effective: p.rules.settings(current), Configured: p.rules.settings(&p.configured),
		Marks: p.MarksRequests(), Trouble: p.trouble(now),
		Challenges: p.Challenges(), UnderLoad: p.challenge.underLoad(now),
	}
	p.stats.history.Sample(now, p.stats.outcomes)
	state.Since, state.Sites = p.stats.since, slices.Compact(slices.Sorted(slices.Values(p.sites)))
	state.Refusals, state.WouldRefuse = p.stats.reasons(true), p.stats.reasons(false)
	state.Seconds, state.Minutes = p.stats.history.Recent(now)
	if l := p.limiter; l != nil {
		state.Keys = &api.KeyUse{Used: l.core.Buckets.Len(), Capacity: cmp.Or(l.config.MaxKeys, defaultMaxKeys)}
		if l.wait != nil {
			state.Keys.Waiting = l.wait.Room.Waiting.Load()
		}
		if l.core.Slots != nil {
			state.Keys.InFlight = l.core.Slots.InFlight()
		}
	}
	return state
}

// trouble is the gravest thing that keeps the policy from judging as it was meant to.
func (p *Policy) trouble(now int64) control.Trouble {
	if cause := p.storeDown(); cause != "" {
		return control.Trouble{Condition: api.ConditionStoreDown, Message: cause}
	}
	if trouble := p.sourceTrouble(); trouble != (control.Trouble{}) {
		return trouble
	}
	if cause := p.hiddenIP(now); cause != "" {
		return control.Trouble{Condition: api.ConditionClientIPHidden, Message: cause}
	}
	if p.Challenges() && p.challenge.Secret.Problem() != "" {
		return control.Trouble{Condition: api.ConditionSecretNotStored, Message: p.challenge.Secret.Problem()}
	}
	if l := p.limiter; l != nil {
		if cause := l.tableFull(now); cause != "" {
			return control.Trouble{Condition: api.ConditionTableFull, Message: cause}
		}
		if cause := l.saved.Problem(); cause != "" {
			return control.Trouble{Condition: api.ConditionCountsNotSaved, Message: cause}
		}
		if l.bans != nil {
			return l.bans.trouble()
		}
	}
	return control.Trouble{}
}

func (p controlled) Hitters() []hitters.Hitter { return p.stats.hitters.Load().All() }

func (p controlled) Try(changes api.Settings) (api.Settings, error) {
	tuned, err := p.tune(changes)
	if err != nil {
		return api.Settings{}, err
	}
	return p.rules.settings(tuned), nil
}

func (p controlled) Apply(changes api.Settings) {
	tuned, _ := p.tune(changes) // the changes have passed Try
	p.tuning.Store(tuned)
}

func (p controlled) Explain(q control.Question) api.Verdict {
	v, _ := p.explain(q)
	return v
}
