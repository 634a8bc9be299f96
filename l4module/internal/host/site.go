// Package host holds all that the layer4 modules borrow from caddy-l4 without
// its leave: unexported fields, and the order in which it provisions. Users
// build with other versions than ours, so each is checked as a config loads.
// What does not hold fails the load, or warns if only names depend on it.
package host

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/mholt/caddy-l4/layer4"
	"github.com/mholt/caddy-l4/modules/l4subroute"
	"github.com/mholt/caddy-l4/modules/l4tee"
	"go.uber.org/zap"

	"github.com/caddyguard/caddy-guard/internal/unexported"
	"github.com/caddyguard/caddy-guard/l4module/internal/site"
)

// Locate returns the site of the module that ctx is provisioning, once it has
// checked all that serving there borrows. caddy-l4 passes its modules nothing
// about their server or route, so the site is worked out from how far
// provisioning has come. The innermost route of its Before is still whole. warn
// hears if the routes around it cannot be read.
func Locate(ctx caddy.Context, warn func(error)) (site.Site, error) {
	here, err := locate(ctx, warn)
	switch {
	case err != nil:
		return here, unexported.Layer4.Unsupported("attaching a policy to a layer4 server", err)
	case here.Datagrams:
		return here, checkFlows()
	case here.InListener:
		return here, checkReadAhead(new(layer4.Connection))
	}
	return here, nil
}

func locate(ctx caddy.Context, warn func(error)) (site.Site, error) {
	var here site.Site
	// written holds the JSON of the modules among which the next list of
	// routes is: Caddy clears a route's matchers once it has loaded them.
	var written []json.RawMessage
	var unread error
	for _, ancestor := range ctx.Modules() {
		var routes layer4.RouteList
		switch module := ancestor.(type) {
		case *layer4.App:
			name, err := serverInProgress(module.Servers, func(s *layer4.Server) bool { return slices.ContainsFunc(s.Routes, unloaded) })
			if err != nil {
				return here, err
			}
			server := module.Servers[name]
			here, routes = listening(server.Listen), server.Routes
			here.IdleTimeout = time.Duration(server.IdleTimeout)
			written, unread = writtenServer(&ctx, name)
		case *layer4.ListenerWrapper:
			server, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
			if !ok {
				return here, errors.New("the listener wrapper is in no HTTP server")
			}
			here = listening(server.Listen)
			here.Streams, here.Datagrams, here.InListener, here.Wrappers = true, false, true, server.ListenerWrappersRaw
			routes, written = module.Routes, server.ListenerWrappersRaw
		case *l4subroute.Handler:
			routes = module.Routes
		case *l4tee.Handler:
			here.InTee, written = true, module.HandlersRaw
		}
		if at := slices.IndexFunc(routes, unloaded); at >= 0 {
			var matchers []caddy.ModuleMap
			if before, position := writtenRoutes(written, routes, at); position >= 0 {
				here.CutBefore(position)
				here.Before, matchers = append(here.Before, before), before[at].MatcherSetsRaw
			} else if unread == nil {
				unread = unexported.Layer4.Unsupported(readingRoutes, errors.New("the route that is being loaded is not in the config"))
			}
			here.Matchers, written = append(here.Matchers, matchers), routes[at].HandlersRaw
		}
	}
	if len(here.Listen) == 0 {
		return here, errors.New("no server with an address is being loaded")
	}
	if len(here.Matchers) == 0 && unread == nil {
		unread = unexported.Layer4.Unsupported(readingRoutes, errors.New("no route is being loaded"))
	}
	if unread != nil {
		warn(unread)
	}
	return here, nil
}

const readingRoutes = "naming inline layer4 policies after their routes, and checking what runs before them,"

func listening(addresses []string) site.Site {
	here := site.Site{Listen: addresses, UnixOnly: true}
	for _, address := range addresses {
		parsed, _ := caddy.ParseNetworkAddress(caddy.NewReplacer().ReplaceAll(address, "")) // the server has checked it
		here.UnixOnly = here.UnixOnly && parsed.IsUnixNetwork()
		if strings.HasPrefix(parsed.Network, "udp") || strings.HasSuffix(parsed.Network, "gram") {
			here.Datagrams = true
		} else {
			here.Streams = true
		}
	}
	return here
}

// serverInProgress names the one server that has its logger, which Provision
// sets first, and has routes left to load.
func serverInProgress[Server any](servers map[string]*Server, hasRoutesLeft func(*Server) bool) (string, error) {
	var names []string
	for name, server := range servers {
		if server == nil {
			continue
		}
		logger, err := unexported.Field[*zap.Logger](server, "logger")
		if err != nil {
			return "", err
		}
		if *logger != nil && hasRoutesLeft(server) {
			names = append(names, name)
		}
	}
	if len(names) != 1 {
		return "", errors.New("it does not load its servers one by one, logger first and routes last")
	}
	return names[0], nil
}

func unloaded(route *layer4.Route) bool {
	return route != nil && (route.MatcherSetsRaw != nil || route.HandlersRaw != nil)
}

// writtenServer returns a server's JSON from the config being loaded.
func writtenServer[Context any](ctx *Context, name string) ([]json.RawMessage, error) {
	config, err := unexported.Field[*caddy.Config](ctx, "cfg")
	if err != nil {
		return nil, unexported.Caddy.Unsupported(readingRoutes, err)
	}
	var app struct{ Servers map[string]json.RawMessage }
	if *config == nil || json.Unmarshal((*config).AppsRaw["layer4"], &app) != nil {
		return nil, unexported.Caddy.Unsupported(readingRoutes, errors.New("it does not keep an app's JSON while loading it"))
	}
	return []json.RawMessage{app.Servers[name]}, nil
}

// writtenRoutes returns routes[:at+1] as they were written, and the position of
// the candidate that they were decoded from, or -1.
func writtenRoutes(candidates []json.RawMessage, routes layer4.RouteList, at int) ([]layer4.Route, int) {
	for position, candidate := range candidates {
		var written struct{ Routes []layer4.Route }
		if json.Unmarshal(candidate, &written) != nil || len(written.Routes) != len(routes) {
			continue
		}
		same := func(a, b json.RawMessage) bool { return bytes.Equal(a, b) }
		if slices.EqualFunc(written.Routes[at].HandlersRaw, routes[at].HandlersRaw, same) {
			return written.Routes[:at+1], position
		}
	}
	return nil, -1
}
