package limiter

import (
	"fmt"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/distinct"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/waiting"
)

// cores are the forms in which a limiter is put to package limit. Those that it has no use for are nil.
type cores struct {
	// main counts the usual event. In a store it also marks the limiter's ban.
	main *limit.Limiter
	// lenient has the same counts as main, for the events that must leave no ban in a store.
	lenient *limit.Limiter
	// spared counts apart the events that a forger or a page could have sent in a
	// client's name, and subresources a browser's missing parts of pages.
	spared, subresources *limit.Limiter
	// overdrawn marks, beside the spared counts, the keys whose browser went over.
	overdrawn *limit.Limiter
	// trusted marks the addresses at which each key has succeeded.
	trusted *limit.Limiter
	// rateOnly has the counts of main, and neither slots nor a ban.
	rateOnly *limit.Limiter
	// slotsOnly has no buckets, so that an event which holds a slot keeps no table alive.
	slotsOnly *limit.Limiter
}

// form says how a core differs from the limiter's lenient one.
type form struct {
	// apart names counts of their own. It is part of their stored identity.
	apart string
	// bare leaves out slots, lines and deferred spending, and always makes room for a key.
	bare bool
	// ofValues is the table of `distinct`, which has one event a window for each value.
	ofValues     bool
	ban          time.Duration
	withoutRates bool
}

// impersonal are the attributes that say what is asked for, and not by whom.
var impersonal = []key.AttributeKind{key.AttributeHost, key.AttributeMethod, key.AttributePath}

func (l *Limiter) openCores(window time.Duration) {
	// Slots do not depend on the rate, so requests in flight stay counted when only the rate changes.
	slotSpace := l.slotSpace()
	if l.Wait != 0 {
		// The room is that of earlier configs, so that a reload keeps the order.
		room := pool.Memory(l.Leases, "waiting", l.atHome(slotSpace), waiting.NewRoom)
		l.turn = &waiting.Rule{Room: room, Wait: l.Wait, MaxWaiting: l.MaxWaiting, SharedKey: len(l.Keys.Parts) == 0, Exiting: l.Exiting}
		l.turn.SharedLines = !slices.ContainsFunc(l.Keys.Attributes(), func(a key.Attribute) bool { return !slices.Contains(impersonal, a.Kind) })
	}
	build := func(f form) *limit.Limiter { return l.buildCore(slotSpace, window, f) }

	l.lenient, l.rateOnly = build(form{}), build(form{bare: true})
	l.main = l.lenient
	if l.Ban != nil && l.Store != nil {
		// The store refuses the key on every node at once, even without a store
		// named default. Its ban must not outlast the one in the table.
		l.main = build(form{ban: min(slices.Min(l.Ban.Durations), setting.MaxWindow)})
	}
	if l.Concurrent > 0 {
		l.slotsOnly = build(form{withoutRates: true})
	}
	if l.Ban != nil || l.purpose == againstScanning {
		l.spared, l.overdrawn = build(form{apart: " spared"}), build(form{apart: " spared", bare: true})
	}
	if l.purpose == againstScanning {
		l.subresources = build(form{apart: " subresources"})
	}
	if l.Trusts != nil {
		l.trusted = build(form{apart: " trusted", bare: true, ofValues: true})
	}
	if l.Distinct != nil {
		l.Distinct.Shown = build(form{apart: " distinct " + l.Distinct.Attribute.String(), bare: true, ofValues: true})
	}
}

// buildCore is the one place where a limiter's options become a [limit.Limiter].
func (l *Limiter) buildCore(slotSpace string, window time.Duration, f form) *limit.Limiter {
	core := &limit.Limiter{
		Ban: f.ban, WhenFull: limit.Evict, OnStoreError: l.OnStoreError, Calendar: l.Calendar, Copies: l.isQuota(window),
		SlotSpace: slotSpace, BucketSpace: fmt.Sprintf("%s %s %s%s", slotSpace, l.StoredAs, l.Limits, f.apart),
	}
	if l.Store != nil {
		core.Store = l.Store
	}
	if l.Calendar != nil {
		core.OwnWindow = window
	} else {
		core.KeepsWindows = l.KeepsWindows
	}
	algorithm, maxKeys := l.Algorithm, l.MaxKeys
	if f.ofValues {
		core.OnStoreError, maxKeys = limit.FailLocal, l.maxValues()
		if l.Calendar == nil {
			algorithm = limit.TokenBucket
		}
	} else {
		// A token bucket that stands in for the default window must name no longer wait than that would.
		core.NoDebt = algorithm == limit.TokenBucket && l.Written == DefaultWindow
		core.CountOnly, core.HearsResets = l.Policy.MarksRequests(), l.StoreName == control.FleetStore
	}
	if !f.withoutRates {
		core.Buckets = l.openBuckets(core.BucketSpace, algorithm, maxKeys)
	}
	if f.bare {
		return core
	}
	core.WhenFull, core.Concurrent = l.WhenFull, l.Concurrent
	if l.Concurrent > 0 {
		core.Slots = pool.Memory(l.Leases, "slots", l.atHome(slotSpace), func() *limit.Slots { return limit.NewSlots(maxKeys) })
	}
	if l.Counted != nil && l.Counted.After {
		core.Spending = limit.Deferred
	}
	if l.turn != nil {
		core.Lines = &l.turn.Room.Lines
	}
	return core
}

func (l *Limiter) maxValues() int { return min(distinct.PerKey*l.MaxKeys, MostKeys) }

// Resize gives the tables, which may be an earlier config's, the size that this one
// asks for. It is for a config that has become the running one.
func (l *Limiter) Resize(now int64) {
	for _, core := range append(l.countsApart(), l.main) {
		core.Buckets.Resize(now, l.MaxKeys)
	}
	if l.Distinct != nil {
		l.Distinct.Shown.Buckets.Resize(now, l.maxValues())
	}
	if l.trusted != nil {
		l.trusted.Buckets.Resize(now, l.maxValues())
	}
	if l.main.Slots != nil {
		l.main.Slots.Resize(l.MaxKeys)
	}
}

// countsApart are the counts that a key can have beside its own.
func (l *Limiter) countsApart() []*limit.Limiter {
	return slices.DeleteFunc([]*limit.Limiter{l.spared, l.subresources}, func(core *limit.Limiter) bool { return core == nil })
}

// tables has one core for each of the limiter's tables of buckets.
func (l *Limiter) tables() []*limit.Limiter {
	tables := append(l.countsApart(), l.main)
	if l.Distinct != nil {
		tables = append(tables, l.Distinct.Shown)
	}
	if l.trusted != nil {
		tables = append(tables, l.trusted)
	}
	return tables
}
