package control

import (
	"net/netip"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/ipacl"
	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
)

// compileBans gives each address the end of its longest ban. A zero end is none.
func compileBans(bans []api.Override) (*iprange.Table, []time.Time) {
	slices.SortFunc(bans, func(a, b api.Override) int {
		if a.Expires.IsZero() || b.Expires.IsZero() {
			return a.Expires.Compare(b.Expires)
		}
		return b.Expires.Compare(a.Expires)
	})
	var table iprange.Builder
	ends := make([]time.Time, len(bans))
	for i, ban := range bans {
		ends[i] = ban.Expires
		ranges, _ := ipacl.ParseEntry(ban.Target) // it has been parsed before
		for _, r := range ranges {
			table.Add(r, uint32(i+1))
		}
	}
	return table.FirstMatch(), ends
}

// BanLeft is how long an operator's ban of the address has left. It is zero for a ban without an end, or none.
func (in *InForce) BanLeft(address netip.Addr) time.Duration {
	if !in.Bans(address) {
		return 0
	}
	end := in.banEnds[in.banned.Lookup(address)-1]
	if end.IsZero() {
		return 0
	}
	return max(time.Until(end), time.Second)
}
