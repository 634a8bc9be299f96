package ipacl

import (
	"net/netip"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
)

// A publisher knows nothing of the operator's network, and many list the private
// ranges. So private addresses and trusted proxies are judged by a second table,
// which lacks the downloaded deny lists. Only an address that is denied reaches it.

// compileSpared returns nil if no part spares anyone.
func (l *List) compileSpared(parts []part) *compiled {
	if !slices.ContainsFunc(parts, func(p part) bool { return p.spares }) {
		return nil
	}
	parts = slices.Clone(parts)
	for i, p := range parts {
		if p.spares {
			parts[i].entries = new(iprange.Builder)
		}
	}
	return l.compileParts(parts)
}

// spares reports whether addr is private or a trusted proxy, and allowed but for the downloaded deny lists.
func (l *List) spares(c *compiled, addr netip.Addr) bool {
	return c.spared != nil && c.spared.allows(addr, l.options.DefaultAllow) && (IsPrivate(addr) || l.isProxy(addr))
}

// isProxy is false where a whole family is trusted, which would switch the list off.
func (l *List) isProxy(addr netip.Addr) bool {
	trusts := l.options.IsProxy
	return trusts != nil && trusts(iprange.Canonical(addr)) && !trusts(everyAddress[bit(addr.Unmap().Is6())].First)
}
