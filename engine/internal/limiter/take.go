package limiter

import (
	"cmp"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/passes"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
	"github.com/caddyguard/caddy-guard/engine/internal/waiting"
)

// Each connection has a stack of its own, which is seldom in cache. So the common
// path keeps its frames small, and what options need is in functions apart.

// Group is the limiters of one directive, which are charged all or nothing.
type Group struct {
	Limiters []*Limiter
	// Price is what the directive wrote beside the limiters' names.
	Price Price
	// Remembers is set if the events are kept for a live replay.
	Remembers bool
	// Record counts a decision that was Pending, once it is known.
	Record func(verdict.Event, verdict.Decision)
}

// step is what one limiter has found out about an event, beside its decision.
type step struct {
	limiter *Limiter
	// charge is the index of its charge, or -1 if it was decided without one.
	charge int
	signs  browser.Signs
	// firstHalf keeps the event to the first half of the quota, and blameless means that it can earn no ban.
	firstHalf, blameless bool
	trust                trust
	// ownQuota takes the place of the base rate, as a tier does, if hasOwnQuota is set.
	hasOwnQuota bool
	ownQuota    limit.Quota
	// slots caps the key's events in flight, unless it is zero.
	slots int64
	// leave lets the event by a limiter that challenges.
	leave passes.Leave
	// value is what the option `distinct` has read.
	value limit.Key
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
func (l *Limiter) prepare(ev *verdict.Event, terms *Terms, cost int64, dryRun bool, s *step, d *verdict.Decision, charge *limit.Charge) preparation {
	l.saved.Restore()
	overrides := l.Overrides()
	if l.Exempt.Admits(ev) || overrides.ExemptsAddress(ev.Client) {
		d.Result = verdict.Exempt
		return settled
	}
	bucket, err := l.readKey(ev, dryRun)
	if err != nil {
		return l.settleUnread(err, terms.Mode, d)
	}
	return l.prepareFor(ev, bucket, terms, overrides, cost, dryRun, s, d, charge)
}

// prepareFor is prepare for an event whose bucket is known.
func (l *Limiter) prepareFor(
	ev *verdict.Event, bucket limit.Key, terms *Terms, overrides *control.InForce, cost int64, dryRun bool, s *step, d *verdict.Decision, charge *limit.Charge,
) preparation {
	quota := terms.Quota
	s.slots = l.Concurrent
	if l.TierBy != nil || l.RateFrom != nil || overrides != nil {
		if err := l.readPlan(ev, bucket, overrides, dryRun, s); err != nil {
			return l.settleUnread(err, terms.Mode, d)
		} else if s.hasOwnQuota {
			quota = s.ownQuota
		}
		quota.Events += overrides.Granted(bucket, quota.Window, ev.Time)
	}
	d.Bucket, d.Keyed = bucket, true
	if overrides.ExemptsKey(bucket) {
		d.Result = verdict.Exempt
		return settled
	}
	limited := quota.Window != 0 || s.slots != 0
	if !limited && l.Calendar == nil {
		return settled
	}
	// A limiter that only logs stays out of sight.
	if terms.Mode == api.ModeEnforce {
		d.Headers = l.Headers
	}
	charge.Limiter, charge.Key, charge.Quota = l.main, bucket, quota
	charge.Cost, charge.Shadow = cmp.Or(cost, l.cost), terms.Mode == api.ModeLogOnly
	if l.trusted != nil {
		l.setApartIfTrusted(ev, s, d, charge)
	}
	if l.readsSigns && quota.Window != 0 {
		if next := l.blame(ev, terms.Mode, dryRun, s, d, charge); next != toCharge {
			return next
		}
	}
	if s.slots != l.Concurrent || quota.Window == 0 && l.Calendar != nil {
		l.fitToPlan(s, charge)
	}
	if l.Distinct != nil && charge.Quota.Window != 0 {
		if err := l.readValue(ev, dryRun, s, charge); err != nil {
			return l.settleUnread(err, terms.Mode, d)
		}
	}
	if l.load != nil && limited {
		return l.divert(ev, terms.Mode, dryRun, s, d, charge)
	}
	return toCharge
}

// Take puts an event to the group, and appends the decisions to buffer[:0]. A non-nil
// Hold must be released when the event ends. If Take panics, it has kept no slot.
func (g *Group) Take(ev *verdict.Event, buffer []verdict.Decision) (verdict.Decisions, *Hold) {
	if len(g.Limiters) > 1 || g.Limiters[0].Keys.MayRepeat() {
		return g.takeSeveral(ev, buffer)
	}
	var steps [1]step
	var charges [1]limit.Charge
	return g.take(ev, nil, buffer, steps[:0], charges[:0], false)
}

func (g Group) takeSeveral(ev *verdict.Event, buffer []verdict.Decision) (decisions verdict.Decisions, hold *Hold) {
	var steps [verdict.UsualDecisions]step
	var charges [verdict.UsualDecisions]limit.Charge
	from := ev.Attributes
	each, readings := g.EachKey(ev.Client, from)
	if each != nil {
		g.Limiters = each
	}
	// A client that one limiter refuses is not asked for the body that another reads.
	if len(g.Limiters) > 1 && slices.ContainsFunc(g.Limiters, (*Limiter).mayWait) {
		decisions, _ = g.take(ev, readings, buffer, steps[:0], charges[:0], true)
	}
	if decisions.Refusal() == nil {
		decisions, hold = g.take(ev, readings, buffer, steps[:0], charges[:0], false)
	}
	if ev.Attributes = from; each != nil {
		decisions = keepGravest(decisions)
	}
	return decisions, hold
}

// take decides the group. If early, it leaves out the limiters that would wait, and
// has an effect only if the others refuse. readings may be nil.
func (g *Group) take(
	ev *verdict.Event, readings []key.Attributes, decisions verdict.Decisions, steps []step, charges []limit.Charge, early bool,
) (verdict.Decisions, *Hold) {
	arrived, plain := ev.Time, !early
	decisions = decisions[:0]
	for i, l := range g.Limiters {
		terms := l.terms.Load()
		if terms.Mode == api.ModeOff || early && (l.mayWait() || l.turn != nil) {
			continue
		}
		if readings != nil {
			ev.Attributes = readings[i]
		}
		decisions, steps, charges = verdict.Extend(decisions), verdict.Extend(steps), verdict.Extend(charges)
		last, lastCharge := len(decisions)-1, len(charges)-1
		d, s, charge := &decisions[last], &steps[last], &charges[lastCharge]
		d.Policy, s.limiter, s.charge = l.Policy, l, -1
		next := l.prepare(ev, terms, g.Price.upFront(), early, s, d, charge)
		if next == trapped {
			l.offend(ev.Time, l.suspect(ev, s, charge), charge, d)
		}
		switch {
		// Early on, a quota that looks spent may be only reserved.
		case next == absent, next == toCharge && early && l.outcomes != nil:
			decisions, steps = decisions[:last], steps[:last]
		case next == toCharge:
			if l.costs != nil {
				l.reserveTokens(g.Price, charge)
			}
			s.charge, plain = lastCharge, plain && !s.firstHalf && l.isPlain()
			continue
		case d.Refused:
			// It was refused without a charge, so no limiter gets to judge or spend.
			decisions[0], steps[0] = *d, *s
			return decisions[:1], g.keepRecords(ev, arrived, decisions[:1], steps[:1], nil)
		}
		charges = charges[:lastCharge]
	}
	var hold *Hold
	if !plain {
		var decided bool
		hold, decided = taking{g, ev, decisions, steps, charges}.withOptions(early)
		if !decided {
			return decisions[:0], nil
		}
	} else if len(charges) > 0 {
		limit.Take(ev.Time, charges)
		for i := range steps {
			if s := &steps[i]; s.charge >= 0 {
				s.limiter.decide(ev, s, &charges[s.charge], &decisions[i])
			}
		}
	}
	return decisions, g.keepRecords(ev, arrived, decisions, steps, hold)
}

// keepRecords bills a decided event and remembers it for a replay. Either may give it a hold.
func (g *Group) keepRecords(ev *verdict.Event, arrived int64, decisions verdict.Decisions, steps []step, hold *Hold) *Hold {
	for i := range steps {
		if steps[i].limiter.book != nil {
			hold = g.bill(ev, decisions, steps, hold)
			break
		}
	}
	return g.remember(ev, arrived, decisions, steps, hold)
}

// isPlain reports a limiter whose charges neither wait nor leave anything to do.
func (l *Limiter) isPlain() bool {
	return l.Counted == nil && l.trusted == nil && l.Distinct == nil && l.turn == nil && l.costs == nil && l.Concurrent == 0
}

// taking is an event whose charges are prepared. steps has one for each decision.
type taking struct {
	group     *Group
	ev        *verdict.Event
	decisions verdict.Decisions
	steps     []step
	charges   []limit.Charge
}

// reservation is what an event has done for one of its charges before taking it.
type reservation struct {
	// claim has made the event's value of `distinct` known.
	claim limit.Charge
	// outcome is the event's place among those that may yet give quota back.
	outcome waiting.Outcome
}

// withOptions takes charges that may wait or leave something to do. It reports false
// if there is no decision: the client has left, or an early look refuses nothing.
func (t taking) withOptions(early bool) (hold *Hold, decided bool) {
	var buffer [1]reservation
	reserved := slices.Grow(buffer[:0], len(t.charges))[:len(t.charges)]
	// Whatever the hold has not taken over ends here, after a panic too.
	defer func() {
		for i := range reserved {
			reserved[i].outcome.Settle(t.ev.Time, false)
			if !t.charges[i].Spent {
				limit.Refund(t.ev.Time, &reserved[i].claim)
			}
			if !decided {
				limit.Release(&t.charges[i])
			}
		}
	}()
	if early && !limit.TakeIfRefused(t.ev.Time, t.charges) {
		return nil, false
	}
	if !early {
		t.reserve(reserved)
		if left := t.awaitRoom(reserved); left {
			return nil, false
		}
	}
	for i := range t.steps {
		s, d := &t.steps[i], &t.decisions[i]
		if s.charge < 0 {
			continue
		}
		// An event that reserved nothing must not put off its own ban.
		if !t.charges[s.charge].Spent {
			reserved[s.charge].outcome.Settle(t.ev.Time, false)
		}
		s.limiter.decide(t.ev, s, &t.charges[s.charge], d)
		hold = t.keep(hold, s, &reserved[s.charge])
	}
	return hold, true
}

func (t taking) reserve(reserved []reservation) {
	for _, s := range t.steps {
		if s.charge < 0 {
			continue
		}
		l, charge := s.limiter, &t.charges[s.charge]
		if l.Distinct != nil && charge.Limiter.Spending == limit.OnAdmission {
			reserved[s.charge].claim = l.Distinct.Claim(t.ev.Time, charge, s.value)
		}
		if l.outcomes != nil {
			reserved[s.charge].outcome = l.outcomes.Enter(charge.Key)
		}
	}
}

// decide turns a charge that was taken into the decision, with any ban that it earns.
func (l *Limiter) decide(ev *verdict.Event, s *step, charge *limit.Charge, d *verdict.Decision) {
	l.conclude(charge, d)
	if l.load != nil {
		l.afterChallenge(ev, s, charge, d)
	}
	if charge.Verdict == limit.OverRate && l.bans != nil {
		l.offend(ev.Time, l.suspect(ev, s, charge), charge, d)
	}
	if charge.Verdict != limit.Within || charge.Crossed || charge.Full || charge.StoreFull {
		l.report(ev, charge, d)
	}
}

var verdictReasons = [...]verdict.Reason{
	limit.OverRate:        verdict.ReasonRateLimit,
	limit.OverConcurrency: verdict.ReasonConcurrency,
	limit.Banned:          verdict.ReasonBanned,
	limit.NoRoom:          verdict.ReasonTableFull,
	limit.StoreDown:       verdict.ReasonStoreDown,
}

// conclude turns a charge that was taken, or peeked at, into the decision.
func (l *Limiter) conclude(charge *limit.Charge, d *verdict.Decision) {
	d.Pending = charge.Receipt.Pending
	if charge.Quota.Window != 0 {
		d.Cost, d.Charging = charge.Cost, l.charging
	}
	if charge.FailedOpen {
		d.Result, d.Reason = verdict.FailOpen, verdict.ReasonStoreDown
		return
	}
	if charge.Verdict != limit.StoreDown && !charge.Unjudged {
		d.Used = usedBy(charge)
		if charge.Quota.Events != limit.Unlimited {
			d.Quota = verdict.Quota{Limit: charge.Quota.Events, Window: charge.Quota.Window, Remaining: charge.Remaining, Reset: charge.Reset}
		}
	}
	if charge.Verdict != limit.Within {
		mode := api.ModeEnforce
		if charge.Shadow {
			mode = api.ModeLogOnly
		}
		d.Object(verdictReasons[charge.Verdict], mode)
		d.Wait = charge.Wait
	}
	if charge.Full && (d.Refused || !d.Objected()) {
		d.Result = verdict.Full
	}
}

// TakeAlone decides for a limiter that is part of another kind of policy, and so has no
// option but its rate. With dryRun it spends nothing.
func (l *Limiter) TakeAlone(ev *verdict.Event, terms *Terms, dryRun bool, d *verdict.Decision) {
	var s step
	var charges [1]limit.Charge
	switch charge := &charges[0]; {
	case l.prepare(ev, terms, 0, dryRun, &s, d, charge) != toCharge:
	case dryRun:
		_ = limit.Peek(ev.Time, charge) // the verdict is then that of on_store_error
		l.conclude(charge, d)
		if d.Objected() {
			s.leave.Answer(d, terms.Mode)
		}
	default:
		limit.Take(ev.Time, charges[:])
		l.decide(ev, &s, charge, d)
	}
}

// Peek is all that a directive with `peek` does with a limiter. The decision has only
// a quota, which is empty for a client without a limit.
func (l *Limiter) Peek(ev *verdict.Event) verdict.Decision {
	full, terms := verdict.Decision{Policy: l.Policy}, l.terms.Load()
	var charge limit.Charge
	if terms.Mode != api.ModeOff && l.prepare(ev, terms, 1, true, new(step), &full, &charge) == toCharge && charge.Quota.Window != 0 {
		// Only the rate is asked about, and prepare has seen to a ban.
		if charge.Limiter.BucketSpace == l.main.BucketSpace {
			charge.Limiter = l.rateOnly
		}
		_ = limit.Peek(ev.Time, &charge) // the verdict is then that of on_store_error
		l.conclude(&charge, &full)
	}
	d := verdict.Decision{Policy: l.Policy, Result: verdict.Exempt, Quota: full.Quota, Headers: full.Headers, Used: full.Used, Charging: full.Charging}
	if d.Quota.Window == 0 && full.Reason != verdict.ReasonNone {
		d.Result = verdict.FailOpen
	}
	return d
}
