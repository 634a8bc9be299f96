package control

import (
	"cmp"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/hitters"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

const (
	defaultTopClients = 20
	mostTopClients    = 1000
)

func heavierFirst(a, b hitters.Hitter) int {
	return cmp.Or(cmp.Compare(b.Refusals+b.Others, a.Refusals+a.Others), cmp.Compare(b.Time, a.Time))
}

// Top lists the clients that one policy, or for "" every policy, has objected
// to most. With most zero it lists 20.
func (c *Control) Top(name string, most int) (api.Top, error) {
	policies, err := c.policiesNamed(name)
	if err = cmp.Or(err, setting.Between("limit", most, 1, mostTopClients)); err != nil {
		return api.Top{}, err
	}
	most = cmp.Or(most, defaultTopClients)
	type row struct {
		hitters.Hitter
		policy string
	}
	var rows []row
	var takers []api.Taker
	for i, p := range policies {
		if p.SharesBy != nil {
			takers = append(takers, p.State(clock.Now()).Load.Takers...)
		}
		for _, hitter := range p.Hitters() {
			rows = append(rows, row{hitter, p.Name})
		}
		// Sorting after each of thousands of policies would cost more than the rest.
		if len(rows) > 4*most || i == len(policies)-1 {
			slices.SortStableFunc(rows, func(a, b row) int { return heavierFirst(a.Hitter, b.Hitter) })
			rows = rows[:min(len(rows), most)]
		}
	}

	slices.SortStableFunc(takers, func(a, b api.Taker) int { return cmp.Compare(b.Share, a.Share) })
	top := api.Top{Clients: make([]api.TopClient, len(rows)), Takers: takers[:min(len(takers), most)]}
	labelOf := c.labeler()
	for i, r := range rows {
		// The prefix is the hit's own: the summary outlives a change of config.
		prefixes := key.Prefixes{V4: int(r.Bits), V6: int(r.Bits)}
		top.Clients[i] = api.TopClient{
			Policy: r.policy, Client: prefixes.Show(r.Key), Blocked: r.Refusals, WouldBlock: r.Others, Crawler: r.Crawler,
			Reason: c.host.ReasonName(r.Reason), FirstSeen: clock.Wall(r.First), LastSeen: clock.Wall(r.Time),
		}
		top.Clients[i].Label = labelOf(r.policy, top.Clients[i].Client)
		if r.Address.IsValid() {
			top.Clients[i].Address = r.Address.String()
		}
	}
	for _, p := range policies {
		if p.Crawlers != nil {
			top.Crawlers = append(top.Crawlers, p.Crawlers()...)
		}
	}
	slices.SortStableFunc(top.Crawlers, func(a, b api.CrawlerCount) int { return cmp.Compare(b.Requests, a.Requests) })
	top.Crawlers = top.Crawlers[:min(len(top.Crawlers), most)]
	return top, nil
}
