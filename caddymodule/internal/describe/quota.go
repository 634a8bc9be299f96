package describe

import (
	"net/http"

	"github.com/caddyguard/caddy-guard/engine"
)

const limitPlaceholder, remainingPlaceholder, resetPlaceholder = "guard.limit", "guard.remaining", "guard.reset"

// Quota describes the limiter that refused, or else the one with the least left.
func (n *Notes) Quota(r *http.Request, decisions engine.Decisions, peeks bool) {
	shown, unknown := decisions.Refusal(), false
	for i := range decisions {
		d := &decisions[i]
		unknown = unknown || d.Result == engine.FailOpen || d.Refused
		if d.Quota.Window != 0 && (shown == nil || shown.Quota.Window == 0 || !shown.Refused && d.Quota.Remaining < shown.Quota.Remaining) {
			shown = d
		}
	}
	switch {
	case shown != nil && shown.Quota.Window != 0:
		n.quota = quotaLeft{state: counted, limit: shown.Quota.Limit, remaining: shown.Quota.Remaining, reset: WholeSeconds(shown.Quota.Reset), used: shown.Used}
		if decisions.Refusal() == nil {
			n.quota.cost = shown.Cost
		}
	case n.quota.state != undescribed && !peeks:
		// A limiter without a rate must not hide an earlier one's.
	case unknown:
		n.quota = quotaLeft{state: unjudged}
	default:
		n.quota = quotaLeft{state: unlimited}
	}
	n.provide(r)
}

// quotaLeft has the values of a quota's placeholders.
type quotaLeft struct {
	state                               quotaState
	limit, remaining, reset, used, cost int64
}

type quotaState uint8

const (
	undescribed quotaState = iota
	counted
	unjudged
	unlimited
)

func (q *quotaLeft) get(name string) (value any, known bool) {
	switch {
	case q.state == undescribed:
		return nil, false
	case name == resetPlaceholder:
		return q.reset, true
	case name == usedPlaceholder:
		return q.used, true
	case name == costPlaceholder:
		return q.cost, true
	case q.state == unjudged:
		return "unknown", true
	case q.state == unlimited:
		return "unlimited", true
	case name == limitPlaceholder:
		return q.limit, true
	}
	return q.remaining, true
}
