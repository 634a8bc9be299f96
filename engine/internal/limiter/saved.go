package limiter

import (
	"fmt"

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
		folder := pool.Zero[persist.Folder](l.Leases, "counts", core.BucketSpace)
		keep := func() (*persist.Table, error) { return folder.Keep(core.BucketSpace, core.Buckets), nil }
		table, _ := pool.Acquire(l.Leases, "saved", fmt.Sprint(core.BucketSpace, " ", core.Buckets.MaxKeys()), keep, (*persist.Table).Close) // keep cannot fail
		l.saved = append(l.saved, persist.Kept{Table: table, At: &durable.Place{Storage: l.Storage, Log: l.Policy.Log}})
	}
}

// Saved returns the limiter's tables that are kept in storage.
func (l *Limiter) Saved() persist.Tables { return l.saved }
