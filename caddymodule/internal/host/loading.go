package host

import (
	"errors"
	"maps"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/intercept"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddyguard/caddy-guard/internal/unexported"
)

// Caddy does not tell a module where it stands, but its progress shows. It
// loads a server's routes, then its error routes, then its named ones. In each
// list it loads all matchers and then all handlers, and clears the raw form of
// each route's as it finishes them.

func awaitsMatchers(route *caddyhttp.Route) bool { return len(route.MatcherSetsRaw) > 0 }

func awaitsHandlers(route *caddyhttp.Route) bool { return len(route.HandlersRaw) > 0 }

// firstRoute is nil if no route awaits. It runs over all sites for each directive, so it copies no route.
func firstRoute(routes caddyhttp.RouteList, awaits func(*caddyhttp.Route) bool) *caddyhttp.Route {
	for i := range routes {
		if awaits(&routes[i]) {
			return &routes[i]
		}
	}
	return nil
}

// Server is the HTTP server whose modules are being loaded, if any.
func Server(ctx caddy.Context) *caddyhttp.Server {
	if server, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server); ok {
		return server
	}
	// Caddy loads the matchers of the outermost routes early, server by server
	// in the order of their names, and does not say which it is at.
	for _, app := range ancestors[*caddyhttp.App](ctx) {
		for _, name := range slices.Sorted(maps.Keys(app.Servers)) {
			if firstRoute(app.Servers[name].Routes, awaitsMatchers) != nil {
				return app.Servers[name]
			}
		}
	}
	return nil
}

// CheckServer fails if Caddy is loading its HTTP app and [Server] is nil all the same.
func CheckServer(ctx caddy.Context) error {
	if Server(ctx) != nil || len(ancestors[*caddyhttp.App](ctx)) == 0 {
		return nil
	}
	return unexported.Caddy.Unsupported("finding the server of a policy", errors.New("it loads servers in another way"))
}

// ancestors returns the modules of a type that are being loaded, outermost first.
func ancestors[M caddy.Module](ctx caddy.Context) (found []M) {
	for _, ancestor := range ctx.Modules() {
		if module, ok := ancestor.(M); ok {
			found = append(found, module)
		}
	}
	return found
}

// EnclosingMatchers returns, for the server and each subroute, the matchers of
// the route that leads to the module being loaded.
func EnclosingMatchers(ctx caddy.Context) (enclosing []caddyhttp.MatcherSets, inErrors bool) {
	if server := Server(ctx); server != nil {
		routes := server.Routes
		if server.Errors != nil && firstRoute(routes, awaitsHandlers) == nil {
			routes = server.Errors.Routes
			inErrors = firstRoute(routes, awaitsHandlers) != nil
		}
		enclosing = append(enclosing, leadingMatchers(routes))
	}
	for _, subroute := range ancestors[*caddyhttp.Subroute](ctx) {
		enclosing = append(enclosing, leadingMatchers(subroute.Routes))
	}
	return enclosing, inErrors
}

// leadingMatchers are those of the route whose handlers are being loaded.
func leadingMatchers(routes caddyhttp.RouteList) caddyhttp.MatcherSets {
	if route := loadingRoute(routes); route != nil && !awaitsMatchers(route) {
		return WrittenMatchers(route)
	}
	return nil
}

// loadingRoute is the first route with something left to load, or nil.
func loadingRoute(routes caddyhttp.RouteList) *caddyhttp.Route {
	if route := firstRoute(routes, awaitsMatchers); route != nil {
		return route
	}
	return firstRoute(routes, awaitsHandlers)
}

// LoadingRoutes returns the innermost route that holds the module being loaded.
// Named routes load in no set order, so for those it returns all that are left.
func LoadingRoutes(ctx caddy.Context) (found []*caddyhttp.Route) {
	server := Server(ctx)
	if server == nil {
		return nil
	}
	routes, onError := server.Routes, server.Errors
	if subroutes := ancestors[*caddyhttp.Subroute](ctx); len(subroutes) > 0 {
		routes, onError = subroutes[len(subroutes)-1].Routes, subroutes[len(subroutes)-1].Errors
	}
	route := loadingRoute(routes)
	if route == nil && onError != nil {
		route = loadingRoute(onError.Routes)
	}
	if route != nil {
		return []*caddyhttp.Route{route}
	}
	for _, named := range server.NamedRoutes {
		if named != nil && (awaitsMatchers(named) || awaitsHandlers(named)) {
			found = append(found, named)
		}
	}
	return found
}

// LoadingResponseRoutes is [LoadingRoutes] for the handle_response blocks around the module being loaded.
func LoadingResponseRoutes(ctx caddy.Context) (found []*caddyhttp.Route) {
	var blocks []caddyhttp.ResponseHandler
	for _, proxy := range ancestors[*reverseproxy.Handler](ctx) {
		blocks = append(blocks, proxy.HandleResponse...)
	}
	for _, interceptor := range ancestors[*intercept.Intercept](ctx) {
		blocks = append(blocks, interceptor.HandleResponse...)
	}
	for _, block := range blocks {
		if route := loadingRoute(block.Routes); route != nil {
			found = append(found, route)
		}
	}
	return found
}

// SubroutesWithErrors returns those around the module being loaded that have
// error routes of their own, which only JSON can give them.
func SubroutesWithErrors(ctx caddy.Context) []*caddyhttp.Subroute {
	return slices.DeleteFunc(ancestors[*caddyhttp.Subroute](ctx), func(subroute *caddyhttp.Subroute) bool {
		return subroute.Errors == nil || loadingRoute(subroute.Routes) == nil
	})
}
