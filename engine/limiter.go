package engine

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/distinct"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/persist"
	"github.com/caddyguard/caddy-guard/engine/internal/statuses"
	"github.com/caddyguard/caddy-guard/engine/internal/waiting"
)

// missesBeforeWarning is how many events may lack the key, before any had it,
// until that looks like a mistake in the config.
const missesBeforeWarning = 10

// limiter is the counting part of a rate_limit, an abuse_defense or a zone.
type limiter struct {
	// What every event reads comes first, in few cache lines.

	policy *Policy
	cost   int64
	// counted is nil if every event counts.
	counted *statuses.Set
	// These are nil without their options.
	bans          *limiterBans
	distinct      *distinct.Values
	wait          *waiting.Rule
	tierAttribute *Attribute
	rateFrom      *Attribute
	// outcomes is set if events reserve quota until their status is known.
	outcomes *waiting.Outcomes
	// spared counts apart the events that a forger or a page could have sent in a client's
	// name, and subresources a browser's missing parts of pages. Each may be nil.
	spared, subresources *limit.Limiter
	purpose              purpose
	// readsSigns is set if it matters whether a page could have induced a request.
	readsSigns bool
	// saved is nil unless the counts persist.
	saved persist.Tables
	// metered is set if some gate takes the cost from the answer.
	metered      bool
	shareMissing bool
	sawKey       atomic.Bool
	keys         key.Spec
	core         limit.Limiter

	config RateLimit
	// slotsOnly is core without its buckets, and apart from this struct, so that
	// an event which holds a slot keeps no config alive.
	slotsOnly *limit.Limiter
	tiers     map[string]limit.Quota
	// price is the cost as it was written, and costs what answers have made of it.
	price price
	costs *costStats

	warnedOfKey    atomic.Bool
	misses         atomic.Int64
	warnedOfRateAt atomic.Int64
	relapses       relapses
	full           *shortages
}

// open gives the limiter its state. An earlier config's buckets are kept if
// the name, algorithm, keys, max_keys and the given limits are the same.
func (l *limiter) open(e *Engine, p *Policy, limits string) error {
	c := l.config
	maxKeys := cmp.Or(c.MaxKeys, defaultMaxKeys)
	// Slots do not depend on the rate, so requests in flight stay counted
	// when only the rate changes.
	slotSpace := fmt.Sprintf("%s %q /%d /%d", p, l.keys.String(), l.keys.V4, l.keys.V6)
	algorithm, storedAs := c.countsBy()
	l.core = limit.Limiter{
		Concurrent:   c.Concurrent,
		HearsResets:  c.Store == defaultStore,
		WhenFull:     whenFull[cmp.Or(c.MaxKeysAction, "evict")],
		CountOnly:    c.Action == ActionCount,
		OnStoreError: onStoreError[cmp.Or(c.OnStoreError, "local")],
		Calendar:     l.core.Calendar,
		SlotSpace:    slotSpace,
		BucketSpace:  fmt.Sprintf("%s %s %s", slotSpace, storedAs, limits),
	}
	// A token bucket that stands in for the default window must name no longer wait than that would.
	l.core.NoDebt = algorithm == limit.TokenBucket && c.algorithm() == defaultWindow
	if l.counted != nil && l.counted.After {
		l.core.Spending = limit.Deferred
	}
	if c.Store != "" {
		found, err := e.storeNamed(c.Store)
		if err != nil {
			return err
		}
		l.core.Store = found.client
	}
	l.core.Buckets = e.buckets(l.core.BucketSpace, algorithm, maxKeys)
	l.full = acquireZero[shortages](e, "full", fmt.Sprint(l.core.BucketSpace, " ", algorithm, maxKeys))
	l.openWait(e)
	if c.Concurrent > 0 {
		l.core.Slots = acquireMemory(e, "slots", fmt.Sprint(slotSpace, " ", maxKeys), func() *limit.Slots {
			return limit.NewSlots(maxKeys)
		})
		l.slotsOnly = new(l.core)
		l.slotsOnly.Buckets = nil
	}
	l.policy, p.limiter, p.rules = p, l, l
	if l.distinct != nil {
		l.openDistinct(e)
	}
	if l.counted != nil && !l.counted.After {
		l.outcomes = acquireZero[waiting.Outcomes](e, "outcomes", l.core.BucketSpace)
	}
	l.openApart(e)
	if c.Ban != 0 {
		l.openBans(e)
	}
	l.openSaved(e)
	if largest, _ := l.largestQuota(p.configured.quota); c.Algorithm == "sliding_log" && c.Store == "" && largest/l.cost > limit.MaxLogEvents {
		p.log.Warn("the limit is more than an exact log remembers, so the table fills before a key reaches it: "+
			"use a shorter window, or a limiter with another algorithm", "limit", largest, "remembered", limit.MaxLogEvents)
	}
	return nil
}

// buckets returns the table with this identity, which an earlier config may have filled.
func (e *Engine) buckets(space string, algorithm limit.Algorithm, maxKeys int) *limit.Buckets {
	return acquireMemory(e, "buckets", fmt.Sprint(space, " ", algorithm, maxKeys), func() *limit.Buckets { return limit.NewBuckets(algorithm, maxKeys) })
}

