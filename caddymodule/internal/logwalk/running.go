package logwalk

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	maphandler "github.com/caddyserver/caddy/v2/modules/caddyhttp/map"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"
	"github.com/tidwall/gjson"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/accesslog"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/pathmatch"
)

// Running walks described requests through the modules of a provisioned HTTP app.
type Running struct {
	App *caddyhttp.App
	// Handler stands in for one of the caller's handlers, and returns nil for any other.
	Handler func(caddyhttp.MiddlewareHandler) Checkpoint
	// Begin lets the caller mark the request, so that its matchers can tell it from a real one.
	Begin func(*Visit)
}

// Way is what a walk found out beside its checkpoints.
type Way struct {
	// AnsweredBy is the handler that answers, such as "static_response 403", if that is known.
	AnsweredBy string
	// Notes say, in sentences, what was assumed.
	Notes []string
	// Status and Aborted are the answer to a case, if the config spells it out.
	Status  int
	Aborted bool
	// Unsure is why a case may have been answered earlier on its way.
	Unsure string
}

// Walk takes a request through the server that it would come to.
func (r Running) Walk(d Description) (way Way, err error) {
	var all []*server
	for _, name := range slices.Sorted(maps.Keys(r.App.Servers)) {
		all = append(all, &server{config: r.App.Servers[name], ports: portsOf(r.App.Servers[name])})
	}
	record := d.record()
	s, err := serverFor(all, record, &way, func(s *server) { s.routes = r.routes(s.config, s.config.Routes) })
	if err != nil {
		return way, err
	}
	behindProxy, _ := host.TrustsProxies(s.config) // the load has warned of a Caddy that hides this
	v := s.describedVisit(record, &described{Description: d, behindProxy: behindProxy})
	r.Begin(v)
	caddyhttp.SetVar(v.Request.Context(), caddyhttp.TrustedProxyVarKey, behindProxy && d.Peer != d.Client)
	// Our listener wrapper has put its route among the server's own.
	v.walk(s.routes, "")
	if way.AnsweredBy = v.answeredBy; v.answeredBy == "" && v.mayHaveEnded == "" {
		way.AnsweredBy = "Caddy's empty 200, as no route answers it"
	}
	return way, nil
}

// serverFor goes by the port, or else, as behind a load balancer, by the host.
// prepare gives its routes to each server that could be the one.
func serverFor(all []*server, record *accesslog.Record, way *Way, prepare func(*server)) (*server, error) {
	port := portOf(record)
	listening := listeningOn(all, port)
	candidates := listening
	if len(listening) == 0 {
		candidates = all
	}
	var claimed []*server
	for _, s := range candidates {
		prepare(s)
	}
	if len(candidates) > 0 {
		claimed = bestClaims(candidates, candidates[0].newVisit(record))
	}
	if len(claimed) > 1 && len(listening) == 0 {
		claimed = preferring(claimed, func(s *server) bool { return len(s.config.TLSConnPolicies) > 0 == record.TLS })
	}
	switch {
	case len(claimed) == 0 && len(listening) > 0:
		way.Notes = append(way.Notes, "No site of the server on that port has this host.")
		return listening[0], nil
	case len(claimed) == 0:
		return nil, fmt.Errorf("url: no server listens on port %d, and no site has the host %.255q: check the scheme, host and port", port, withoutPort(record.Host))
	case len(claimed) > 1 && len(listening) == 0:
		return nil, fmt.Errorf("url: no server listens on port %d, and several have the host: write the port that Caddy listens on", port)
	case len(claimed) > 1 || len(listening) == 0:
		way.Notes = append(way.Notes, "The request was taken to the server on "+strings.Join(claimed[0].config.Listen, ", ")+".")
	}
	return claimed[0], nil
}

// preferring keeps the servers that fit, unless none does.
func preferring(servers []*server, fits func(*server) bool) []*server {
	if fitting := slices.DeleteFunc(slices.Clone(servers), func(s *server) bool { return !fits(s) }); len(fitting) > 0 {
		return fitting
	}
	return servers
}

// routes looks into a route's handlers only when a request gets there, since a
// server may have thousands.
func (r Running) routes(server *caddyhttp.Server, loaded caddyhttp.RouteList) []route {
	routes := make([]route, len(loaded))
	for i := range loaded {
		routes[i] = route{matchers: RunningMatchers(host.WrittenMatchers(&loaded[i])), group: loaded[i].Group, terminal: loaded[i].Terminal}
		for _, handler := range host.WrittenHandlers(&loaded[i]) {
			routes[i].steps = append(routes[i].steps, func(v *Visit, whyUnknown string) bool {
				next := r.step(server, handler)
				return next != nil && next(v, whyUnknown)
			})
		}
	}
	return routes
}

// RunningMatchers takes matchers that Caddy has provisioned.
func RunningMatchers(loaded caddyhttp.MatcherSets) Matchers {
	m := Matchers{loaded: loaded}
	for _, set := range loaded {
		matchers := make([]matcher, len(set))
		for i := range set {
			matchers[i] = runningMatcher(set[i : i+1])
		}
		m.sets = append(m.sets, matchers)
	}
	return m
}

