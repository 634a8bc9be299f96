package host

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/tidwall/gjson"

	"github.com/caddyguard/caddy-guard/internal/unexported"
)

// Caddy appends what it loads to the matchers and handlers that a route already
// has. So a plugin can put its own in front of any that are not loaded yet.

func withFirstRoute(routes caddyhttp.RouteList, handler caddyhttp.MiddlewareHandler) caddyhttp.RouteList {
	first := caddyhttp.Route{HandlersRaw: []json.RawMessage{}, Handlers: []caddyhttp.MiddlewareHandler{handler}}
	return append(caddyhttp.RouteList{first}, routes...)
}

// PrependRoute puts a handler before all routes of a server. It is for listener
// wrappers, which Caddy loads before it compiles those.
func PrependRoute(server *caddyhttp.Server, handler caddyhttp.MiddlewareHandler) error {
	if err := checkNotCompiled(server); err != nil {
		return err
	}
	server.Routes = withFirstRoute(server.Routes, handler)
	return nil
}

func checkNotCompiled[Server any](server *Server) error {
	chain, err := unexported.Field[caddyhttp.Handler](server, "primaryHandlerChain")
	if err == nil && *chain != nil {
		err = errors.New("it compiles a server's routes before it loads the listener wrappers")
	}
	if err != nil {
		return unexported.Caddy.Unsupported("the guard listener wrapper", err)
	}
	return nil
}

// PrependErrorRoute puts a handler, once, before the error routes that an error
// of the module being loaded can reach.
func PrependErrorRoute[H caddyhttp.MiddlewareHandler](ctx caddy.Context, handler H) error {
	prepend := func(config *caddyhttp.HTTPErrorConfig) {
		if len(config.Routes) == 0 || !startsWith[H](&config.Routes[0]) {
			config.Routes = withFirstRoute(config.Routes, handler)
		}
	}
	for _, subroute := range SubroutesWithErrors(ctx) {
		prepend(subroute.Errors)
	}
	switch server := Server(ctx); {
	case server == nil || server.Errors == nil || len(server.Errors.Routes) == 0:
		// Adding an error route would make Caddy log every failure at the debug level.
	case loadingRoute(server.Routes) != nil:
		prepend(server.Errors)
	case loadingRoute(server.Errors.Routes) == nil && !startsWith[H](&server.Errors.Routes[0]):
		return wrapCompiledErrorRoutes(server, handler) // the module is in a named route
	}
	return nil
}

func startsWith[H caddyhttp.MiddlewareHandler](route *caddyhttp.Route) (found bool) {
	if len(route.Handlers) > 0 {
		_, found = route.Handlers[0].(H)
	}
	return found
}

func wrapCompiledErrorRoutes[Server any](server *Server, handler caddyhttp.MiddlewareHandler) error {
	chain, err := unexported.Field[caddyhttp.Handler](server, "errorHandlerChain")
	if err == nil && *chain == nil {
		err = errors.New("it compiles error routes after it loads named routes")
	}
	if err != nil {
		return unexported.Caddy.Unsupported("keeping a named route's refusal no-store, and with its site's headers, in handle_errors", err)
	}
	if _, wrapped := (*chain).(wrappedChain); !wrapped {
		*chain = wrappedChain{handler, *chain}
	}
	return nil
}

type wrappedChain struct {
	first caddyhttp.MiddlewareHandler
	rest  caddyhttp.Handler
}

func (c wrappedChain) ServeHTTP(w http.ResponseWriter, r *http.Request) error {
	return c.first.ServeHTTP(w, r, c.rest)
}

// PrependHandler puts a handler, once, before those of a route that is being loaded.
func PrependHandler(route *caddyhttp.Route, handler caddyhttp.MiddlewareHandler) {
	if startsWith[addedHandler](route) {
		return
	}
	added := addedHandler{MiddlewareHandler: handler}
	if awaitsHandlers(route) {
		added.id = caddy.ModuleID("http.handlers." + gjson.GetBytes(route.HandlersRaw[0], "handler").Str)
	}
	route.Handlers = slices.Insert(route.Handlers, 0, caddyhttp.MiddlewareHandler(added))
}

// addedHandler takes the name of the handler that it precedes, because Caddy
// labels a route's metrics with the name of its first one.
type addedHandler struct {
	caddyhttp.MiddlewareHandler
	id caddy.ModuleID
}

func (h addedHandler) CaddyModule() caddy.ModuleInfo { return caddy.ModuleInfo{ID: h.id} }

// WrittenHandlers returns a route's handlers without that of [PrependHandler].
func WrittenHandlers(route *caddyhttp.Route) []caddyhttp.MiddlewareHandler {
	if startsWith[addedHandler](route) {
		return route.Handlers[1:]
	}
	return route.Handlers
}

// PrependAlternative makes a route whose matchers are being loaded also match
// when this matcher does, which is asked first. Any other route is left alone.
func PrependAlternative(route *caddyhttp.Route, matcher caddyhttp.RequestMatcherWithError) {
	if awaitsMatchers(route) {
		route.MatcherSets = append(route.MatcherSets, caddyhttp.MatcherSet{alternative{matcher}})
	}
}

type alternative struct {
	caddyhttp.RequestMatcherWithError
}

// WrittenMatchers returns a route's matchers without those of [PrependAlternative].
func WrittenMatchers(route *caddyhttp.Route) caddyhttp.MatcherSets {
	sets := route.MatcherSets
	for len(sets) > 0 && len(sets[0]) > 0 {
		if _, added := sets[0][len(sets[0])-1].(alternative); !added {
			break
		}
		sets = sets[1:]
	}
	return sets
}

// PrependFilter has every request to a server meet a matcher that is always
// true, once. Caddy is in the middle of loading the server's routes, so none can
// be added; but every request meets the first matcher of the first one.
func PrependFilter[M interface {
	comparable
	caddyhttp.RequestMatcherWithError
}](server *caddyhttp.Server, filter M) {
	if server == nil || len(server.Routes) == 0 {
		return
	}
	first := &server.Routes[0]
	if len(first.MatcherSets) == 0 {
		first.MatcherSets = caddyhttp.MatcherSets{nil}
	}
	if set := &first.MatcherSets[0]; len(*set) == 0 || (*set)[0] != filter {
		*set = append(caddyhttp.MatcherSet{filter}, *set...)
	}
}
