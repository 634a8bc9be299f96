package limiter

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/replay"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// StatusClientLeft is what Caddy makes of a request that its client gave up.
const StatusClientLeft = 499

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
	attempts  []attempt
	bills     []bill
}

type heldCharge struct {
	limit.Charge
	policy string
	// awaiting is the limiter that counts by status, until the status is known.
	awaiting *Limiter
	refunded bool
	// onlyCounts is set for the action "count".
	onlyCounts bool
	// waived means that the status has left the event without a cost.
	waived bool
	// spentLate means that Remaining and Reset are those of after the status.
	spentLate bool
	// forgivesMissing means that the statuses 404 and 410 do not count for this event.
	forgivesMissing bool
	// suspect is set if the event could earn a ban once its status is known.
	suspect bans.Suspect
	reservation
	reservedAt int64
	// value is that of the option `distinct`.
	value limit.Key
}

// keep adds to the event's hold whatever is left to do for one step. It reads the
// request now, before a handler can rewrite it.
func (t taking) keep(hold *Hold, s *step, reserved *reservation) *Hold {
	l, charge := s.limiter, &t.charges[s.charge]
	source := l.costSource(t.group.Price)
	metered := source != nil && (charge.Spent || l.Calendar != nil)
	awaits := l.Counted != nil && (charge.Spent || limit.Defers(t.charges, charge))
	maySucceed := l.heedsSuccess() && (awaits || charge.Spent)
	if !metered && !awaits && !maySucceed && !charge.Holding {
		return hold
	}
	if hold == nil {
		hold = &Hold{client: t.ev.Client}
	}
	if maySucceed {
		hold.attempts = append(hold.attempts, l.attemptOf(t.ev, s, charge))
	}
	if metered {
		hold.metered = append(hold.metered, meteredCharge{
			Charge: *charge, limiter: l, source: source, suspect: l.suspect(t.ev, s, charge), open: true,
			reserved: charge.Cost, estimate: cmp.Or(t.group.Price.estimate, l.Price.estimate),
		})
	}
	held := heldCharge{Charge: *charge, policy: l.Policy.Name(), awaiting: l, onlyCounts: l.Policy.MarksRequests()}
	if awaits {
		held.suspect, held.value, held.forgivesMissing = l.suspect(t.ev, s, charge), s.value, l.forgivesMissing(t.ev)
		held.reservation, held.reservedAt, *reserved = *reserved, t.ev.Time, reservation{}
	} else {
		held.keepOnlySlot()
	}
	if awaits || charge.Holding {
		hold.charges = append(hold.charges, held)
	}
	return hold
}

func (c *heldCharge) keepOnlySlot() {
	c.Limiter, c.awaiting, c.suspect, c.reservation = c.awaiting.slotsOnly, nil, bans.Suspect{}, reservation{}
}

// contain is deferred wherever a limiter works on an event that its gate has let go of.
func (l *Limiter) contain() {
	if cause := recover(); cause != nil {
		l.Policy.Fault(api.ModeEnforce, fmt.Errorf("panic: %v", cause))
	}
}

// CapsConcurrency reports whether the event has a slot that others can be refused for.
func (h *Hold) CapsConcurrency() bool {
	return h != nil && slices.ContainsFunc(h.charges, func(c heldCharge) bool { return c.Holding && !c.Shadow && !c.onlyCounts })
}

// AwaitsStatus reports whether [Hold.Settle] has anything to do.
func (h *Hold) AwaitsStatus() bool {
	return h != nil && (h.following.AwaitsStatus() || h.attempts != nil || h.bills != nil || slices.ContainsFunc(h.charges, func(c heldCharge) bool { return c.awaiting != nil }))
}

// Settle counts the event in the limiters that count this status, and refunds what
// the others reserved. No limiter counts the status 0. Only the first call has an
// effect; without one, reservations stay spent.
func (h *Hold) Settle(status int, now int64) { h.settle(status, now, true) }

// SettleAbandoned is [Hold.Settle] for a client that has left. A guess may have
// been made all the same, so reservations stay spent. Other limiters count the
// status unless the leaving may have caused it: a client that only closed its own
// side still reads the answer.
func (h *Hold) SettleAbandoned(status int, now int64) {
	if status == StatusClientLeft || status >= http.StatusInternalServerError {
		status = 0
	}
	h.settle(status, now, false)
}

func (h *Hold) settle(status int, now int64, refund bool) {
	if h == nil {
		return
	}
	h.following.Answered(now, status, !refund)
	h.settleBills(status, refund)
	for i := range h.metered {
		if m := &h.metered[i]; !m.statusKnown {
			m.statusKnown, m.open = true, m.open && (!refund || m.limiter.counts(status))
		}
	}
	for i := range h.charges {
		if held := &h.charges[i]; held.awaiting != nil {
			held.settle(&verdict.Event{Client: h.client, Time: now}, status, refund)
			held.outcome.Settle(now, held.refunded) // in case a fault came first
			held.keepOnlySlot()
		}
	}
	for i := 0; refund && i < len(h.attempts); i++ {
		h.attempts[i].settle(now, status)
	}
	h.attempts = nil
}

