package engine

import (
	"maps"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/limiter"
	"github.com/caddyguard/caddy-guard/engine/internal/shedding"
	"github.com/caddyguard/caddy-guard/engine/internal/tally"
)

// Metrics is a reading of everything that an engine counts. Its size depends
// on the config alone, never on the traffic.
type Metrics struct {
	Decisions []tally.DecisionCount
	Abuse     []tally.AbuseCount
	Zones     []ZoneCount
	Limiters  []limiter.Level
	Loads     []shedding.Level
	Lookups   []LookupCount
	Sources   []SourceState
	Stores    []StoreState
	Bans      []BanCount
	// BanTable is nil unless a limiter has `ban`.
	BanTable *BanTable
	// CrowdSec is nil without that option.
	CrowdSec *api.CrowdSecStatus
	// NFTables is nil without that option.
	NFTables *api.FirewallStatus
	// SecretStored says whether a generated challenge secret is in storage. It is
	// nil if there is none.
	SecretStored *bool
}

// ZoneCount counts the requests that a [Zone] judged, and those it refused.
type ZoneCount struct {
	Zone               string
	Requests, Declined uint64
}

// LookupCount counts the answers of a locator.
type LookupCount struct {
	Locator                 string
	Found, NotFound, Errors uint64
}

// SourceState describes a list, geofeed or database file.
type SourceState struct {
	Path                string
	Entries             int
	Timestamp           time.Time
	Stale, Held         bool
	Successes, Failures uint64
}

// StoreState says whether a store answers.
type StoreState struct {
	Store string
	Up    bool
}

// Metrics reads the counters and levels.
func (e *Engine) Metrics(now time.Time) Metrics {
	m := Metrics{SecretStored: e.secretStored()}
	m.Bans, m.BanTable = e.banMetrics()
	m.Decisions = e.operator.decisionCounts()
	e.bans.rules().addCrowdSecMetrics(&m)
	if e.firewall != nil {
		m.NFTables, _ = e.firewall.Status()
	}
	for _, p := range e.Policies() {
		m.Decisions = append(m.Decisions, p.decisionCounts()...)
		if p.abuse != nil {
			m.Abuse = append(m.Abuse, p.tally.AbuseCounts(&p.Author)...)
		}
		if p.meteredZone {
			m.Zones = append(m.Zones, ZoneCount{p.Name(), p.tally.Decided(), p.tally.Total(Blocked)})
		}
		if p.limiter != nil {
			m.Limiters = append(m.Limiters, p.limiter.Level(Now()))
		}
		if p.shedding != nil {
			m.Loads = append(m.Loads, p.shedding.Level())
		}
	}
	locators := e.currentLocators()
	for _, name := range slices.Sorted(maps.Keys(locators)) {
		counts := locators[name].Lookups
		m.Lookups = append(m.Lookups, LookupCount{name, counts.Found.Load(), counts.NotFound.Load(), counts.Failed.Load()})
	}
	for _, file := range e.files.Status(now) {
		m.Sources = append(m.Sources, SourceState{
			file.Path, file.Entries, file.Timestamp, file.Stale, file.Held != "", file.Counters.Successes.Load(), file.Counters.Failures.Load(),
		})
	}
	for _, name := range slices.Sorted(maps.Keys(e.stores)) {
		m.Stores = append(m.Stores, StoreState{name, e.stores[name].Health().Up})
	}
	return m
}

func (p *Policy) decisionCounts() []tally.DecisionCount {
	return p.tally.DecisionCounts(&p.Author, &p.attached, p.limiter != nil)
}
