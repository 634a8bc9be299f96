package engine

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// shapeRefusals completes the answers of a policy that has been built.
func (p *Policy) shapeRefusals() {
	common, action := p.config.common(), p.Action
	if p.Challenges() {
		p.engine.asksForPasses(p)
		places, _ := p.config.(GeoACL)
		p.Challenged = common.shape(verdict.ChallengeRefusal(places.Message))
		// The other answers are for what no pass can lift, such as a ban.
		action = ActionReject
	}
	p.Denied.Action = action
	overLimit := http.StatusTooManyRequests
	if p.shedding != nil {
		overLimit = http.StatusServiceUnavailable
	}
	p.Denied, p.OverLimit = common.shape(p.Denied), common.shape(verdict.PlainRefusal(overLimit, action))
}

// shape lays the policy's status, body and header over a default refusal.
func (c Common) shape(refusal verdict.Refusal) verdict.Refusal {
	if c.Status != 0 {
		refusal.Status = c.Status
	}
	if c.Body != nil {
		refusal.Body, refusal.Configured = *c.Body, true
		if message := strings.TrimSpace(*c.Body); message != "" {
			refusal.Message = message
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Header)) {
		if refusal.Header == nil {
			refusal.Header = http.Header{}
		}
		for _, value := range c.Header[name] {
			refusal.Header.Add(name, value)
		}
	}
	return refusal
}
