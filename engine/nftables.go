package engine

import (
	"context"
	"fmt"

	"github.com/caddyguard/caddy-guard/engine/internal/firewall"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
)

// Socket is where a server listens.
type Socket = firewall.Socket

// InheritedSocket describes a TCP or UDP socket that the process was given.
func InheritedSocket(fd int) (Socket, bool) { return firewall.Inherited(fd) }

func (e *Engine) addFirewall() error {
	if err := firewall.Check(e.host.Offline); err != nil {
		return fmt.Errorf("nftables: %w", err)
	}
	e.firewall, _ = pool.Acquire(e.leases, "nftables", "", func() (*firewall.Mirror, error) {
		return firewall.NewMirror(e.host.ProcessLog), nil // which cannot fail
	}, (*firewall.Mirror).Close)
	return nil
}

// mirrorBans has the kernel follow this config, once it is the running one.
func (e *Engine) mirrorBans(ctx context.Context) {
	rules := e.bans.rules()
	source := &firewall.Source{Sockets: e.host.Sockets(), Proxies: e.host.Proxies, Rules: &rules.Rules, Control: e.control, CrowdSec: rules.crowdSec}
	source.Spare(e.friends)
	for rule := range rules.All() {
		if rule.Everywhere {
			source.Spare(&rules.policies[rule.Policy].exempt)
		}
	}
	if e.control.AwaitCommit(ctx) {
		e.firewall.Follow(source)
	}
}
