// Package control is what an operator does to a running config: status, top,
// explain, reset and overrides. It sees a policy only through [Policy], and so
// knows nothing of kinds. The request path reads one thing of it, [InForce].
//
// The engine exports the types of the api files under aliases, so their fields
// and methods are promises to users.
package control

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/crowdsec"
	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/ledger"
	"github.com/caddyguard/caddy-guard/engine/internal/redisstore"
	"github.com/caddyguard/caddy-guard/engine/internal/source"
)

// FleetStore is the name of the store that carries overrides to other nodes.
const FleetStore = "default"

// Host is the config that a [Control] acts on.
type Host struct {
	Log *slog.Logger
	// Policies returns the policies, sorted by name.
	Policies func() []Policy
	// Locate places a client by every locator.
	Locate func(Question) *api.Place
	// Identify names the crawler that a client claims to be.
	Identify func(Question) *api.Crawler
	Bans     func() *bans.Rules
	// CrowdSec and Firewall are nil without their options.
	CrowdSec *crowdsec.Bouncer
	Firewall Firewall
	// NeverBan has the entries of that option.
	NeverBan []string
	// ReasonName spells the reason of a hitter.
	ReasonName func(uint8) string
	Files      *source.Set
	Stores     map[string]*redisstore.Store
	// FleetTimeout is the timeout of the [FleetStore], if it has one written.
	FleetTimeout time.Duration
	// Storage and Committed are those of the engine's host, and may be nil.
	Storage   *durable.Storage
	Committed func() bool
}

// Shared is the part of incident control that outlives a config.
type Shared struct {
	ledger *ledger.Ledger
	loaded sync.Once
	// commanding makes a command's checks and its change one step.
	commanding sync.Mutex
	journal    journal
	resets     resetLog
}

// NewShared returns the state of a process that has no overrides yet.
func NewShared() *Shared {
	return &Shared{
		ledger:  ledger.New(),
		journal: journal{removalReasons: map[string]string{}},
		resets:  resetLog{done: map[string]bool{}},
	}
}

// Control answers an operator's commands for one config.
type Control struct {
	restored sync.Once
	inForce  atomic.Pointer[InForce]

	host     Host
	shared   *Shared
	applying sync.Mutex
	applied  applied
}

// New touches neither the storage nor a store.
func New(host Host, shared *Shared) *Control { return &Control{host: host, shared: shared} }
