package describe

import (
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/engine"
)

const usedPlaceholder, costPlaceholder = "guard.used", "guard.cost"

// chargeVar holds the request's [Charge], once a limiter that bills has judged it.
const chargeVar = "guard_charge"

// A Charge is the decision that {guard.used} and {guard.cost} describe, where it is more than a count.
// Of several limiters that is one whose cost comes from the answer, or else one on a calendar.
type Charge struct {
	decision engine.Decision
	// replaced is set once a later directive has the request's charge.
	replaced bool
}

// Usage tells placeholders and the access log what a directive has charged, and the
// key's label. It returns nil unless the directive has the request's [Charge].
func Usage(r *http.Request, decisions engine.Decisions, peeks bool) *Charge {
	var shown *engine.Decision
	var label string
	for i := range decisions {
		d := &decisions[i]
		if d.Charging != 0 && (shown == nil || d.Charging > shown.Charging) {
			shown = d
		}
		if label == "" || d.Refused && d.Label != "" {
			label = d.Label
		}
	}
	if label != "" {
		addToLog(r, zap.String("guard_label", label))
	}
	if shown == nil {
		return nil
	}
	if earlier := chargeOf(r); earlier != nil && (peeks || earlier.decision.Charging > shown.Charging) {
		return nil
	} else if earlier != nil {
		earlier.replaced = true
	}
	charge := &Charge{decision: *shown}
	if decisions.Refusal() != nil {
		charge.decision.Cost = 0
	}
	caddyhttp.SetVar(r.Context(), chargeVar, charge)
	charge.Settle(r, nil)
	return charge
}

func chargeOf(r *http.Request) *Charge {
	charge, _ := caddyhttp.GetVar(r.Context(), chargeVar).(*Charge)
	return charge
}

// Settle shows the charge as the hold has it now. Both may be nil.
func (c *Charge) Settle(r *http.Request, hold *engine.Hold) {
	if c == nil || c.replaced {
		return
	}
	cost, used := hold.Settled(&c.decision)
	repl := host.Replacer(r)
	repl.Set(costPlaceholder, cost)
	repl.Set(usedPlaceholder, used)
	if c.decision.Charging >= engine.OnCalendar {
		addToLog(r, zap.String("guard_quota", c.decision.Policy.Name()), zap.Int64("guard_cost", cost), zap.Int64("guard_used", used))
	}
}

func addToLog(r *http.Request, fields ...zap.Field) {
	if server := host.ServingServer(r); server != nil && server.Logs == nil {
		return
	}
	if extra, ok := r.Context().Value(caddyhttp.ExtraLogFieldsCtxKey).(*caddyhttp.ExtraLogFields); ok {
		for _, field := range fields {
			extra.Set(field)
		}
	}
}
