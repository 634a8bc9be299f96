package control

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/crowdsec"
)

// makerOf is the name by which a request picks a ban.
func makerOf(b *bans.Ban) string {
	if b.Reason == crowdsec.Name {
		return crowdsec.Name
	}
	return b.Policy
}

// showDecision completes what [bans.Ban.Show] makes of a decision of CrowdSec's.
func showDecision(b *bans.Ban, shown *api.Ban) {
	shown.Decision, _ = strconv.ParseInt(b.Policy, 10, 64) // the bouncer has spelled it
	shown.Policy, shown.Origin, shown.Scenario = "", b.Origin, b.Scenario
	shown.Doubtful, shown.Captcha = false, b.Doubtful
}

// explainCrowdSec adds the decisions that fall on the client to an explanation. A ban
// takes the place of every policy's own verdict.
func (c *Control) explainCrowdSec(q Question, out *api.Explanation) {
	if !q.Address.IsValid() {
		return
	}
	var deciding api.Ban
	for b := range c.host.CrowdSec.Running(clock.Now(), q.Address) {
		shown := show(&b)
		out.Bans = append(out.Bans, shown)
		if deciding.Reason == "" || deciding.Captcha && !shown.Captcha || deciding.Captcha == shown.Captcha && shown.End.After(deciding.End) {
			deciding = shown
		}
	}
	if deciding.Reason == "" {
		return
	}
	// A walk along a request's way has added the verdict of a captcha, and knows of its pass.
	own := slices.IndexFunc(out.Policies, func(v api.Verdict) bool { return v.Kind == crowdsec.Name })
	if own < 0 {
		own, out.Policies = 0, slices.Insert(out.Policies, 0, api.Verdict{
			Policy: crowdsec.Name, Kind: crowdsec.Name, Mode: api.ModeEnforce, Attached: true, Result: explainedChallenged, Refused: true,
		})
	}
	decision := fmt.Sprintf("decision %d from %s, for %s", deciding.Decision, deciding.Origin, deciding.Scenario)
	out.Notes = append(out.Notes, fmt.Sprintf("`cscli decisions delete --id %d` lifts CrowdSec's decision, and `caddy guard unban %s` spares the client.",
		deciding.Decision, q.Address))
	if deciding.Captcha {
		out.Policies[own].Rule = fmt.Sprintf("a captcha on %s (%s)", deciding.Client, decision)
		return
	}
	out.Policies[own].Refused = false // this ban is its refusal
	for i := range out.Policies {
		overrule(&out.Policies[i], ReasonBannedEverywhere, fmt.Sprintf("%s is banned everywhere by CrowdSec (%s)", deciding.Client, decision), deciding.End)
	}
}
