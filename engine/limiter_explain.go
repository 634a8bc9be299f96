package engine

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

func (l *limiter) explain(q control.Question, t *tuning, d *Decision, v *api.Verdict) {
	answers := q.Answers(&l.keys)
	_, _, keyErr := l.keys.Of(q.Address, answers)
	next := l.peek(answers, t, d, v)
	v.Rule = l.rule(t, d.Quota)
	option, attribute, missingRate := l.explainRate(answers, d, v)
	missingKey := answers.Missing(l.keys.Attributes()...)
	switch {
	case next == absent:
		v.Result = api.VerdictNotApplicable
	case l.policy.exempt.admits(eventOf(answers)) || l.policy.inForce().ExemptsAddress(q.Address):
	case q.Request == nil && d.Reason == ReasonRateLimit && l.config.isTrap() && d.Quota.Limit == 0:
		v.Result, v.Needs, v.Note = api.VerdictUnknown, "a URL", "it is a trap, which refuses every request that gets to it: give --url"
	case (keyErr != nil || l.policy.isZone()) && missingKey != "" && len(q.Hashed) == 0:
		v.Result, v.Rule, v.Needs, v.Note = api.VerdictUnknown, l.rule(t, Quota{}), "a key", missingKey+", or --key <value>"
	case d.Result == Exempt && !d.keyed:
		v.Rule = "uncounted: the request has no " + l.keys.String()
	case d.Result != Exempt && missingRate != "":
		v.Result, v.Needs, v.Note = api.VerdictUnknown, attribute.String(), missingRate
		v.Rule = option + v.Needs
	case keyErr != nil && d.keyed && !key.IsHashed(d.key):
		v.Rule = strings.Replace(v.Rule, " by "+l.keys.String(), " by client_ip, as the request has no "+l.keys.String(), 1)
	case l.policy.isZone() && q.Request == nil && q.Key == "":
		v.Note = "its key was taken to be the address: give --url, or --key <value>"
	case missingKey != "" && len(q.Hashed) == 0:
		v.Note = "it fell back on a later part of its key; for a client that has the first, " + missingKey
	}
}

// explainRate names where the client's own rate came from in the rule. If an attribute
// that could change it was not given, it returns that, its option and how to give it.
func (l *limiter) explainRate(answers *control.Answers, d *Decision, v *api.Verdict) (option string, attribute *Attribute, howToGive string) {
	if quota, ok := l.policy.inForce().QuotaOfKey(d.key); ok && d.keyed {
		if v.Rule = "rate " + rateOf(quota).String(); quota.Window == 0 {
			v.Rule = unlimited
		}
		v.Rule += " (override) for this key"
		return "", nil, ""
	}
	if l.rateFrom != nil {
		if howToGive = answers.Missing(*l.rateFrom); howToGive != "" {
			return "rate_from ", l.rateFrom, howToGive
		}
		if _, ok := l.broughtQuota(eventOf(answers), true); ok {
			v.Rule = strings.Replace(v.Rule, "tier ", "rate_from ", 1)
			return "", nil, ""
		}
	}
	if l.tierAttribute != nil {
		howToGive = answers.Missing(*l.tierAttribute)
		// An attribute that cannot be read gives no quota either way.
		configured, _, _ := l.tierQuota(eventOf(answers), nil, true)
		if inForce, _, _ := l.tierQuota(eventOf(answers), l.policy.inForce(), true); inForce != configured {
			tier := "tier " + rateOf(inForce).String()
			v.Rule = strings.Replace(v.Rule, tier, tier+overridden(true), 1)
		}
	}
	return "tier by ", l.tierAttribute, howToGive
}

// peek is a dry run of what a gate does with the limiter.
func (l *limiter) peek(answers *control.Answers, settings *tuning, d *Decision, v *api.Verdict) preparation {
	ev := eventOf(answers)
	bucket, _, err := l.keys.Of(ev.Client, ev.Attributes)
	reader := l
	// A key that is given hashed stands in for any that would be hashed.
	if len(answers.Hashed) > 0 && len(l.keys.Parts) > 0 && (errors.Is(err, key.ErrNoValue) || key.IsHashed(bucket)) {
		reader = &limiter{policy: l.policy, core: l.core, cost: l.cost, tierAttribute: l.tierAttribute, tiers: l.tiers, config: l.config, rateFrom: l.rateFrom, saved: l.saved}
	}

	var charge limit.Charge
	next := reader.prepare(ev, settings, cmp.Or(answers.Cost, l.cost)+answers.Spent, true, d, &charge)
	if reader != l && d.keyed {
		d.key, charge.Key = answers.Hashed[0], answers.Hashed[0]
		if quota, ok := l.policy.inForce().QuotaOfKey(d.key); ok {
			charge.Limiter, charge.Quota, charge.Cost = &l.core, quota, cmp.Or(answers.Cost, l.cost)+answers.Spent
			charge.Shadow, next = settings.mode == ModeLogOnly, toCharge
		}
		if l.policy.inForce().ExemptsKey(d.key) {
			d.Result, next = Exempt, settled
		} else if next == toCharge && l.readsSigns && charge.Quota.Window != 0 {
			next = l.prepareBySigns(ev, settings.mode, true, d, &charge)
		}
	}
	if next == toCharge {
		if l.wait != nil {
			v.Note = l.explainWait(ev, &charge)
		} else {
			if d.firstHalf {
				charge.Cost += secondHalf(&charge)
			}
			_ = limit.Peek(ev.Time, &charge) // the verdict is then that of on_store_error
		}
		l.conclude(&charge, d)
	}
	return next
}

// rule spells the limits. charged is the quota that the client was put to, if any.
func (l *limiter) rule(settings *tuning, charged Quota) string {
	var parts []string
	base, own := rateOf(settings.quota), Rate{Events: charged.Limit, Window: charged.Window}
	switch {
	case own.Window != 0 && own != base:
		parts = append(parts, "tier "+own.String())
	case base.Window != 0:
		parts = append(parts, api.Settings{Rate: base.String(), Burst: settings.quota.Burst}.Summary()+overridden(setsQuota(settings.changes)))
	}
	if l.config.Concurrent > 0 {
		parts = append(parts, fmt.Sprint("concurrent ", l.config.Concurrent))
	}
	if l.wait != nil {
		parts = append(parts, "wait "+l.config.Wait.String())
	}
	if l.distinct != nil {
		parts = append(parts, "distinct "+l.config.Distinct)
	}
	if l.config.Ban > 0 {
		parts = append(parts, l.config.banRule())
	}
	if len(parts) == 0 {
		return "no rate"
	}
	return strings.Join(parts, ", ") + " by " + cmp.Or(l.keys.String(), "none")
}
