package caddymodule

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/pace"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/respond"
	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/internal/unexported"
)

// serverFronts are the HTTP servers of a config. Each checks for bans before its routes,
// since an operator can ban at any time, and reads forwarding headers from the right.
type serverFronts struct {
	// http is nil in a config without that app, and in an offline replay.
	http *caddyhttp.App
	// loadingHTTP is set while the guard app loads that one.
	loadingHTTP bool
	// covered is false for a server whose routes Caddy has yet to compile.
	covered map[*caddyhttp.Server]bool
	proxies []host.Proxies
	// dropping are the servers with drop_banned.
	dropping []*caddyhttp.Server
	// pacing is nil with `pace_refusals off`.
	pacing *pace.Handler
}

// front stands before all routes of a server.
type front struct {
	engine *engine.Engine
	pacing *pace.Handler
}

func (f front) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	return f.pacing.Serve(w, r, func(w http.ResponseWriter, r *http.Request) error { return followChallenge(f.engine, w, r, next) })
}

// cover does what it can now for each server, and has a [serverHook] come back for the rest.
// It also waits for the lists that are being downloaded, since Caddy may start its HTTP app before ours.
func (s *serverFronts) cover(e *engine.Engine) error {
	if err := e.AwaitLists(); err != nil {
		return err
	}
	if s.http == nil {
		return nil
	}
	for _, server := range s.http.Servers {
		covered, known := s.covered[server]
		if covered {
			continue
		}
		compiled, err := host.HasCompiled(server)
		if err == nil && !known {
			err = s.add(server)
		}
		if err == nil && compiled {
			err = host.PrependCompiled(server, front{e, s.pacing}, respond.ErrorPageHeaders{})
		} else if !known {
			host.LoadOnceCompiled(server, serverHookName)
		}
		if err != nil {
			return err
		}
		s.covered[server] = compiled
	}
	return nil
}

// willCover reports whether [serverFronts.cover] is called again while Caddy loads this server, or right after.
func (s *serverFronts) willCover(server *caddyhttp.Server) bool {
	covered, known := s.covered[server]
	return s.loadingHTTP || known && !covered
}

func (s *serverFronts) add(server *caddyhttp.Server) error {
	// Otherwise Caddy takes the left-most forwarded address, which the client wrote.
	server.TrustedProxiesStrict = 1
	proxies, err := host.ProxiesOf(server)
	s.proxies = append(s.proxies, proxies)
	return err
}

// check fails the start on a Caddy that has loaded a server in another order than [host] knows.
func (s *serverFronts) check() error {
	if s.http == nil {
		return nil
	}
	for name, server := range s.http.Servers {
		if !s.covered[server] {
			return unexported.Caddy.Unsupported("a ban that holds on every HTTP server", fmt.Errorf("it loaded the server %s in another order", name))
		}
	}
	return nil
}

// isProxy reports an address that any server trusts. A proxy must not be banned
// for what it passes on to another server, or to layer4.
func (s *serverFronts) isProxy(address netip.Addr) bool {
	return slices.ContainsFunc(s.proxies, func(proxies host.Proxies) bool { return proxies.Contains(address) })
}

const serverHookName = "guard_server_hook"

func init() { caddy.RegisterModule(serverHook{}) }

// serverHook is for the guard app's own use, and does nothing to a request. Being
// loaded tells the app that Caddy has compiled the routes of a server.
type serverHook struct{}

// CaddyModule implements [caddy.Module].
func (serverHook) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.guard_server_hook", New: func() caddy.Module { return new(serverHook) }}
}

// Provision implements [caddy.Provisioner].
func (serverHook) Provision(ctx caddy.Context) error {
	app, err := LoadApp(ctx)
	if err != nil {
		return err
	}
	return app.fronts.cover(app.engine)
}

// ServeHTTP implements [caddyhttp.MiddlewareHandler].
func (serverHook) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	return next.ServeHTTP(w, r)
}
