// Package limiter takes an event through the limiters of one directive. Each stage has a file:
//
//	key.go     whose bucket it is
//	rate.go    which rate applies; tier.go for a plan's
//	blame.go   whether the client is banned, which count a browser's request draws on, and who earns a ban;
//	           challenge.go lets passes by
//	take.go    charging all limiters, or none
//	wait.go    waiting for a turn, or for other requests to end
//	bill.go    what is entered under the key's name, for `usage`
//	settle.go  what is left to do once the answer is known; cost.go when it reports a cost
//	success.go what a success forgives, and whom it makes known
//
// Package limit has the algorithms, and cores.go builds all that a limiter uses of it.
package limiter

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/billing"
	"github.com/caddyguard/caddy-guard/engine/internal/calendar"
	"github.com/caddyguard/caddy-guard/engine/internal/challenge"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/distinct"
	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/exempt"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/passes"
	"github.com/caddyguard/caddy-guard/engine/internal/persist"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/recent"
	"github.com/caddyguard/caddy-guard/engine/internal/redisstore"
	"github.com/caddyguard/caddy-guard/engine/internal/statuses"
	"github.com/caddyguard/caddy-guard/engine/internal/succession"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
	"github.com/caddyguard/caddy-guard/engine/internal/waiting"
	"github.com/caddyguard/caddy-guard/internal/throttle"
)

// Rule is the options of a rate_limit, an abuse_defense or a zone, checked and parsed.
type Rule struct {
	Keys key.Spec
	// ShareMissing counts all events that lack the key in one bucket.
	ShareMissing bool
	Rates
	Price Price
	// Counted is nil if every status counts.
	Counted *statuses.Set
	Successes
	// Distinct is nil without that option, and so is Ban.
	Distinct *distinct.Values
	Ban      *Ban
	// Label is nil without that option.
	Label *key.Attribute
	// Headers is empty unless clients are told their quota.
	Headers verdict.HeaderStyle

	// Algorithm keeps the counts. StoredAs and Limits are part of their identity, and
	// so of the names of their keys in a store and of their folder in storage.
	Algorithm        limit.Algorithm
	StoredAs, Limits string
	// KeepsWindows gives a key a count for each window that judges it.
	KeepsWindows bool
	// Calendar is nil for a rolling window.
	Calendar *calendar.Calendar
	Persists bool
	MaxKeys  int
	WhenFull limit.WhenFull
	// Concurrent is the largest cap on events in flight, of the limiter and its tiers.
	Concurrent int64
	// Wait is zero if nobody waits for a turn.
	Wait       time.Duration
	MaxWaiting int64
	// StoreName is empty for counts in memory.
	StoreName    string
	OnStoreError limit.OnStoreError
	// IsZone is set for a zone of caddy-ratelimit.
	IsZone bool
}

// Terms are the settings that an override can replace while the counts stay.
type Terms struct {
	Mode api.Mode
	// Quota is the base rate. Its Window is zero when there is none.
	Quota limit.Quota
}

// Host is what a policy and its config lend to a limiter.
type Host struct {
	Policy *verdict.Author
	// Friends are the clients of never_ban.
	Exempt, Friends *exempt.Set
	// Overrides returns those that bear on the policy's clients.
	Overrides func() *control.InForce
	Leases    *pool.Leases
	// Succession finds the earlier limiter that this one continues, by its name or its Place.
	Succession *succession.Load
	Place      succession.Place
	// Wrap names the limiter and its line in an error.
	Wrap func(error) error
	// InFleet is set if bans are shared with other nodes.
	InFleet bool
	// Store is nil for counts in memory, as all are in a replay.
	Store *redisstore.Store
	// Rehearses is set in a replay, which bills nobody.
	Rehearses bool
	// Passes is open if the policy can ask for a pass.
	Passes *passes.Desk
	// Bans has a keeper if the rule has a ban. Only [Open] reads it.
	Bans *bans.Rules
	// Recent is the ring for live replays. It and the fields below may be nil.
	Recent     *recent.Ring
	Storage    *durable.Storage
	OnCrossing func(Crossing)
	Exiting    func() bool
}

