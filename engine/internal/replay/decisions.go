package replay

import (
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// Add counts what one gate has decided about a recorded request.
func (c *Counts) Add(ev *verdict.Event, decisions verdict.Decisions) {
	if refusal := decisions.Refusal(); refusal != nil {
		c.Refuse(Refusal{
			Client: ev.Client, Policy: refusal.Policy.Name(), Reason: refusal.Reason.String(), Attributes: ev.Attributes,
			Challenged: refusal.Challengeable(), Prefixes: refusal.Policy.Prefixes,
		})
	}
	for i := range decisions {
		d := &decisions[i]
		counts := c.Of(d.Policy.Name())
		counts.Judged++
		switch {
		case d.Refused:
			counts.WouldBlock++
			if d.Challengeable() {
				counts.WouldChallenge++
			}
			counts.ByReason[d.Reason.String()]++
		case d.Result == verdict.Exempt:
			counts.Exempt++
		case d.Result == verdict.Counted:
			counts.Counted++
		}
	}
}
