package engine

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/ipacl"
	"github.com/caddyguard/caddy-guard/engine/internal/ledger"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// applied is what an engine made of one generation of the ledger. It is immutable.
type applied struct {
	generation uint64
	// overrides are oldest first, and active, unused or invalid.
	overrides  []OverrideStatus
	unreadable string
}

// applyOverrides brings the snapshots that gates read up to date.
func (e *Engine) applyOverrides(now time.Time) (applied, ledger.Snapshot) {
	c := &e.control
	c.applying.Lock()
	defer c.applying.Unlock()
	snapshot := c.shared.ledger.Snapshot(now)
	if snapshot.Generation == c.applied.generation {
		return c.applied, snapshot
	}

	next := applied{generation: snapshot.Generation, unreadable: snapshot.Unreadable}
	build := overrideBuilder{engine: e, tunings: map[*Policy]*tuning{}, rejected: map[string]bool{}}
	for _, entry := range snapshot.Overrides {
		next.overrides = append(next.overrides, build.add(entry))
	}
	e.incident.Store(build.incident())
	for _, p := range e.Policies() {
		p.tuning.Store(build.tuning(p, snapshot.Unreadable != ""))
	}
	c.shared.journal.note(e.host.Log, next, now)
	c.applied = next
	return next, snapshot
}

// overrideBuilder compiles overrides, oldest first.
type overrideBuilder struct {
	engine         *Engine
	banned, exempt []string
	exemptKeys     map[limit.Key]struct{}
	tunings        map[*Policy]*tuning
	// rejected holds the policies that an invalid override names.
	rejected map[string]bool
}

func (b *overrideBuilder) add(entry ledger.Entry) OverrideStatus {
	status := OverrideStatus{State: stateActive}
	decoder := json.NewDecoder(bytes.NewReader(entry.JSON))
	// A field from a newer release may narrow the override, so none is ignored.
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&status.Override)
	status.ID, status.Policy, status.Created, status.Expires = entry.ID, entry.Policy, entry.Created, entry.Expires
	if err == nil {
		err = b.compile(status.Override)
	}
	switch {
	case errors.Is(err, ErrNotFound):
		status.State, status.Message = stateUnused, "this node has no policy of that name"
	case err != nil:
		status.State, status.Message = stateInvalid, fmt.Sprintf("%.400s", strings.TrimPrefix(err.Error(), "json: "))
		b.rejected[entry.Policy] = true
	}
	return status
}

func (b *overrideBuilder) compile(o Override) error {
	if o.Verb == verbSet || o.Verb == verbMode {
		return b.compileSettings(o)
	}
	if o.Verb != verbBan && o.Verb != verbExempt {
		return fmt.Errorf("the verb %q is unknown to this release", o.Verb)
	}
	if o.Policy != "" || !reflect.ValueOf(o.Settings).IsZero() {
		return fmt.Errorf("%s takes a target, and no policy or settings", o.Verb)
	}
	if keys, ok := parseHashedKeys(o.Target); ok && o.Verb == verbExempt {
		if b.exemptKeys == nil {
			b.exemptKeys = map[limit.Key]struct{}{}
		}
		for _, key := range keys {
			b.exemptKeys[key] = struct{}{}
		}
		return nil
	}
	if _, err := ipacl.ParseEntry(o.Target); err != nil {
		return err
	}
	if o.Verb == verbBan {
		b.banned = append(b.banned, o.Target)
	} else {
		b.exempt = append(b.exempt, o.Target)
	}
	return nil
}

func (b *overrideBuilder) compileSettings(o Override) error {
	if o.Policy == "" || o.Target != "" {
		return fmt.Errorf("%s takes a policy, and no target", o.Verb)
	}
	p, err := b.engine.policyNamed(o.Policy)
	if err != nil {
		return err
	}
	tuned, err := p.tune(b.tuning(p, false).changes.with(o.Settings))
	if err == nil {
		b.tunings[p] = tuned
	}
	return err
}

func (b *overrideBuilder) tuning(p *Policy, unreadable bool) *tuning {
	tuned, ok := b.tunings[p]
	if !ok {
		tuned = &p.configured
	}
	if !unreadable && !b.rejected[p.name] {
		return tuned
	}
	marked := *tuned
	marked.rejected = true
	return &marked
}

func (b *overrideBuilder) incident() *incident {
	if len(b.banned)+len(b.exempt)+len(b.exemptKeys) == 0 {
		return nil
	}
	// Each entry has been parsed, so the sets compile.
	in := &incident{exemptKeys: b.exemptKeys}
	if len(b.banned) > 0 {
		in.banned, _ = ipacl.NewSet(b.banned)
	}
	if len(b.exempt) > 0 {
		in.exempt, _ = ipacl.NewSet(b.exempt)
	}
	return in
}
