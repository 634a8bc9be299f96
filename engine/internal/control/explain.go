package control

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// The result and the reason of a [Verdict] that an operator's ban decides.
const (
	VerdictBlocked    = "blocked"
	ReasonOperatorBan = "operator_ban"
)

// Explain puts a client to every policy, wherever it is attached, by the code
// that judges live traffic. It spends and counts nothing.
func (c *Control) Explain(r api.ExplainRequest) (api.Explanation, error) {
	q, err := QuestionOf(r)
	switch {
	case err != nil:
		return api.Explanation{}, err
	case r.URL != "":
		return api.Explanation{}, setting.Problem("url", "only a running HTTP server has routes to walk: ask its admin API")
	case r.Method != "":
		return api.Explanation{}, setting.Problem("method", "it goes with a URL: add --url, or write --attribute method=<method>")
	}
	policies := c.policies()
	slices.SortStableFunc(policies, func(a, b policy) int { return a.Rank - b.Rank })
	out := api.Explanation{Policies: []api.Verdict{}}
	c.Advance(time.Now())
	q.Crawler = c.host.Identify(q)
	for _, p := range policies {
		out.Policies = append(out.Policies, WithRefusedKey(p.Policy, q, p.Explain(q)))
	}
	return c.Conclude(q, out), nil
}

// Conclude adds the location, the overrides and the result to the policies' verdicts.
func (c *Control) Conclude(q Question, out api.Explanation) api.Explanation {
	out.Address, out.Location, out.Overrides = q.Address.String(), c.host.Locate(q), []api.OverrideStatus{}
	out.Crawler = q.Crawler
	keys, asked := map[string]bool{}, map[string]bool{}
	for _, v := range out.Policies {
		keys[v.Key], asked[v.Policy] = true, true
	}

	var ban *api.Override // the one that ends last
	for _, o := range c.Overrides().Overrides {
		holdsClient := CoversAddress(o.Target, q.Address) || slices.ContainsFunc(strings.Fields(o.Target+" "+o.Key), func(k string) bool { return keys[k] })
		if holdsClient && o.Policy == "" || asked[o.Policy] && (holdsClient || o.Target+o.Key == "") {
			out.Overrides = append(out.Overrides, o)
		}
		if holdsClient && o.Verb == api.VerbBan && o.State != api.StateInvalid {
			if ban == nil || o.Expires.After(ban.Expires) {
				ban = &o.Override
			}
		}
	}
	c.explainKeyBans(q, &out)
	c.explainBans(q, &out)
	c.explainCrowdSec(q, &out)
	c.addRefusals(q, &out)
	rank(&out)
	c.explainFirewall(q, &out)
	summarize(&out)
	if ban != nil {
		rule := fmt.Sprintf("ban %s (override %s)", ban.Target, ban.ID)
		for i := range out.Policies {
			overrule(&out.Policies[i], ReasonOperatorBan, rule, ban.Expires)
		}
		out.Result, out.Summary = explainedRefused, fmt.Sprintf("%s is refused at every gate: %s.", out.Address, rule)
	}
	sayIfNetwork(q, &out)
	if out.Result == explainedRefused {
		out.AnsweredBy = ""
	}
	return out
}

// overrule puts a ban in place of the policy's own verdict, and
// keeps in sight a refusal that lifting the ban would not end.
func overrule(v *api.Verdict, reason, rule string, end time.Time) {
	if v.Note = ""; v.Refused {
		v.Note = "without the ban it still refuses: " + v.Rule
		if v.Line != 0 {
			v.Note += fmt.Sprintf(" (%s:%d)", v.File, v.Line)
		}
	}
	// A list's refusal has no end to wait for.
	if (!v.Refused || v.WaitSeconds > 0) && !v.NeverPasses {
		v.WaitSeconds = max(v.WaitSeconds, setting.WholeSeconds(time.Until(end)))
	}
	v.Result, v.Reason, v.Refused = VerdictBlocked, reason, true
	v.Rule, v.File, v.Line, v.MerelyWould = rule, "", 0, false
}

// WithRefusedKey points to a key from the question's address that the policy has
// objected to, where the address alone is not the whole story.
func WithRefusedKey(asked Policy, q Question, v api.Verdict) api.Verdict {
	p := policy{asked, asked.Facts()}
	judgedByAddress := v.Key != "" && !strings.HasPrefix(v.Key, key.HashedPrefix) && q.Key == ""
	if v.Result != api.VerdictUnknown && !judgedByAddress {
		return v
	}
	if keys := p.refusedKeysFrom(netip.PrefixFrom(q.Address, q.Address.BitLen())); len(keys) > 0 {
		v.Note = strings.TrimPrefix(v.Note+"; it objected to a key from this address: look at it with --key "+key.ShowHashed(keys[0]), "; ")
	}
	return v
}
