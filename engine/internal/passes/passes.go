// Package passes applies a config's challenge to events: it finds a request's pass, holds
// passes to their rates, and lets in what cannot carry one. Package challenge has the puzzles.
package passes

import (
	"cmp"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/challenge"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

const (
	// mostCounted is how many passes, or addresses, a node counts the requests of in each table.
	mostCounted = 100_000
	// passesPerAddress is how many times the rate all the passes from one address get together.
	passesPerAddress = 10
	// slowCost gives a pass that was waited for a tenth of the rate.
	slowCost = 10
	// vouchedFor is the period of the browsers that are known to have a pass.
	vouchedFor = 6 * time.Hour
)

// Desk serves all the policies of one config.
type Desk struct {
	challenge.Challenger
	// Rate is the limit for each pass.
	Rate setting.Rate
	// The fields below are set once a policy can ask for a pass. counts are by pass, and
	// ceilings by the address that earned it. guests and passless are by address, for [Leave].
	counts, ceilings, guests, passless *limit.Limiter
	// vouched have shown a pass under a doubtful ban. Such a ban can hold on every host,
	// and a host that serves only assets or an API has no page on which to earn a pass.
	// callers have shown one in a call from another origin, whose preflight cannot.
	vouched, callers *challenge.Browsers
}

// IsOpen reports whether any policy can ask for a pass.
func (k *Desk) IsOpen() bool { return k.counts != nil }

// Open acquires what only a config that can ask for a pass needs. fleet may be nil.
func (k *Desk) Open(leases *pool.Leases, fleet limit.Store) {
	k.vouched, k.callers = pool.Zero[challenge.Browsers](leases, "vouched", ""), pool.Zero[challenge.Browsers](leases, "callers", "")
	table := func(name string, store limit.Store) *limit.Limiter {
		space := name + " " + k.Rate.String()
		buckets := pool.Memory(leases, "buckets", space, func() *limit.Buckets { return limit.NewBuckets(limit.TokenBucket, mostCounted) })
		// A full table must neither refuse a new key nor leave it uncounted.
		return &limit.Limiter{Buckets: buckets, BucketSpace: space, WhenFull: limit.Evict, Store: store, OnStoreError: limit.FailLocal}
	}
	k.counts, k.ceilings = table("passes", fleet), table("earners of passes", fleet)
	// A flood without passes must not become a flood of round trips.
	k.guests, k.passless = table("guests of a challenge", nil), table("requests without cookies", nil)
}

// Sweep reclaims the counts of passes that have gone quiet.
func (k *Desk) Sweep(now int64) {
	if !k.IsOpen() {
		return
	}
	for _, table := range [...]*limit.Limiter{k.counts, k.ceilings, k.guests, k.passless} {
		table.Buckets.Sweep(now)
	}
}

func (k *Desk) quota() limit.Quota { return limit.Quota{Events: k.Rate.Events, Window: k.Rate.Window} }

// isCounted reports whether a policy charges the event to the desk's counts. Those are shared
// with policies that enforce, so one that only logs leaves them alone.
func isCounted(ev *verdict.Event, mode api.Mode, overrides *control.InForce) bool {
	return !ev.PassCounted && mode == api.ModeEnforce && !overrides.ExemptsAddress(ev.Client)
}

// take charges an event, and returns the charge that refuses it for longest, or nil.
func take(ev *verdict.Event, dryRun bool, charges []limit.Charge) (refusing *limit.Charge) {
	if !dryRun {
		ev.PassCounted = limit.Take(ev.Time, charges)
	}
	for i := range charges {
		if dryRun {
			_ = limit.Peek(ev.Time, &charges[i]) // memory answers when the store does not
		}
		if c := &charges[i]; c.Verdict != limit.Within && (refusing == nil || c.Wait > refusing.Wait) {
			refusing = c
		}
	}
	return refusing
}

// JudgeHolder decides on an event that has a valid pass, and reports whether it has.
// overrides are those of the policy that asks.
func (k *Desk) JudgeHolder(ev *verdict.Event, mode api.Mode, dryRun bool, overrides *control.InForce, d *verdict.Decision) bool {
	pass, ok := k.Pass(ev.Time, ev.Client, ev.Attributes)
	if !ok {
		return false
	}
	if !isCounted(ev, mode, overrides) {
		d.Result, d.Refused, d.Keyed = verdict.Passed, false, false
		return true
	}
	cost, ceiling := int64(1), k.quota()
	if pass.Slow {
		cost = min(slowCost, k.Rate.Events)
	}
	ceiling.Events = min(passesPerAddress*ceiling.Events, limit.MaxEvents)
	charges := [...]limit.Charge{
		{Limiter: k.counts, Key: pass.Key(), Quota: k.quota(), Cost: cost},
		{Limiter: k.ceilings, Key: pass.EarnerKey(), Quota: ceiling, Cost: cost},
	}
	refusing := take(ev, dryRun, charges[:])
	// A visitor who has moved on need not suffer for the neighbours of before, and earns a pass here.
	if refusing != nil && charges[0].Verdict == limit.Within && !k.EarnedAt(&pass, ev.Client) {
		return false
	}
	d.Result, d.Refused, d.Keyed = verdict.Passed, false, false
	shown := cmp.Or(refusing, &charges[0])
	d.Quota = verdict.Quota{Limit: shown.Quota.Events / cost, Window: k.Rate.Window, Remaining: shown.Remaining / cost, Reset: shown.Reset}
	if refusing != nil {
		d.Object(verdict.ReasonPassRate, mode)
		d.Wait = refusing.Wait
	} else if !dryRun && !pass.Slow && browser.CallsAcrossOrigins(ev.Attributes) {
		k.callers.Meet(ev.Time, callerFor, ev.Client, ev.Attributes, true)
	}
	return true
}

// Lift withdraws a policy's challenge from an event that has a pass, or cannot carry one.
func (k *Desk) Lift(ev *verdict.Event, mode api.Mode, dryRun bool, overrides *control.InForce, d *verdict.Decision) {
	if !k.JudgeHolder(ev, mode, dryRun, overrides, d) {
		k.LeaveFor(ev, mode, dryRun, overrides, nil).Answer(d, mode)
	}
}

// Vouches reports whether the event's browser has shown a pass, now or lately.
func (k *Desk) Vouches(ev *verdict.Event) bool {
	_, hasPass := k.Pass(ev.Time, ev.Client, ev.Attributes)
	return k.vouched.Meet(ev.Time, vouchedFor, ev.Client, ev.Attributes, hasPass)
}

// Doubts reports whether a doubtful ban that holds everywhere turns the event away. The calls
// of an app to its API are left alone, since the app may be on a site that shows no puzzle.
func (k *Desk) Doubts(ev *verdict.Event) bool {
	signs := browser.SignsOf(ev.Attributes)
	return signs.Has(browser.Induced) && !signs.Has(browser.Consented) && !browser.IsPreflight(ev.Attributes) && !k.Vouches(ev)
}

// Explain adds to a policy's verdict what the challenge makes of it.
func (k *Desk) Explain(d *verdict.Decision, v *api.Verdict) {
	var note string
	switch {
	case d.Errand != browser.NoErrand:
		v.Rule, v.File, v.Line = "a request that cannot carry a pass", "", 0
	case d.Result == verdict.Passed || d.Reason == verdict.ReasonPassRate:
		v.Rule, v.File, v.Line = "a pass, at "+k.Rate.String(), "", 0
	case d.Result == verdict.WouldBlock && d.Challengeable():
		note = "in the mode enforce it would get a challenge"
	case d.Reason == verdict.ReasonUnderLoad:
		note = "the limit was exceeded within the last minute, so a browser without a pass gets a challenge"
	case d.Challengeable():
		note = "a browser gets a challenge, and is served with a pass"
	}
	v.Note = cmp.Or(v.Note, note)
}
