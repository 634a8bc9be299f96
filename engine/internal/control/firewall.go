package control

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
)

// Firewall has the kernel drop the peers whose bans hold everywhere.
type Firewall interface {
	Status() (status *api.FirewallStatus, problem string)
	Spares(netip.Addr) bool
}

// ExemptAddresses returns those that an operator has exempted from any policy, always in one order.
func (in *InForce) ExemptAddresses() (all []*iprange.Table) {
	if in == nil {
		return nil
	}
	all = append(all, in.exempt)
	for _, name := range slices.Sorted(maps.Keys(in.byPolicy)) {
		all = append(all, in.byPolicy[name].exempt)
	}
	return all
}

// explainFirewall tells of a client that would see no refusal at all.
func (c *Control) explainFirewall(q Question, out *api.Explanation) {
	if c.host.Firewall == nil || !q.Address.IsValid() || c.host.Firewall.Spares(q.Address) {
		return
	}
	isFull := func(b api.Ban) bool { return b.Everywhere && !b.LogOnly && !b.Doubtful && !b.Captcha }
	if status, _ := c.host.Firewall.Status(); status.Up && (c.InForce().Bans(q.Address) || slices.ContainsFunc(out.Bans, isFull)) {
		out.Notes = append(out.Notes, fmt.Sprintf("nftables drops the packets of %s, so it gets no answer unless it comes through a proxy.", q.Address))
	}
}
