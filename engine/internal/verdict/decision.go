package verdict

import (
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/geo"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// UsualDecisions is the size of a buffer with which a gate allocates nothing, unless
// a directive names more policies than this.
const UsualDecisions = 4

// HeaderStyle is the set of response headers that tell a client its quota.
type HeaderStyle string

// The styles.
const (
	HeadersNone   HeaderStyle = "none"
	HeadersIETF   HeaderStyle = "ietf"
	HeadersLegacy HeaderStyle = "legacy"
)

// Quota is the state of the bucket that an event was charged to.
type Quota struct {
	// Limit is the events per Window. Window is zero when no rate applied.
	Limit  int64
	Window time.Duration
	// Remaining is the events left, and Reset the time until there are more.
	Remaining int64
	Reset     time.Duration
}

// Charging has flags for the ways in which a limiter's charge is more than a count. The larger matters more to a bill.
type Charging uint8

// The flags.
const (
	ByStatus Charging = 1 << iota
	OnCalendar
	FromAnswer
)

// Decision is one policy's answer to one event. It keeps apart what the policy
// thinks and what happens: Reason is its objection, Result is what the mode and
// the action made of that, and Refused is all that a transport has to obey. In
// log_only a decision has a reason and the result WouldBlock, and refuses nobody.
//
// Decisions live in the caller's buffer, so that deciding allocates nothing.
type Decision struct {
	Policy *Author
	// Result is how the decision is counted.
	Result Result
	// Reason is ReasonNone unless the policy objected, or could not judge.
	Reason Reason
	// Refused means that the transport must turn the event away.
	Refused bool
	// Errand is set if a challenge has let the event by because it can have no pass.
	Errand browser.Errand
	// Keyed is set if the event was counted, or looked up, in Bucket.
	Keyed bool
	// Pending is set in log_only for a wait that has yet to end. The decision is counted then.
	Pending bool
	// Charging is set by a limiter that has a rate for the event, or meters it.
	Charging Charging
	// Location is set by a geo_acl.
	Location geo.Location
	// Crawler is who the client claims to be. A bot_acl sets it, and beside one any objection does.
	Crawler *api.Crawler
	// Wait is how long until the same event would pass a limit.
	Wait time.Duration
	// Quota is set by a limiter that has a rate.
	Quota Quota
	// Headers is the style in which the client is to be told of Quota, or empty if it is not.
	Headers HeaderStyle
	Bucket  limit.Key
	// Cost is what the event spends if it is served, and Used what its key then has in use.
	Cost, Used int64
	// Label is the plain name of the key, for a limiter with that option.
	Label string
}

// Object applies the policy's mode and action to its objection. Every refusal
// by a policy is made here.
func (d *Decision) Object(reason Reason, mode api.Mode) {
	d.Reason = reason
	switch {
	case mode == api.ModeLogOnly:
		d.Result = WouldBlock
	case d.Policy.Action == ActionCount:
		d.Result = Counted
	case d.Challengeable():
		d.Result, d.Refused = Challenged, true
	default:
		d.Result, d.Refused = Blocked, true
	}
}

// Objected reports a refusal, whether it was carried out, counted or logged.
func (d *Decision) Objected() bool {
	return d.Refused || d.Result == WouldBlock || d.Result == Counted
}

// Challengeable reports whether a pass would lift the decision's objection.
func (d *Decision) Challengeable() bool {
	return d.Reason == ReasonDoubtfulBan || d.Policy.Challenges() && d.Reason.liftedByPass()
}

// Key is the bucket's key in a form that may be shown: an address or network,
// or else a hash. It is empty if the decision involved no bucket.
func (d *Decision) Key() string {
	if !d.Keyed {
		return ""
	}
	return d.Policy.Prefixes.Show(d.Bucket)
}

// WindowLength is the Window of the decision's quota, or on a calendar the true
// length of the day, week or month that is running.
func (d *Decision) WindowLength() time.Duration {
	if d.Quota.Window != 0 && d.Policy.Calendar != nil {
		period := d.Policy.Calendar.At(time.Now().UnixMicro(), d.Quota.Window)
		return time.Duration(period.End-period.Start) * time.Microsecond
	}
	return d.Quota.Window
}

// Decisions are a gate's answers, one for each policy that judged.
type Decisions []Decision

// Refusal returns the decision that turns the event away, or nil.
func (ds Decisions) Refusal() *Decision {
	var refusal *Decision
	for i := range ds {
		if ds[i].Refused && (refusal == nil || ds[i].Outranks(refusal)) {
			refusal = &ds[i]
		}
	}
	return refusal
}

// Outranks picks, of two objections, the one with the longer wait. It picks a
// challenge only if a pass would answer the other too.
func (d *Decision) Outranks(other *Decision) bool {
	if d.Challengeable() != other.Challengeable() {
		return other.Challengeable()
	}
	return d.Wait > other.Wait
}

// Extend adds a zero element in place, where append would build it on the stack first.
func Extend[S ~[]E, E any](s S) S {
	if len(s) == cap(s) {
		return append(s, make([]E, 1)...)
	}
	s = s[:len(s)+1]
	clear(s[len(s)-1:])
	return s
}
