package control

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/crowdsec"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// Unban lifts every ban that [Control.Bans] lists for a client, and clears the counts
// that would refuse its next request. Unlike [Control.Reset], it also removes an operator's
// ban of a wider network, and it leaves a calendar quota alone unless that has banned the client.
func (c *Control) Unban(request api.UnbanRequest) (api.UnbanResult, error) {
	if err := checkReason(request.Reason); err != nil {
		return api.UnbanResult{}, err
	}
	policies := c.policies()
	r, err := newReset(api.ResetRequest{Target: request.Target, Reason: request.Reason}, policies)
	if err != nil {
		return api.UnbanResult{}, err
	}
	picked, problems, err := c.pickBans(api.BanRequest{Client: cmp.Or(r.Target, r.Keys)}, (*bans.Rules).InForceForAnyone)
	if err != nil {
		return api.UnbanResult{}, err
	}
	var overrides []string
	var decidedUntil bans.Millis
	banning, isOneClient := map[string]bool{}, !r.isTooWide(policies)
	page, total, _ := bans.Page(func(yield func(*bans.Entry) bool) {
		for b := range picked.all {
			if b.Reason == crowdsec.Name {
				if decidedUntil = max(decidedUntil, b.End); !isOneClient {
					continue
				}
			}
			if b.Reason == ReasonOperatorBan && !banning[b.Policy] {
				overrides = append(overrides, b.Policy)
			}
			banning[b.Policy] = true
			if !yield(b) {
				return
			}
		}
	}, nil, usualBansPerPage)
	result := api.UnbanResult{Target: cmp.Or(r.Target, r.Keys), Bans: make([]api.Ban, len(page)), Total: total, Notes: problems}
	for i := range page {
		result.Bans[i] = show(&page[i])
	}
	if decidedUntil > 0 {
		note, err := c.spareFromCrowdSec(r, decidedUntil.Time(), isOneClient)
		if err != nil {
			return api.UnbanResult{}, err
		}
		result.Notes = append(result.Notes, note)
	}
	if total == 0 && !isOneClient {
		return result, nil
	}

	for _, p := range policies {
		if p.Limiter != nil && p.Limiter.Calendar != nil && !banning[p.Name] {
			r.Spared = append(r.Spared, p.Name)
		}
	}
	done, err := c.carryOut(r, r.confine(policies), true, overrides)
	if err != nil {
		return api.UnbanResult{}, err
	}
	result.Pending, result.Notes = done.Pending, slices.Concat(result.Notes, done.Notes, c.stillRefusing(r))
	return result, nil
}

// spareFromCrowdSec stands in for deleting its decisions, which a bouncer's key cannot do.
func (c *Control) spareFromCrowdSec(r reset, until time.Time, isOneClient bool) (note string, err error) {
	if !isOneClient {
		// An exemption would also hold off every decision that is yet to come in that network.
		return "CrowdSec's decisions in it still hold: unban one client at a time, or use `cscli decisions delete`", nil
	}
	lifetime := min(setting.Duration(time.Until(until).Truncate(time.Second)+2*time.Second), maxLifetime)
	o, err := c.addOverride(api.Override{Verb: api.VerbExempt, Target: r.Target, Policy: crowdsec.Name, Reason: r.Reason}, lifetime)
	return fmt.Sprintf("CrowdSec keeps its decisions, and the override %s spares the client from them here until they end", o.ID), err
}

// confine leaves out the policies that the reset spares.
func (r reset) confine(policies []policy) []policy {
	return slices.DeleteFunc(slices.Clone(policies), func(p policy) bool { return slices.Contains(r.Spared, p.Name) })
}

// stillRefusing names the policies that have refused the target lately, and go on doing so.
func (c *Control) stillRefusing(r reset) (notes []string) {
	question := api.ExplainRequest{Address: r.Target}
	if r.Target == "" {
		// Any address will do beside a key. This one is in no list that a client could have met.
		question = api.ExplainRequest{Address: "100::", Key: r.Keys}
	}
	explanation, _ := c.Explain(question) // a range has no one client to ask about
	for _, v := range explanation.Policies {
		if v.Refused && v.Refusals > 0 && len(notes) < shown {
			note := fmt.Sprintf("%s still refuses it, by %s", v.Policy, v.Rule)
			if v.Line != 0 {
				note += fmt.Sprintf(" (%s:%d)", v.File, v.Line)
			}
			if slices.Contains(r.Spared, v.Policy) {
				note += fmt.Sprintf(": that quota is used up, and `caddy guard reset %s --policy %s` clears it", v.Key, v.Policy)
			}
			notes = append(notes, note)
		}
	}
	return notes
}

// SearchBans is [Control.Bans] for whatever an operator knows of a ban.
func (c *Control) SearchBans(s api.BanSearch) (api.BanList, error) {
	r, text := api.BanRequest{Policy: s.Policy, Limit: s.Limit, After: s.After}, strings.TrimSpace(s.Search)
	if _, isHashed := key.ParseHashed(text); text == "" || isHashed {
		r.Client = text
		return c.Bans(r)
	}
	// Half an address is searched for as a text.
	if _, err := parseAddresses(text); err == nil && text != "all" {
		r.Client = text
		return c.Bans(r)
	}
	if len(text) > longestSearch {
		return api.BanList{}, setting.Problem("search", "it is longer than any key: paste only the key")
	}
	keys, _ := hashedKeysOf(c.policies(), Question{Key: text}) // part of a hashed key is searched for as a text
	lower := strings.ToLower(text)
	mayBeClient := strings.Trim(lower, "0123456789abcdef.:/ky") == ""
	return c.listBans(r, func(b *bans.Ban) bool {
		return slices.Contains(keys, b.Key) || slices.Contains(keys, b.Bucket) ||
			strings.Contains(strings.ToLower(b.Policy+" "+b.Reason+" "+b.Scenario+" "+b.Host+b.Path), lower) ||
			mayBeClient && (strings.HasPrefix(b.Who(), lower) || b.Client.IsValid() && strings.HasPrefix(b.Client.String(), lower))
	})
}

const longestSearch = 16 << 10
