package bans

import (
	"net/netip"

	"go4.org/netipx"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// Target is a banned address or network. Unlike [netip.Prefix], it has no pointer.
type Target struct {
	Key  limit.Key
	Bits uint8
}

// TargetOf takes a masked network.
func TargetOf(network netip.Prefix) Target {
	return Target{wholeAddress.OfAddress(network.Addr()), uint8(network.Bits())}
}

// Network is the target as a prefix.
func (t Target) Network() netip.Prefix { return netip.PrefixFrom(addressOf(t.Key), int(t.Bits)) }

// Range is the target's first and last address.
func (t Target) Range() iprange.Range {
	network := t.Network()
	return iprange.Range{First: network.Addr(), Last: netipx.PrefixLastIP(network)}
}
