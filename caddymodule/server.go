package caddymodule

import (
	"maps"
	"net/http"
	"reflect"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyguard/caddy-guard/engine"
)

// provisionedServer is the HTTP server whose modules are being provisioned, if any.
func provisionedServer(ctx caddy.Context) *caddyhttp.Server {
	if server, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server); ok {
		return server
	}
	// Caddy loads the matchers of the outermost routes early, server by server
	// in the order of their names, and does not say which it is at.
	for _, ancestor := range ctx.Modules() {
		if app, ok := ancestor.(*caddyhttp.App); ok {
			for _, name := range slices.Sorted(maps.Keys(app.Servers)) {
				if loadingMatchers(app.Servers[name].Routes) {
					return app.Servers[name]
				}
			}
		}
	}
	return nil
}

// loadingMatchers relies on Caddy clearing raw modules once it has loaded them.
func loadingMatchers(routes caddyhttp.RouteList) bool {
	return slices.ContainsFunc(routes, func(route caddyhttp.Route) bool { return len(route.MatcherSetsRaw) > 0 })
}

// trustsProxies needs reflection: Caddy clears the exported field as it loads it.
func trustsProxies(server *caddyhttp.Server) bool {
	loaded := reflect.ValueOf(server).Elem().FieldByName("trustedProxies")
	return server.TrustedProxiesRaw != nil || server.TrustedProxiesUnix || loaded.IsValid() && !loaded.IsNil()
}

// checkProxyTrust warns of server options that undermine the policies.
func (app *App) checkProxyTrust(ctx caddy.Context, policies []*engine.Policy) {
	switch server := provisionedServer(ctx); {
	case server == nil:
	case trustsProxies(server):
		if server.TrustedProxiesStrict == 0 {
			app.warnOnce(server, "this server trusts proxies without trusted_proxies_strict, so a client can choose its own address "+
				"by sending the forwarding header itself: add trusted_proxies_strict to the server's options")
		}
	case slices.ContainsFunc(policies, (*engine.Policy).TrustsHeaders):
		app.warnOnce(server, "a header locator is believed only from a trusted proxy, and this server trusts none, "+
			"so no client has a location: add trusted_proxies to the server's options")
	}
}

// warnOnce names the server, unless the warning is about none.
func (app *App) warnOnce(server *caddyhttp.Server, text string) {
	warning := serverWarning{server, text}
	if app.warned[warning] {
		return
	}
	app.warned[warning] = true
	if server == nil {
		app.logger.Warn(text)
	} else {
		app.logger.Warn(text, zap.Strings("listen", server.Listen))
	}
}

// markFilter is a matcher that is always true, and drops a client's own
// X-Guard headers on the way.
type markFilter struct{}

// MatchWithError implements [caddyhttp.RequestMatcherWithError].
func (markFilter) MatchWithError(r *http.Request) (bool, error) {
	dropForgedMarks(r)
	return true, nil
}

// filterMarks covers the requests that pass by the policies that set marks.
// Caddy is in the middle of loading the server's routes, so none can be added;
// but every request meets the first matcher of the first one.
func filterMarks(server *caddyhttp.Server) {
	if server == nil || len(server.Routes) == 0 {
		return
	}
	first := &server.Routes[0]
	if len(first.MatcherSets) == 0 {
		first.MatcherSets = caddyhttp.MatcherSets{nil}
	}
	if set := &first.MatcherSets[0]; len(*set) == 0 || (*set)[0] != (markFilter{}) {
		*set = append(caddyhttp.MatcherSet{markFilter{}}, *set...)
	}
}
