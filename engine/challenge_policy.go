package engine

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/challenge"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

const challengeMessage = "This site is asking visitors to pass a browser check. Open one of its pages in a browser with JavaScript and cookies, " +
	"then try again from there. For a program, try later, or ask the site's owner to exempt it."

// challenging is the part of a policy with the action "challenge".
type challenging struct {
	*challenges
	// refusal answers whatever cannot show the page.
	refusal Refusal
	// load is set for a policy that has a limiter.
	load *challenge.Load
}

// challengeRefusal counts as configured, since an error page would hide what to do.
func challengeRefusal(message string) Refusal {
	return Refusal{Status: http.StatusForbidden, Body: message + "\n", Configured: true, Message: message, Action: ActionChallenge}
}

var doubtfulRefusal = challengeRefusal(challengeMessage)

// vouchesFor reports whether the event's browser has shown a pass, now or lately.
func (c *challenges) vouchesFor(ev *Event) bool {
	_, hasPass := c.Pass(ev.Time, ev.Client, ev.Attributes)
	return c.vouched.Meet(ev.Time, ev.Client, ev.Attributes, hasPass)
}

// HonoursPasses reports whether a pass can change what the policy decides.
func (p *Policy) HonoursPasses() bool {
	return p.challenge != nil || p.limiter != nil && p.limiter.bans != nil
}

// addChallenge completes a policy that has been built.
func (p *Policy) addChallenge() {
	p.engine.challenges.open(p.engine)
	refusal := challengeRefusal(challengeMessage)
	if config, ok := p.config.(GeoACL); ok && config.Message != "" {
		refusal = challengeRefusal(config.Message)
	}
	p.challenge = &challenging{challenges: p.engine.challenges, refusal: p.config.common().shape(refusal)}
	if p.limiter != nil {
		p.challenge.load = acquireZero[challenge.Load](p.engine, "load", p.limiter.core.BucketSpace)
	}
	// These answer what no pass can lift, such as a ban.
	p.denied.Action, p.overLimit.Action = ActionReject, ActionReject
}

func (at Placement) fitsChallenge(p *Policy) error {
	switch {
	case p.challenge == nil:
		return nil
	case at.Plane != PlaneHTTP:
		return errors.New("`action challenge` needs a browser, and layer4 has none: use a policy that rejects")
	case at.Matcher:
		return errors.New("a matcher only chooses a route, so it cannot show a challenge: use the directive, or a policy without `action challenge`")
	case p.judgesConnections():
		return errors.New("`action challenge` answers a request, and `source peer` and `unit connections` judge before there is one: remove one of them")
	}
	return nil
}

// Challenges reports whether the policy has the action "challenge".
func (p *Policy) Challenges() bool { return p.challenge != nil }

// challengeable reports whether a pass would lift the decision's objection. A
// reason that is not listed here, such as a ban, is refused as by any policy.
func (d *Decision) challengeable() bool {
	if d.Policy.challenge == nil {
		return d.Reason == ReasonDoubtfulBan
	}
	switch d.Reason {
	case ReasonAddressDenied, ReasonInvalidAddress, ReasonLocationDenied, ReasonLocationUnknown,
		ReasonDenyCIDR, ReasonDenyUserAgent, ReasonMissingUserAgent,
		ReasonRateLimit, ReasonConcurrency, ReasonTableFull, ReasonUnderLoad:
		return true
	}
	return false
}

// liftForPass withdraws the objection of a list from the holder of a pass.
func (d *Decision) liftForPass(ev *Event, mode Mode, dryRun bool) {
	if d.challengeable() {
		d.Policy.challenge.judgeHolder(ev, mode, dryRun, d)
	}
}

