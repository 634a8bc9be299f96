// Package passes applies a config's challenge to events: it issues the page, finds a
// request's pass, and holds each pass to its rate. Package challenge has the puzzles.
package passes

import (
	"cmp"
	"net/netip"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/challenge"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// mostCounted is how many passes a node counts the requests of.
const mostCounted = 100_000

// Desk serves all the policies of one config.
type Desk struct {
	challenge.Challenger
	// Rate is the limit for each pass.
	Rate setting.Rate
	// counts and vouched are set once a policy can ask for a pass.
	counts  *limit.Limiter
	vouched *challenge.Vouched
}

// IsOpen reports whether any policy can ask for a pass.
func (k *Desk) IsOpen() bool { return k.counts != nil }

// Open acquires what only a config that can ask for a pass needs. fleet may be nil.
func (k *Desk) Open(leases *pool.Leases, fleet limit.Store) {
	if k.Page == nil {
		k.Page = challenge.BuiltInPage(k.Difficulty, k.Lifetime)
	}
	k.vouched = pool.Zero[challenge.Vouched](leases, "vouched", "")
	space := "passes " + k.Rate.String()
	buckets := pool.Memory(leases, "buckets", space, func() *limit.Buckets { return limit.NewBuckets(limit.TokenBucket, mostCounted) })
	// A full table must neither refuse a new pass nor leave it uncounted.
	k.counts = &limit.Limiter{Buckets: buckets, BucketSpace: space, WhenFull: limit.Evict, Store: fleet, OnStoreError: limit.FailLocal}
}

// Sweep reclaims the counts of passes that have gone quiet.
func (k *Desk) Sweep(now int64) {
	if k.IsOpen() {
		k.counts.Buckets.Sweep(now)
	}
}

// PageFor is [verdict.Author.Page].
func (k *Desk) PageFor(now int64, client netip.Addr, request key.Attributes) verdict.ChallengePage {
	return verdict.ChallengePage{HTML: [3][]byte{k.Page.Before, []byte(k.Puzzle(now, client, request)), k.Page.After}, ContentSecurityPolicy: k.Page.Policy}
}

// JudgeHolder decides on an event that has a valid pass, and reports whether it has.
// overrides are those of the policy that asks.
func (k *Desk) JudgeHolder(ev *verdict.Event, mode api.Mode, dryRun bool, overrides *control.InForce, d *verdict.Decision) bool {
	pass, ok := k.Pass(ev.Time, ev.Client, ev.Attributes)
	if !ok {
		return false
	}
	d.Result, d.Refused, d.Keyed = verdict.Passed, false, false
	// The quota is shared with policies that enforce, so one that only logs leaves it alone.
	if ev.PassCounted || mode != api.ModeEnforce || overrides.ExemptsAddress(ev.Client) {
		return true
	}
	charges := [1]limit.Charge{{Limiter: k.counts, Key: pass, Quota: limit.Quota{Events: k.Rate.Events, Window: k.Rate.Window}, Cost: 1}}
	charge := &charges[0]
	if dryRun {
		_ = limit.Peek(ev.Time, charge) // memory answers when the store does not
	} else {
		limit.Take(ev.Time, charges[:])
		ev.PassCounted = true
	}
	d.Quota = verdict.Quota{Limit: k.Rate.Events, Window: k.Rate.Window, Remaining: charge.Remaining, Reset: charge.Reset}
	if charge.Verdict != limit.Within {
		d.Object(verdict.ReasonPassRate, mode)
		d.Wait = charge.Wait
	}
	return true
}

// Vouches reports whether the event's browser has shown a pass, now or lately.
func (k *Desk) Vouches(ev *verdict.Event) bool {
	_, hasPass := k.Pass(ev.Time, ev.Client, ev.Attributes)
	return k.vouched.Meet(ev.Time, ev.Client, ev.Attributes, hasPass)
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
