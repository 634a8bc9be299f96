package control

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/ledger"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// resetLife is how long a reset waits for a store or a node that is away.
const resetLife = 15 * time.Minute

// reset is a [ResetRequest] as it is stored and shared: with keys only hashed.
type reset struct {
	ID string `json:"id"`
	// Target is an address or network, and Keys are hashed keys.
	Target  string    `json:"target,omitempty"`
	Keys    string    `json:"keys,omitempty"`
	Policy  string    `json:"policy,omitempty"`
	Reason  string    `json:"reason,omitempty"`
	Node    string    `json:"node,omitempty"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires"`
	// Spared names the limiters whose counts stay.
	Spared []string `json:"spared,omitempty"`
}

// resetLog is what this process has done about the resets in the ledger.
type resetLog struct {
	mu sync.Mutex
	// done has the ids of the resets that memory has seen. The value is false
	// while this node still owes one to a store.
	done map[string]bool
}

// Reset clears a client's buckets and bans, here and on every node.
func (c *Control) Reset(request api.ResetRequest) (api.ResetResult, error) {
	policies, err := c.policiesNamed(request.Policy)
	if err = cmp.Or(err, checkReason(request.Reason)); err != nil {
		return api.ResetResult{}, err
	}
	r, err := newReset(request, policies)
	if err != nil {
		return api.ResetResult{}, err
	}
	var overrides []string
	for _, o := range c.Overrides().Overrides {
		if o.Verb == api.VerbBan && o.State != api.StateInvalid && o.Target == r.Target && r.Policy == "" {
			overrides = append(overrides, o.ID)
		}
	}
	return c.carryOut(r, policies, request.Key == "", overrides)
}

// carryOut makes a reset, and removes these overrides with it. alone is as for [Control.liftBans].
func (c *Control) carryOut(r reset, policies []policy, alone bool, overrides []string) (api.ResetResult, error) {
	result := api.ResetResult{Target: cmp.Or(r.Target, r.Keys), Lifted: overrides, Unbanned: len(overrides)}
	for _, o := range c.Overrides().Overrides {
		if o.Verb == api.VerbBan && o.State != api.StateInvalid && !slices.Contains(overrides, o.ID) && CoversAddress(o.Target, parseNetwork(r.Target).Addr()) {
			result.Notes = append(result.Notes, fmt.Sprintf("the ban of %s still applies: undo it with `caddy guard overrides remove %s`", o.Target, o.ID))
		}
	}
	cleared, _ := key.ParseHashed(r.Keys)
	unbanned := c.liftBans(r, policies, alone, func(running *bans.Ban) {
		if result.Unbanned++; len(cleared) < usualBansPerPage {
			cleared = append(cleared, running.Bucket)
		}
	})
	if len(result.Lifted)+len(unbanned) == 0 && r.isTooWide(policies) {
		return api.ResetResult{}, fmt.Errorf("%s spans many buckets, which cannot be listed: reset one client at a time, or use `exempt %[1]s --for 1h`", r.Target)
	}
	result.Notes = append(result.Notes, r.keysLeftOut(policies, cleared)...)
	entry, err := ledger.NewEntry(r)
	if err != nil {
		return api.ResetResult{}, err
	}

	inStores, storeErr := r.clearStores(policies)
	result.Cleared = append([]string{}, slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.clearMemory(r, policies), inStores, unbanned))))...)
	c.logReset(r, result.Cleared)
	if err := c.enterReset(entry, result.Lifted, storeErr == nil); err != nil {
		return api.ResetResult{}, err
	}
	c.sync()
	if unsent, pending := c.shared.ledger.Backlog().Resets[r.ID]; pending || storeErr != nil {
		result.Pending = true
		result.Notes = append(result.Notes, fmt.Sprintf("done on this node, but it has not reached %s yet; it is tried again for %s",
			cmp.Or(unsent.Replica, "a limiter's store"), setting.Duration(resetLife)))
	}
	return result, nil
}

func newReset(request api.ResetRequest, policies []policy) (reset, error) {
	if request.Policy != "" && policies[0].Keys == nil {
		return reset{}, fmt.Errorf("%s keeps no counts to reset: change its entries, or use `mode` with log_only", policies[0])
	}
	now := time.Now().UTC()
	r := reset{ID: newID(), Policy: request.Policy, Reason: request.Reason, Node: nodeName(), Created: now, Expires: now.Add(resetLife)}
	var err error
	r.Target, err = parseAddresses(request.Target)
	if isKey := errors.Is(err, errNotAddresses); isKey && request.Key != "" {
		return r, setting.Problem("key", "it goes with an address, and the target is not one: give just one key")
	} else if err != nil && !isKey {
		return r, err
	}

	// An address can be a key's value too, as it is in a header from a proxy.
	network := parseNetwork(r.Target)
	keys, err := hashedKeysOf(policies, Question{Address: network.Addr(), Key: cmp.Or(request.Key, r.Target, request.Target)})
	if err != nil {
		return r, err
	}
	for _, p := range policies {
		switch {
		case p.Keys == nil:
		case len(p.Keys.Parts) == 0 && request.Policy != "":
			keys = append(keys, key.Everyone) // only on request: it is not this client's alone
		case request.Key == "" && p.Keys.AlwaysHasAddress():
			keys = append(keys, p.refusedKeysFrom(network)...)
		}
	}
	if r.Keys = key.ShowHashed(keys...); r.Target == "" && r.Keys == "" {
		return r, errNoSuchKey
	}
	return r, nil
}

