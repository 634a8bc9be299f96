package limiter

import (
	"fmt"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// Describe fills in what incident control needs to know of a limiter.
func (l *Limiter) Describe(facts *control.Facts) {
	facts.Keys, facts.Limiter, facts.Apart, facts.Store = &l.Keys, l.main, l.countsApart(), l.StoreName
	facts.Account = l.account()
	if l.load != nil {
		facts.ForgetLoad = l.load.Forget
	}
}

// UnderLoad reports whether the navigations of some key are being challenged.
func (l *Limiter) UnderLoad(now int64) bool { return l.load != nil && l.load.Any(now) }

// Level is what a limiter holds in this process's memory.
type Level struct {
	Policy string
	api.KeyUse
	// Full and Unsaved are set while the conditions TableFull and CountsNotSaved apply.
	Full, Unsaved bool
	// Costs is nil unless answers report them, and Wait without that option.
	Costs *CostCount
	Wait  *WaitCount
}

// CostCount is what a limiter has charged for answers in this process.
type CostCount struct {
	// Estimated is what the answers paid that reported nothing, or were cut short.
	Reported, Estimated uint64
}

// WaitCount counts the requests that `wait` has held in this process, by how that ended.
type WaitCount struct {
	Served, Refused, Left int64
	Waited                time.Duration
}

// Level reads the limiter's counters.
func (l *Limiter) Level(now int64) Level {
	level := Level{Policy: l.Policy.Name(), Full: l.tableFull(now) != "", Unsaved: l.unsaved(now) != ""}
	level.Used, level.Capacity = l.main.Buckets.Len(), l.MaxKeys
	if l.main.Slots != nil {
		level.InFlight = l.main.Slots.InFlight()
	}
	if l.costs != nil {
		level.Costs = &CostCount{l.costs.reported.Load(), l.costs.estimated.Load()}
	}
	if l.turn != nil {
		r := l.turn.Room
		level.Waiting, level.Wait = r.Waiting.Load(), &WaitCount{r.Served.Load(), r.Refused.Load(), r.Left.Load(), time.Duration(r.Waited.Load())}
	}
	return level
}

// StoreDown says that the limiter's store is down and what becomes of requests
// meanwhile. It returns "" if there is no store, or the store is not down.
func (l *Limiter) StoreDown() string {
	if l.Store == nil {
		return ""
	}
	health := l.Store.Health()
	if !health.Down {
		return ""
	}
	refuses := l.terms.Load().Mode == api.ModeEnforce && !l.Policy.MarksRequests()
	meanwhile := "are served uncounted (on_store_error allow)"
	switch {
	case l.OnStoreError == limit.FailLocal:
		meanwhile = "are counted on each node alone, so each allows the whole limit (on_store_error local)"
	case l.OnStoreError == limit.FailClosed && refuses:
		meanwhile = "are all refused (on_store_error deny)"
	case l.OnStoreError == limit.FailClosed:
		meanwhile = "are all objected to, and served (on_store_error deny)"
	}
	message := fmt.Sprintf("The store %q at %s is down (%s). Until it is back, requests %s.", l.StoreName, health.Address, health.LastError, meanwhile)
	if refuses && l.OnStoreError != limit.FailClosed {
		message += " Clients that this node knows to be over or banned stay refused."
	}
	return message
}

// Trouble is the gravest problem of the limiter's tables. All limiters with `ban` share one table of bans.
func (l *Limiter) Trouble(now int64) control.Trouble {
	if cause := l.tableFull(now); cause != "" {
		return control.Trouble{Condition: api.ConditionTableFull, Message: cause}
	}
	if cause := l.unsaved(now); cause != "" {
		return control.Trouble{Condition: api.ConditionCountsNotSaved, Message: cause}
	}
	if l.bans == nil {
		return control.Trouble{}
	}
	problems, full := l.keeper.Problems()
	if len(problems) == 0 {
		return control.Trouble{}
	}
	trouble := control.Trouble{Condition: api.ConditionPending, Message: strings.ToUpper(problems[0][:1]) + problems[0][1:] + "."}
	if full {
		trouble.Condition = api.ConditionTableFull
	}
	return trouble
}

// tableFull says what has lacked room in the last minute, or is empty.
func (l *Limiter) tableFull(now int64) string {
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

func (l *Limiter) describeFullStore() string {
	return fmt.Sprintf("Store %s has reached its max_keys, so each node counts new keys by itself, and known keys stay shared. "+
		"Unless this is a flood, raise the store's max_keys.", l.StoreName)
}

func (l *Limiter) describeFullTable() string {
	bound := fmt.Sprintf("max_keys (%d)", l.MaxKeys)
	effect := "new keys replace quiet ones, whose counts start again; busy clients stay limited"
	fix := "Unless this is a flood, raise max_keys."
	switch l.WhenFull {
	case limit.PassUncounted:
		effect = "new keys pass uncounted, with no limit"
		fix = "Remove `max_keys_action allow` to keep limiting them, or raise max_keys."
	case limit.RefuseNew:
		effect = "new keys are refused, ordinary visitors too"
		fix = "Remove `max_keys_action reject` to serve and limit them, or raise max_keys."
	}
	if l.Calendar != nil && l.WhenFull == limit.Evict {
		effect = "further keys share a few spare places, and one that loses its place gets a new quota; earlier keys keep their counts"
	}
	if l.Algorithm == limit.SlidingLog {
		bound += fmt.Sprintf(" or the %d events that an exact log remembers", limit.MaxLogEvents)
	}
	if l.IsZone {
		fix = "Unless this is a flood, replace the zone with a native limiter that has a larger max_keys."
	}
	return fmt.Sprintf("The table has reached %s in the last minute, so %s. %s", bound, effect, fix)
}