// counts reports whether `count_status` takes in a status. Where the answer has the
// cost, opening a WebSocket is a success like 200, or its session would be free.
func (l *Limiter) counts(status int) bool {
	return l.Counted == nil || l.Counted.Has(status) || status == http.StatusSwitchingProtocols && l.costs != nil && l.Counted.Has(http.StatusOK)
}

func (c *heldCharge) settle(ev *verdict.Event, status int, refund bool) {
	l := c.awaiting
	defer l.contain()
	forgiven := c.forgivesMissing && (status == http.StatusNotFound || status == http.StatusGone)
	counts := l.counts(status) && !forgiven
	c.waived = !counts && (refund || !c.Spent)
	switch {
	case counts && !c.Spent:
		c.spendLate(ev)
	case !counts && c.Spent && refund:
		limit.Refund(ev.Time, &c.Charge)
		limit.Refund(ev.Time, &c.claim)
		c.refunded = true
	}
	c.outcome.Settle(ev.Time, c.refunded)
	if c.refunded && c.suspect.IsKnown() {
		l.bans.Excuse(ev.Time, c.reservedAt, &l.bans.OffenceOf(&c.suspect).Ban)
	}
}

// spendLate counts an event that reserved nothing.
func (c *heldCharge) spendLate(ev *verdict.Event) {
	l := c.awaiting
	if l.Distinct != nil {
		l.Distinct.Claim(ev.Time, &c.Charge, c.value)
		if c.Cost == 0 {
			return
		}
	}
	spent := limit.Spend(ev.Time, &c.Charge)
	l.reportLate(ev, c.suspect, &spent)
	if spent.Spent {
		c.Remaining, c.Excess, c.Reset, c.spentLate = spent.Remaining, spent.Excess, spent.Reset, true
	}
}

// reportLate is for a charge that was spent after its event was served. The decision
// has been recorded, so only a ban, a crossing or a full table is news.
func (l *Limiter) reportLate(ev *verdict.Event, suspect bans.Suspect, spent *limit.Charge) {
	d := verdict.Decision{Policy: l.Policy, Bucket: spent.Key, Keyed: true}
	l.conclude(spent, &d)
	if spent.Verdict == limit.OverRate {
		l.offend(ev.Time, suspect, spent, &d)
	}
	l.report(ev, spent, &d)
}

// UpdateQuota shows in one of the event's decisions what settling has changed.
func (h *Hold) UpdateQuota(d *verdict.Decision) {
	if h == nil {
		return
	}
	// An event with several keys has several charges at one limiter, and shows one quota.
	if i := slices.IndexFunc(h.charges, func(c heldCharge) bool { return c.policy == d.Policy.Name() && c.Key == d.Bucket }); i >= 0 {
		// A key that was counted though over may have nothing left even after a refund.
		if held := &h.charges[i]; held.refunded && held.Verdict == limit.Within {
			d.Quota.Remaining += held.Cost
		} else if held.spentLate {
			d.Quota.Remaining, d.Quota.Reset = held.Remaining, held.Reset
		}
	}
	for i := range h.metered {
		if m := &h.metered[i]; m.corrected && m.limiter.Policy == d.Policy && m.Key == d.Bucket {
			d.Quota.Remaining = m.Remaining
		}
	}
}

// Settled returns the Cost and Used of one of the event's decisions, as settling has changed them so far.
func (h *Hold) Settled(d *verdict.Decision) (cost, used int64) {
	if h == nil {
		return d.Cost, d.Used
	}
	for i := range h.charges {
		switch held := &h.charges[i]; {
		case held.policy != d.Policy.Name() || held.Key != d.Bucket:
		case held.refunded:
			return 0, max(d.Used-d.Cost, 0)
		case held.waived:
			return 0, d.Used
		case held.spentLate:
			return held.Cost, usedBy(&held.Charge)
		}
	}
	for i := range h.metered {
		switch m := &h.metered[i]; {
		case !m.corrected || m.limiter.Policy != d.Policy || m.Key != d.Bucket:
		case m.Spent:
			return m.Cost, usedBy(&m.Charge)
		default:
			return m.Cost, d.Used
		}
	}
	return d.Cost, d.Used
}

// Release frees the event's slots. A second call has no effect.
func (h *Hold) Release() {
	if h == nil {
		return
	}
	h.following.Ended()
	for i := range h.bills {
		h.bills[i].close(h.bills[i].Cost)
	}
	for i := range h.charges {
		held := &h.charges[i]
		limit.Release(&held.Charge)
		if held.awaiting != nil {
			held.outcome.Settle(clock.Now(), false)
		}
	}
}
