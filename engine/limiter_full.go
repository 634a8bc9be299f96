package engine

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// fullFor is how long a table is said to be full after it last lacked room.
const fullFor = time.Minute

// shortage is when a table last lacked room. It is pooled with the table, so a
// reload neither clears the condition nor logs it again.
type shortage struct{ lastAt atomic.Int64 }

func (s *shortage) recent(now int64) bool {
	last := s.lastAt.Load()
	return last != 0 && now-last < int64(fullFor)
}

// note reports whether the shortage is news. It writes once a second at most,
// as every event of a flood comes here.
func (s *shortage) note(now int64) bool {
	last := s.lastAt.Load()
	return now-last >= int64(time.Second) && s.lastAt.CompareAndSwap(last, now) && now-last >= int64(fullFor)
}

// shortages are those of a limiter's own table and of its store.
type shortages struct{ memory, store shortage }

// noteFull logs one line for each spell in which the table is full. A store logs its own.
func (l *limiter) noteFull(now int64, charge *limit.Charge) {
	if charge.Full && l.full.memory.note(now) {
		l.policy.log.Warn("the table is full", "condition", string(api.ConditionTableFull), "detail", l.describeFullTable())
	}
	if charge.StoreFull {
		l.full.store.note(now)
	}
}

// tableFull says what has lacked room in the last minute, or is empty.
func (l *limiter) tableFull(now int64) string {
	switch memory, store := l.full.memory.recent(now), l.full.store.recent(now); {
	case memory && store:
		return l.describeFullStore() + " " + l.describeFullTable()
	case memory:
		return l.describeFullTable()
	case store:
		return l.describeFullStore()
	}
	return ""
}

func (l *limiter) describeFullStore() string {
	return fmt.Sprintf("Store %s has reached its max_keys, so each node counts new keys by itself, and known keys stay shared. "+
		"Unless this is a flood, raise the store's max_keys.", l.config.Store)
}

func (l *limiter) describeFullTable() string {
	bound := fmt.Sprintf("max_keys (%d)", cmp.Or(l.config.MaxKeys, defaultMaxKeys))
	effect := "new keys replace quiet ones, whose counts start again; busy clients stay limited"
	fix := "Unless this is a flood, raise max_keys."
	switch l.core.WhenFull {
	case limit.PassUncounted:
		effect = "new keys pass uncounted, with no limit"
		fix = "Remove `max_keys_action allow` to keep limiting them, or raise max_keys."
	case limit.RefuseNew:
		effect = "new keys are refused, ordinary visitors too"
		fix = "Remove `max_keys_action reject` to serve and limit them, or raise max_keys."
	}
	if l.core.Calendar != nil && l.core.WhenFull == limit.Evict {
		effect = "further keys share a few spare places, and one that loses its place gets a new quota; earlier keys keep their counts"
	}
	if l.core.Buckets.Algorithm() == limit.SlidingLog {
		bound += fmt.Sprintf(" or the %d events that an exact log remembers", limit.MaxLogEvents)
	}
	if l.policy.isZone() {
		fix = "Unless this is a flood, replace the zone with a native limiter that has a larger max_keys."
	}
	return fmt.Sprintf("The table has reached %s in the last minute, so %s. %s", bound, effect, fix)
}
