package engine

import (
	"context"

	"github.com/caddyguard/caddy-guard/engine/internal/persist"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/internal/throttle"
)

func (e *Engine) savedCounts() (all persist.Tables) {
	for _, p := range e.Policies() {
		if p.limiter != nil {
			all = append(all, p.limiter.Saved()...)
		}
	}
	return all
}

// keepCounts resizes the tables that this config has taken over. Until ctx ends, it then
// saves the counts that persist, and clears away those of removed limiters.
func (e *Engine) keepCounts(ctx context.Context, counts persist.Tables) {
	if e.storage != nil {
		cleaning := pool.Zero[throttle.Throttle](e.leases, "counts cleaner", "")
		e.running.Go(func() { counts.Clean(ctx, e.storage, cleaning, e.host.Log) })
	}
	e.running.Go(func() {
		if !e.control.AwaitCommit(ctx) {
			return
		}
		for _, p := range e.Policies() {
			if p.limiter != nil {
				p.limiter.Resize(Now())
			}
		}
		counts.Run(ctx)
	})
}
