package engine

import (
	"fmt"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/peers"
)

// The values of an [AttributeForwarding].
const (
	// ForwardingTrusted means that the peer is a trusted proxy.
	ForwardingTrusted = "trusted"
	// ForwardingIgnored means that it is not, and sent a forwarding header.
	ForwardingIgnored = "ignored"
)

var forwardingAttribute = &Attribute{Kind: AttributeForwarding}

// judgesClientIP reports whether a proxy in front changes the policy's answers.
func (p *Policy) judgesClientIP() bool {
	switch {
	case p.judgesConnections(), p.addresses != nil && p.addresses.byRemote:
		return false
	case p.limiter != nil:
		return slices.ContainsFunc(p.limiter.Attributes(), key.IsAddress)
	}
	return !p.TrustsHeaders()
}

func (p *Policy) samplePeer(ev *Event, weight uint64) {
	if !ev.Client.IsValid() {
		return
	}
	route := peers.Direct
	switch value, _ := ev.Read(forwardingAttribute); value { // reading headers cannot fail
	case ForwardingTrusted:
		route = peers.Trusted
	case ForwardingIgnored:
		route = peers.Ignored
	}
	p.survey.Add(ev.Client, route, weight)
}

// hiddenIP says why the clients' addresses seem hidden, or is empty.
func (p *Policy) hiddenIP(now int64) string {
	if p.survey == nil {
		return ""
	}
	finding := p.survey.Finding(now)
	if finding.Peers == 0 {
		return ""
	}
	from := finding.Busiest.String()
	if finding.Peers > 1 {
		from = fmt.Sprintf("%d peers such as %s", finding.Peers, from)
	}
	cause := "Nearly all requests come from " + from + ", on a private network and not a trusted proxy"
	if finding.Forwarded {
		cause = "Nearly all requests come from " + from + " with a forwarding header that Caddy ignores"
	}
	effect := "visitors share one bucket"
	if p.limiter == nil {
		effect = "visitors are judged by that address"
	}
	return fmt.Sprintf("%s, so %s. If that is your proxy, add it to trusted_proxies.", cause, effect)
}

func (p *Policy) warnOfHiddenIP(now int64) {
	if cause := p.hiddenIP(now); cause != "" && !p.engine.warnedOfHiddenIP.Swap(true) {
		p.Log.Warn("client addresses seem hidden behind a proxy", "condition", string(api.ConditionClientIPHidden), "detail", cause)
	}
}
