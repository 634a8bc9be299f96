package engine

import (
	"slices"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
)

// judgesClientIP reports whether a proxy in front changes the policy's answers.
func (p *Policy) judgesClientIP() bool {
	switch {
	case p.judgesConnections(), p.addresses != nil && p.addresses.byRemote:
		return false
	case p.crawlers != nil:
		return p.crawlers.ChecksAddresses()
	case p.limiter != nil, p.shedding != nil:
		return slices.ContainsFunc(p.Attributes(), key.IsAddress)
	}
	return !p.TrustsHeaders()
}

// hiddenIP says why the clients' addresses seem hidden, or is empty.
func (p *Policy) hiddenIP(now int64) string {
	if p.survey == nil {
		return ""
	}
	if p.limiter == nil {
		return p.survey.Finding(now).Explain("visitors are judged by that address")
	}
	return p.survey.Finding(now).Explain("visitors share one bucket")
}

func (p *Policy) warnOfHiddenIP(now int64) {
	if cause := p.hiddenIP(now); cause != "" && !p.engine.warnedOfHiddenIP.Swap(true) {
		p.Log.Warn("client addresses seem hidden behind a proxy", "condition", string(api.ConditionClientIPHidden), "detail", cause)
	}
}
