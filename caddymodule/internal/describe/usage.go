package describe

import (
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/engine"
)

const usedPlaceholder, costPlaceholder = "guard.used", "guard.cost"

// A Charge is the decision that {guard.used} and {guard.cost} describe, where it is more than a count.
// Of several limiters that is one whose cost comes from the answer, or else one on a calendar.
type Charge struct {
	decision engine.Decision
	// cost and used are the decision's, as settling has left them.
	cost, used int64
	// replaced is set once a later directive has the request's charge.
	replaced bool
}

func (c *Charge) get(name string) int64 {
	if name == costPlaceholder {
		return c.cost
	}
	return c.used
}

// Usage tells placeholders and the access log what a directive has charged, and the
// key's label. It returns nil unless the directive has the request's [Charge]. It follows [Notes.Quota].
func (n *Notes) Usage(r *http.Request, decisions engine.Decisions, peeks bool) *Charge {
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
	if earlier := n.charge; earlier != nil && (peeks || earlier.decision.Charging > shown.Charging) {
		return nil
	} else if earlier != nil {
		earlier.replaced = true
	}
	n.charge = &Charge{decision: *shown}
	if decisions.Refusal() != nil {
		n.charge.decision.Cost = 0
	}
	n.charge.Settle(r, nil)
	return n.charge
}

// Settle shows the charge as the hold has it now. Both may be nil.
func (c *Charge) Settle(r *http.Request, hold *engine.Hold) {
	if c == nil || c.replaced {
		return
	}
	c.cost, c.used = hold.Settled(&c.decision)
	if c.decision.Charging >= engine.OnCalendar {
		addToLog(r, zap.String("guard_quota", c.decision.Policy.Name()), zap.Int64("guard_cost", c.cost), zap.Int64("guard_used", c.used))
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
