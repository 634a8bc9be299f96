package ipacl

import (
	"errors"
	"math"
	"net/netip"
	"slices"
	"sync/atomic"

	"go4.org/netipx"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
)

var (
	globalUnicast = netip.MustParsePrefix("2000::/3")

	errTrustsEveryone = errors.New("it allows half or more of all IPv4 or IPv6 addresses, so nearly any client could choose its own address: " +
		"name a list that allows only your proxies, with `default deny`")
)

// Proxies is the addresses that a list allows, for use as trusted proxies. It
// follows the list, except to a state that would trust nearly everyone.
type Proxies struct{ current atomic.Pointer[proxySet] }

type proxySet struct {
	table    *iprange.Table
	prefixes []netip.Prefix
}

// Proxies fails if the list would trust nearly everyone.
func (l *List) Proxies() (*Proxies, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := new(Proxies)
	if err := p.update(l); err != nil {
		return nil, err
	}
	l.followers = append(l.followers, func() {
		if err := p.update(l); err != nil {
			l.log.Warn("the trusted proxies stay as they were, though this list has changed", "error", err.Error())
		}
	})
	return p, nil
}

func (p *Proxies) update(l *List) error {
	c, next := l.current.Load(), new(proxySet)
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
		// This list says who is a proxy, so it spares no one for being one.
		if c.allows(first, l.options.DefaultAllow) || c.spared != nil && IsPrivate(first) && c.spared.allows(first, l.options.DefaultAllow) {
			allowed.Append(iprange.Range{First: first, Last: last}, 1)
		}
	}
	next.table = allowed.Table()
	var share4, share6 float64
	for r := range next.table.All() {
		for _, prefix := range netipx.IPRangeFrom(r.First, r.Last).Prefixes() {
			next.prefixes = append(next.prefixes, prefix)
			if prefix.Addr().Is4() {
				share4 += math.Ldexp(1, -prefix.Bits())
			} else if prefix.Overlaps(globalUnicast) {
				share6 += math.Ldexp(1, globalUnicast.Bits()-prefix.Bits())
			}
		}
	}
	if max(share4, share6) >= 0.5 {
		return errTrustsEveryone
	}
	p.current.Store(next)
	return nil
}

// Prefixes returns the addresses, which the caller must not change.
func (p *Proxies) Prefixes() []netip.Prefix { return p.current.Load().prefixes }

// Contains reports whether addr is one of them.
func (p *Proxies) Contains(addr netip.Addr) bool { return p.current.Load().table.Lookup(addr) != 0 }
