package ipacl

import (
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
)

// Private has the addresses of [IsPrivate].
func Private() *iprange.Table { return privateSet }

// Allowed returns a function that gives the addresses which the list allows. That gives
// the same table until the list changes.
func (l *List) Allowed() func() *iprange.Table {
	type known struct {
		of    *compiled
		table *iprange.Table
	}
	var latest atomic.Pointer[known]
	latest.Store(new(known))
	return func() *iprange.Table {
		if c := l.current.Load(); latest.Load().of != c {
			latest.Store(&known{c, c.allowed(l.options.DefaultAllow)})
		}
		return latest.Load().table
	}
}

// allowed spares no one for being a trusted proxy, since the list may say who is one.
func (c *compiled) allowed(byDefault bool) *iprange.Table {
	edges := slices.Collect(c.edges())
	if c.spared != nil {
		edges = slices.AppendSeq(edges, c.spared.edges())
		edges = slices.AppendSeq(edges, (&compiled{table: privateSet}).edges())
	}
	slices.SortFunc(edges, netip.Addr.Compare)
	edges = slices.Compact(edges)
	var allowed iprange.Appender
	for i, first := range edges {
		last := everyAddress[bit(first.Is6())].Last
		if i+1 < len(edges) && edges[i+1].Is4() == first.Is4() {
			last = edges[i+1].Prev()
		}
		if c.allows(first, byDefault) || c.spared != nil && IsPrivate(first) && c.spared.allows(first, byDefault) {
			allowed.Append(iprange.Range{First: first, Last: last}, 1)
		}
	}
	return allowed.Table()
}
