package bots

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
)

// mostCounted has room for the table and a catalog. Only a catalog that keeps changing can reach it.
const mostCounted = 4096

// Census counts requests by crawler and proof. The zero value is ready, and safe for concurrent use.
type Census struct {
	mu     sync.Mutex
	counts map[api.Crawler]*count
}

type count struct {
	requests, denied uint64
	last             int64
}

// Add counts some requests of a crawler, and some denials.
func (c *Census) Add(now int64, crawler *api.Crawler, requests uint64, denied bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.counts[*crawler]
	if n == nil {
		if c.counts == nil || len(c.counts) == mostCounted {
			c.counts = map[api.Crawler]*count{}
		}
		n = new(count)
		c.counts[*crawler] = n
	}
	n.requests, n.last = n.requests+requests, max(n.last, now)
	if denied {
		n.denied++
	}
}

// Counts lists the busiest first. wall turns an event's time into that of the day.
func (c *Census) Counts(policy string, wall func(int64) time.Time) (all []api.CrawlerCount) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for crawler, n := range c.counts {
		all = append(all, api.CrawlerCount{Crawler: crawler, Policy: policy, Requests: n.requests, Denied: n.denied, LastSeen: wall(n.last)})
	}
	slices.SortFunc(all, func(a, b api.CrawlerCount) int {
		return cmp.Or(cmp.Compare(b.Requests, a.Requests), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Proof, b.Proof))
	})
	return all
}
