package engine

import (
	"net/netip"
	"sync/atomic"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// tunable holds the settings of a policy that an override can replace.
// Events read them through one atomic load.
type tunable struct {
	configured tuning
	tuning     atomic.Pointer[tuning]
}

// tuning is immutable once a policy points to it.
type tuning struct {
	mode Mode
	// quota is the base rate; its Window is zero when there is none.
	quota limit.Quota
	// screens are the deny checks of an abuse_defense.
	screens *screens
	// rejected means that a stored override for this policy is invalid.
	rejected bool
	// changes is how this differs from the configured tuning.
	changes Settings
}

// incident holds the overrides that apply across policies. It is immutable,
// and nil when there are none.
type incident struct {
	banned     *iprange.Table
	exempt     *iprange.Table
	exemptKeys map[limit.Key]struct{}
}

func (in *incident) bans(address netip.Addr) bool {
	return in != nil && in.banned != nil && in.banned.Lookup(address) != 0
}

func (in *incident) exemptsAddress(address netip.Addr) bool {
	return in != nil && in.exempt != nil && in.exempt.Lookup(address) != 0
}

func (in *incident) exemptsKey(key limit.Key) bool {
	if in == nil {
		return false
	}
	_, ok := in.exemptKeys[key]
	return ok
}