// cores are the limiter's own core and those that its options add.
func (l *limiter) cores() []*limit.Limiter {
	cores := []*limit.Limiter{&l.core}
	if l.distinct != nil {
		cores = append(cores, &l.distinct.Shown)
	}
	return append(cores, l.countsApart()...)
}

// attributes lists everything that the limiter reads from an event.
func (l *limiter) attributes() []Attribute {
	attributes := l.keys.Attributes()
	if l.tierAttribute != nil {
		attributes = append(attributes, *l.tierAttribute)
	}
	if l.rateFrom != nil {
		attributes = append(attributes, *l.rateFrom)
	}
	if l.distinct != nil {
		attributes = append(attributes, l.distinct.Attribute.Attributes()...)
	}
	return attributes
}

// mayWait reports whether the client decides how long reading its event takes.
func (l *limiter) mayWait() bool {
	return l.keys.MayWait || l.tierAttribute != nil && key.MayWait(l.tierAttribute) || l.distinct != nil && l.distinct.Attribute.MayWait
}

// largestQuota is the most that any rate of the limiter admits at once, and
// whether some events have no rate at all.
func (l *limiter) largestQuota(base limit.Quota) (largest int64, unrated bool) {
	for _, quota := range append(slices.Collect(maps.Values(l.tiers)), base) {
		largest, unrated = max(largest, cmp.Or(quota.Burst, quota.Events)), unrated || quota.Window == 0
	}
	return largest, unrated
}

// checkCost refuses a cost that no rate of the limiter could ever admit.
func (l *limiter) checkCost(cost int64, base limit.Quota) error {
	if largest, unrated := l.largestQuota(base); cost > largest && !unrated && l.rateFrom == nil && !l.config.isTrap() {
		return optionError("cost", fmt.Sprintf("%d is more than the whole quota of %d, so nothing could pass: lower the cost or raise the limit", cost, largest))
	}
	return nil
}

// preparation says what is left to do for a limiter after it has read an event.
type preparation uint8

const (
	// toCharge: the charge is filled in and must be taken.
	toCharge preparation = iota
	// settled: the decision is final without a charge.
	settled
	// absent: the policy does not apply, and there is no decision.
	absent
	// trapped: the decision is final, and earns the client a ban.
	trapped
)

// prepare reads the event's key and rate. cost may be zero for the limiter's own.
func (l *limiter) prepare(ev *Event, settings *tuning, cost int64, dryRun bool, d *Decision, charge *limit.Charge) preparation {
	l.saved.Restore()
	overrides := l.policy.inForce()
	if l.policy.exempt.admits(ev) || overrides.ExemptsAddress(ev.Client) {
		d.Result = Exempt
		return settled
	}
	bucket, unknown, err := l.keys.Of(ev.Client, ev.Attributes)
	if l.keys.MayWait && ev.Clock != nil {
		ev.Time = ev.Clock()
	}
	if !dryRun && (err != nil || unknown != nil || !l.sawKey.Load()) {
		l.watchKey(unknown, err)
	}
	if err != nil && errors.Is(err, key.ErrNoValue) {
		bucket, err = l.missingKey(ev)
	}
	quota := settings.quota
	if err == nil && (l.tierAttribute != nil || l.rateFrom != nil || overrides != nil) {
		if d.ownQuota, d.hasOwnQuota, err = l.ownQuota(ev, bucket, overrides, dryRun); d.hasOwnQuota {
			quota = d.ownQuota
		}
	}
	if err != nil {
		return l.settleUnread(err, settings.mode, d)
	}
	d.key, d.keyed = bucket, true
	if overrides.ExemptsKey(bucket) {
		d.Result = Exempt
		return settled
	}
	if quota.Window == 0 && l.core.Concurrent == 0 {
		return settled
	}
	charge.Limiter, charge.Key, charge.Quota = &l.core, bucket, quota
	charge.Cost, charge.Shadow = cmp.Or(cost, l.cost), settings.mode == ModeLogOnly
	if l.readsSigns && quota.Window != 0 {
		if next := l.prepareBySigns(ev, settings.mode, dryRun, d, charge); next != toCharge {
			return next
		}
	}
	if l.distinct != nil {
		if next := l.prepareDistinct(ev, dryRun, d, charge); next != toCharge {
			return next
		}
	}
	if c := l.policy.challenge; c != nil {
		return c.divert(ev, settings.mode, dryRun, d, charge)
	}
	return toCharge
}

func (l *limiter) prepareBySigns(ev *Event, mode Mode, dryRun bool, d *Decision, charge *limit.Charge) preparation {
	d.signs = browser.SignsOf(ev.Attributes)
	if l.bans != nil {
		if next := l.bans.prepare(ev, mode, dryRun, d, charge); next != toCharge {
			return next
		}
	}
	if d.signs.Has(browser.Induced) {
		return l.allowForBrowser(ev, d, charge)
	}
	return toCharge
}

