package control

import (
	"fmt"
	"maps"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// bansOnlyInStores returns the bans that are in a limiter's bucket and not in the
// table, such as those of nodes that share no table with this one.
// A store cannot list them, so it is asked about the keys that it has refused
// here and about the one that the filter names.
//
// They are not entered in the table, where they would outlast a refund or a reset
// that only the store hears of.
func (c *Control) bansOnlyInStores(policies []policy, filter clientFilter) (found []bans.Ban, problems []string) {
	for _, p := range policies {
		if p.Limiter == nil || p.Limiter.Store == nil || p.Limiter.Ban == 0 {
			continue
		}
		ends, err := c.host.Stores[p.Store].BanEnds(p.Limiter, c.keysToAskAbout(p, filter))
		if err != nil {
			problems = append(problems, fmt.Sprintf("bans of %s that only the store %s has may be missing: %v", p.Name, p.Store, err))
		}
		for k, end := range ends {
			b := bans.Ban{
				Scope: bans.Scope{Policy: p.Name}, Key: k, Bucket: k, Reason: "rate_limit", Offence: 1,
				// A bucket keeps only the end.
				Start: bans.Millis(end.Add(-p.Limiter.Ban).UnixMilli()), End: bans.Millis(end.UnixMilli()),
			}
			if !key.IsHashed(k) {
				b.Bits = uint8(p.Keys.BitsOf(k))
			}
			found = append(found, b)
		}
	}
	return found, problems
}

func (c *Control) keysToAskAbout(p policy, filter clientFilter) []limit.Key {
	now, keys := clock.Now(), map[limit.Key]bool{}
	for _, k := range slices.Concat(c.host.Stores[p.Store].RefusedAsBanned(now, p.Limiter), filter.keys) {
		keys[k] = true
	}
	for _, r := range filter.ranges {
		keys[p.Keys.OfAddress(r.First)] = true
	}
	if len(keys) > 0 {
		for b := range c.host.Bans().Table().WalkRunning(now, nil) {
			if b.Policy == p.Name && !b.Shadow {
				delete(keys, b.Bucket)
			}
		}
	}
	return slices.Collect(maps.Keys(keys))
}
