package control

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
)

// mostKeyBans bounds an explanation for an address that tries one key after another.
const mostKeyBans = 20

// explainKeyBans adds the bans that the client's address has earned for keys which the
// question does not give. Only the table knows of them after a restart, or on a busy site.
func (c *Control) explainKeyBans(q Question, out *api.Explanation) {
	table, policies := c.host.Bans().Table(), c.policies()
	if table == nil {
		return
	}
	open := map[string]*api.Verdict{}
	for i := range out.Policies {
		v := &out.Policies[i]
		p, err := exactly(policies, v.Policy)
		if err == nil && p.Keys != nil && !strings.HasPrefix(v.Key, key.HashedPrefix) &&
			slices.ContainsFunc(p.Keys.Attributes(), func(a key.Attribute) bool { return !key.IsAddress(a) }) {
			open[v.Policy] = v
		}
	}
	if len(open) == 0 {
		return
	}
	clients := []iprange.Range{{First: q.Address, Last: q.Address}}
	if q.Network.IsValid() {
		clients = append(clients, bans.TargetOf(q.Network.Masked()).Range())
	}
	page, _, _ := bans.Page(func(yield func(*bans.Entry) bool) {
		for b := range table.WalkRunning(clock.Now(), bans.NewSieve(clients, nil)) {
			if !key.IsHashed(b.Key) || open[b.Policy] == nil || b.Client != q.Address && !q.Network.Contains(b.Client) {
				continue
			}
			var holds bool
			b.Scope, holds = c.host.Bans().InForce(b.Scope, b.Client)
			if holds && !c.InForce().For(b.Policy).ExemptsKey(b.Key) && !yield(b) {
				return
			}
		}
	}, nil, mostKeyBans)
	for i := range page {
		ban := show(&page[i])
		out.Bans = append(out.Bans, ban)
		// A request that is known to have no key is judged by its address.
		if v := open[ban.Policy]; !ban.LogOnly && !ban.Doubtful && v.Reason != reasonBanned && (v.Result == api.VerdictUnknown || out.URL == "" && q.Key == "") {
			v.Result, v.Reason, v.Refused, v.Needs = VerdictBlocked, reasonBanned, true, ""
			v.Key, v.Quota, v.WaitSeconds = ban.Client, nil, ban.LeftSeconds
			v.Note = "the ban is on a key that was sent from this address, and other keys are not refused"
		}
	}
}

// reasonBanned is that of a limiter's own ban.
const reasonBanned = "banned"

// addRefusals says of each verdict how often its policy has really refused the client.
func (c *Control) addRefusals(q Question, out *api.Explanation) {
	policies := c.policies()
	for i := range out.Policies {
		v := &out.Policies[i]
		p, err := exactly(policies, v.Policy)
		if err != nil {
			continue
		}
		own, isHashed := key.ParseHashed(v.Key)
		if !isHashed && p.Keys != nil {
			own = append(own, p.Keys.OfAddress(q.Address))
		}
		var last int64
		for _, h := range p.Hitters() {
			if h.Refusals > 0 && (slices.Contains(own, h.Key) || !isHashed && (h.Address == q.Address || q.Network.Contains(h.Address))) {
				v.Refusals, last = v.Refusals+h.Refusals, max(last, h.Time)
			}
		}
		if v.Refusals > 0 {
			v.LastRefused = clock.Wall(last)
		}
		// A client's own count or ban shows that it has been there.
		hasBeenThere := v.Reason == ReasonBannedEverywhere || v.Key != "" && p.Keys != nil && len(p.Keys.Parts) > 0 && v.WaitSeconds > 0 && v.Reason != "store_down"
		v.MerelyWould = out.URL == "" && v.Attached && v.Refused && v.Refusals == 0 && !hasBeenThere
	}
}

// rank orders the verdicts of an explanation without a URL: first what did refuse the client, and
// last what merely would. A few of those stay in sight while there is no better answer.
func rank(out *api.Explanation) {
	if out.URL != "" {
		return
	}
	var really, merely int
	for _, v := range out.Policies {
		if v.MerelyWould {
			merely++
		} else if v.Refused && v.Attached {
			really++
		}
	}
	if really == 0 && merely <= shown {
		for i := range out.Policies {
			out.Policies[i].MerelyWould = false
		}
	}
	weight := func(v api.Verdict) int {
		switch {
		case v.MerelyWould:
			return -1
		case !v.Attached:
			return 0
		case v.Refused:
			return 4
		case v.Refusals > 0:
			return 3
		case v.Reason != "" || v.Needs != "" || v.Note != "":
			return 2
		}
		return 1
	}
	slices.SortStableFunc(out.Policies, func(a, b api.Verdict) int { return cmp.Or(weight(b)-weight(a), b.LastRefused.Compare(a.LastRefused)) })
}

// sayIfNetwork keeps the answer for one address from passing for that of its whole network.
func sayIfNetwork(q Question, out *api.Explanation) {
	if q.Network.IsValid() {
		out.Summary = fmt.Sprintf("%s is a network, so this is the answer for its first address. %s", q.Network, out.Summary)
	}
}

// exactly is [named] without the cost of wording a fix.
func exactly(policies []policy, name string) (policy, error) {
	if i, ok := slices.BinarySearchFunc(policies, name, func(p policy, name string) int { return strings.Compare(p.Name, name) }); ok {
		return policies[i], nil
	}
	return policy{}, api.ErrNotFound
}
