package limiter

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// EventOf is the request that an operator's question stands for.
func EventOf(a *control.Answers) *verdict.Event {
	return &verdict.Event{Client: a.Address, Peer: a.Peer, Time: cmp.Or(a.Time, clock.Now()), Attributes: a}
}

// Cost is what an event spends at a gate with this price.
func (l *Limiter) Cost(at Price) int64 { return cmp.Or(at.upFront(), l.cost) }

// Explain judges a question without spending, into d, and names the rule in v.
// overridden says that the base rate is an override's.
func (l *Limiter) Explain(q control.Question, terms *Terms, overridden bool, d *verdict.Decision, v *api.Verdict) {
	answers := q.Answers(&l.Keys)
	_, _, keyErr := l.Keys.Of(q.Address, answers)
	next, s := l.dryRun(answers, terms, d, v)
	v.Rule = l.spell(terms, overridden, &s)
	option, attribute, missingRate := l.explainRate(answers, d, v)
	if granted := l.Overrides().Granted(d.Bucket, d.Quota.Window, clock.Now()); granted > 0 {
		v.Rule += fmt.Sprintf(", and %d granted", granted)
	}
	if d.Quota.Window == 0 && d.Charging&verdict.OnCalendar != 0 && v.Note == "" && d.Reason == verdict.ReasonNone {
		v.Note = fmt.Sprintf("it has used %d in this period", d.Used)
	}
	missingKey := answers.Missing(l.Keys.Attributes()...)
	switch {
	case next == absent:
		v.Result = api.VerdictNotApplicable
	case l.Exempt.Admits(EventOf(answers)) || l.Overrides().ExemptsAddress(q.Address):
	case q.Request == nil && next == trapped:
		v.Result, v.Needs, v.Note = api.VerdictUnknown, "a URL", "it is a trap, which refuses every request that gets to it: give --url"
	case (keyErr != nil || l.IsZone) && missingKey != "" && len(q.Hashed) == 0:
		v.Result, v.Rule, v.Needs, v.Note = api.VerdictUnknown, l.Spell(terms, overridden), "a key", missingKey+", or --key <value>"
	case d.Result == verdict.Exempt && !d.Keyed:
		v.Rule = "uncounted: the request has no " + l.Keys.String()
	case d.Result != verdict.Exempt && missingRate != "":
		v.Result, v.Needs, v.Note = api.VerdictUnknown, attribute.String(), missingRate
		v.Rule = option + v.Needs
	case keyErr != nil && d.Keyed && !key.IsHashed(d.Bucket):
		v.Rule = strings.Replace(v.Rule, " by "+l.Keys.String(), " by client_ip, as the request has no "+l.Keys.String(), 1)
	case l.IsZone && q.Request == nil && q.Key == "":
		v.Note = "its key was taken to be the address: give --url, or --key <value>"
	case missingKey != "" && len(q.Hashed) == 0:
		v.Note = "it fell back on a later part of its key; for a client that has the first, " + missingKey
	}
}

// explainRate names where the client's own rate came from in the rule. If an attribute
// that could change it was not given, it returns that, its option and how to give it.
func (l *Limiter) explainRate(answers *control.Answers, d *verdict.Decision, v *api.Verdict) (option string, attribute *key.Attribute, howToGive string) {
	if quota, ok := l.Overrides().QuotaOfKey(d.Bucket); ok && d.Keyed {
		v.Rule = "rate " + spellQuota(quota) + " (override) for this key"
		return "", nil, ""
	}
	if l.RateFrom != nil {
		if howToGive = answers.Missing(*l.RateFrom); howToGive != "" {
			return "rate_from ", l.RateFrom, howToGive
		}
		if _, ok := l.broughtQuota(EventOf(answers), true); ok {
			v.Rule = strings.Replace(v.Rule, "tier ", "rate_from ", 1)
			return "", nil, ""
		}
	}
	if l.TierBy != nil {
		howToGive = answers.Missing(*l.TierBy)
		// An attribute that cannot be read gives no quota either way.
		value, _ := l.readTier(EventOf(answers), true)
		configured, _ := l.tierQuota(value, nil)
		if inForce, own := l.tierQuota(value, l.Overrides()); own && inForce != configured {
			tier := "tier " + spellQuota(inForce)
			v.Rule = strings.Replace(v.Rule, tier, tier+" (override)", 1)
		}
	}
	return "tier by ", l.TierBy, howToGive
}

