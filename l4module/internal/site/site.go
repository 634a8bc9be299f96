// Package site tells a layer4 module where in the config it is being
// provisioned. caddy-l4 passes its modules nothing about their server or route,
// so this is worked out from how far provisioning has come.
package site

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/mholt/caddy-l4/layer4"
	"github.com/mholt/caddy-l4/modules/l4subroute"
	"github.com/mholt/caddy-l4/modules/l4tee"

	"github.com/caddyguard/caddy-guard/l4module/internal/unexported"
)

// Site is the place of one matcher or handler.
type Site struct {
	// Listen is the server's addresses, as written.
	Listen []string
	// Streams and Datagrams say what those addresses carry.
	Streams, Datagrams bool
	// InListener is set inside the listener wrapper of an HTTP server.
	InListener bool
	// InTee is set inside the branch of a tee handler.
	InTee bool
	// Matchers holds the matcher sets of each route around the module, the
	// outermost first.
	Matchers [][]caddy.ModuleMap
}

var errNoServer = errors.New("cannot find the layer4 server around this module: build with the caddy-l4 version in caddy-guard's go.mod")

// Locate returns the site of the module that ctx is provisioning.
func Locate(ctx caddy.Context) (Site, error) {
	var site Site
	// written holds the JSON of the modules among which the next list of
	// routes is: Caddy clears a route's matchers once it has loaded them.
	var written []json.RawMessage
	for _, ancestor := range ctx.Modules() {
		var routes layer4.RouteList
		switch module := ancestor.(type) {
		case *layer4.App:
			name, server := serverInProgress(module)
			if server == nil {
				return Site{}, errNoServer
			}
			site, routes, written = listening(server.Listen), server.Routes, writtenServer(ctx, name)
		case *layer4.ListenerWrapper:
			server, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
			if !ok {
				return Site{}, errNoServer
			}
			site, routes, written = Site{Listen: server.Listen, Streams: true, InListener: true}, module.Routes, server.ListenerWrappersRaw
		case *l4subroute.Handler:
			routes = module.Routes
		case *l4tee.Handler:
			site.InTee, written = true, module.HandlersRaw
		}
		if at := slices.IndexFunc(routes, unloaded); at >= 0 {
			site.Matchers = append(site.Matchers, writtenMatchers(written, routes, at))
			written = routes[at].HandlersRaw
		}
	}
	if len(site.Listen) == 0 {
		return Site{}, errNoServer
	}
	return site, nil
}

func listening(addresses []string) Site {
	site := Site{Listen: addresses}
	for _, address := range addresses {
		parsed, _ := caddy.ParseNetworkAddress(caddy.NewReplacer().ReplaceAll(address, "")) // the server has checked it
		if strings.HasPrefix(parsed.Network, "udp") || strings.HasSuffix(parsed.Network, "gram") {
			site.Datagrams = true
		} else {
			site.Streams = true
		}
	}
	return site
}

// serverInProgress finds the server that has its logger, which Provision sets
// first, but not its compiled routes, which Provision sets last.
func serverInProgress(app *layer4.App) (string, *layer4.Server) {
	for name, server := range app.Servers {
		logger, compiled := unexported.Value(server, "logger"), unexported.Value(server, "compiledRoute")
		if logger.IsValid() && compiled.IsValid() && !logger.IsZero() && compiled.IsZero() {
			return name, server
		}
	}
	return "", nil
}

func unloaded(route *layer4.Route) bool {
	return route != nil && (route.MatcherSetsRaw != nil || route.HandlersRaw != nil)
}

// writtenServer returns a server's JSON from the config being loaded. It only
// serves to name policies, so nothing is an answer too.
func writtenServer(ctx caddy.Context, name string) []json.RawMessage {
	config := unexported.Field[*caddy.Config](&ctx, "cfg")
	if config == nil || *config == nil {
		return nil
	}
	var app struct{ Servers map[string]json.RawMessage }
	if json.Unmarshal((*config).AppsRaw["layer4"], &app) != nil {
		return nil
	}
	return []json.RawMessage{app.Servers[name]}
}

// writtenMatchers returns the matcher sets of routes[at], from the candidate
// that routes was decoded from.
func writtenMatchers(candidates []json.RawMessage, routes layer4.RouteList, at int) []caddy.ModuleMap {
	for _, candidate := range candidates {
		var written struct{ Routes []layer4.Route }
		if json.Unmarshal(candidate, &written) != nil || len(written.Routes) != len(routes) {
			continue
		}
		same := func(a, b json.RawMessage) bool { return bytes.Equal(a, b) }
		if slices.EqualFunc(written.Routes[at].HandlersRaw, routes[at].HandlersRaw, same) {
			return written.Routes[at].MatcherSetsRaw
		}
	}
	return nil
}
