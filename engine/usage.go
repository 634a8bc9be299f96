package engine

import (
	"context"

	"github.com/caddyguard/caddy-guard/engine/internal/billing"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/internal/throttle"
)

func (e *Engine) books() (all billing.Books) {
	for _, p := range e.Policies() {
		if p.limiter != nil && p.limiter.Book() != nil {
			all = append(all, *p.limiter.Book())
		}
	}
	return all
}

// keepUsage saves and shares usage and labels, and clears away those of removed limiters, until ctx ends.
func (e *Engine) keepUsage(ctx context.Context) {
	books, cleaning := e.books(), pool.Zero[throttle.Throttle](e.leases, "usage cleaner", "")
	e.running.Go(func() {
		if e.control.AwaitCommit(ctx) {
			books.Run(ctx)
		}
	})
	if e.storage != nil {
		e.running.Go(func() { books.Clean(ctx, e.storage, cleaning, e.host.Log) })
	}
}
