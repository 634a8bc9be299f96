package ipacl

import (
	"errors"
	"math"
	"net/netip"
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
	next := &proxySet{table: l.current.Load().allowed(l.options.DefaultAllow)}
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
