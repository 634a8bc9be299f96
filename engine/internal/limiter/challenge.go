package limiter

import (
	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/passes"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// divert settles the events that do not draw on a limiter which challenges: those
// of holders, and navigations while the key is under load.
func (l *Limiter) divert(ev *verdict.Event, mode api.Mode, dryRun bool, s *step, d *verdict.Decision, charge *limit.Charge) preparation {
	if l.Passes.JudgeHolder(ev, mode, dryRun, l.Overrides(), d) {
		return settled
	}
	s.leave = l.Passes.LeaveFor(ev, mode, dryRun, l.Overrides(), &l.load.Served)
	// The event draws on the limiter while there is room. As a shadow, it leaves the group's other limiters to judge it when there is none.
	if s.leave.Granted() && l.turn == nil {
		charge.Shadow = true
	}
	if !l.load.Any(ev.Time) {
		return toCharge
	}
	// An operator's question is about a browser.
	_, question := ev.Attributes.(*control.Answers)
	navigation, cost := !s.leave.Applies() && (question || browser.IsNavigation(ev.Attributes)), charge.Cost
	// A group's dry run is followed by a real one unless it refuses. Where only some
	// statuses count, the requests say nothing of the rate.
	if question || dryRun && (!navigation || mode != api.ModeEnforce) || l.Counted != nil {
		cost = 0
	}
	switch loaded := l.load.Meet(ev.Time, charge.Key, charge.Quota, cost); {
	case loaded && navigation:
		d.Object(verdict.ReasonUnderLoad, mode)
		return settled
	case loaded && s.leave.Granted() && l.turn != nil:
		s.leave.Answer(d, mode) // a shadow would take a place in the line
		return settled
	}
	return toCharge
}

// afterChallenge follows the charge of a limiter that challenges.
func (l *Limiter) afterChallenge(ev *verdict.Event, s *step, charge *limit.Charge, d *verdict.Decision) {
	switch {
	case !d.Objected():
		passes.NoteServed(ev, &l.load.Served)
	// An event that was refused in earnest has not been put to the group's other limiters.
	case charge.Shadow || !s.leave.Granted():
		s.leave.Answer(d, l.terms.Load().Mode)
	}
}
