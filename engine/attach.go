package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/limiter"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// Placement describes where a transport attaches a directive, so that what
// cannot work there fails the load.
type Placement struct {
	Plane verdict.Plane
	// Scope is ScopeRoute or ScopeListener.
	Scope verdict.Scope
	// Matcher is set when the transport can only ask, not act or hold.
	Matcher bool
	// Units are the units that a layer4 placement can count.
	Units []Unit
	// Label starts the derived name of an inline policy. It should be
	// readable, and stay the same when other parts of the config change.
	Label string
	// Server identifies the server. One site served by several servers is
	// attached once in each, and its inline policies must be shared.
	Server string
	// AwaitsLater promises a call of [Engine.AwaitLists] before any event, so that downloads can overlap.
	AwaitsLater bool
}

// Attached holds the gates of one directive. A gate with no policy is nil.
type Attached struct {
	// Gate judges each request, or on layer4 each connection or flow.
	Gate *Gate
	// Paths replace Gate for the paths that match, most specific first.
	Paths []PathGate
	// Connections judges each connection to an HTTP listener.
	Connections *Gate
	// Datagrams judges each datagram of a UDP flow.
	Datagrams *Gate
}

// PathGate is a compiled [PathRule]. Its Gate is nil for none.
type PathGate struct {
	Pattern string
	Gate    *Gate
}

// With returns a gate that has the policies of two gates of one directive, each once.
// Either gate may be nil.
func (g *Gate) With(other *Gate) *Gate {
	if g == nil || other == nil {
		return cmp.Or(g, other)
	}
	g = g.current()
	policies := slices.Clip(g.policies)
	for _, p := range other.current().policies {
		if !slices.Contains(policies, p) {
			policies = append(policies, p)
		}
	}
	if len(policies) == len(g.policies) {
		return g
	}
	return g.judgingBy(g.engine, policies)
}

// Policies returns every policy that the directive can apply.
func (a *Attached) Policies() []*Policy {
	gates := []*Gate{a.Gate, a.Connections, a.Datagrams}
	for _, path := range a.Paths {
		gates = append(gates, path.Gate)
	}
	var policies []*Policy
	for _, gate := range gates {
		if gate != nil {
			policies = append(policies, gate.current().policies...)
		}
	}
	return policies
}

// Attach resolves a directive's names, defines its inline policy, and checks
// that all of them can work at the placement.
func (e *Engine) Attach(d Directive, at Placement) (*Attached, error) {
	a, options, inline := d.parts()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.started {
		return nil, errors.New("policies are attached at load, so their names must be constants")
	}
	locate := func(err error) error { return options.common().Origin.Wrap(string(options.kind()), err) }
	if err := firstError(CheckDirective(d), at.accepts(a)); err != nil {
		return nil, locate(err)
	}
	attacher := attacher{engine: e, at: at, kind: options.kind(), peeks: peeks(d)}
	attacher.price, _ = priceBesideNames(d) // CheckDirective has accepted it
	if inline {
		var err error
		if attacher.inline, err = e.defineInline(a.Name, options, at); err != nil {
			return nil, err
		}
	}
	if !at.AwaitsLater {
		if err := e.AwaitLists(); err != nil {
			return nil, err
		}
	}
	attached, err := attacher.attach(a)
	if err != nil {
		return nil, locate(err)
	}
	for _, p := range attached.Policies() {
		// A site's directives are attached one after another, so only the last can be the same.
		if site := cmp.Or(options.common().Origin.Site, at.Label); site != "" && (len(p.sites) == 0 || p.sites[len(p.sites)-1] != site) {
			p.sites = append(p.sites, site)
		}
	}
	return attached, nil
}

// attacher builds the gates of one directive.
type attacher struct {
	engine *Engine
	at     Placement
	kind   Kind
	price  limiter.Price
	peeks  bool
	inline *Policy
}