// judgeHolder decides on an event that has a valid pass, and reports whether it has.
func (c *challenges) judgeHolder(ev *Event, mode Mode, dryRun bool, d *Decision) bool {
	pass, ok := c.Pass(ev.Time, ev.Client, ev.Attributes)
	if !ok {
		return false
	}
	d.Result, d.Refused, d.keyed = Passed, false, false
	// The quota is shared with policies that enforce, so one that only logs leaves it alone.
	if ev.PassCounted || mode != ModeEnforce || d.Policy.inForce().ExemptsAddress(ev.Client) {
		return true
	}
	charges := [1]limit.Charge{{Limiter: c.passes, Key: pass, Quota: limit.Quota{Events: c.rate.Events, Window: c.rate.Window}, Cost: 1}}
	charge := &charges[0]
	if dryRun {
		_ = limit.Peek(ev.Time, charge) // memory answers when the store does not
	} else {
		limit.Take(ev.Time, charges[:])
		ev.PassCounted = true
	}
	d.Quota = Quota{Limit: c.rate.Events, Window: c.rate.Window, Remaining: charge.Remaining, Reset: charge.Reset}
	if charge.Verdict != limit.Within {
		d.object(ReasonPassRate, mode)
		d.Wait = charge.Wait
	}
	return true
}

// divert settles the events that do not draw on a limiter which challenges: those
// of holders, and navigations while the key is under load.
func (c *challenging) divert(ev *Event, mode Mode, dryRun bool, d *Decision, charge *limit.Charge) preparation {
	if c.judgeHolder(ev, mode, dryRun, d) {
		return settled
	}
	if !c.load.Any(ev.Time) {
		return toCharge
	}
	// An operator's question is about a browser.
	_, question := ev.Attributes.(*control.Answers)
	navigation, cost := question || browser.IsNavigation(ev.Attributes), charge.Cost
	// A group's dry run is followed by a real one unless it refuses. Where only some
	// statuses count, the requests say nothing of the rate.
	if question || dryRun && (!navigation || mode != ModeEnforce) || len(d.Policy.limiter.config.CountStatus) > 0 {
		cost = 0
	}
	if c.load.Meet(ev.Time, charge.Key, charge.Quota, cost) && navigation {
		d.object(ReasonUnderLoad, mode)
		return settled
	}
	return toCharge
}

// noteObjection starts the minute of load of a key that is over.
func (c *challenging) noteObjection(ev *Event, d *Decision) {
	if d.keyed && (d.Reason == ReasonRateLimit || d.Reason == ReasonConcurrency) {
		c.load.Over(ev.Time, d.key)
	}
}

func (c *challenging) underLoad(now int64) bool { return c != nil && c.load != nil && c.load.Any(now) }

// explain adds to a verdict what the challenge makes of it.
func (c *challenging) explain(d *Decision, v *api.Verdict) {
	var note string
	switch {
	case d.Result == Passed || d.Reason == ReasonPassRate:
		v.Rule, v.File, v.Line = "a pass, at "+c.rate.String(), "", 0
	case d.Result == WouldBlock && d.challengeable():
		note = "in the mode enforce it would get a challenge"
	case d.Reason == ReasonUnderLoad:
		note = "the limit was exceeded within the last minute, so a browser without a pass gets a challenge"
	case d.challengeable():
		note = "a browser gets a challenge, and is served with a pass"
	}
	v.Note = cmp.Or(v.Note, note)
}

// ChallengePage is the answer to a browser that is challenged.
type ChallengePage struct {
	// HTML is the page in parts, since only the puzzle is made for each request.
	// The other parts are shared: do not change them.
	HTML [3][]byte
	// ContentSecurityPolicy must replace the site's, or the script may not run.
	ContentSecurityPolicy string
}

// ChallengePage issues a puzzle, if the decision is a challenge and the event is
// a browser's navigation. Otherwise [Decision.Refusal] is the whole answer.
func (d *Decision) ChallengePage(ev *Event) (ChallengePage, bool) {
	if !d.challengeable() || !browser.IsNavigation(ev.Attributes) {
		return ChallengePage{}, false
	}
	c := d.Policy.engine.challenges
	return ChallengePage{[3][]byte{c.Page.Before, []byte(c.Puzzle(ev.Time, ev.Client, ev.Attributes)), c.Page.After}, c.Page.Policy}, true
}
