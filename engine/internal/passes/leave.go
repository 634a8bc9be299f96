package passes

import (
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/challenge"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

const (
	// guestFor is the period of the browsers that were served a page, and callerFor that of [Desk.callers].
	guestFor  = 30 * time.Second
	callerFor = 10 * time.Minute
)

// passlessQuota is what one address gets of the requests that cannot carry a pass.
var passlessQuota = limit.Quota{Events: 120, Window: time.Minute}

// Leave lets a request that has no pass by a challenge. The zero value is no leave.
//
// Any client can ask for what has leave, so it is counted by address, and never gets
// more than solving one puzzle would.
type Leave struct {
	errand browser.Errand
	// over is set if the address has used up its rate.
	over bool
	wait time.Duration
}

// Applies reports whether the request is of a kind that has leave.
func (l Leave) Applies() bool { return l.errand != browser.NoErrand }

// Granted reports whether the request is served whatever the policy that challenges makes of it.
func (l Leave) Granted() bool { return l.Applies() && !l.over }

// NoteServed gives the parts of a page leave, if the event was served one.
func NoteServed(ev *verdict.Event, served *challenge.Browsers) {
	if browser.ShowsPage(ev.Attributes) {
		served.Meet(ev.Time, guestFor, ev.Client, ev.Attributes, true)
	}
}

// LeaveFor counts an event that has leave. served has the browsers from [NoteServed], and may be nil.
func (k *Desk) LeaveFor(ev *verdict.Event, mode api.Mode, dryRun bool, overrides *control.InForce, served *challenge.Browsers) Leave {
	leave := Leave{errand: browser.ErrandOf(ev.Attributes)}
	charge := [1]limit.Charge{{Limiter: k.passless, Key: key.UsualPrefixes.OfAddress(ev.Client), Quota: passlessQuota, Cost: 1}}
	switch {
	case leave.errand == browser.Preflight && k.callers.Meet(ev.Time, callerFor, ev.Client, ev.Attributes, false) && k.outruns(passlessQuota):
		charge[0].Limiter, charge[0].Quota = k.guests, k.quota()
	case leave.errand != browser.NoErrand:
	case served != nil && browser.IsPartOfOwnPage(ev.Attributes) && served.Meet(ev.Time, guestFor, ev.Client, ev.Attributes, false):
		leave.errand, charge[0].Limiter, charge[0].Quota = browser.PartOfPage, k.guests, k.quota()
	default:
		return leave
	}
	if isCounted(ev, mode, overrides) {
		if refusing := take(ev, dryRun, charge[:]); refusing != nil {
			leave.over, leave.wait = true, refusing.Wait
		}
	}
	return leave
}

// outruns reports whether the rate of a pass is higher than a quota's.
func (k *Desk) outruns(q limit.Quota) bool {
	return float64(k.Rate.Events)/float64(k.Rate.Window) > float64(q.Events)/float64(q.Window)
}

// Answer puts the leave in the place of a policy's objection.
// A part of a page that is over stays challenged, since it can carry a pass.
func (l Leave) Answer(d *verdict.Decision, mode api.Mode) {
	switch {
	case l.Granted():
		d.Result, d.Refused, d.Wait = verdict.Exempt, false, 0
	case l.over && l.errand != browser.PartOfPage && d.Challengeable():
		d.Object(verdict.ReasonPassRate, mode)
		d.Wait, d.Quota = l.wait, verdict.Quota{}
	default:
		return
	}
	if mode == api.ModeEnforce {
		d.Errand = l.errand
	}
}
