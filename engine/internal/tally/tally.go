// Package tally counts what one policy has decided, for the metrics, `status` and `top`.
// Its size depends on the config alone, never on the traffic.
package tally

import (
	"net/netip"
	"sync/atomic"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/history"
	"github.com/caddyguard/caddy-guard/engine/internal/hitters"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// Tally is pooled under its policy's kind and name, so it keeps counting across reloads.
type Tally struct {
	decisions [verdict.PlaneCount][verdict.ScopeCount][verdict.ResultCount]atomic.Uint64
	// byReason has a result's counters from its first use, since most policies have few results.
	byReason [verdict.ResultCount]atomic.Pointer[[verdict.ReasonCount]atomic.Uint64]
	// fullRefused and fullServed split the result Full by what the client got.
	fullRefused, fullServed atomic.Uint64
	// since is when counting began.
	since   int64
	history history.History
	// hitters is made on the first objection.
	hitters atomic.Pointer[hitters.Summary]
}

// New returns a tally that begins now.
func New() *Tally { return &Tally{since: clock.Now()} }

// Add counts a decision, and returns how many of its result there have been at that kind of place.
func (t *Tally) Add(plane verdict.Plane, scope verdict.Scope, d *verdict.Decision) uint64 {
	if d.Reason != verdict.ReasonNone || d.Result == verdict.Full {
		t.addDetail(d)
	}
	return t.decisions[plane][scope][d.Result].Add(1)
}

func (t *Tally) addDetail(d *verdict.Decision) {
	if d.Result == verdict.Full && d.Refused {
		t.fullRefused.Add(1)
	} else if d.Result == verdict.Full {
		t.fullServed.Add(1)
	}
	if d.Reason == verdict.ReasonNone {
		return
	}
	counts := &t.byReason[d.Result]
	if counts.Load() == nil {
		counts.CompareAndSwap(nil, new([verdict.ReasonCount]atomic.Uint64))
	}
	counts.Load()[d.Reason].Add(1)
}

// AddHitter enters the client of an objection in the summary that `top` shows.
func (t *Tally) AddHitter(now int64, address netip.Addr, d *verdict.Decision) {
	k, prefixes := d.Bucket, d.Policy.Prefixes
	// Where all share one bucket, it is still of interest who they are.
	if !d.Keyed || k == key.Everyone {
		if !address.IsValid() {
			return
		}
		k = prefixes.OfAddress(address)
	}
	if t.hitters.Load() == nil {
		t.hitters.CompareAndSwap(nil, hitters.New())
	}
	t.hitters.Load().Add(hitters.Hit{Key: k, Address: address, Crawler: d.Crawler, Time: now, Bits: uint8(prefixes.BitsOf(k)), Reason: uint8(d.Reason), Refused: d.Refused})
}

// Hitters returns the clients that the policy objected to most, in any order.
func (t *Tally) Hitters() []hitters.Hitter { return t.hitters.Load().All() }

// At is the count of one result at one kind of place.
func (t *Tally) At(plane verdict.Plane, scope verdict.Scope, result verdict.Result) uint64 {
	return t.decisions[plane][scope][result].Load()
}

// Total is the count of these results, wherever the policy is attached.
func (t *Tally) Total(results ...verdict.Result) (count uint64) {
	for plane := range verdict.PlaneCount {
		for scope := range verdict.ScopeCount {
			for _, result := range results {
				count += t.At(plane, scope, result)
			}
		}
	}
	return count
}

// Decided is the count of all decisions.
func (t *Tally) Decided() (count uint64) {
	for result := range verdict.ResultCount {
		count += t.Total(result)
	}
	return count
}

// For is the count of one result for one reason.
func (t *Tally) For(result verdict.Result, reason verdict.Reason) uint64 {
	if counts := t.byReason[result].Load(); counts != nil {
		return counts[reason].Load()
	}
	return 0
}

func (t *Tally) reasons(results ...verdict.Result) map[string]uint64 {
	counts := map[string]uint64{}
	for _, result := range results {
		for reason := range verdict.ReasonCount {
			if count := t.For(result, reason); count > 0 {
				counts[reason.String()] += count
			}
		}
	}
	return counts
}

// outcomes are the running totals, in the order of the fields of [api.Counts].
func (t *Tally) outcomes() history.Counts {
	return history.Counts{
		t.Total(verdict.Allowed, verdict.Exempt) + t.fullServed.Load(),
		t.Total(verdict.WouldBlock, verdict.Counted),
		t.Total(verdict.Blocked) + t.fullRefused.Load(),
		t.Total(verdict.FailOpen),
		t.Total(verdict.Challenged),
		t.Total(verdict.Passed),
	}
}

// Upkeep samples the history, and lets old objections fade.
func (t *Tally) Upkeep(now int64) {
	t.history.Sample(now, t.outcomes)
	if summary := t.hitters.Load(); summary != nil {
		summary.Age(now)
	}
}

// Describe fills in the counts of a policy's state.
func (t *Tally) Describe(now int64, state *control.State) {
	t.history.Sample(now, t.outcomes)
	state.Since = t.since
	state.Refusals, state.WouldRefuse = t.reasons(verdict.Blocked, verdict.Full, verdict.Challenged), t.reasons(verdict.WouldBlock, verdict.Counted)
	state.Seconds, state.Minutes = t.history.Recent(now)
}
