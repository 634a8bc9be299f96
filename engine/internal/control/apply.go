package control

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/crowdsec"
	"github.com/caddyguard/caddy-guard/engine/internal/ipacl"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/ledger"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// applied is what one config made of one generation of the ledger. It is immutable.
type applied struct {
	generation uint64
	// overrides are oldest first, and active, unused or invalid.
	overrides []api.OverrideStatus
	// changes is how each policy differs from its config, by name.
	changes map[string]api.Settings
}

// Advance puts in force the overrides that hold at a time.
func (c *Control) Advance(now time.Time) { c.apply(now) }

// apply brings the snapshots that gates read up to date.
func (c *Control) apply(now time.Time) (applied, ledger.Snapshot) {
	c.applying.Lock()
	defer c.applying.Unlock()
	snapshot := c.shared.ledger.Snapshot(now)
	if snapshot.Generation == c.applied.generation {
		return c.applied, snapshot
	}

	build := overrideBuilder{policies: c.policies(), changes: map[string]api.Settings{}}
	next := applied{generation: snapshot.Generation, changes: build.changes}
	for _, entry := range snapshot.Overrides {
		next.overrides = append(next.overrides, build.add(entry))
	}
	c.inForce.Store(build.inForce())
	for _, p := range build.policies {
		p.Apply(build.changes[p.Name])
	}
	c.shared.journal.note(c.host.Log, next, now)
	c.applied = next
	return next, snapshot
}

// overrideBuilder compiles overrides, oldest first.
type overrideBuilder struct {
	policies   []policy
	banned     []api.Override
	exempt     []string
	exemptKeys map[limit.Key]struct{}
	changes    map[string]api.Settings
	// byPolicy builds what holds for one policy, which alone has tiers and keys.
	byPolicy map[string]*overrideBuilder
	tiers    map[string]limit.Quota
	keys     map[limit.Key]limit.Quota
	grants   map[limit.Key][]grant
}

func (b *overrideBuilder) add(entry ledger.Entry) api.OverrideStatus {
	status := api.OverrideStatus{State: api.StateActive}
	decoder := json.NewDecoder(bytes.NewReader(entry.JSON))
	// A field from a newer release may narrow the override, so none is ignored.
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&status.Override)
	status.ID, status.Policy, status.Created, status.Expires = entry.ID, entry.Policy, entry.Created, entry.Expires
	if err == nil {
		err = b.compile(status.Override)
	}
	switch {
	case errors.Is(err, api.ErrNotFound):
		status.State, status.Message = api.StateUnused, "this node has no policy of that name"
	case err != nil:
		status.State, status.Message = api.StateInvalid, fmt.Sprintf("%.400s", strings.TrimPrefix(err.Error(), "json: "))
	}
	return status
}

func (b *overrideBuilder) compile(o api.Override) error {
	if o.Verb == api.VerbGrant {
		return b.compileGrant(o)
	}
	if o.Verb == api.VerbSet || o.Verb == api.VerbMode {
		return b.compileSettings(o)
	}
	if o.Verb != api.VerbBan && o.Verb != api.VerbExempt {
		return fmt.Errorf("the verb %q is unknown to this release", o.Verb)
	}
	if o.Policy != "" && o.Verb == api.VerbBan || isNarrow(o) || !api.IsZero(o.Settings) {
		return fmt.Errorf("%s takes a target, and no policy or settings", o.Verb)
	}
	if o.Policy != "" {
		if _, err := limitingPolicy(b.policies, o.Policy); err != nil && o.Policy != crowdsec.Name {
			return err
		}
		b = b.of(o.Policy)
	}
	if keys, ok := key.ParseHashed(o.Target); ok && o.Verb == api.VerbExempt {
		if b.exemptKeys == nil {
			b.exemptKeys = map[limit.Key]struct{}{}
		}
		for _, k := range keys {
			b.exemptKeys[k] = struct{}{}
		}
		return nil
	}
	if _, err := ipacl.ParseEntry(o.Target); err != nil {
		return err
	}
	if o.Verb == api.VerbBan {
		b.banned = append(b.banned, o)
	} else {
		b.exempt = append(b.exempt, o.Target)
	}
	return nil
}

func (b *overrideBuilder) compileSettings(o api.Override) error {
	if o.Policy == "" || o.Target != "" {
		return fmt.Errorf("%s takes a policy, and no target", o.Verb)
	}
	p, err := named(b.policies, o.Policy)
	if err != nil {
		return err
	}
	if isNarrow(o) {
		return b.compileNarrow(p, o)
	}
	changes := api.Overlay(b.changes[p.Name], o.Settings)
	if _, err = p.Try(changes); err == nil {
		b.changes[p.Name] = changes
	}
	return err
}

func (b *overrideBuilder) inForce() *InForce {
	if len(b.banned)+len(b.exempt)+len(b.exemptKeys)+len(b.byPolicy)+len(b.tiers)+len(b.keys)+len(b.grants) == 0 {
		return nil
	}
	// Each entry has been parsed, so the sets compile.
	in := &InForce{exemptKeys: b.exemptKeys, tiers: b.tiers, keys: b.keys, grants: b.grants, byPolicy: map[string]*InForce{}}
	for name, policy := range b.byPolicy {
		if own := policy.inForce(); own != nil {
			own.wider, in.byPolicy[name] = in, own
		}
	}
	if len(b.banned) > 0 {
		in.banned, in.banEnds = compileBans(b.banned)
	}
	if len(b.exempt) > 0 {
		in.exempt, _ = ipacl.NewSet(b.exempt)
	}
	return in
}
