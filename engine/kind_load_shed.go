package engine

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limiter"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/shed"
	"github.com/caddyguard/caddy-guard/engine/internal/shedding"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

var loadShedKind = kindRow{
	kind:    KindLoadShed,
	example: "load_shed",
	defined: func(c Config) []namedPolicy { return byName(c.LoadSheds) },
}

// LoadShed learns what the handlers after it can bear. While they are overloaded, it gives
// each free place to the client who has used least of their time. One name is one upstream.
type LoadShed struct {
	Common
	// Up to five attributes that together name a customer, such as "header:Authorization".
	// By default, and for a request without them, the client's network and address count.
	Key List `json:"key,omitempty"`
	// How long a request may wait for a place, 10ms to 1m. The default is 1s.
	Wait Duration `json:"wait,omitempty"`
	// "reject" (the default), or "challenge" to give a browser that gets no place the puzzle.
	Action Action `json:"action,omitempty"`
}

// LoadShedDirective attaches a load_shed.
type LoadShedDirective struct {
	Attachment
	LoadShed
}

func (d LoadShedDirective) parts() (Attachment, policyConfig, bool) {
	// It needs no option, also where `path` only leaves some paths out.
	bare := len(d.Policies) == 0 && !slices.ContainsFunc(d.Paths, func(r PathRule) bool { return !r.IsNone() })
	return d.Attachment, d.LoadShed, bare || !reflect.DeepEqual(d.LoadShed, LoadShed{Common: Common{Origin: d.Origin}})
}

func (LoadShed) kind() Kind { return KindLoadShed }

// Check finds the mistakes that show without other definitions.
func (c LoadShed) Check() error {
	_, keyErr := c.keys()
	return firstError(
		c.check(), keyErr,
		oneOf("action", c.Action, ActionReject, ActionChallenge),
		between("wait", c.Wait, Duration(10*time.Millisecond), Duration(time.Minute)),
	)
}

func (c LoadShed) keys() (spec key.Spec, err error) {
	if slices.Contains(c.Key, "none") {
		return spec, optionError("key", "with none there would be no clients to share between: remove it, or name a customer's attribute")
	}
	if len(c.Key) == 0 {
		c.Key = List{"client_ip"}
	}
	spec, err = key.Parse(c.Key, key.UsualPrefixes, defaultMaxBody)
	spec.Together = true
	for _, attribute := range spec.Attributes() {
		if err == nil && !limiter.ReadableOn(&attribute, PlaneHTTP) {
			err = optionError("key", fmt.Sprintf("HTTP cannot read %s: use header:<name> or another part of the request", attribute.String()))
		}
	}
	return spec, err
}

func (c LoadShed) build(e *Engine, p *Policy) error {
	keys, err := c.keys()
	p.shedding = &shedding.Policy{
		Shedder: pool.Memory(e.leases, "shedder", p.Name(), shed.New),
		Author:  &p.Author, Exempt: &p.exempt, Keys: keys, Wait: cmp.Or(time.Duration(c.Wait), time.Second),
		Overrides: p.inForce, Passes: e.challenges, Webhooks: e.webhooks,
	}
	p.Action, p.FailsOpen, p.rules = cmp.Or(c.Action, ActionReject), true, shedRules{listRules{p}}
	return err
}

// shedRules have only a mode to tune, as an access list does.
type shedRules struct{ listRules }

func (shedRules) fits(at Placement) error {
	if at.Plane != PlaneHTTP || at.Matcher {
		return errors.New("load_shed times the answers to HTTP requests: use it as a directive in a site")
	}
	return nil
}

func (r shedRules) tune(t *tuning) error {
	if setsQuota(t.changes) {
		return errors.New("a load_shed has no rate, since it finds the upstream's capacity by itself: name a rate_limit")
	}
	return r.listRules.tune(t)
}

func (r shedRules) explain(q control.Question, t *tuning, d *Decision, v *api.Verdict) {
	r.policy.shedding.Explain(q, t.Mode, d, v)
}

func (shedRules) unrecorded(*Event) string {
	return "it acts on how the upstream bears its load, which a log does not have"
}

// A request holds a Place at a load_shed until its FirstByte.
type (
	Place     = shedding.Place
	FirstByte = shed.Answer
)

// Admit is [Gate.Decide] for a load_shed, and may hold the request. It reports whether
// the client has left meanwhile. The place must be freed whatever the answer.
func (g *Gate) Admit(ev *Event, place *Place, buffer []Decision) (decisions Decisions, left bool) {
	g, decisions = g.current(), buffer[:0]
	if g.engine.MayBan() && !ev.NotBanned {
		decisions = g.refuseBanned(ev, decisions)
	}
	for _, p := range g.policies {
		if mode := p.tuning.Load().Mode; mode != ModeOff && decisions.Refusal() == nil {
			decisions = verdict.Extend(decisions)
			d := &decisions[len(decisions)-1]
			d.Policy = &p.Author
			if p.shedding.Admit(ev, mode, place, d) {
				return nil, true
			}
			p.record(g.plane, g.scope, ev, d)
		}
	}
	return decisions, false
}

// RefuseUpload returns and counts the refusal of a request whose place [Place.WasTurnedAway].
func (g *Gate) RefuseUpload(ev *Event, place *Place) (d Decision) {
	g = g.current()
	for _, p := range g.policies {
		if d = (Decision{Policy: &p.Author}); p.shedding.RefuseUpload(ev, place, &d) {
			p.record(g.plane, g.scope, ev, &d)
			break
		}
	}
	return d
}

// IsAlarmed reports whether a load_shed of the gate may hold requests back right now.
func (g *Gate) IsAlarmed() bool {
	return slices.ContainsFunc(g.current().policies, func(p *Policy) bool { return p.shedding.Shedder.IsAlarmed() })
}
