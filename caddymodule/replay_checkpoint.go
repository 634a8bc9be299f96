package caddymodule

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/tidwall/gjson"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/accesslog"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/describe"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/logwalk"
	"github.com/caddyguard/caddy-guard/engine"
)

// logReplayer stands in for the handlers in an offline replay. It asks their
// gates at the logged time, and renders nothing.
type logReplayer struct {
	rehearsal *engine.Rehearsal
	loader    logwalk.Loader
	// cases, if set, judges in its place.
	cases *caseRun
	// lastSkipped keeps a request that may take several ways from counting once for each.
	lastSkipped map[*engine.Policy]*accesslog.Record
	// last is the request that is being judged.
	last struct {
		visit  *logwalk.Visit
		record *accesslog.Record
		event  engine.Event
	}
}

func (r *logReplayer) loadHandler(ctx caddy.Context, name string, config json.RawMessage, unreachable string) (logwalk.Checkpoint, error) {
	var g *guard
	var zones map[string]walkedZone
	var err error
	switch kind := engine.Kind(name); {
	case kind == engine.KindRateLimit && gjson.GetBytes(config, "rate_limits").Exists():
		g, zones, err = r.loadZones(ctx, config)
	case slices.Contains(engine.Kinds(), kind):
		module, err := ctx.LoadModuleByID("http.handlers."+name, config)
		if err != nil {
			return nil, err
		}
		g = module.(guarded).walked()
	}
	if g == nil || err != nil {
		return nil, err
	}
	if unreachable != "" {
		r.skip(g.gates(), unreachable, nil)
	}
	if r.cases != nil {
		return func(_ *logwalk.Visit, whyUnknown string) bool { return r.cases.pass(g, zones, whyUnknown, false) }, nil
	}
	return func(v *logwalk.Visit, whyUnknown string) bool { return r.visit(g, zones, v, whyUnknown) }, nil
}

func (r *logReplayer) loadListener(ctx caddy.Context, config json.RawMessage) (logwalk.Checkpoint, error) {
	module, err := ctx.LoadModuleByID("caddy.listeners.guard", config)
	if err != nil {
		return nil, err
	}
	l := module.(*Listener)
	if r.cases != nil {
		return func(v *logwalk.Visit, whyUnknown string) bool {
			return l.walk(v, whyUnknown, true, func(g *guard, whyUnknown string) bool {
				return r.cases.pass(g, nil, whyUnknown, !slices.Contains(l.guards, g))
			})
		}, nil
	}
	if l.connections != nil {
		r.skip(l.connections.gates, "it counts connections, and a log has requests", nil)
	}
	return func(v *logwalk.Visit, whyUnknown string) bool {
		return l.walk(v, whyUnknown, false, func(g *guard, whyUnknown string) bool { return r.visit(g, nil, v, whyUnknown) })
	}, nil
}

// visit is [guard.ServeHTTP] for a logged request.
func (r *logReplayer) visit(g *guard, zones map[string]walkedZone, v *logwalk.Visit, whyUnknown string) (refused bool) {
	if why := v.Lacks(logwalk.URI); why != "" && len(g.paths) > 0 {
		r.skip(g.gates(), why, v.Record)
		return false
	}
	gate := g.gateFor(v.Request)
	if gate == nil {
		return false
	}
	if whyUnknown != "" {
		r.skip([]*engine.Gate{gate}, whyUnknown, v.Record)
		return false
	}
	if v.Record.Status == http.StatusUnauthorized {
		v.LoadHeaders() // any of them may be a credential
	}
	event := r.eventOf(v, zones)
	decisions := r.rehearsal.Judge(gate, &event, engine.Outcome{Status: loggedStatus(v.Request, v.Record), Refused: v.Record.Refused})
	if decisions.Refusal() != nil {
		return true
	}
	// Later matchers and keys may read what these set.
	describe.Locations(v.Request, decisions)
	describe.Served(v.Request, decisions)
	return false
}

// eventOf parses a request's addresses once for all of its gates.
func (r *logReplayer) eventOf(v *logwalk.Visit, zones map[string]walkedZone) engine.Event {
	if r.last.visit != v || r.last.record != v.Record {
		r.last.visit, r.last.record, r.last.event = v, v.Record, loggedEvent(v, nil)
	}
	event := r.last.event
	if zones != nil {
		event.Attributes = walkedAttributes{v, zones}
	}
	return event
}

func loggedEvent(v *logwalk.Visit, zones map[string]walkedZone) engine.Event {
	client, trusted := v.Client()
	event := engine.Event{Client: engine.ParseAddress(client), Time: v.Record.Start, Attributes: walkedAttributes{v, zones}}
	if event.Peer = event.Client; v.Record.Peer != client {
		event.Peer = engine.ParseAddress(v.Record.Peer)
	}
	// A trusted proxy's own request earns no ban, as in a running server.
	event.Unverified = trusted && event.Client == event.Peer
	return event
}

// skip counts a request once for each policy of the gates; a nil record stands
// for all requests. A gate may be nil.
func (r *logReplayer) skip(gates []*engine.Gate, why string, record *accesslog.Record) {
	for _, gate := range gates {
		if gate == nil {
			continue
		}
		for _, p := range gate.Policies() {
			if record == nil {
				r.rehearsal.Skip(p, why, 0)
			} else if r.lastSkipped[p] != record {
				r.lastSkipped[p] = record
				r.rehearsal.Skip(p, why, 1)
			}
		}
	}
}

// loadZones does not provision the handler, which would load the real guard
// app and other plugins' matchers.
func (r *logReplayer) loadZones(ctx caddy.Context, config json.RawMessage) (*guard, map[string]walkedZone, error) {
	var h RateLimit
	if err := caddy.StrictUnmarshalJSON(config, &h); err != nil {
		return nil, nil, fmt.Errorf("rate_limit: %w", err)
	}
	var limits []engine.Zone
	zones := map[string]walkedZone{}
	for _, name := range slices.Sorted(maps.Keys(h.RateLimits)) {
		zone := walkedZone{Zone: h.RateLimits[name]}
		var err error
		if zone.Zone != nil {
			zone.matchers, err = r.loader.LoadMatchers(ctx, zone.MatcherSetsRaw)
			zone.matchers.WidenForZone(ctx)
			zone.MatcherSetsRaw, zone.keyNeeds = nil, logwalk.Placeholders(zone.Key)
		}
		if err = cmp.Or(err, zone.provision(ctx)); err != nil {
			return nil, nil, h.Origin.Wrap(fmt.Sprintf("zone %q", name), err)
		}
		zones[name] = zone
		limits = append(limits, engine.Zone{Name: name, MaxEvents: zone.MaxEvents, Window: time.Duration(zone.Window)})
	}
	gate, err := r.rehearsal.Engine().AttachZones(limits, false, h.Origin)
	return &guard{gate: gate}, zones, err
}
