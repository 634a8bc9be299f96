package describe

import (
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/engine"
)

const limitPlaceholder, remainingPlaceholder, resetPlaceholder = "guard.limit", "guard.remaining", "guard.reset"

// Quota describes the limiter that refused, or else the one with the least left.
func Quota(r *http.Request, decisions engine.Decisions, peeks bool) {
	repl := host.Replacer(r)
	shown, unknown := decisions.Refusal(), false
	for i := range decisions {
		d := &decisions[i]
		unknown = unknown || d.Result == engine.FailOpen || d.Refused
		if d.Quota.Window != 0 && (shown == nil || shown.Quota.Window == 0 || !shown.Refused && d.Quota.Remaining < shown.Quota.Remaining) {
			shown = d
		}
	}
	described := caddyhttp.GetVar(r.Context(), quotaVar) != nil
	var left quotaLeft
	switch {
	case shown != nil && shown.Quota.Window != 0:
		left = quotaLeft{limit: shown.Quota.Limit, remaining: shown.Quota.Remaining, reset: WholeSeconds(shown.Quota.Reset), used: shown.Used}
		if decisions.Refusal() == nil {
			left.cost = shown.Cost
		}
	case described && !peeks:
		return // a limiter without a rate must not hide an earlier one's
	case unknown:
		left.word = "unknown"
	default:
		left.word = "unlimited"
	}
	if !described {
		repl.Map(left.get)
		caddyhttp.SetVar(r.Context(), quotaVar, true)
		return
	}
	names := []string{limitPlaceholder, remainingPlaceholder, resetPlaceholder, usedPlaceholder, costPlaceholder}
	if chargeOf(r) != nil {
		names = names[:3]
	}
	for _, name := range names {
		value, _ := left.get(name)
		repl.Set(name, value)
	}
}

// quotaLeft has the placeholders of a quota, which are offered as those of an [objection] are.
type quotaLeft struct {
	limit, remaining, reset, used, cost int64
	// word stands for the limit and the remainder where there is no number.
	word string
}

// get is a [caddy.ReplacerFunc].
func (q quotaLeft) get(name string) (value any, known bool) {
	switch {
	case name == resetPlaceholder:
		return q.reset, true
	case name == usedPlaceholder:
		return q.used, true
	case name == costPlaceholder:
		return q.cost, true
	case name != limitPlaceholder && name != remainingPlaceholder:
		return nil, false
	case q.word != "":
		return q.word, true
	case name == limitPlaceholder:
		return q.limit, true
	}
	return q.remaining, true
}
