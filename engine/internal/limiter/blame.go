package limiter

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/statuses"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// A page can make its visitors' browsers send requests. Those must not use up what
// the visitor, or another program at the address, needs. Yet an abuser who forges a
// browser's headers must get no more for it.

// subresourceRoom is how many missing parts of pages weigh as much as one missing page.
const subresourceRoom = 10

// Ban is the options `ban` and `forget`.
type Ban struct {
	bans.Terms
	Everywhere bool
	// Trap is set for the rate 0/s, which the first event is over.
	Trap bool
}

// String spells the option as a Caddyfile does.
func (b *Ban) String() string {
	words := []string{"ban"}
	for _, d := range b.Durations {
		words = append(words, setting.Duration(d).String())
	}
	if b.Everywhere {
		words = append(words, "everywhere")
	}
	return strings.Join(words, " ")
}

func (l *Limiter) openBans() {
	l.bans = &bans.Rule{
		Issuer: bans.Issuer{Terms: l.Ban.Terms, Outcomes: l.outcomes},
		Policy: l.Policy.Name(), Keys: &l.Keys, Everywhere: l.Ban.Everywhere, Log: l.Policy.Log,
		Stats:   pool.Zero[bans.Stats](l.Leases, "ban stats", l.Policy.Name()),
		Mode:    func() api.Mode { return l.terms.Load().Mode },
		Exempts: func(client netip.Addr) bool { return l.Exempt.Spares(client) || l.Overrides().ExemptsAddress(client) },
	}
	l.Bans.Add(l.bans)
	// A limiter that outlives its config must not keep that config's other limiters alive.
	l.keeper, l.Bans = l.Bans.Keeper, nil
}

// purpose is what a limiter is evidently for, which decides how it counts a browser's requests.
type purpose uint8

const (
	// againstVolume counts all requests, or those that succeed.
	againstVolume purpose = iota
	// againstGuessing counts failures, such as wrong passwords.
	againstGuessing
	// againstScanning counts missing pages.
	againstScanning
)

func purposeOf(counted *statuses.Set) purpose {
	switch {
	case counted == nil || counted.Has(http.StatusOK):
		return againstVolume
	case counted.Has(http.StatusNotFound) && (counted.After || !counted.Has(http.StatusUnauthorized)):
		return againstScanning
	}
	return againstGuessing
}

// blame decides on a client that is banned, and on a trap. For any other event it points
// the charge at the count, and the part of the quota, that the event may draw on.
func (l *Limiter) blame(ev *verdict.Event, mode api.Mode, dryRun bool, s *step, d *verdict.Decision, charge *limit.Charge) preparation {
	s.signs = browser.SignsOf(ev.Attributes)
	if l.bans != nil {
		if next := l.meetBans(ev, mode, dryRun, s, d, charge); next != toCharge {
			return next
		}
	}
	switch {
	case !s.signs.Has(browser.Induced):
		return toCharge
	case l.purpose == againstGuessing && browser.IsPreflight(ev.Attributes):
		d.Result = verdict.Exempt
		return settled
	case l.purpose == againstScanning && s.signs.Has(browser.Subresource):
		charge.Limiter = l.subresources
		charge.Quota.Events = min(subresourceRoom*charge.Quota.Events, limit.MaxEvents)
		charge.Quota.Burst = min(subresourceRoom*charge.Quota.Burst, limit.MaxEvents)
	case l.purpose == againstScanning && !s.signs.Has(browser.Foreign):
		charge.Limiter = l.spared
	}
	// A key that has no address in it can be spent by whoever knows it, without a browser.
	if !l.Policy.MarksRequests() && (l.Keys.AlwaysHasAddress() || !key.IsHashed(charge.Key) || s.trust != stranger) {
		s.firstHalf = s.signs.Has(browser.Foreign) || l.purpose == againstGuessing && s.signs.Has(browser.Planted)
	}
	return toCharge
}