// Limiter is a [Rule] with its state. It is safe for concurrent use.
type Limiter struct {
	// What every event reads comes first, in few cache lines.
	terms  atomic.Pointer[Terms]
	cost   int64
	recent *recent.Log
	// These are nil without their options.
	bans *bans.Rule
	turn *waiting.Rule
	load *challenge.Load
	// outcomes is set if events reserve quota until their status is known.
	outcomes *waiting.Outcomes
	saved    persist.Tables
	// costs is set if some gate takes the cost from the answer.
	costs    *costStats
	book     *billing.Kept
	charging verdict.Charging
	// readsSigns is set if it matters whether a page could have induced a request.
	readsSigns bool
	purpose    purpose
	sawKey     atomic.Bool
	cores
	Host
	Rule

	// largestCost is the most that a directive charges in place of `cost`.
	largestCost  int64
	keeper       *bans.Keeper
	warnings     warnings
	relapses     relapses
	full         *shortages
	crossings    *throttle.Throttle
	keepers      []*redisstore.Keeper
	unknownTiers unknownTiers
	// periods is set on a calendar, and for labels.
	periods *billing.Periods
	lineage *succession.Limiter
	// home and named start the identities under the name that its counts are kept by, and under its own.
	home, named string
}

// Open gives a rule its state. It takes over an earlier config's counts if their identity is the same.
func Open(rule Rule, host Host, terms *Terms) *Limiter {
	l := &Limiter{Rule: rule, Host: host, cost: cmp.Or(rule.Price.upFront(), 1)}
	l.terms.Store(terms)
	l.purpose = purposeOf(rule.Counted)
	l.readsSigns = l.purpose != againstVolume || rule.Ban != nil
	l.inherit(terms.Quota.Window)

	space := l.main.BucketSpace
	l.full = pool.Zero[shortages](l.Leases, "full", fmt.Sprint(space, " ", l.Algorithm, l.MaxKeys))
	l.crossings = pool.Zero[throttle.Throttle](l.Leases, "crossings", l.Policy.String())
	if rule.Counted != nil && !rule.Counted.After {
		l.outcomes = pool.Zero[waiting.Outcomes](l.Leases, "outcomes", space)
	}
	if l.Policy.Challenges() {
		l.load = pool.Zero[challenge.Load](l.Leases, "load", space)
	}
	if rule.Ban != nil {
		l.openBans()
	}
	l.openRecent()
	if l.Counted != nil {
		l.charging |= verdict.ByStatus
	}
	if l.Calendar != nil {
		l.charging |= verdict.OnCalendar
	}
	if largest, _ := l.largestQuota(terms.Quota); l.Algorithm == limit.SlidingLog && l.StoreName == "" && largest/l.cost > limit.MaxLogEvents {
		l.Policy.Log.Warn("the limit is more than an exact log remembers, so the table fills before a key reaches it: "+
			"use a shorter window, or a limiter with another algorithm", "limit", largest, "remembered", limit.MaxLogEvents)
	}
	return l
}

// SetTerms puts other terms in force. They must not change afterwards.
func (l *Limiter) SetTerms(terms *Terms) { l.terms.Store(terms) }

// Attributes lists everything that the rule reads from an event.
func (r *Rule) Attributes() []key.Attribute {
	attributes := r.Keys.Attributes()
	for _, attribute := range []*key.Attribute{r.TierBy, r.RateFrom, r.Label} {
		if attribute != nil {
			attributes = append(attributes, *attribute)
		}
	}
	if r.Distinct != nil {
		attributes = append(attributes, r.Distinct.Attribute.Attributes()...)
	}
	return attributes
}

// Waits reports whether the limiter may hold a request until its turn, or until others have ended.
func (l *Limiter) Waits() bool { return l.turn != nil || l.outcomes != nil }

// Sweep reclaims idle buckets.
func (l *Limiter) Sweep(now int64) {
	for _, core := range l.tables() {
		core.Buckets.Sweep(now)
	}
}

// Upkeep is the limiter's share of the background work.
func (l *Limiter) Upkeep(now int64) {
	for _, core := range l.tables() {
		core.Buckets.FollowWall(clock.Skew())
	}
	l.Sweep(now)
	for _, keeper := range l.keepers {
		keeper.Tend(l.saved.Restored())
	}
	if l.turn != nil {
		l.turn.Room.CatchUp(now)
	}
	if l.bans != nil {
		l.bans.Upkeep(now)
	}
	if omitted := l.crossings.Flush(now); omitted > 0 {
		l.Policy.Log.Warn("more clients went over the limit than were logged", "omitted", omitted)
	}
}
