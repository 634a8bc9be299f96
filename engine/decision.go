package engine

import (
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/geo"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// Result is how a decision is counted.
type Result uint8

// The results.
const (
	Allowed Result = iota
	Blocked
	WouldBlock
	Counted
	Exempt
	Full
	FailOpen
	// Challenged is a refusal that a pass would lift, and Passed one that it did.
	Challenged
	Passed
	resultCount
)

func (r Result) String() string {
	return [...]string{"allowed", control.VerdictBlocked, "would_block", "counted", "exempt", "full", "fail_open", "challenged", "passed"}[r]
}

// Reason is why a policy objected to an event, or could not judge it.
type Reason uint8

// The reasons.
const (
	ReasonNone Reason = iota
	ReasonRateLimit
	ReasonDenyCIDR
	ReasonDenyUserAgent
	ReasonMissingUserAgent
	ReasonHoneypot
	ReasonOperatorBan
	ReasonStoreDown
	ReasonInternalError
	ReasonAddressDenied
	ReasonInvalidAddress
	ReasonLocationDenied
	ReasonLocationUnknown
	ReasonConcurrency
	ReasonBanned
	ReasonTableFull
	ReasonBodyTooLarge
	ReasonRepeatedField
	ReasonUnreadableBody
	ReasonNoClientHello
	ReasonUnderLoad
	ReasonPassRate
	ReasonBannedEverywhere
	ReasonDoubtfulBan
	reasonCount
)

var reasonNames = [reasonCount]string{
	ReasonRateLimit:        "rate_limit",
	ReasonDenyCIDR:         "deny_cidr",
	ReasonDenyUserAgent:    "deny_user_agent",
	ReasonMissingUserAgent: "missing_user_agent",
	ReasonHoneypot:         "honeypot",
	ReasonOperatorBan:      control.ReasonOperatorBan,
	ReasonStoreDown:        "store_down",
	ReasonInternalError:    "internal_error",
	ReasonAddressDenied:    "address_denied",
	ReasonInvalidAddress:   "invalid_address",
	ReasonLocationDenied:   "location_denied",
	ReasonLocationUnknown:  "location_unknown",
	ReasonConcurrency:      "concurrency",
	ReasonBanned:           "banned",
	ReasonBannedEverywhere: control.ReasonBannedEverywhere,
	ReasonDoubtfulBan:      "doubtful_ban",
	ReasonTableFull:        "table_full",
	ReasonBodyTooLarge:     "body_too_large",
	ReasonRepeatedField:    "repeated_field",
	ReasonUnreadableBody:   "unreadable_body",
	ReasonNoClientHello:    "no_client_hello",
	ReasonUnderLoad:        "under_load",
	ReasonPassRate:         "pass_rate",
}

func (r Reason) String() string { return reasonNames[r] }

// IsLimit reports whether waiting, rather than being someone else, would help.
func (r Reason) IsLimit() bool {
	return r == ReasonRateLimit || r == ReasonConcurrency || r == ReasonBanned || r == ReasonTableFull ||
		r == ReasonUnderLoad || r == ReasonPassRate
}

// Location is where a geo_acl placed the client.
type Location = geo.Location

// Quota is the state of the bucket that an event was charged to.
type Quota struct {
	// Limit is the events per Window. Window is zero when no rate applied.
	Limit  int64
	Window time.Duration
	// Remaining is the events left, and Reset the time until there are more.
	Remaining int64
	Reset     time.Duration
}

// Decision is one policy's answer to one event. It keeps apart what the policy
// thinks and what happens: Reason is its objection, Result is what the mode and
// the action made of that, and Refused is all that a transport has to obey. In
// log_only a decision has a reason and the result WouldBlock, and refuses nobody.
//
// Decisions live in the caller's buffer, so that deciding allocates nothing.
type Decision struct {
	Policy *Policy
	// Result is how the decision is counted.
	Result Result
	// Reason is ReasonNone unless the policy objected, or could not judge.
	Reason Reason
	// Refused means that the transport must turn the event away.
	Refused bool
	// Location is set by a geo_acl.
	Location Location
	// Wait is how long until the same event would pass a limit.
	Wait time.Duration
	// Quota is set by a limiter that has a rate.
	Quota Quota

	// key is the bucket, if keyed is set.
	key   limit.Key
	keyed bool
	// pending is set in log_only for a wait that has yet to end, and is counted then.
	pending bool
	// signs are the request's, if the limiter goes by them.
	signs browser.Signs
	// firstHalf keeps the event to the first half of the quota, and blameless means that it can earn no ban.
	firstHalf, blameless bool
	// ownQuota takes the place of the base rate, as a tier does, if hasOwnQuota is set.
	hasOwnQuota bool
	ownQuota    limit.Quota
	// value is what the option `distinct` has read.
	value limit.Key
}

// object applies the policy's mode and action to its objection. Every refusal
// by a policy is made here.
func (d *Decision) object(reason Reason, mode Mode) {
	d.Reason = reason
	switch {
	case mode == ModeLogOnly:
		d.Result = WouldBlock
	case d.Policy.action == ActionCount:
		d.Result = Counted
	case d.challengeable():
		d.Result, d.Refused = Challenged, true
	default:
		d.Result, d.Refused = Blocked, true
	}
}

// Objected reports a refusal, whether it was carried out, counted or logged.
func (d *Decision) Objected() bool {
	return d.Refused || d.Result == WouldBlock || d.Result == Counted
}

// Key is the bucket's key in a form that may be shown: an address or network,
// or else a hash. It is empty if the decision involved no bucket.
func (d *Decision) Key() string {
	if !d.keyed {
		return ""
	}
	return d.Policy.limiter.keys.Show(d.key)
}

// Decisions are a gate's answers, one for each policy that judged.
type Decisions []Decision

// Refusal returns the decision that turns the event away, or nil. Of several
// it is the one with the longest wait, and a challenge only if a pass would help.
func (ds Decisions) Refusal() *Decision {
	var refusal *Decision
	for i := range ds {
		if ds[i].Refused && (refusal == nil || ds[i].outranks(refusal)) {
			refusal = &ds[i]
		}
	}
	return refusal
}

func (d *Decision) outranks(other *Decision) bool {
	if d.challengeable() != other.challengeable() {
		return other.challengeable()
	}
	return d.Wait > other.Wait
}
