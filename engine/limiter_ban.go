package engine

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

const (
	longestBan = Duration(365 * setting.Day)
	// Offences are remembered for longer where the next ban depends on them.
	forgetOneDuration, forgetSeveral = Duration(setting.Day), Duration(7 * setting.Day)
)

// isTrap reports the rate 0/s, which the first event is over.
func (c RateLimit) isTrap() bool { return c.Rate.Window != 0 && c.Rate.Events == 0 }

func (c RateLimit) banDurations() []Duration { return append([]Duration{c.Ban}, c.LaterBans...) }

// banRule spells the option `ban` as a Caddyfile does.
func (c RateLimit) banRule() string {
	words := []string{"ban"}
	for _, d := range c.banDurations() {
		words = append(words, d.String())
	}
	if c.BanEverywhere {
		words = append(words, "everywhere")
	}
	return strings.Join(words, " ")
}

func (c RateLimit) checkBan(keys *key.Spec) error {
	if c.Ban == 0 {
		switch {
		case c.Forget != 0:
			return optionError("forget", "it says how long a ban is remembered, and there is none: add `ban <duration>...`, or remove it")
		case len(c.LaterBans) > 0 || c.BanEverywhere:
			return optionError("ban", "the first ban has no duration: give one such as 1h")
		}
		return nil
	}
	for _, d := range c.banDurations() {
		if err := between("ban", cmp.Or(d, Off), Duration(time.Second), longestBan); err != nil {
			return err
		}
	}
	switch {
	case c.BanEverywhere && !slices.ContainsFunc(keys.Parts, func(part []Attribute) bool { return part[0].Kind == AttributeClientIP }):
		return optionError("ban", "everywhere bans the client's address, so the key must always have it: "+
			"add client_ip to the key as an attribute of its own, or remove everywhere")
	case c.isTrap() && (len(c.CountStatus) > 0 || c.Distinct != "" || c.Burst != 0):
		return optionError("rate", "a rate of 0 is a trap, which bans at the first request and counts nothing: "+
			"remove count_status, distinct and burst, or give a rate such as 1/h")
	}
	return between("forget", c.Forget, Duration(time.Second), longestBan)
}

// limiterBans is the option `ban` of one limiter.
type limiterBans struct {
	bans.Rule
	limiter *limiter
	keeper  *bans.Keeper
	// lenient is the limiter's core for the events that must leave no ban in a store.
	lenient limit.Limiter
}

// openBans comes last in opening a limiter, as it copies the core.
func (l *limiter) openBans(e *Engine) {
	c, p := l.config, l.policy
	own := &limiterBans{limiter: l, Rule: bans.Rule{
		Policy: p.name, Keys: &l.keys, Everywhere: c.BanEverywhere, Log: p.log, Stats: acquireZero[bans.Stats](e, "ban stats", p.name),
		Mode:    func() Mode { return p.tuning.Load().mode },
		Exempts: func(client netip.Addr) bool { return p.exempt.covers(client) || p.inForce().ExemptsAddress(client) },
	}}
	if c.Store != "" {
		// The store refuses the key on every node at once, even without a store
		// named default. Its ban must not outlast the one in the table.
		l.core.Ban = min(time.Duration(slices.Min(c.banDurations())), setting.MaxWindow)
	}
	forget := forgetOneDuration
	if len(c.LaterBans) > 0 {
		forget = forgetSeveral
	}
	own.Outcomes, own.Terms.Forget = l.outcomes, time.Duration(cmp.Or(c.Forget, forget))
	for _, d := range c.banDurations() {
		own.Terms.Durations = append(own.Terms.Durations, time.Duration(d))
	}
	e.challenges.open(e)
	e.addBanRule(p, &own.Rule)
	l.bans, own.keeper = own, e.bans.rules().Keeper
}

