package engine

import (
	"fmt"
	"slices"
)

// WarnOfIdlePolicies logs the policies that look like protection and give none.
// It is for when every directive has been attached.
func (e *Engine) WarnOfIdlePolicies() {
	policies := e.Policies()
	usedByName := map[string]bool{}
	for _, p := range policies {
		for _, name := range p.exempt.Names() {
			usedByName[name] = true
		}
	}
	for _, name := range e.friends.Names() {
		usedByName[name] = true
	}
	for _, p := range slices.DeleteFunc(policies, func(p *Policy) bool { return usedByName[p.Name()] || p.namesProxies() }) {
		switch mode := p.config.common().Mode; {
		case !p.isAttached() && mode != ModeOff:
			p.warn(fmt.Sprintf("this policy is defined but attached nowhere, so it protects nothing: write `%s %s` in a site or route, or remove it", p.Kind(), p.Name()))
		case p.Kind() == KindAbuseDefense && mode == "":
			p.warn("this abuse_defense has no mode, so it only logs and refuses no one: write `mode enforce`, or `mode log_only` if that is meant")
		}
	}
}

// warn logs a warning with the place of the policy's definition, if it has one.
func (p *Policy) warn(text string, fields ...any) {
	if origin := p.config.common().Origin.String(); origin != "" {
		fields = append(fields, "origin", origin)
	}
	p.Log.Warn(text, fields...)
}
