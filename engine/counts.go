package engine

import (
	"context"

	"github.com/caddyguard/caddy-guard/engine/internal/persist"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/succession"
	"github.com/caddyguard/caddy-guard/internal/throttle"
)

func (e *Engine) beginSuccession() {
	storage := e.storage
	if e.host.Offline || e.rehearses {
		storage = nil
	}
	e.succession = pool.Zero[succession.Registry](e.leases, "succession", "").Begin(storage, e.host.Log)
}

// CheckSuccession refuses a reload that would lose a quota's counts by accident. It comes
// after every directive is attached, and before [Engine.Start].
func (e *Engine) CheckSuccession() error { return e.succession.Check() }

// inheritBans lets the bans of a limiter whose name has changed run on.
func (e *Engine) inheritBans() {
	for heir, from := range e.succession.Heirs() {
		e.bans.rules().Keeper.Inherit(Now(), heir, from)
	}
}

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
	for _, p := range e.Policies() {
		if p.limiter != nil {
			p.limiter.Start()
		}
	}
	if e.storage != nil {
		cleaning := pool.Zero[throttle.Throttle](e.leases, "counts cleaner", "")
		e.running.Go(func() { counts.Clean(ctx, e.storage, cleaning, e.host.Log) })
	}
	e.running.Go(func() {
		if !e.control.AwaitCommit(ctx) {
			return
		}
		e.running.Go(func() { e.succession.Run(ctx) })
		for _, p := range e.Policies() {
			if p.limiter != nil {
				p.limiter.Resize(Now())
			}
		}
		counts.Run(ctx, e.isLast)
	})
}
