package limiter

import (
	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/persist"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
)

// openSaved has the tables of a limiter that persists kept in storage.
func (l *Limiter) openSaved() {
	if !l.Persists || l.StoreName != "" || l.Storage == nil {
		return
	}
	for _, core := range l.tables() {
		keep := func() (*persist.Table, error) { return persist.Keep(core.BucketSpace, core.Buckets), nil }
		table, _ := pool.Acquire(l.Leases, "saved", core.BucketSpace, keep, (*persist.Table).Close) // keep cannot fail
		l.saved = append(l.saved, persist.Kept{Table: table, At: &durable.Place{Storage: l.Storage, Log: l.Policy.Log}})
	}
}

// Saved returns the limiter's tables that are kept in storage.
func (l *Limiter) Saved() persist.Tables { return l.saved }
