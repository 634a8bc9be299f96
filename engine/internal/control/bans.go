package control

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"time"

	"go4.org/netipx"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/crowdsec"
	"github.com/caddyguard/caddy-guard/engine/internal/ipacl"
	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

const (
	usualBansPerPage = 100
	mostBansPerPage  = 100_000
	// mostBansJudged is the size of table up to which a list's total leaves out each exempt client.
	mostBansJudged = 100_000
	// ReasonBannedEverywhere is the reason of a [Verdict] that such a ban decides.
	ReasonBannedEverywhere = "banned_everywhere"
)

// clientFilter picks the bans of an address, a network or some hashed keys.
type clientFilter struct {
	ranges []iprange.Range
	keys   []limit.Key
}

func (f clientFilter) covers(address netip.Addr) bool {
	return slices.ContainsFunc(f.ranges, func(r iprange.Range) bool { return r.First.Compare(address) <= 0 && address.Compare(r.Last) <= 0 })
}

func (f clientFilter) touches(network netip.Prefix) bool {
	return network.IsValid() && (f.covers(network.Addr()) || slices.ContainsFunc(f.ranges, func(r iprange.Range) bool { return network.Contains(r.First) }))
}

func (f clientFilter) isBannedBy(b *bans.Ban) bool {
	return f.touches(b.Network()) || slices.Contains(f.keys, b.Key) || slices.Contains(f.keys, b.Bucket)
}

// sieve is nil for a filter of nothing.
func (f clientFilter) sieve() *bans.Sieve {
	if f.ranges == nil && f.keys == nil {
		return nil
	}
	return bans.NewSieve(f.ranges, f.keys)
}

// picking is the bans that hold and that a request picks. An operator's ban comes as
// one for each of its networks, with its id as the policy.
type picking struct {
	// others are those from outside the table, which is nil if no limiter has `ban`.
	others iter.Seq[*bans.Entry]
	table  *bans.Table
	sieve  *bans.Sieve
	// wants judges a limiter's ban, and gives it the scope that it has under this config.
	wants func(*bans.Entry) bool
}

// all yields them in no order.
func (p picking) all(yield func(*bans.Entry) bool) {
	for b := range p.others {
		if !yield(b) {
			return
		}
	}
	if p.table != nil {
		p.table.WalkRunning(clock.Now(), p.sieve)(func(b *bans.Entry) bool { return !p.wants(b) || yield(b) })
	}
}

// quickPage is [bans.Page] for a large table and no client. The page is exact, and so is whether
// any ban follows it. The total is that of a status, which asks no exemption about each client.
func (p picking) quickPage(after *bans.Position, size int) (page []bans.Ban, total, rest int) {
	now := clock.Now()
	newest := p.table.Newest(now, after, size+1, p.wants)
	page, total, rest = bans.Page(func(yield func(*bans.Entry) bool) {
		// Page takes all that it is given.
		p.others(yield)
		bans.Entries(slices.Values(newest))(yield)
	}, after, size)
	for scope, count := range p.table.Count(now) {
		if p.wants(&bans.Entry{Ban: bans.Ban{Scope: scope}}) {
			total += count
		}
	}
	return page, total - len(newest), rest
}

// pickBans takes inForce to say whether a limiter's ban holds. problems names the stores that did not answer.
func (c *Control) pickBans(r api.BanRequest, inForce func(*bans.Rules, *bans.Ban) (bans.Scope, bool)) (p picking, problems []string, err error) {
	c.Restore()
	policies, err := c.policiesNamed(r.Policy)
	if err != nil && (r.Policy != crowdsec.Name || c.host.CrowdSec == nil) {
		return p, nil, err
	}
	var filter clientFilter
	if r.Client != "" {
		target, err := parseAddresses(r.Client)
		if errors.Is(err, errNotAddresses) {
			if filter.keys, err = parseHashed(r.Client); err == nil && len(filter.keys) == 0 {
				err = setting.Problem("client", "it is not an address, a network or a hashed key: `caddy guard explain` finds the ban of a plain key")
			}
		} else if err == nil {
			filter.ranges, err = ipacl.ParseEntry(target)
		}
		if err != nil {
			return p, nil, err
		}
	}
	var inStores []bans.Ban
	if !r.Everywhere {
		inStores, problems = c.bansOnlyInStores(policies, filter)
	}
	picks := func(b *bans.Ban) bool {
		return (r.Policy == "" || r.Policy == makerOf(b)) && (b.Everywhere && !b.Doubtful || !r.Everywhere) &&
			(r.Client == "" || filter.isBannedBy(b) || filter.covers(b.Client))
	}
	rules, overrides := c.host.Bans(), c.InForce()
	p.table, p.sieve = rules.Table(), filter.sieve()
	p.wants = func(b *bans.Entry) (holds bool) {
		b.Scope, holds = inForce(rules, &b.Ban)
		return holds && picks(&b.Ban) && (!key.IsHashed(b.Key) || !overrides.For(b.Policy).ExemptsKey(b.Key))
	}
	p.others = func(yield func(*bans.Entry) bool) {
		for _, given := range []iter.Seq[bans.Ban]{slices.Values(c.OperatorBans()), c.host.CrowdSec.Running(clock.Now(), netip.Addr{})} {
			for b := range bans.Entries(given) {
				if picks(&b.Ban) && !yield(b) {
					return
				}
			}
		}
		bans.Entries(slices.Values(inStores))(func(b *bans.Entry) bool { return !p.wants(b) || yield(b) })
	}
	return p, problems, nil
}

