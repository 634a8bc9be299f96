package engine

import (
	"maps"
	"slices"
	"time"
)

// Metrics is a reading of everything that an engine counts. Its size depends
// on the config alone, never on the traffic.
type Metrics struct {
	Decisions []DecisionCount
	Abuse     []AbuseCount
	Zones     []ZoneCount
	Limiters  []LimiterLevel
	Lookups   []LookupCount
	Sources   []SourceState
	Stores    []StoreState
	Bans      []BanCount
	// BanTable is nil unless a limiter has `ban`.
	BanTable *BanTable
	// SecretStored says whether a generated challenge secret is in storage. It is
	// nil if there is none.
	SecretStored *bool
}

// DecisionCount counts one result of one policy at one kind of place.
type DecisionCount struct {
	Kind   Kind
	Policy string
	Plane  Plane
	Scope  Scope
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

// LimiterLevel is what a limiter holds in this process's memory.
type LimiterLevel struct {
	Policy   string
	Keys     int
	InFlight int64
	// Full is set while the condition TableFull applies.
	Full bool
	// Unsaved is set while the condition CountsNotSaved applies.
	Unsaved bool
	// Costs is nil unless answers report them.
	Costs *CostCount
	// Wait is nil without that option.
	Wait *WaitLevel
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
	m := Metrics{SecretStored: e.challenges.secretStored()}
	m.Bans, m.BanTable = e.banMetrics()
	m.Decisions = e.operator.decisionCounts()
	for _, p := range e.Policies() {
		m.Decisions = append(m.Decisions, p.decisionCounts()...)
		if p.abuse != nil {
			m.Abuse = append(m.Abuse, p.abuseCounts()...)
		}
		if p.meteredZone {
			zone := ZoneCount{Zone: p.name, Declined: p.stats.total(Blocked)}
			for result := range resultCount {
				zone.Requests += p.stats.total(result)
			}
			m.Zones = append(m.Zones, zone)
		}
		if p.limiter != nil {
			level := LimiterLevel{Policy: p.name, Keys: p.limiter.core.Buckets.Len(), Full: p.limiter.tableFull(Now()) != ""}
			if slots := p.limiter.core.Slots; slots != nil {
				level.InFlight = slots.InFlight()
			}
			level.Unsaved, level.Costs = p.limiter.saved.Problem() != "", p.limiter.costCount()
			level.Wait = p.limiter.waitLevel()
			m.Limiters = append(m.Limiters, level)
		}
	}
	locators := e.currentLocators()
	for _, name := range slices.Sorted(maps.Keys(locators)) {
		counts := locators[name].lookups
		m.Lookups = append(m.Lookups, LookupCount{name, counts.found.Load(), counts.notFound.Load(), counts.failed.Load()})
	}
	for _, file := range e.files.Status(now) {
		m.Sources = append(m.Sources, SourceState{
			file.Path, file.Entries, file.Timestamp, file.Stale, file.Held != "", file.Counters.Successes.Load(), file.Counters.Failures.Load(),
		})
	}
	for _, name := range slices.Sorted(maps.Keys(e.stores)) {
		m.Stores = append(m.Stores, StoreState{name, e.stores[name].client.Health().Up})
	}
	return m
}

// decisionCounts includes the zeros wherever the policy is attached, so that
// an alert sees the first increment.
func (p *Policy) decisionCounts() []DecisionCount {
	var counts []DecisionCount
	for plane := range planeCount {
		for scope := range scopeCount {
			for result := range resultCount {
				count := p.stats.decisions[plane][scope][result].Load()
				possible := p.limiter != nil || result != Full && result != FailOpen
				if result == Challenged || result == Passed {
					possible = p.Challenges() || result == Challenged && p.HonoursPasses()
				}
				if count > 0 || p.attached[plane][scope] && possible {
					counts = append(counts, DecisionCount{p.kind, p.name, plane, scope, result, count})
				}
			}
		}
	}
	return counts
}

// total is the policy's count of one result, wherever it is attached.
func (s *stats) total(result Result) (count uint64) {
	for plane := range planeCount {
		for scope := range scopeCount {
			count += s.decisions[plane][scope][result].Load()
		}
	}
	return count
}

func (p *Policy) abuseCounts() []AbuseCount {
	served := p.stats.total(Allowed) + p.stats.total(Exempt) + p.stats.total(Full)
	counts := []AbuseCount{{p.name, Allowed, ReasonNone, served}}
	if passed := p.stats.total(Passed); passed > 0 || p.Challenges() {
		counts = append(counts, AbuseCount{p.name, Passed, ReasonNone, passed})
	}
	for _, result := range []Result{WouldBlock, Blocked, FailOpen, Challenged} {
		for reason := range reasonCount {
			usual := result != FailOpen && ReasonRateLimit <= reason && reason <= ReasonHoneypot
			if result == Challenged {
				usual = (&Decision{Policy: p, Reason: reason}).challengeable() && (usual || reason == ReasonUnderLoad)
			}
			if count := p.stats.byReason.of(result, reason); count > 0 || usual {
				counts = append(counts, AbuseCount{p.name, result, reason, count})
			}
		}
	}
	return counts
}
