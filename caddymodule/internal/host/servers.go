package host

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/netip"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/internal/unexported"
)

const everyServer = "a ban that holds on every HTTP server"

// HTTPApp returns the config's HTTP app, which may be in the middle of loading, or
// nil. If it has yet to load, it does so now, as if Caddy had come to it first. Its
// handlers may then ask for the caller's app, which must be ready for them.
func HTTPApp(ctx caddy.Context) (*caddyhttp.App, error) {
	ancestry, err := unexported.Field[[]caddy.Module](&ctx, "ancestry")
	if err != nil {
		return nil, unexported.Caddy.Unsupported(everyServer, err)
	}
	// The ancestry decides which module Caddy names as the origin of an event. This changes only our copy of ctx.
	*ancestry = nil
	app, err := ctx.AppIfConfigured("http")
	if errors.Is(err, caddy.ErrNotConfigured) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return app.(*caddyhttp.App), nil
}

// HasCompiled reports whether Caddy has compiled a server's routes and its error routes.
func HasCompiled(server *caddyhttp.Server) (bool, error) {
	chain, err := unexported.Field[caddyhttp.Handler](server, "primaryHandlerChain")
	if err != nil {
		return false, unexported.Caddy.Unsupported(everyServer, err)
	}
	return *chain != nil && (server.Errors == nil || loadingRoute(server.Errors.Routes) == nil), nil
}

// LoadOnceCompiled has Caddy load a handler of this name once a server [HasCompiled].
// Named routes are the only ones that it loads afterwards, and no route invokes this one.
func LoadOnceCompiled(server *caddyhttp.Server, handler string) {
	if server.NamedRoutes == nil {
		server.NamedRoutes = map[string]*caddyhttp.Route{}
	}
	server.NamedRoutes[" "+handler] = &caddyhttp.Route{HandlersRaw: []json.RawMessage{caddyconfig.JSON(map[string]string{"handler": handler}, nil)}}
}

// PrependCompiled puts a handler before all routes of a server that [HasCompiled], and
// beforeErrors before its error routes, as in [PrependErrorRoute]. It is for the time of loading.
func PrependCompiled[H caddyhttp.MiddlewareHandler](server *caddyhttp.Server, handler caddyhttp.MiddlewareHandler, beforeErrors H) error {
	chain, err := unexported.Field[caddyhttp.Handler](server, "primaryHandlerChain")
	if err != nil {
		return unexported.Caddy.Unsupported(everyServer, err)
	}
	*chain = wrappedChain{handler, *chain}
	if server.Errors == nil || len(server.Errors.Routes) == 0 || startsWith[H](&server.Errors.Routes[0]) {
		return nil
	}
	return wrapCompiledErrorRoutes(server, beforeErrors)
}

// Proxies are the trusted_proxies of one server.
type Proxies struct{ source *caddyhttp.IPRangeSource }

// ProxiesOf is for a server that may have yet to load them.
func ProxiesOf(server *caddyhttp.Server) (Proxies, error) {
	source, err := unexported.Field[caddyhttp.IPRangeSource](server, "trustedProxies")
	if err != nil {
		return Proxies{}, unexported.Caddy.Unsupported("sparing trusted proxies a ban", err)
	}
	return Proxies{source}, nil
}

// All returns the networks that the server trusts.
func (p Proxies) All() []netip.Prefix {
	switch source := (*p.source).(type) {
	case nil:
		return nil
	case interface{ Prefixes() []netip.Prefix }:
		return source.Prefixes()
	default:
		return source.GetIPRanges(&http.Request{Header: http.Header{}})
	}
}

// Contains reports whether the server trusts the address.
func (p Proxies) Contains(address netip.Addr) bool {
	var ranges []netip.Prefix
	switch source := (*p.source).(type) {
	case nil:
	case *caddyhttp.StaticIPRange:
		ranges = source.GetIPRanges(nil)
	default:
		// A source may answer for the one peer that it is asked about.
		ranges = source.GetIPRanges(&http.Request{RemoteAddr: netip.AddrPortFrom(address, 1).String(), Header: http.Header{}})
	}
	return slices.ContainsFunc(ranges, func(network netip.Prefix) bool { return network.Contains(address) })
}