// OperatorBans returns one for each network that an override bans, with its id as the policy.
func (c *Control) OperatorBans() (all []bans.Ban) {
	current, _ := c.apply(time.Now())
	for _, o := range current.overrides {
		if o.Verb != api.VerbBan || o.State == api.StateInvalid {
			continue
		}
		ranges, _ := ipacl.ParseEntry(o.Target) // it would be invalid
		for _, r := range ranges {
			for _, network := range netipx.IPRangeFrom(r.First, r.Last).Prefixes() {
				all = append(all, bans.Ban{
					Scope: bans.Scope{Policy: o.ID, Bits: uint8(network.Bits()), Everywhere: true},
					Key:   key.Prefixes{V4: 32, V6: 128}.OfAddress(network.Addr()), Reason: ReasonOperatorBan,
					Start: bans.Millis(o.Created.UnixMilli()), End: bans.Millis(o.Expires.UnixMilli()),
				})
			}
		}
	}
	return all
}

func show(b *bans.Ban) api.Ban {
	shown := b.Show(bans.Millis(time.Now().UnixMilli()))
	switch b.Reason {
	case ReasonOperatorBan:
		shown.Policy, shown.Override = "", b.Policy
	case crowdsec.Name:
		showDecision(b, &shown)
	}
	return shown
}

// Bans lists a page of the bans that hold, newest first.
func (c *Control) Bans(r api.BanRequest) (api.BanList, error) {
	return c.listBans(r, nil)
}

// listBans leaves out the bans that are not wanted. wanted may be nil.
func (c *Control) listBans(r api.BanRequest, wanted func(*bans.Ban) bool) (api.BanList, error) {
	picked, problems, err := c.pickBans(r, (*bans.Rules).InForceForAnyone)
	if err = cmp.Or(err, setting.Between("limit", r.Limit, 1, mostBansPerPage)); err != nil {
		return api.BanList{}, err
	}
	var after *bans.Position
	if r.After != "" {
		position, ok := bans.ParsePosition(r.After)
		if after = &position; !ok {
			return api.BanList{}, setting.Problem("after", "it is not the `next` of an earlier page: copy all of that, or leave it out")
		}
	}
	var page []bans.Ban
	var total, rest int
	if size := cmp.Or(r.Limit, usualBansPerPage); wanted == nil && r.Client == "" && picked.table != nil && picked.table.Len() > mostBansJudged {
		page, total, rest = picked.quickPage(after, size)
	} else {
		page, total, rest = bans.Page(func(yield func(*bans.Entry) bool) {
			picked.all(func(b *bans.Entry) bool { return wanted != nil && !wanted(b.Whole()) || yield(b) })
		}, after, size)
	}
	list := api.BanList{Bans: make([]api.Ban, len(page)), Total: total}
	labelOf := c.labeler()
	for i := range page {
		list.Bans[i] = show(&page[i])
		list.Bans[i].Label = labelOf(list.Bans[i].Policy, list.Bans[i].Client)
	}
	if rest > 0 {
		list.Next = page[len(page)-1].Position().String()
	}
	list.Problems = append(c.BanProblems(), problems...)
	return list, nil
}

// BannedNetworks yields each address or network that is banned, in order. One that
// lies inside another is left out, since a firewall's set may refuse an overlap.
func (c *Control) BannedNetworks(r api.BanRequest) (iter.Seq[netip.Prefix], error) {
	// A firewall would also shut out an offender that has been exempted, so a ban must hold for
	// that client. A store that is down must not keep the table's bans from a firewall.
	picked, _, err := c.pickBans(r, func(rules *bans.Rules, b *bans.Ban) (bans.Scope, bool) { return rules.InForce(b.Scope, b.Client) })
	if err != nil {
		return nil, err
	}
	var networks iprange.Networks
	for b := range picked.all {
		if !b.Shadow && !b.Doubtful {
			networks.Add(b.Network())
		}
	}
	return networks.Outermost(), nil
}

