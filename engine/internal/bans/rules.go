package bans

import (
	"iter"
	"maps"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
)

// usualBansOfKey is how many bans of one key are looked up without allocating.
const usualBansOfKey = 4

// Webhook hears of the bans that are earned here. Neither method blocks.
type Webhook interface {
	Tell(api.Ban)
	// Problem says why messages do not arrive, or is empty.
	Problem() string
}

// Host is what a config lends to each of its rules.
type Host struct {
	Webhooks []Webhook
	// IsProxy reports a trusted proxy, IsFriend a client that never_ban names, and
	// OnBan hears of a ban. Each may be nil.
	IsProxy, IsFriend func(netip.Addr) bool
	OnBan             func(ban api.Ban, omitted uint64)
}

// Rules says what one config makes of the table, which outlives it.
type Rules struct {
	*Host
	// Keeper is nil if no limiter has `ban`. The rules then cost nothing.
	Keeper *Keeper
	Places func() Places

	byPolicy map[string]*Rule
	// everywhere has one rule for each pair of prefixes under which a ban can hold
	// everywhere, since one lookup finds the bans of all limiters.
	everywhere []*Rule
}

// Add is for the time of loading, once there is a keeper.
func (r *Rules) Add(rule *Rule) {
	rule.host, rule.Table, rule.Announce = r.Host, r.Keeper.Table, rule.announce
	if r.byPolicy == nil {
		r.byPolicy = map[string]*Rule{}
	}
	r.byPolicy[rule.Policy] = rule
	if rule.Everywhere && !slices.ContainsFunc(r.everywhere, func(other *Rule) bool { return other.Keys.Prefixes == rule.Keys.Prefixes }) {
		r.everywhere = append(r.everywhere, rule)
	}
}

// All yields the rules in no order.
func (r *Rules) All() iter.Seq[*Rule] { return maps.Values(r.byPolicy) }

// Everywhere names a limiter whose bans hold everywhere, or is empty.
func (r *Rules) Everywhere() string {
	if len(r.everywhere) == 0 {
		return ""
	}
	return r.everywhere[0].Policy
}

// EnforcingEverywhere returns the prefixes of the limiters whose bans hold everywhere right now.
func (r *Rules) EnforcingEverywhere() map[string]key.Prefixes {
	enforcing := map[string]key.Prefixes{}
	for name, rule := range r.byPolicy {
		if rule.Everywhere && rule.Mode() == api.ModeEnforce {
			enforcing[name] = rule.Keys.Prefixes
		}
	}
	return enforcing
}

// HoldingEverywhere returns a client's bans that hold everywhere.
func (r *Rules) HoldingEverywhere(now int64, client netip.Addr) (standing Standing) {
	var buffer [usualBansOfKey]Running
	for _, group := range r.everywhere {
		for _, running := range r.Keeper.Find(now, group.Keys.OfAddress(client), buffer[:0]) {
			if scope, holds := r.InForce(running.Scope, client); holds && scope.Everywhere && !scope.Shadow &&
				r.byPolicy[scope.Policy].Keys.Prefixes == group.Keys.Prefixes {
				standing.add(running)
			}
		}
	}
	return standing
}

// InForce says what the config makes of a ban, which ends with its limiter's
// option. client may be invalid.
func (r *Rules) InForce(scope Scope, client netip.Addr) (_ Scope, holds bool) {
	if rule := r.byPolicy[scope.Policy]; rule != nil {
		return rule.inForce(scope, client)
	}
	return scope, false
}

// InForceForAnyone is [Rules.InForce] for a list. The ban of a network or of a key
// still holds for others when the client that earned it has been exempted.
func (r *Rules) InForceForAnyone(b *Ban) (scope Scope, holds bool) {
	rule := r.byPolicy[b.Policy]
	if rule == nil {
		return b.Scope, false
	}
	if scope, holds = rule.inForce(b.Scope, b.Client); holds {
		return scope, true
	}
	network := b.Network()
	switch {
	case !network.IsValid() && rule.Keys.AlwaysHasAddress():
		return scope, false
	case !network.IsValid():
		return r.InForce(b.Scope, netip.Addr{})
	}
	if scope, holds = r.InForce(b.Scope, network.Addr()); holds {
		return scope, true
	}
	return r.InForce(b.Scope, netipx.PrefixLastIP(network))
}

// Table is nil if no limiter has `ban`.
func (r *Rules) Table() *Table {
	if r.Keeper == nil {
		return nil
	}
	return r.Keeper.Table
}

// Restore reads the saved bans, if there is a table.
func (r *Rules) Restore() {
	if r.Keeper != nil {
		r.Keeper.Restore(r.Places())
	}
}

// Problems are those of the table, which must exist, and of the webhooks.
func (r *Rules) Problems() []string {
	problems, _ := r.Keeper.Problems()
	for _, webhook := range r.Webhooks {
		if problem := webhook.Problem(); problem != "" {
			problems = append(problems, problem)
		}
	}
	return problems
}
