package engine

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/replay"
	"github.com/caddyguard/caddy-guard/engine/internal/waiting"
)

// Hold is what an admitted event keeps until it ends: concurrency slots, and
// charges that depend on the response's status. A transport calls [Hold.Settle] or
// [Hold.SettleAbandoned] when it has a status, and [Hold.Release] when the event is over.
// Most events keep nothing and get a nil Hold, on which every method is safe.
//
// A connection can outlast many reloads, so a hold that awaits no status refers
// to its slots alone, and keeps no config alive. It is for one goroutine at a time.
type Hold struct {
	client  netip.Addr
	charges []heldCharge
	// following tells the logs of recent requests how this one ends.
	following replay.Following
	metered   []meteredCharge
}

type heldCharge struct {
	limit.Charge
	policy string
	// awaiting is the limiter that counts by status, until the status is known.
	awaiting *limiter
	refunded bool
	// spentLate means that Remaining and Reset are those of after the status.
	spentLate bool

	// forgivesMissing means that the statuses 404 and 410 do not count for this event.
	forgivesMissing bool
	// offence is the ban that the event could earn once its status is known, and
	// outcome its place among the events that may yet give quota back.
	offence    *bans.Offence
	outcome    waiting.Outcome
	reservedAt int64
	// value is that of the option `distinct`, and claim what has made it known.
	value limit.Key
	claim limit.Charge
}

func (h *Hold) add(l *limiter, charge *limit.Charge, awaits bool) {
	held := heldCharge{Charge: *charge, policy: l.policy.name, awaiting: l}
	if !awaits {
		held.keepOnlySlot()
	}
	h.charges = append(h.charges, held)
}

// follow keeps what `ban` and `distinct` need of the event whose charge was added
// last. It reads the request now, before a handler can rewrite it.
func (h *Hold) follow(ev *Event, d *Decision, claim limit.Charge, outcome waiting.Outcome) {
	held := &h.charges[len(h.charges)-1]
	held.value, held.claim, held.offence = d.value, claim, held.awaiting.bans.offence(ev, d, &held.Charge)
	held.outcome, held.reservedAt, held.forgivesMissing = outcome, ev.Time, held.awaiting.forgivesMissing(ev)
}

func (c *heldCharge) keepOnlySlot() {
	c.Limiter, c.awaiting, c.offence, c.claim = c.awaiting.slotsOnly, nil, nil, limit.Charge{}
}

// AwaitsStatus reports whether [Hold.Settle] has anything to do.
func (h *Hold) AwaitsStatus() bool {
	return h != nil && (h.following.AwaitsStatus() || slices.ContainsFunc(h.charges, func(c heldCharge) bool { return c.awaiting != nil }))
}

// statusClientLeft is what Caddy makes of a request that its client gave up.
const statusClientLeft = 499

// Settle counts the event in the limiters that count this status, and refunds what
// the others reserved. No limiter counts the status 0. Only the first call has an
// effect; without one, reservations stay spent.
func (h *Hold) Settle(status int, now int64) { h.settle(status, now, true) }

// SettleAbandoned is [Hold.Settle] for a client that has left. A guess may have
// been made all the same, so reservations stay spent. Other limiters count the
// status unless the leaving may have caused it: a client that only closed its own
// side still reads the answer.
func (h *Hold) SettleAbandoned(status int, now int64) {
	if status == statusClientLeft || status >= http.StatusInternalServerError {
		status = 0
	}
	h.settle(status, now, false)
}

func (h *Hold) settle(status int, now int64, refund bool) {
	if h == nil {
		return
	}
	h.following.Answered(now, status, !refund)
	for i := range h.charges {
		held := &h.charges[i]
		if held.awaiting == nil {
			continue
		}
		forgiven := held.forgivesMissing && (status == http.StatusNotFound || status == http.StatusGone)
		switch counts := held.awaiting.counted.Has(status) && !forgiven; {
		case counts && !held.Spent:
			held.spendLate(&Event{Client: h.client, Time: now})
		case !counts && held.Spent && refund:
			limit.Refund(now, &held.Charge)
			limit.Refund(now, &held.claim)
			held.refunded = true
		}
		held.outcome.Settle(now, held.refunded)
		if held.refunded && held.offence != nil {
			held.awaiting.bans.Excuse(now, held.reservedAt, &held.offence.Ban)
		}
		held.keepOnlySlot()
	}
}

// spendLate counts an event that reserved nothing. Its decision has been recorded,
// so only a ban, a crossing or a full table is news.
func (c *heldCharge) spendLate(ev *Event) {
	l := c.awaiting
	d := Decision{Policy: l.policy, key: c.Key, keyed: true}
	defer func() {
		if cause := recover(); cause != nil {
			l.policy.fault(&d, ModeEnforce, fmt.Errorf("panic: %v", cause))
		}
	}()
	if l.distinct != nil {
		if l.distinct.Claim(ev.Time, &c.Charge, c.value); c.Cost == 0 {
			return
		}
	}
	spent := limit.Spend(ev.Time, &c.Charge)
	if l.conclude(&spent, &d); spent.Verdict == limit.OverRate {
		l.bans.offend(ev.Time, c.offence, &spent, &d)
	}
	l.report(ev, &spent, &d)
	if spent.Spent {
		c.Remaining, c.Reset, c.spentLate = spent.Remaining, spent.Reset, true
	}
}

// UpdateQuota shows in one of the event's decisions what settling has changed.
func (h *Hold) UpdateQuota(d *Decision) {
	if h == nil {
		return
	}
	d.Quota.Remaining += h.Refunded(d.Policy)
	for i := range h.charges {
		if held := &h.charges[i]; held.policy == d.Policy.name && held.spentLate {
			d.Quota.Remaining, d.Quota.Reset = held.Remaining, held.Reset
		}
	}
	for i := range h.metered {
		if m := &h.metered[i]; m.corrected && m.limiter.policy.name == d.Policy.name {
			d.Quota.Remaining = m.Remaining
		}
	}
}

// Refunded is what [Hold.Settle] added to the remaining quota of a policy.
func (h *Hold) Refunded(p *Policy) int64 {
	if h == nil {
		return 0
	}
	for i := range h.charges {
		// A key that was counted though over may have nothing left even now.
		if held := &h.charges[i]; held.policy == p.name && held.refunded && held.Verdict == limit.Within {
			return held.Cost
		}
	}
	return 0
}

// Release frees the event's slots. A second call has no effect.
func (h *Hold) Release() {
	if h == nil {
		return
	}
	h.following.Ended()
	for i := range h.charges {
		limit.Release(&h.charges[i].Charge)
		if held := &h.charges[i]; held.awaiting != nil {
			held.outcome.Settle(Now(), false)
		}
	}
}