// BanCounts are the running bans of one limiter.
type BanCounts struct{ Enforced, LogOnly int }

// CountBans returns the running bans by the limiter's name.
func (c *Control) CountBans() map[string]BanCounts {
	c.Restore()
	counts := map[string]BanCounts{}
	for scope, n := range c.host.Bans().Table().Count(clock.Now()) {
		scope, holds := c.host.Bans().InForce(scope, netip.Addr{})
		own := counts[scope.Policy]
		if holds && scope.Shadow {
			own.LogOnly += n
		} else if holds {
			own.Enforced += n
		}
		counts[scope.Policy] = own
	}
	return counts
}

// BanProblems says what keeps bans from being held, saved, shared, told of, fetched or mirrored.
func (c *Control) BanProblems() (problems []string) {
	if c.host.Bans().Table() != nil {
		problems = c.host.Bans().Problems()
	}
	if feed := c.host.CrowdSec; feed != nil && feed.Problem() != "" {
		problems = append(problems, feed.Problem())
	}
	if c.host.Firewall != nil {
		if _, problem := c.host.Firewall.Status(); problem != "" {
			problems = append(problems, problem)
		}
	}
	return problems
}

// addBans completes a status, if a limiter has `ban`, and with `crowdsec` or `nftables`.
func (c *Control) addBans(status *api.Status) {
	table := c.host.Bans().Table()
	if table == nil && c.host.CrowdSec == nil && c.host.Firewall == nil {
		return
	}
	status.Bans = &api.BanTotals{Problems: c.BanProblems()}
	if c.host.Firewall != nil {
		status.Bans.NFTables, _ = c.host.Firewall.Status()
	}
	if c.host.CrowdSec != nil {
		decisions := c.host.CrowdSec.Status(clock.Now())
		status.Bans.CrowdSec, status.Bans.Count = decisions, decisions.Bans+decisions.Captchas
	}
	if table == nil {
		return
	}
	counts := c.CountBans()
	status.Bans.Records, status.Bans.Capacity, status.Bans.Shared = table.Len(), bans.Capacity, status.Overrides.Shared
	for _, own := range counts {
		status.Bans.Count += own.Enforced
		status.Bans.LogOnly += own.LogOnly
	}
	for i := range status.Policies {
		own := counts[status.Policies[i].Name]
		status.Policies[i].Bans = own.Enforced + own.LogOnly
	}
}

// explainBans adds the client's bans to an explanation. One that holds
// everywhere takes the place of every policy's own verdict.
func (c *Control) explainBans(q Question, out *api.Explanation) {
	table := c.host.Bans().Table()
	if table == nil {
		return
	}
	policies := c.policies()
	keys, _ := hashedKeysOf(policies, q) // the question has been checked
	wall := table.Wall(clock.Now())
	var longest api.Ban
	for _, b := range recordsOf(table, policies, q.Address, keys) {
		var holds bool
		if b.Scope, holds = c.host.Bans().InForce(b.Scope, q.Address); !holds || b.End <= wall {
			continue
		}
		shown := b.Show(wall)
		if out.Bans = append(out.Bans, shown); b.Everywhere && !b.Shadow && !b.Doubtful && shown.End.After(longest.End) {
			longest = shown
		}
	}
	if longest.Policy == "" {
		if i := slices.IndexFunc(out.Bans, func(b api.Ban) bool { return b.Doubtful && !b.LogOnly }); i >= 0 {
			out.Notes = append(out.Notes, fmt.Sprintf("%s has put a doubtful ban on %s: its browsers need a pass, which they earn by themselves, "+
				"and its other programs are served.", out.Bans[i].Policy, out.Bans[i].Client))
		}
		return
	}
	c.includeVerdict(out, longest.Policy)
	for i := range out.Policies {
		v := &out.Policies[i]
		if v.Policy == longest.Policy {
			v.Refused = false // this ban is its refusal
		}
		overrule(v, ReasonBannedEverywhere, fmt.Sprintf("%s is banned everywhere by %s", longest.Client, longest.Policy), longest.End)
	}
}

