package engine

import (
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
)

// Control answers an operator's questions and carries out their commands, in the types of package api.
type Control = control.Control

// Control returns that of this config.
func (e *Engine) Control() *Control { return e.control }

func (e *Engine) newControl(config Config) *control.Control {
	var firewall control.Firewall
	if e.firewall != nil {
		firewall = e.firewall
	}
	return control.New(control.Host{
		Log: e.host.Log, Storage: e.storage, Committed: e.host.Committed,
		Files: e.files, Stores: e.stores, FleetTimeout: time.Duration(config.Stores[control.FleetStore].Timeout),
		Policies: e.controlled, Locate: e.locate, Identify: e.identify, Bans: func() *bans.Rules { return &e.bans.rules().Rules },
		CrowdSec: e.bans.rules().crowdSec, Firewall: firewall, NeverBan: splitEntries(config.NeverBan),
		ReasonName: func(reason uint8) string { return Reason(reason).String() },
	}, pool.Memory(e.leases, "overrides", "", control.NewShared))
}
