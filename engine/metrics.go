package engine

import (
	"maps"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/limiter"
	"github.com/caddyguard/caddy-guard/engine/internal/shedding"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// Metrics is a reading of everything that an engine counts. Its size depends
// on the config alone, never on the traffic.
type Metrics struct {
	Decisions []DecisionCount
	Abuse     []AbuseCount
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

// DecisionCount counts one result of one policy at one kind of place.
type DecisionCount struct {
	Kind   Kind
	Policy string
	Plane  verdict.Plane
	Scope  verdict.Scope
	Result Result
	Count  uint64
}

// AbuseCount counts the requests of an abuse_defense by result and reason.
type AbuseCount struct {
	Policy string
	Result Result
	Reason Reason
	Count  uint64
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
			m.Abuse = append(m.Abuse, p.abuseCounts()...)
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

// decisionCounts includes the zeros wherever the policy is attached, so that
// an alert sees the first increment.
func (p *Policy) decisionCounts() []DecisionCount {
	var counts []DecisionCount
	for plane := range verdict.PlaneCount {
		for scope := range verdict.ScopeCount {
			for result := range verdict.ResultCount {
				count := p.tally.At(plane, scope, result)
				possible := p.limiter != nil || result != verdict.Full && (result != FailOpen || p.FailsOpen)
				if result == verdict.Challenged || result == Passed {
					possible = p.Challenges() || result == verdict.Challenged && p.HonoursPasses()
				}
				if count > 0 || p.attached[plane][scope] && possible {
					counts = append(counts, DecisionCount{p.Kind(), p.Name(), plane, scope, result, count})
				}
			}
		}
	}
	return counts
}

func (p *Policy) abuseCounts() []AbuseCount {
	served := p.tally.Total(verdict.Allowed, verdict.Exempt, verdict.Full)
	counts := []AbuseCount{{p.Name(), verdict.Allowed, verdict.ReasonNone, served}}
	if passed := p.tally.Total(Passed); passed > 0 || p.Challenges() {
		counts = append(counts, AbuseCount{p.Name(), Passed, verdict.ReasonNone, passed})
	}
	for _, result := range []Result{WouldBlock, Blocked, FailOpen, verdict.Challenged} {
		for reason := range verdict.ReasonCount {
			usual := result != FailOpen && verdict.ReasonRateLimit <= reason && reason <= verdict.ReasonHoneypot
			if result == verdict.Challenged {
				usual = (&Decision{Policy: &p.Author, Reason: reason}).Challengeable() && (usual || reason == verdict.ReasonUnderLoad)
			}
			if count := p.tally.For(result, reason); count > 0 || usual {
				counts = append(counts, AbuseCount{p.Name(), result, reason, count})
			}
		}
	}
	return counts
}
