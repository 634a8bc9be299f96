package control

import (
	"net/netip"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// InForce holds the overrides that apply across policies. It is immutable,
// and nil when there are none.
type InForce struct {
	// banned has a position in banEnds, counted from 1.
	banned     *iprange.Table
	banEnds    []time.Time
	exempt     *iprange.Table
	exemptKeys map[limit.Key]struct{}
	// byPolicy has what [InForce.For] returns. Each has rates, and all that is here as wider.
	byPolicy map[string]*InForce
	wider    *InForce
	tiers    map[string]limit.Quota
	keys     map[limit.Key]limit.Quota
	grants   map[limit.Key][]grant
}

// Bans reports whether an operator has banned the address.
func (in *InForce) Bans(address netip.Addr) bool {
	return in != nil && in.banned != nil && in.banned.Lookup(address) != 0
}

// BansAnyone reports whether an operator's ban is running.
func (in *InForce) BansAnyone() bool { return in != nil && in.banned != nil }

// ExemptsAddress reports whether an operator has lifted the limits for the address.
func (in *InForce) ExemptsAddress(address netip.Addr) bool {
	return in != nil && (in.exemptsOwnAddress(address) || in.wider != nil && in.wider.exemptsOwnAddress(address))
}

func (in *InForce) exemptsOwnAddress(address netip.Addr) bool {
	return in.exempt != nil && in.exempt.Lookup(address) != 0
}

// ExemptsKey is ExemptsAddress for a hashed key.
func (in *InForce) ExemptsKey(k limit.Key) bool {
	for ; in != nil; in = in.wider {
		if _, ok := in.exemptKeys[k]; ok {
			return true
		}
	}
	return false
}

// InForce returns the bans and exemptions that gates heed. It is one atomic load.
func (c *Control) InForce() *InForce { return c.inForce.Load() }

// Borrow gives an engine that only replays the bans and exemptions of a live one.
func (c *Control) Borrow(live *Control) {
	// Restore now, or the first decision would replace what is borrowed.
	c.Restore()
	c.inForce.Store(live.InForce())
}