// missingKey is the bucket of an event that lacks a part of the key. A browser sends
// a preflight without the key's header or cookie, whatever its page does.
func (l *limiter) missingKey(ev *Event) (limit.Key, error) {
	switch {
	case l.shareMissing:
		return key.Missing, nil
	case l.keys.MissingByAddress && ev.Client.IsValid() && !browser.IsPreflight(ev.Attributes):
		return l.keys.OfAddress(ev.Client), nil
	}
	return limit.Key{}, key.ErrNoValue
}

// settleUnread decides on an event whose key or tier could not be read.
func (l *limiter) settleUnread(err error, mode Mode, d *Decision) preparation {
	switch {
	case errors.Is(err, ErrNotApplicable):
		return absent
	case errors.Is(err, key.ErrNoValue):
		d.Result = Exempt
	case errors.Is(err, ErrBodyTooLarge):
		d.object(ReasonBodyTooLarge, mode)
	case errors.Is(err, ErrRepeatedField):
		d.object(ReasonRepeatedField, mode)
	case errors.Is(err, ErrUnreadableBody):
		d.object(ReasonUnreadableBody, mode)
	case errors.Is(err, ErrNoClientHello):
		d.object(ReasonNoClientHello, mode)
	default:
		l.policy.fault(d, mode, err)
	}
	return settled
}

// watchKey warns, once, of a key that cannot be working as meant.
func (l *limiter) watchKey(unknown *Attribute, err error) {
	if unknown != nil {
		l.warnOfPlaceholder(unknown)
	}
	if l.sawKey.Load() {
		return
	}
	if err == nil {
		l.sawKey.Store(true)
	} else if errors.Is(err, key.ErrNoValue) && l.misses.Add(1) == missesBeforeWarning && !l.warnedOfKey.Swap(true) {
		l.policy.log.Warn("the key has been missing from every event so far: check its spelling; a key that authentication sets needs "+
			"the limiter after it inside `route`; Caddy drops request headers with '_' or '.' in the name",
			"key", l.keys.String(), "missing_key", cmp.Or(l.config.MissingKey, "client_ip"))
	}
}

func (l *limiter) warnOfPlaceholder(attribute *Attribute) {
	// Caddy knows these only once someone has signed in, so an anonymous
	// request says nothing about the spelling.
	if strings.HasPrefix(attribute.Name, "http.auth.user.") {
		return
	}
	if !l.warnedOfKey.Load() && !l.warnedOfKey.Swap(true) {
		l.policy.log.Warn("Caddy does not know this placeholder here, so it counts as missing: check its spelling, and that whatever sets it runs first",
			"placeholder", attribute.String())
	}
}

var verdictReasons = [...]Reason{
	limit.OverRate:        ReasonRateLimit,
	limit.OverConcurrency: ReasonConcurrency,
	limit.Banned:          ReasonBanned,
	limit.NoRoom:          ReasonTableFull,
	limit.StoreDown:       ReasonStoreDown,
}

// conclude turns a charge that was taken, or peeked at, into the decision.
func (l *limiter) conclude(charge *limit.Charge, d *Decision) {
	if charge.FailedOpen {
		d.Result, d.Reason = FailOpen, ReasonStoreDown
		return
	}
	if charge.Verdict != limit.StoreDown && !charge.Unjudged {
		d.Quota = Quota{charge.Quota.Events, charge.Quota.Window, charge.Remaining, charge.Reset}
	}
	if charge.Verdict != limit.Within {
		mode := ModeEnforce
		if charge.Shadow {
			mode = ModeLogOnly
		}
		d.object(verdictReasons[charge.Verdict], mode)
		d.Wait = charge.Wait
	}
	if charge.Full && (d.Refused || !d.Objected()) {
		d.Result = Full
	}
}

// report tells the operator what a charge that was taken has shown.
func (l *limiter) report(ev *Event, charge *limit.Charge, d *Decision) {
	if charge.Crossed {
		l.reportCrossing(ev, charge, d)
	}
	if charge.Full || charge.StoreFull {
		l.noteFull(ev.Time, charge)
	}
}

func (l *limiter) sweep(now int64) {
	for _, core := range l.cores() {
		core.Buckets.Sweep(now)
	}
}

func (l *limiter) upkeep(now int64) {
	for _, core := range l.cores() {
		core.Buckets.FollowWall(clock.Skew())
	}
	l.sweep(now)
	if l.wait != nil {
		l.wait.Room.CatchUp(now)
	}
	if l.bans != nil {
		l.bans.Upkeep(now)
	}
	l.reportOmittedCrossings(now)
}

// SendsQuota reports whether the policy is configured with policy_headers.
func (p *Policy) SendsQuota() bool { return p.limiter != nil && p.limiter.config.sendsQuota() }

// QuotaHeaders is the style in which a limiter tells clients their quota.
// A limiter that only logs stays out of sight.
func (p *Policy) QuotaHeaders() HeaderStyle {
	if !p.SendsQuota() || p.tuning.Load().mode != ModeEnforce {
		return HeadersNone
	}
	return p.limiter.config.PolicyHeaders
}