// dryRun is what a gate does with the limiter, without spending.
func (l *Limiter) dryRun(answers *control.Answers, terms *Terms, d *verdict.Decision, v *api.Verdict) (next preparation, s step) {
	ev, cost := EventOf(answers), cmp.Or(answers.Cost, l.cost)+answers.Spent
	var charge limit.Charge
	next = l.prepare(ev, terms, cost, true, &s, d, &charge)
	// A key that is given hashed stands in for any that would be hashed.
	bucket, _, err := l.Keys.Of(ev.Client, ev.Attributes)
	exempt := l.Exempt.Admits(ev) || l.Overrides().ExemptsAddress(ev.Client)
	if len(answers.Hashed) > 0 && len(l.Keys.Parts) > 0 && !exempt && (errors.Is(err, key.ErrNoValue) || key.IsHashed(bucket)) {
		s, *d, charge = step{}, verdict.Decision{Policy: l.Policy}, limit.Charge{}
		next = l.prepareFor(ev, answers.Hashed[0], terms, l.Overrides(), cost, true, &s, d, &charge)
	}
	if next != toCharge {
		return next, s
	}
	if answers.Cost == 0 && l.costs != nil {
		l.reserveTokens(Price{}, &charge)
	}
	if s.firstHalf {
		charge.Cost += secondHalf(&charge)
	}
	if l.turn == nil {
		_ = limit.Peek(ev.Time, &charge) // the verdict is then that of on_store_error
	} else if l.turn.Look(ev.Time, &charge, l.Keys.OfAddress(ev.Client)) {
		v.Note = "it would wait " + charge.Wait.Round(time.Millisecond).String() + " for its turn"
		if charge.Verdict == limit.OverConcurrency {
			v.Note = "it would wait for a slot, and be refused if none is free within " + setting.Duration(l.Wait).String()
		}
		charge.Verdict, charge.Wait = limit.Within, 0
	}
	l.conclude(&charge, d)
	if d.Objected() {
		s.leave.Answer(d, terms.Mode)
	}
	return next, s
}

func spellQuota(quota limit.Quota) string {
	if quota.Window == 0 {
		return unlimited
	}
	return RateOf(quota).String()
}

// Spell writes the limits of a client without a plan as a Caddyfile does.
func (l *Limiter) Spell(terms *Terms, overridden bool) string {
	return l.spell(terms, overridden, &step{})
}

// spell has the rate and the cap that a step has picked, if it has.
func (l *Limiter) spell(terms *Terms, overridden bool, s *step) string {
	var parts []string
	switch base := RateOf(terms.Quota); {
	case s.hasOwnQuota && RateOf(s.ownQuota) != base:
		parts = append(parts, "tier "+spellQuota(s.ownQuota))
	case base.Window != 0 && overridden:
		parts = append(parts, api.Settings{Rate: base.String(), Burst: terms.Quota.Burst}.Summary()+" (override)")
	case base.Window != 0:
		parts = append(parts, api.Settings{Rate: base.String(), Burst: terms.Quota.Burst}.Summary())
	}
	slots := l.Concurrent
	if l.TierBy != nil {
		slots = cmp.Or(s.slots, l.baseSlots)
	}
	if slots > 0 {
		parts = append(parts, fmt.Sprint("concurrent ", slots))
	}
	if l.turn != nil {
		parts = append(parts, "wait "+setting.Duration(l.Wait).String())
	}
	if l.Distinct != nil {
		parts = append(parts, "distinct "+l.Distinct.Attribute.String())
	}
	if l.Ban != nil {
		parts = append(parts, l.Ban.String())
	}
	if len(parts) == 0 {
		return "no rate"
	}
	return strings.Join(parts, ", ") + " by " + cmp.Or(l.Keys.String(), "none")
}
