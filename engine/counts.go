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

// keepCounts saves the counts that persist, and clears away those of removed limiters, until ctx ends.
func (e *Engine) keepCounts(ctx context.Context, counts persist.Tables) {
	if e.storage == nil {
		return
	}
	cleaning := pool.Zero[throttle.Throttle](e.leases, "counts cleaner", "")
	e.running.Go(func() { counts.Clean(ctx, e.storage, cleaning, e.host.Log) })
	e.running.Go(func() {
		if e.control.AwaitCommit(ctx) {
			counts.Run(ctx)
		}
	})
}
