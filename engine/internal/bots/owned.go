package bots

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
)

// Owned returns functions that together give the addresses of [List.Owns], for a firewall,
// which cannot ask about each. One gives the same table until its part changes, and is for one goroutine.
func (l *List) Owned() (parts []func() *iprange.Table) {
	for _, c := range l.allowed {
		if ranges := l.checks[c.id].ranges; ranges != nil {
			parts = append(parts, ranges.Allowed())
		}
	}
	if l.hosts == nil {
		return parts
	}
	var table *iprange.Table
	var compiled uint64
	return append(parts, func() *iprange.Table {
		addresses, edition := l.hosts.confirmedSince(compiled)
		if edition != compiled {
			var owned iprange.Builder
			for _, address := range addresses {
				if l.Owns(address) {
					owned.Add(iprange.Range{First: address, Last: address}, 1)
				}
			}
			table, compiled = owned.Union(1), edition
		}
		return table
	})
}

// confirmedSince returns the addresses that have a confirmed name, unless the edition is still the latest.
func (h *hosts) confirmedSince(edition uint64) (addresses []netip.Addr, latest uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if edition != h.edition {
		addresses = slices.AppendSeq(slices.Collect(maps.Keys(h.confirmed.current)), maps.Keys(h.confirmed.previous))
	}
	return addresses, h.edition
}
