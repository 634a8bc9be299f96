package firewall

import (
	"iter"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/ipacl"
	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
)

// translated has every IPv4 visitor of a server behind NAT64, whom Caddy tells apart.
var translated = netip.MustParsePrefix("64:ff9b::/96")

// spared is the addresses that the kernel must never drop, in order. No two ranges touch.
type spared []iprange.Range

func newSpared(exempt []*iprange.Table, proxies []netip.Prefix) *spared {
	var all iprange.Builder
	for _, table := range append([]*iprange.Table{ipacl.Private()}, exempt...) {
		for addresses := range table.All() {
			all.Add(addresses, 1)
		}
	}
	for _, network := range append([]netip.Prefix{translated}, proxies...) {
		all.Add(iprange.Range{First: network.Masked().Addr(), Last: netipx.PrefixLastIP(network)}, 1)
	}
	var s spared
	for addresses := range all.Union(1).All() {
		s = append(s, addresses)
	}
	return &s
}

// from returns the ranges that do not end below an address.
func (s spared) from(address netip.Addr) spared {
	i, _ := slices.BinarySearchFunc(s, address, func(r iprange.Range, address netip.Addr) int { return r.Last.Compare(address) })
	return s[i:]
}

type fate uint8

const (
	notSpared fate = iota
	partlySpared
	whollySpared
)

func (s spared) fateOf(addresses iprange.Range) fate {
	switch rest := s.from(addresses.First); {
	case len(rest) == 0 || addresses.Last.Less(rest[0].First):
		return notSpared
	case addresses.First.Less(rest[0].First) || rest[0].Last.Less(addresses.Last):
		return partlySpared
	}
	return whollySpared
}

func (s spared) covers(address netip.Addr) bool {
	return s.fateOf(iprange.Range{First: address, Last: address}) == whollySpared
}

// outside yields the networks that make up a target without its spared addresses.
func (s spared) outside(target bans.Target) iter.Seq[bans.Target] {
	return func(yield func(bans.Target) bool) {
		whole := target.Range()
		if s.fateOf(whole) == notSpared {
			yield(target)
			return
		}
		// Past the last address of a family, next is invalid, and so is a range from it.
		next, pieces := whole.First, []netip.Prefix(nil)
		for _, hole := range s.from(whole.First) {
			if whole.Last.Less(hole.First) {
				break
			}
			pieces = netipx.IPRangeFrom(next, hole.First.Prev()).AppendPrefixes(pieces)
			next = hole.Last.Next()
		}
		for _, piece := range netipx.IPRangeFrom(next, whole.Last).AppendPrefixes(pieces) {
			// No packet comes from an IPv4-mapped address, and a target would take it for IPv4.
			if !piece.Addr().Is4In6() && !yield(bans.TargetOf(piece)) {
				return
			}
		}
	}
}
