package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/geo"
)

// nameRule finds the line of config or of a list that a decision rests on.
func (p *Policy) nameRule(q question, settings *tuning, d *Decision, v *Verdict) {
	switch {
	case d.Reason == ReasonInvalidOverride:
		v.Rule = "a stored override is invalid: see `caddy guard status`"
	case d.Result == Exempt && p.exempt.covers(q.address):
		v.Rule = "exempt " + p.exemptingEntry(q)
	case d.Result == Exempt:
		v.Rule, v.File, v.Line = "exempt (override)", "", 0
	case p.addresses != nil:
		match := p.addresses.list.Explain(q.address)
		verb := "deny"
		if match.Allowed {
			verb = "allow"
		}
		if v.Rule = verb + " " + match.Entry; match.Entry == "" {
			v.Rule = "default " + verb
		}
		if match.File != "" {
			v.File, v.Line = match.File, match.Line
		}
	case p.places != nil:
		v.Rule = p.placeRule(d.Location)
	default:
		v.Rule = cmp.Or(p.screenRule(q, settings, d.Reason), p.limiter.rule(settings, d.Quota))
	}
}

func (p *Policy) exemptingEntry(q question) string {
	for _, entry := range p.config.common().Exempt {
		if !namesList(entry) && coversAddress(entry, q.address) {
			return entry
		}
		if list, err := p.engine.policyNamed(entry); err == nil && list.addresses != nil && list.addresses.list.Allows(q.address) {
			return entry
		}
	}
	return ""
}

func (p *Policy) placeRule(location Location) string {
	verb, entries := p.config.(GeoACL).entries()
	if p.places.places.Find(location) == geo.Unknown {
		if p.places.allowUnknown {
			return "unknown allow"
		}
		return "unknown deny"
	}
	for _, entry := range entries {
		if place, err := geo.ParsePlaces([]string{entry}); err == nil && place.Find(location) == geo.Listed {
			return verb + " " + entry
		}
	}
	const shown = 8
	if len(entries) > shown {
		entries = append(slices.Clone(entries[:shown]), "...")
	}
	return fmt.Sprintf("not in %s %s", verb, strings.Join(entries, " "))
}

// screenRule is empty unless a deny check of an abuse_defense objected.
func (p *Policy) screenRule(q question, settings *tuning, reason Reason) string {
	effective := p.settings(settings)
	agent := strings.ToLower(q.named[userAgent.name()])
	switch reason {
	case ReasonDenyCIDR:
		return "deny_cidr " + firstEntry(effective.DenyCIDR, func(entry string) bool { return coversAddress(entry, q.address) }) +
			overridden(settings.changes.DenyCIDR != nil)
	case ReasonDenyUserAgent:
		return "deny_user_agent " + firstEntry(effective.DenyUserAgent, func(part string) bool { return strings.Contains(agent, strings.ToLower(part)) }) +
			overridden(settings.changes.DenyUserAgent != nil)
	case ReasonMissingUserAgent:
		return "require_user_agent" + overridden(settings.changes.RequireUserAgent != nil)
	}
	return ""
}

func firstEntry(entries List, matches func(string) bool) string {
	if i := slices.IndexFunc(entries, matches); i >= 0 {
		return entries[i]
	}
	return ""
}

func overridden(is bool) string {
	if is {
		return " (override)"
	}
	return ""
}

// rule spells the limits. charged is the quota that the client was put to, if any.
func (l *limiter) rule(settings *tuning, charged Quota) string {
	var parts []string
	base, own := Rate{settings.quota.Events, settings.quota.Window}, Rate{charged.Limit, charged.Window}
	switch {
	case own.Window != 0 && own != base:
		parts = append(parts, "tier "+own.String())
	case base.Window != 0:
		parts = append(parts, Settings{Rate: base.String(), Burst: settings.quota.Burst}.Summary()+overridden(settings.changes.setsQuota()))
	}
	if l.config.Concurrent > 0 {
		parts = append(parts, fmt.Sprint("concurrent ", l.config.Concurrent))
	}
	if l.config.Ban > 0 {
		parts = append(parts, "ban "+l.config.Ban.String())
	}
	if len(parts) == 0 {
		return "no rate"
	}
	return strings.Join(parts, ", ") + " by " + cmp.Or(l.keys.String(), "none")
}
