package limiter

import (
	"fmt"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/persist"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/redisstore"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// isQuota reports a limiter whose counts last long enough to be worth a copy of a store's.
func (r *Rule) isQuota(window time.Duration) bool {
	return r.Persists || r.Calendar != nil || window >= setting.Day
}

// openKeepers has a quota's store kept in step with the copies in its tables.
func (l *Limiter) openKeepers() {
	if l.Store == nil || !l.main.Copies {
		return
	}
	for _, core := range l.tables() {
		keeper := pool.Memory(l.Leases, "copies", fmt.Sprintf("%p %p %s", l.Store, core.Buckets, core.BucketSpace), func() *redisstore.Keeper { return l.Store.Keeper(core) })
		l.keepers = append(l.keepers, keeper)
	}
	l.lineage.LeaveStore = func() {
		for _, keeper := range l.keepers {
			keeper.Sweep()
		}
	}
}

// openSaved has the tables of a limiter that persists kept in storage.
func (l *Limiter) openSaved() {
	if !l.Persists || l.Storage == nil {
		return
	}
	for _, core := range l.tables() {
		identity := l.atHome(core.BucketSpace)
		keep := func() (*persist.Table, error) { return persist.Keep(identity, core.Buckets), nil }
		table, _ := pool.Acquire(l.Leases, "saved", identity, keep, (*persist.Table).Close) // keep cannot fail
		l.saved = append(l.saved, persist.Kept{Table: table, At: &durable.Place{Storage: l.Storage, Log: l.Policy.Log}})
	}
}

// Start has an earlier config's calls settle with this limiter's store. If the load yet
// fails, that config's next request takes this back.
func (l *Limiter) Start() {
	for _, core := range l.tables() {
		if core.Copies {
			core.NoteUse()
		}
	}
}

// Saved returns the limiter's tables that are kept in storage.
func (l *Limiter) Saved() persist.Tables { return l.saved }

// unsaved says why a restart, or a loss in the store, would lose counts. It is empty if neither would.
func (l *Limiter) unsaved(now int64) string {
	if l.Store != nil && l.main.Buckets.Uncopied(now) {
		return fmt.Sprintf("The limiter has more keys than its max_keys (%d). The store counts all of them, but this node has no copy of some, "+
			"and could not put them back if the store lost them. Unless this is a flood, raise max_keys.", l.MaxKeys)
	}
	if l.saved.Problem() == "" && l.book != nil && l.book.Problem() != "" {
		return "The " + l.book.Problem() + "."
	}
	return l.saved.Problem()
}
