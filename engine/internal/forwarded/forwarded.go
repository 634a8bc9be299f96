// Package forwarded keeps a private proxy that Caddy does not trust from lending its
// address to everyone behind it. What such a proxy forwards is never believed in a
// client's favour: it can only take away what the proxy's own address would get.
package forwarded

import (
	"net/netip"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/ipacl"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
)

var claims = &key.Attribute{Kind: key.AttributeForwardedFor}

// AllPass reports whether the addresses that a private client forwards for would pass
// as well. It is true of a public client, and of one that forwards nothing.
func AllPass(client netip.Addr, request key.Attributes, passes func(netip.Addr) bool) bool {
	if !ipacl.IsPrivate(client) {
		return true
	}
	chains, _ := key.Read(request, claims) // a log without headers shows none
	for chain := range strings.Lines(chains) {
		// Each private hop wrote the entry before its own. Whatever precedes a public one is the visitor's invention.
		for rest, more := chain, true; more; {
			comma := strings.LastIndexByte(rest, ',')
			address := key.ParseAddress(strings.TrimSpace(rest[comma+1:]))
			if !address.IsValid() || !passes(address) {
				return false
			}
			rest, more = rest[:max(comma, 0)], comma >= 0 && ipacl.IsPrivate(address)
		}
	}
	return true
}