func runningMatcher(alone caddyhttp.MatcherSet) matcher {
	m := matcher{alone: alone}
	switch loaded := alone[0].(type) {
	case *caddyhttp.MatchNot: // its JSON is empty once it is loaded
		m.name = "not"
		for _, inner := range slices.Concat(RunningMatchers(loaded.MatcherSets).sets...) {
			m.needs = append(m.needs, inner.needs...)
		}
	case *pathmatch.Widened:
		m = runningMatcher(caddyhttp.MatcherSet{loaded.Written})
		m.alone = alone
	case caddy.Module:
		m.name = loaded.CaddyModule().ID.Name()
		m.needs, _ = new(Loader).matcherNeeds(m.name, configOf(loaded))
	}
	return m
}

// configOf is a module's JSON. One that does not encode is taken to have no options.
func configOf[M any](module M) gjson.Result {
	encoded, _ := json.Marshal(module)
	return gjson.ParseBytes(encoded)
}

// step returns nil for a handler that has no say in a request's way.
func (r Running) step(server *caddyhttp.Server, handler caddyhttp.MiddlewareHandler) step {
	if checkpoint := r.Handler(handler); checkpoint != nil {
		return checkpoint.step
	}
	switch h := handler.(type) {
	case *caddyhttp.Subroute:
		return func(v *Visit, whyUnknown string) bool { return v.walk(r.routes(server, h.Routes), whyUnknown) }
	case *caddyhttp.Invoke:
		return func(v *Visit, whyUnknown string) bool {
			named := server.NamedRoutes[h.Name]
			v.invocations++
			return named == nil || v.invocations > maxInvocations || v.walk(r.routes(server, caddyhttp.RouteList{*named}), whyUnknown)
		}
	case *rewrite.Rewrite:
		return applying(h, configOf(h).Raw)
	case *caddyhttp.VarsMiddleware:
		return settingVariables(h)
	case *maphandler.Handler:
		return mapping(h)
	case *headers.Handler:
		return settingHeaders(h.Request)
	case *reverseproxy.Handler:
		return proxying(h)
	}
	switch name := caddy.GetModuleName(handler); name {
	case "authentication":
		return signingIn
	case "static_response", "error", "file_server":
		return plainStep(name, configOf(handler))
	default:
		return plainStep(name, gjson.Result{})
	}
}

var nothing = caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { return nil })

func settingVariables(h *caddyhttp.VarsMiddleware) step {
	return func(v *Visit, whyUnknown string) bool {
		for name, value := range *h {
			if target := (Need{needsPlaceholder, "http.vars." + name}); whyUnknown != "" {
				v.setUnknown(target, whyUnknown)
			} else {
				v.setFrom(target, Placeholders(caddy.ToString(value)))
			}
		}
		if whyUnknown == "" {
			_ = h.ServeHTTP(nil, v.Request, nothing) // it only sets variables
		}
		return false
	}
}

// mapping looks at the map's source only when a value is read, as Caddy does.
func mapping(h *maphandler.Handler) step {
	sources := Placeholders(configOf(h.Mappings).Raw + h.Source + strings.Join(h.Defaults, " "))
	return func(v *Visit, whyUnknown string) bool {
		for _, name := range h.Destinations {
			v.described.set[Need{needsPlaceholder, name}] = func(isInput bool) string {
				if isInput {
					return cmp.Or(whyUnknown, v.LacksInput(sources...))
				}
				return cmp.Or(whyUnknown, v.Lacks(sources...))
			}
		}
		_ = h.ServeHTTP(nil, v.Request, nothing) // it only adds to the replacer
		return false
	}
}

func settingHeaders(ops *headers.HeaderOps) step {
	if ops == nil {
		return nil
	}
	sources := Placeholders(configOf(ops).Raw)
	return func(v *Visit, whyUnknown string) bool {
		for _, name := range namesChangedBy(ops) {
			if whyUnknown != "" {
				v.setUnknown(Header(name), "a handler before it may change the "+name+" header: "+whyUnknown)
			} else if _, replaced := ops.Replace[name]; replaced {
				v.setFrom(Header(name), append(slices.Clip(sources), Header(name)))
			} else {
				v.setFrom(Header(name), sources)
			}
		}
		if whyUnknown == "" {
			v.described.cleared = append(v.described.cleared, ops.Delete...)
			ops.ApplyToRequest(v.Request)
		}
		return false
	}
}

// proxying takes the operator's word for the headers that forward_auth would copy.
func proxying(h *reverseproxy.Handler) step {
	if len(h.HandleResponse) == 0 {
		return answerAs("reverse_proxy")
	}
	var copied []string
	for _, response := range h.HandleResponse {
		for _, route := range response.Routes {
			for _, handler := range route.Handlers {
				if changes, ok := handler.(*headers.Handler); ok && changes.Request != nil {
					copied = append(copied, namesChangedBy(changes.Request)...)
				}
			}
		}
	}
	return func(v *Visit, whyUnknown string) bool {
		for _, name := range copied {
			if values, given := v.described.Header[name]; given {
				v.Request.Header[name] = values
				delete(v.described.set, Header(name))
			} else {
				v.setUnknown(Header(name), giveHeader(name))
			}
		}
		return mayAnswer("reverse_proxy")(v, whyUnknown)
	}
}

// signingIn checks no password: it takes the operator's word for who signs in.
func signingIn(v *Visit, _ string) bool {
	if v.described.Placeholders[userID] == "" {
		v.mayEnd("authentication comes before it: say who signs in with --attribute '{" + userID + "}=<name>'")
	}
	return false
}
