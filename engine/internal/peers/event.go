package peers

import (
	"fmt"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// The values of a [key.AttributeForwarding].
const (
	// ForwardingTrusted means that the peer is a trusted proxy.
	ForwardingTrusted = "trusted"
	// ForwardingIgnored means that it is not, and sent a forwarding header.
	ForwardingIgnored = "ignored"
)

var forwarding = &key.Attribute{Kind: key.AttributeForwarding}

// Sample adds an event, with the weight that [Survey.Weight] gave it.
func (s *Survey) Sample(ev *verdict.Event, weight uint64) {
	if !ev.Client.IsValid() {
		return
	}
	route := Direct
	switch value, _ := ev.Read(forwarding); value { // reading headers cannot fail
	case ForwardingTrusted:
		route = Trusted
	case ForwardingIgnored:
		route = Ignored
	}
	s.Add(ev.Client, route, weight)
}

// Explain says why the clients' addresses seem hidden, with the effect and the fix. It is empty if they do not.
func (f Finding) Explain(effect string) string {
	if f.Peers == 0 {
		return ""
	}
	from := f.Busiest.String()
	if f.Peers > 1 {
		from = fmt.Sprintf("%d peers such as %s", f.Peers, from)
	}
	cause := "Nearly all requests come from " + from + ", on a private network and not a trusted proxy"
	if f.Forwarded {
		cause = "Nearly all requests come from " + from + " with a forwarding header that Caddy ignores"
	}
	return fmt.Sprintf("%s, so %s. If that is your proxy, add it to trusted_proxies.", cause, effect)
}
