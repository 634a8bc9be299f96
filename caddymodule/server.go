package caddymodule

import (
	"maps"
	"reflect"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyguard/caddy-guard/engine"
)

// provisionedServer is the server whose modules are being provisioned. It is
// nil for the matchers of a server's outermost routes, which Caddy loads early.
func provisionedServer(ctx caddy.Context) *caddyhttp.Server {
	server, _ := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	return server
}

// candidateServers are the servers that the module being provisioned may be in.
func candidateServers(ctx caddy.Context) []*caddyhttp.Server {
	if server := provisionedServer(ctx); server != nil {
		return []*caddyhttp.Server{server}
	}
	for _, ancestor := range ctx.Modules() {
		if app, ok := ancestor.(*caddyhttp.App); ok {
			return slices.Collect(maps.Values(app.Servers))
		}
	}
	return nil
}

// trustsProxies needs reflection: Caddy clears the exported field as it loads it.
func trustsProxies(server *caddyhttp.Server) bool {
	loaded := reflect.ValueOf(server).Elem().FieldByName("trustedProxies")
	return server.TrustedProxiesRaw != nil || server.TrustedProxiesUnix || loaded.IsValid() && !loaded.IsNil()
}

// checkProxyTrust warns of server options that undermine the policies.
func (app *App) checkProxyTrust(ctx caddy.Context, policies []*engine.Policy) {
	servers := candidateServers(ctx)
	for _, server := range servers {
		if trustsProxies(server) && server.TrustedProxiesStrict == 0 {
			app.warnOnce(server, "this server trusts proxies without trusted_proxies_strict, so a client can choose its own address "+
				"by sending the forwarding header itself: add trusted_proxies_strict to the server's options")
		}
	}
	if len(servers) > 0 && !slices.ContainsFunc(servers, trustsProxies) && slices.ContainsFunc(policies, (*engine.Policy).TrustsHeaders) {
		app.warnOnce(servers[0], "a header locator is believed only from a trusted proxy, and this server trusts none, "+
			"so no client has a location: add trusted_proxies to the server's options")
	}
}

func (app *App) warnOnce(server *caddyhttp.Server, text string) {
	if warning := (serverWarning{server, text}); !app.warned[warning] {
		app.warned[warning] = true
		app.logger.Warn(text, zap.Strings("listen", server.Listen))
	}
}