// includeVerdict sees to it that the limiter which refuses a banned client before
// any route is among the verdicts, wherever it is attached. The name may be empty.
func (c *Control) includeVerdict(out *api.Explanation, name string) {
	p, err := named(c.policies(), name)
	if err != nil {
		return
	}
	if i := slices.IndexFunc(out.Policies, func(v api.Verdict) bool { return v.Policy == name }); i >= 0 {
		out.Policies[i].Attached, out.Policies[i].Unsure = true, ""
	} else {
		out.Policies = slices.Insert(out.Policies, 0, api.Verdict{Policy: name, Kind: p.Kind, Mode: p.State(clock.Now()).Effective.Mode, Attached: true})
	}
}

// recordsOf looks up an address and some hashed keys under each limiter, without
// a pass over the table.
func recordsOf(table *bans.Table, policies []policy, address netip.Addr, hashed []limit.Key) (found []bans.Ban) {
	for _, p := range policies {
		if p.Keys == nil {
			continue
		}
		keys := slices.Clip(hashed)
		if address.IsValid() {
			keys = append(keys, p.Keys.OfAddress(address))
		}
		for _, k := range keys {
			found = append(found, slices.DeleteFunc(table.Of(k), func(b bans.Ban) bool { return b.Policy != p.Name })...)
		}
	}
	return found
}

// liftBans carries out a reset in the table, and returns the policies that had a
// record of the client. alone means that the target came without a key, so it also
// stands for the keys that have its address as a part, and for those that it got banned.
// lifted hears of the bans that were still running.
func (c *Control) liftBans(r reset, policies []policy, alone bool, lifted func(*bans.Ban)) (cleared []string) {
	c.Restore()
	table := c.host.Bans().Table()
	if table == nil {
		return nil
	}
	var filter clientFilter
	filter.ranges, _ = ipacl.ParseEntry(r.Target) // a reset of keys has none
	filter.keys, _ = key.ParseHashed(r.Keys)
	limiters, failed := map[string]policy{}, map[limit.Store]bool{}
	for _, p := range policies {
		if p.Keys != nil {
			limiters[p.Name] = p
		}
	}
	// The reset reports a store that is down when it clears its own keys.
	inStores, _ := c.bansOnlyInStores(policies, filter)
	for _, b := range inStores {
		if p := limiters[b.Policy]; filter.isBannedBy(&b) && !failed[p.Limiter.Store] {
			found, err := p.Limiter.Store.Reset(p.Limiter, b.Bucket)
			if found {
				lifted(&b)
			}
			if failed[p.Limiter.Store] = err != nil; found && !slices.Contains(cleared, b.Policy) {
				cleared = append(cleared, b.Policy)
			}
		}
	}
	for entry := range table.Walk(bans.NewSieve(filter.ranges, filter.keys)) {
		b := *entry.Whole()
		isTarget := filter.isBannedBy(&b)
		if earnedHere := alone && filter.covers(b.Client); b.Offence == 0 || !isTarget && !earnedHere {
			continue
		}
		p, known := limiters[b.Policy]
		running := b.End > table.Wall(clock.Now()) && !b.Lifted
		if ownKey := known && p.Keys.AlwaysHasAddress(); !isTarget && !ownKey && !running || !known && r.Policy != "" {
			continue
		}
		if known {
			// The bucket goes first, or the client's next request would earn a new ban.
			for counts := range p.eachCount() {
				if store := counts.Limiter.Store; store != nil && !failed[store] {
					_, err := store.Reset(counts.Limiter, b.Bucket)
					failed[store] = err != nil
				}
				c.clearBucket(counts, b.Bucket)
			}
		}
		if !table.Lift(clock.Now(), b) {
			continue
		}
		if running {
			lifted(&b)
		}
		if !slices.Contains(cleared, b.Policy) {
			cleared = append(cleared, b.Policy)
		}
	}
	return cleared
}

// repeatLifting lifts what another node's reset names, for the bans that had not
// reached that node. A ban that began after the reset stays.
func (c *Control) repeatLifting(r reset, policies []policy) {
	table := c.host.Bans().Table()
	if table == nil {
		return
	}
	hashed, _ := key.ParseHashed(r.Keys)
	for _, b := range recordsOf(table, policies, parseNetwork(r.Target).Addr(), hashed) {
		if !b.Start.Time().After(r.Created) {
			table.Lift(clock.Now(), b)
		}
	}
}

// ClearLifted empties the bucket behind a ban that another node has lifted.
func (c *Control) ClearLifted(b bans.Ban) {
	if p, err := c.Named(b.Policy); err == nil && b.Offence == 0 {
		if facts := p.Facts(); facts.Limiter != nil {
			for counts := range (policy{p, facts}).eachCount() {
				c.clearBucket(counts, b.Bucket)
			}
		}
	}
}