// isTooWide reports a target that is many clients to every limiter.
func (r reset) isTooWide(policies []policy) bool {
	network := parseNetwork(r.Target)
	return r.Target != "" && !network.IsSingleIP() && !slices.ContainsFunc(policies, func(p policy) bool {
		if p.Keys == nil {
			return network.IsValid() && network.Bits() >= key.UsualPrefixes.For(network.Addr())
		}
		return network.IsValid() && network.Bits() >= p.Keys.For(network.Addr())
	})
}

// keysLeftOut points to refused keys that came from the target but are not its own.
func (r reset) keysLeftOut(policies []policy, cleared []limit.Key) (notes []string) {
	for _, p := range policies {
		for _, k := range p.refusedKeysFrom(parseNetwork(r.Target)) {
			if !slices.Contains(cleared, k) {
				notes = append(notes, fmt.Sprintf("%s counts by %s, and objected to a key from this address: clear it with `caddy guard reset %s`",
					p.Name, p.Keys.String(), key.ShowHashed(k)))
				break
			}
		}
	}
	return notes
}

// eachBucket visits the buckets that the reset names, and returns the names
// of the policies in which visit found something.
func (r reset) eachBucket(policies []policy, visit func(policy, limit.Key) bool) (found []string) {
	hashed, _ := key.ParseHashed(r.Keys)
	network := parseNetwork(r.Target)
	for _, p := range policies {
		if p.Keys == nil {
			continue
		}
		keys := slices.Clip(hashed)
		if k, ok := p.Keys.OfNetwork(network); ok {
			keys = append(keys, k)
		}
		for _, k := range keys {
			for counts := range p.eachCount() {
				if visit(counts, k) {
					found = append(found, p.Name)
				}
			}
		}
	}
	return found
}

// eachCount yields the policy once for each count that it keeps of a key, with that count as its Limiter.
func (p policy) eachCount() iter.Seq[policy] {
	return func(yield func(policy) bool) {
		for _, p.Limiter = range append([]*limit.Limiter{p.Limiter}, p.Apart...) {
			if !yield(p) {
				return
			}
		}
	}
}

func (c *Control) clearMemory(r reset, policies []policy) []string {
	return r.eachBucket(policies, c.clearBucket)
}

func (c *Control) clearBucket(p policy, k limit.Key) bool {
	if p.Limiter.Store != nil {
		c.host.Stores[p.Store].Forget(p.Limiter, k)
	}
	if p.ForgetLoad != nil {
		p.ForgetLoad(k)
	}
	found, _ := limit.Reset(&limit.Limiter{Buckets: p.Limiter.Buckets}, k) // only a store can fail
	return found
}

func (r reset) clearStores(policies []policy) (cleared []string, failure error) {
	failed := map[limit.Store]bool{}
	cleared = r.eachBucket(policies, func(p policy, k limit.Key) bool {
		if p.Limiter.Store == nil || failed[p.Limiter.Store] {
			return false
		}
		found, err := p.Limiter.Store.Reset(p.Limiter, k)
		failed[p.Limiter.Store], failure = err != nil, cmp.Or(failure, err)
		return found
	})
	return cleared, failure
}

func (c *Control) enterReset(entry ledger.Entry, lifted []string, storesDone bool) error {
	shared := c.shared
	for _, id := range lifted {
		shared.journal.expectRemoval(id, "reset "+entry.ID)
	}
	shared.resets.mu.Lock()
	defer shared.resets.mu.Unlock()
	shared.resets.done[entry.ID] = storesDone
	return shared.ledger.Change(ledger.Change{Resets: []ledger.Entry{entry}, Remove: lifted}, time.Now())
}

// repeatResets carries out other nodes' resets in this one's memory, and this
// node's own in the stores that missed them.
func (c *Control) repeatResets() {
	shared := c.shared
	shared.resets.mu.Lock()
	defer shared.resets.mu.Unlock()
	entries := shared.ledger.Snapshot(time.Now()).Resets
	done := shared.resets.done
	listed := make(map[string]bool, len(entries))
	for _, entry := range entries {
		listed[entry.ID] = true
		finished, seen := done[entry.ID]
		if finished {
			continue
		}
		done[entry.ID] = true
		var r reset
		policies, err := c.policiesNamed(entry.Policy)
		// A process that started after a reset holds nothing from before it.
		if err != nil || json.Unmarshal(entry.JSON, &r) != nil || !seen && entry.Created.Before(clock.Started) {
			continue
		}
		policies = r.confine(policies)
		if seen {
			_, err := r.clearStores(policies)
			done[entry.ID] = err == nil
		} else {
			c.logReset(r, c.clearMemory(r, policies))
			c.repeatLifting(r, policies)
		}
	}
	maps.DeleteFunc(done, func(id string, _ bool) bool { return !listed[id] })
}

func (c *Control) logReset(r reset, cleared []string) {
	c.host.Log.Warn("client was reset", "id", r.ID, "target", cmp.Or(r.Target, r.Keys), "policy", r.Policy,
		"cleared", cleared, "reason", r.Reason, "node", r.Node)
}

// refusedKeysFrom returns the hashed keys that top last saw come from a
// network, most objected to first.
func (p policy) refusedKeysFrom(network netip.Prefix) (keys []limit.Key) {
	for _, hitter := range slices.SortedFunc(slices.Values(p.Hitters()), heavierFirst) {
		if p.Keys != nil && key.IsHashed(hitter.Key) && network.Contains(hitter.Address) {
			keys = append(keys, hitter.Key)
		}
	}
	return keys
}
