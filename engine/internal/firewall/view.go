package firewall

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/crowdsec"
	"github.com/caddyguard/caddy-guard/engine/internal/exempt"
	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// Source is what one config has to mirror.
type Source struct {
	Sockets  []Socket
	Rules    *bans.Rules
	Control  *control.Control
	CrowdSec *crowdsec.Bouncer
	// Proxies returns the trusted proxies as they are now.
	Proxies func() []netip.Prefix

	exempt []func() *iprange.Table
}

// Spare keeps the clients of a set out of the kernel. It is for the time of loading.
func (s *Source) Spare(clients *exempt.Set) {
	if addresses := clients.Addresses; addresses != nil {
		s.exempt = append(s.exempt, func() *iprange.Table { return addresses })
	}
	for _, list := range clients.Lists {
		s.exempt = append(s.exempt, list.Allowed())
	}
	for _, list := range clients.Crawlers {
		s.exempt = append(s.exempt, list.Owned()...)
	}
}

// view is a source at one moment. It is immutable, so two views show what has changed.
type view struct {
	sockets []Socket
	// table may be nil. limiters are those whose bans hold everywhere.
	table    *bans.Table
	limiters map[string]key.Prefixes
	// operators has the ends of the bans among the overrides, on the events' clock.
	overrides *control.InForce
	operators map[bans.Target]int64
	decisions crowdsec.Edition
	// spared is compiled from exempt and proxies. It is the same pointer while it has the same addresses.
	exempt  []*iprange.Table
	proxies []netip.Prefix
	spared  *spared
}

// view takes over from an earlier one, which may be nil, what has not changed.
func (s *Source) view(now int64, earlier *view) *view {
	if earlier == nil {
		earlier = new(view)
	}
	v := &view{
		sockets: s.Sockets, table: s.Rules.Table(), limiters: s.Rules.EnforcingEverywhere(), decisions: s.CrowdSec.Edition(),
		overrides: s.Control.InForce(), operators: earlier.operators, proxies: s.Proxies(), spared: earlier.spared,
	}
	if v.overrides != earlier.overrides {
		v.operators = map[bans.Target]int64{}
		for _, b := range s.Control.OperatorBans() {
			target := bans.Target{Key: b.Key, Bits: b.Bits}
			v.operators[target] = max(v.operators[target], now+int64(time.Until(b.End.Time())))
		}
	}
	v.exempt = v.overrides.ExemptAddresses()
	for _, current := range s.exempt {
		v.exempt = append(v.exempt, current())
	}
	if v.spared == nil || !slices.Equal(v.exempt, earlier.exempt) || !slices.Equal(v.proxies, earlier.proxies) {
		if next := newSpared(v.exempt, v.proxies); v.spared == nil || !slices.Equal(*next, *v.spared) {
			v.spared = next
		}
	}
	return v
}

// holds reports a ban of the table that the kernel is to have, whomever it spares.
func (v *view) holds(k limit.Key, scope bans.Scope) bool {
	prefixes, enforces := v.limiters[scope.Policy]
	return enforces && scope.Everywhere && !scope.Shadow && !scope.Doubtful && !key.IsHashed(k) && int(scope.Bits) == prefixes.BitsOf(k)
}

// left is how long the limiters ban a target.
func (v *view) left(now int64, target bans.Target) (left time.Duration) {
	for _, running := range v.table.Find(now, target.Key, make([]bans.Running, 0, 4)) {
		if running.Bits == target.Bits && v.holds(target.Key, running.Scope) {
			left = max(left, running.Left)
		}
	}
	return left
}

// changesSince returns the targets of limiters' bans that may differ from what the
// kernel has for an earlier view, each once. It is not known if they are too many.
func (v *view) changesSince(now int64, earlier *view) (changed []bans.Target, known bool) {
	known = earlier != nil && earlier.table == v.table
	if v.table == nil {
		return nil, known
	}
	changed, overflowed := v.table.Changed()
	if !known || overflowed {
		return nil, false
	}
	if v.spared != earlier.spared || !maps.Equal(v.limiters, earlier.limiters) {
		for b := range v.table.Running(now) {
			holds, target := v.holds(b.Key, b.Scope), bans.Target{Key: b.Key, Bits: b.Bits}
			if holds != earlier.holds(b.Key, b.Scope) || holds && v.spared.fateOf(target.Range()) != earlier.spared.fateOf(target.Range()) {
				if changed = append(changed, target); len(changed) > mostChanges {
					return nil, false
				}
			}
		}
	}
	seen := make(map[bans.Target]bool, len(changed))
	return slices.DeleteFunc(changed, func(target bans.Target) bool {
		repeated := seen[target]
		seen[target] = true
		return repeated
	}), true
}

// givesAlike reports that operators, CrowdSec and exemptions have changed nothing.
func (v *view) givesAlike(earlier *view) bool {
	return v.overrides == earlier.overrides && v.decisions == earlier.decisions && v.spared == earlier.spared
}