func (l *Limiter) meetBans(ev *verdict.Event, mode api.Mode, dryRun bool, s *step, d *verdict.Decision, charge *limit.Charge) preparation {
	refuse := func(reason verdict.Reason, wait time.Duration) {
		d.Object(reason, mode)
		d.Wait, d.Quota = wait, verdict.Quota{Limit: charge.Quota.Events, Window: charge.Quota.Window, Reset: wait}
	}
	standing := l.bans.Holding(ev.Time, ev.Client, charge.Key)
	if standing.Full.Left > 0 {
		refuse(verdict.ReasonBanned, standing.Full.Wait)
		return settled
	}
	inDoubt, induced := standing.Doubtful.Left > 0, s.signs.Has(browser.Induced)
	spared := l.bans.Spares(ev.Client, ev.Unverified)
	s.blameless = spared || l.Friends.VouchedBy(ev) != "" || l.bans.IsFriend(ev.Client)
	switch {
	case l.Ban.Trap && charge.Quota.Events == 0:
		// A trap needs no bucket, so neither a full table nor a store can stop it.
		refuse(verdict.ReasonRateLimit, charge.Quota.Window)
		if s.signs.Has(browser.Consented) {
			s.signs = 0 // a browser would not have got past the preflight, which the trap refuses
		}
		return trapped
	case inDoubt && induced && !l.Passes.Vouches(ev):
		d.Object(verdict.ReasonDoubtfulBan, mode)
		d.Wait = standing.Doubtful.Left
		return settled
	// The count of missing pages may be all a stranger's doing, and would hide the pages that exist.
	case inDoubt && induced && l.purpose == againstScanning && !s.signs.Has(browser.Foreign) && l.Passes.JudgeHolder(ev, mode, dryRun, l.Overrides(), d):
		return settled
	case spared:
		charge.Limiter = l.spared
	case induced || inDoubt || s.blameless || charge.Shadow:
		charge.Limiter = l.lenient
	}
	return toCharge
}

// secondHalf is the part of a charge's quota that is kept from requests which a stranger can send.
func secondHalf(charge *limit.Charge) int64 {
	size := cmp.Or(charge.Quota.Burst, charge.Quota.Events)
	if charge.Cost == 0 || charge.Cost >= size {
		return 0
	}
	return size - max(size/2, charge.Cost)
}

// syncMethods are those with which a client that mirrors files meets the ones that are gone.
var syncMethods = []string{http.MethodDelete, "PROPFIND", "PROPPATCH", "MOVE", "COPY", "LOCK", "UNLOCK", "REPORT"}

func (l *Limiter) forgivesMissing(ev *verdict.Event) bool {
	if l.purpose != againstScanning {
		return false
	}
	method, _ := ev.Read(key.Method) // a record without it has none
	return slices.Contains(syncMethods, method)
}

// suspect is the zero value for an event that can earn no ban.
func (l *Limiter) suspect(ev *verdict.Event, s *step, charge *limit.Charge) (suspect bans.Suspect) {
	if l.bans != nil && !s.blameless && charge.Quota.Window != 0 {
		suspect = bans.SuspectOf(ev.Client, ev.Attributes, charge, s.signs.Has(browser.Induced))
		suspect.FirstHalf = s.firstHalf
	}
	return suspect
}

// offend bans the suspect of a charge that was trapped or over its rate, if
// there is one, and puts the wait in the decision.
func (l *Limiter) offend(now int64, suspect bans.Suspect, charge *limit.Charge, d *verdict.Decision) {
	if !suspect.IsKnown() {
		return
	}
	offence := l.bans.OffenceOf(&suspect)
	offence.Charge, offence.At, offence.Ban.Reason = *charge, now, "trap"
	if !l.Ban.Trap || charge.Quota.Events > 0 {
		offence.Ban.Reason, offence.Ban.Rate = verdict.ReasonRateLimit.String(), RateOf(charge.Quota).String()
		if l.blamesBrowser(now, offence) {
			return
		}
	}
	if offence.FirstHalf {
		offence.Charge.Cost += secondHalf(charge)
	}
	wait := l.bans.Offend(offence)
	if !offence.Ban.Doubtful {
		d.Wait, d.Quota.Remaining, d.Quota.Reset = wait, 0, wait
	} else if d.Refused && (l.purpose == againstScanning || offence.FirstHalf) {
		d.Object(verdict.ReasonDoubtfulBan, api.ModeEnforce) // with a pass, a page is served at once
	}
}

// blamesBrowser reports whether a program's offence is excused, because a browser at its
// address has overdrawn their one count within the last window. It remembers such a browser.
func (l *Limiter) blamesBrowser(now int64, offence *bans.Offence) bool {
	if l.purpose == againstScanning || offence.FirstHalf {
		return false
	}
	charge := &offence.Charge
	mark := [1]limit.Charge{{Limiter: l.overdrawn, Key: key.OfPair(charge.Key, key.Everyone), Quota: limit.Quota{Events: 1, Window: charge.Quota.Window}, Cost: 1}}
	if offence.Ban.Doubtful {
		limit.Take(now, mark[:])
		return false
	}
	if l.bans.Holding(now, offence.Ban.Client, charge.Key).Doubtful.Left == 0 {
		return false
	}
	_ = limit.Peek(now, &mark[0]) // the verdict is then that of on_store_error
	return mark[0].Verdict == limit.OverRate
}