func (b attacher) attach(a Attachment) (*Attached, error) {
	attached := &Attached{}
	policies := []*Policy{b.inline}
	if b.inline == nil {
		var err error
		if policies, err = b.resolve(a.Policies); err != nil {
			return nil, err
		}
	}
	for _, p := range policies {
		gate := &attached.Gate
		switch {
		case b.at.Plane == PlaneHTTP && p.judgesConnections():
			gate = &attached.Connections
		case p.unit() == UnitDatagrams:
			gate = &attached.Datagrams
		}
		if err := b.add(gate, p, b.at.Scope); err != nil {
			return nil, err
		}
	}
	for _, rule := range a.Paths {
		gate, err := b.pathGate(rule, attached.Connections != nil)
		if err != nil {
			return nil, fmt.Errorf("path %s: %w", rule.Path, err)
		}
		attached.Paths = append(attached.Paths, PathGate{rule.Path, gate})
	}
	// Wildcards do not make a pattern longer, or /login* would hide /login.
	slices.SortStableFunc(attached.Paths, func(x, y PathGate) int {
		xWild, yWild := strings.Count(x.Pattern, "*"), strings.Count(y.Pattern, "*")
		return cmp.Or(cmp.Compare(len(y.Pattern)-yWild, len(x.Pattern)-xWild), cmp.Compare(xWild, yWild))
	})
	return attached, nil
}

func (b attacher) pathGate(rule PathRule, replacesConnections bool) (gate *Gate, err error) {
	var policies []*Policy
	if !rule.IsNone() {
		if policies, err = b.resolve(rule.Policies); err != nil {
			return nil, err
		}
	}
	if replacesConnections || slices.ContainsFunc(policies, (*Policy).judgesConnections) {
		return nil, errors.New("`source peer` and `unit connections` judge a connection before any path is known: " +
			"put that policy in a directive of its own, without path")
	}
	scope := verdict.ScopePath
	if b.at.Scope == ScopeListener {
		scope = ScopeListener
	}
	for _, p := range policies {
		if err := b.add(&gate, p, scope); err != nil {
			return nil, err
		}
	}
	return gate, nil
}

func (b attacher) resolve(names List) ([]*Policy, error) {
	policies := make([]*Policy, len(names))
	for i, name := range names {
		var err error
		if b.inline != nil && b.inline.Name() == name {
			policies[i] = b.inline
		} else if policies[i], err = b.engine.named(b.kind, name); err != nil {
			return nil, err
		}
	}
	return policies, nil
}

func (b attacher) add(gate **Gate, p *Policy, scope verdict.Scope) error {
	err := firstError(b.at.fitsChallenge(p), p.rules.fits(b.at))
	if b.peeks && (!b.at.hasRequest(p) || p.configured.Quota.Window == 0) {
		err = optionError("peek", "it shows a rate to an HTTP request, and here there is no rate or no request: remove it")
	}
	if err == nil && p.limiter != nil {
		err = p.limiter.AttachAt(b.price, b.at.hasRequest(p))
	}
	if err != nil {
		return fmt.Errorf("%q cannot be used here: %w", p.Name(), err)
	}
	if *gate == nil {
		*gate = &Gate{engine: b.engine, kind: b.kind, plane: b.at.Plane, scope: scope, group: limiter.Group{Price: b.price}, peeks: b.peeks}
	}
	(*gate).add(p)
	return nil
}

// named finds a policy that the guard app defines.
func (e *Engine) named(kind Kind, name string) (*Policy, error) {
	p, ok := e.policies[name]
	switch {
	case ok && p.inline():
		return nil, fmt.Errorf("%q is an inline policy, which cannot be used by name: define it in the guard global option", name)
	case ok && p.Kind() != kind:
		return nil, fmt.Errorf("%q is defined as %s, not as %s: use it with `%[2]s %[1]s`, or name another policy", name, p.Kind(), kind)
	case ok:
		return p, nil
	}
	if mistaken := kinds[rank(kind)].entryAsName; mistaken != nil && mistaken(name) != nil {
		return nil, mistaken(name)
	}
	var defined []string
	for _, other := range e.policies {
		if other.Kind() == kind && !other.inline() {
			defined = append(defined, other.Name())
		}
	}
	return nil, undefined(string(kind), name, defined)
}
