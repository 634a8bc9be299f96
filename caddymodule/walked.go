package caddymodule

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/logwalk"
	"github.com/caddyguard/caddy-guard/engine"
)

// standInVar holds the [standIn] of a request that is only described.
const standInVar = "guard_stand_in"

// standIn answers for our matchers, which Caddy's own may have inside them.
type standIn interface{ match(*engine.Gate) bool }

// standInOf is nil for a real request.
func standInOf(r *http.Request) standIn {
	x, _ := caddyhttp.GetVar(r.Context(), standInVar).(standIn)
	return x
}

// guarded is a handler that embeds a guard.
type guarded interface{ walked() *guard }

func (g *guard) walked() *guard { return g }

func (g *guard) gates() []*engine.Gate { return append([]*engine.Gate{g.gate}, g.pathGates...) }

// walk is [serverHandler.ServeHTTP] for a request that is logged or described.
// withConnections counts it as the first of a new connection.
func (l *Listener) walk(v *logwalk.Visit, whyUnknown string, withConnections bool, refuses func(g *guard, whyUnknown string) bool) bool {
	early := l.peers
	if withConnections && l.connections != nil {
		early = slices.Concat(early, l.connections.gates)
	}
	if slices.ContainsFunc(early, func(gate *engine.Gate) bool { return refuses(&guard{gate: gate}, whyUnknown) }) {
		return true
	}
	if len(l.exemptPaths) > 0 {
		if why := v.Lacks(logwalk.URI); why != "" {
			whyUnknown = cmp.Or(whyUnknown, why)
		} else if l.exemptPaths.MustMatch(v.Request) {
			return false
		}
	}
	return slices.ContainsFunc(l.guards, func(g *guard) bool { return refuses(g, whyUnknown) })
}

// walkedZone is a zone with what its matchers and key need to know.
type walkedZone struct {
	*Zone
	matchers logwalk.Matchers
	keyNeeds []logwalk.Need
}

// walkedAttributes are those of a logged or described request, where they are known.
type walkedAttributes struct {
	visit *logwalk.Visit
	zones map[string]walkedZone
}

func (a walkedAttributes) Attribute(attribute *engine.Attribute) (string, error) {
	// Several policies read this header of each request.
	if attribute.Kind == engine.AttributeHeader && attribute.Name == "User-Agent" && !attribute.IsCounted() {
		if agent := a.visit.LoggedAgent(); agent != "" {
			return agent, nil
		}
	}
	var need logwalk.Need
	switch attribute.Kind {
	case engine.AttributeZoneKey:
		return a.zoneKey(a.zones[attribute.Name])
	case engine.AttributeHost:
		need = logwalk.Host
	case engine.AttributeMethod:
		need = logwalk.Method
	case engine.AttributePath, engine.AttributePlainPath, engine.AttributeQuery, engine.AttributeQueryString:
		need = logwalk.URI
	case engine.AttributeHeader, engine.AttributeProxyHeader:
		need = logwalk.Header(attribute.Name)
	case engine.AttributeCookie:
		need = logwalk.Header("Cookie")
	case engine.AttributeForm, engine.AttributeJSON, engine.AttributeHoneypot:
		need = logwalk.Body
	case engine.AttributePlaceholder:
		need = logwalk.Placeholder(attribute.Name)
	case engine.AttributeRemoteAddress:
	default:
		a.visit.LoadHeaders()
	}
	if why := a.visit.LacksInput(need); why != "" {
		return "", engine.UnrecordedError(why)
	}
	return requestAttributes{a.visit.Request}.Attribute(attribute)
}

func (a walkedAttributes) zoneKey(zone walkedZone) (string, error) {
	matches, whyUnknown := zone.matchers.Match(a.visit)
	if !matches {
		return "", engine.ErrNotApplicable
	}
	if why := cmp.Or(whyUnknown, a.visit.LacksInput(zone.keyNeeds...)); why != "" {
		return "", engine.UnrecordedError(why)
	}
	return zone.keyOf(a.visit.Request)
}