// prepare decides on a key that is banned, and on a trap. For any other event
// it points the charge at the buckets that count it.
func (b *limiterBans) prepare(ev *Event, mode Mode, dryRun bool, d *Decision, charge *limit.Charge) preparation {
	l, challenges := b.limiter, b.limiter.policy.engine.challenges
	refuse := func(reason Reason, wait time.Duration) {
		d.object(reason, mode)
		d.Wait, d.Quota = wait, Quota{Limit: charge.Quota.Events, Window: charge.Quota.Window, Reset: wait}
	}
	standing := b.Holding(ev.Time, ev.Client, charge.Key)
	if standing.Full.Left > 0 {
		refuse(ReasonBanned, standing.Full.Wait)
		return settled
	}
	inDoubt, induced := standing.Doubtful.Left > 0, d.signs.Has(browser.Induced)
	spared := b.Spares(ev.Client, ev.Unverified)
	d.blameless = spared || b.IsFriend(ev.Client)
	switch {
	case charge.Quota.Events == 0 && l.config.isTrap():
		// It needs no bucket, so neither a full table nor a store can stop it.
		if refuse(ReasonRateLimit, charge.Quota.Window); d.blameless {
			return settled
		}
		if d.signs.Has(browser.Consented) {
			d.signs = 0 // a browser would not have got past the preflight, which the trap refuses
		}
		return trapped
	case inDoubt && induced && !challenges.vouchesFor(ev):
		d.object(ReasonDoubtfulBan, mode)
		return settled
	// The count of missing pages may be all a stranger's doing, and would hide the pages that exist.
	case inDoubt && induced && l.purpose == againstScanning && !d.signs.Has(browser.Foreign) && challenges.judgeHolder(ev, mode, dryRun, d):
		return settled
	case spared:
		charge.Limiter = l.spared
	case induced || inDoubt || d.blameless || charge.Shadow:
		charge.Limiter = &b.lenient
	}
	return toCharge
}

// offence describes the ban that the event would earn, or is nil if it can earn none.
func (b *limiterBans) offence(ev *Event, d *Decision, charge *limit.Charge) *bans.Offence {
	if b == nil || d.blameless || charge.Quota.Window == 0 {
		return nil
	}
	offence := b.OffenceOf(ev.Client, ev.Attributes, charge, d.signs.Has(browser.Induced))
	offence.FirstHalf = d.firstHalf
	return offence
}

// offend bans the client of a charge that was trapped or over its rate, and puts
// the wait in the decision. With a nil offence it does nothing.
func (b *limiterBans) offend(now int64, offence *bans.Offence, charge *limit.Charge, d *Decision) {
	if offence == nil {
		return
	}
	l := b.limiter
	offence.Charge, offence.At, offence.Ban.Reason = *charge, now, "trap"
	if !l.config.isTrap() || charge.Quota.Events > 0 {
		offence.Ban.Reason, offence.Ban.Rate = ReasonRateLimit.String(), rateOf(charge.Quota).String()
		if b.blamesBrowser(now, offence) {
			return
		}
	}
	if offence.FirstHalf {
		offence.Charge.Cost += secondHalf(charge)
	}
	wait := b.Offend(offence)
	if !offence.Ban.Doubtful {
		d.Wait, d.Quota.Remaining, d.Quota.Reset = wait, 0, wait
	} else if d.Refused && l.purpose == againstScanning || d.Refused && offence.FirstHalf {
		d.object(ReasonDoubtfulBan, ModeEnforce) // with a pass, a page is served at once
	}
}

// blamesBrowser reports whether a sure offence is excused, because the client's browser
// has overdrawn their one count within the last window. It remembers such a browser.
func (b *limiterBans) blamesBrowser(now int64, offence *bans.Offence) bool {
	l, charge := b.limiter, &offence.Charge
	if l.purpose == againstScanning || offence.FirstHalf {
		return false
	}
	plain := *l.spared
	plain.Concurrent, plain.Spending, plain.WhenFull = 0, limit.OnAdmission, limit.Evict
	mark := [1]limit.Charge{{Limiter: &plain, Key: key.OfPair(charge.Key, key.Everyone), Quota: limit.Quota{Events: 1, Window: charge.Quota.Window}, Cost: 1}}
	if offence.Ban.Doubtful {
		limit.Take(now, mark[:])
		return false
	}
	if b.Holding(now, offence.Ban.Client, charge.Key).Doubtful.Left == 0 {
		return false
	}
	_ = limit.Peek(now, &mark[0]) // the verdict is then that of on_store_error
	return mark[0].Verdict == limit.OverRate
}

// trouble is the first problem of the table, which all limiters with `ban` share.
func (b *limiterBans) trouble() control.Trouble {
	problems, full := b.keeper.Problems()
	if len(problems) == 0 {
		return control.Trouble{}
	}
	trouble := control.Trouble{Condition: api.ConditionPending, Message: strings.ToUpper(problems[0][:1]) + problems[0][1:] + "."}
	if full {
		trouble.Condition = api.ConditionTableFull
	}
	return trouble
}
