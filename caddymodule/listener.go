package caddymodule

import (
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	guardfile "github.com/caddyguard/caddy-guard/caddyfile"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/describe"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/pathmatch"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/respond"
	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/internal/socket"
)

func init() { caddy.RegisterModule(new(Listener)) }

// Listener is a listener wrapper that applies policies to a whole server:
// every host, matched or not, on HTTP/1.1, 2 and 3, before any route.
type Listener struct {
	engine.Listener

	guards      []*guard
	exemptPaths pathmatch.Patterns
	// peers judge sockets as they are accepted.
	peers []*engine.Gate
	// connections is nil unless a limiter counts them.
	connections *connectionLimits
	// bans is the engine, for drop_banned.
	bans *engine.Engine
}

// CaddyModule implements [caddy.Module].
func (*Listener) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "caddy.listeners.guard", New: func() caddy.Module { return new(Listener) }}
}

// UnmarshalCaddyfile implements [caddyfile.Unmarshaler].
func (l *Listener) UnmarshalCaddyfile(d *caddyfile.Dispenser) (err error) {
	l.Listener, err = guardfile.Listener(withShorthands(d))
	return err
}

// Provision attaches the policies and puts a route before the server's own.
func (l *Listener) Provision(ctx caddy.Context) error {
	server := host.Server(ctx)
	if server == nil {
		return errors.New("the guard listener wrapper belongs to an HTTP server: on layer4, use the ip_acl, geo_acl and rate_limit handlers")
	}
	if err := l.Check(); err != nil {
		return err
	}
	if err := host.CheckWrappers(ctx); err != nil {
		return err
	}
	if l.DropBanned {
		app, err := attachingApp(ctx)
		if err != nil {
			return err
		}
		app.fronts.dropping = append(app.fronts.dropping, server)
		if l.bans = app.engine; len(l.Directives()) == 0 {
			return nil
		}
	}
	at := engine.Placement{Scope: engine.ScopeListener, Label: "listener:" + strings.TrimPrefix(strings.Join(server.Listen, "-"), ":")}
	var connectionGates []*engine.Gate
	for _, directive := range l.Directives() {
		attached, err := attach(ctx, directive, at)
		if err != nil {
			return err
		}
		if gate := attached.Connections; gate != nil && gate.Kind() == engine.KindIPACL {
			l.peers = append(l.peers, gate)
		} else if gate != nil {
			connectionGates = append(connectionGates, gate)
		}
		g := &guard{beforeSites: true}
		g.use(ctx, attached)
		if len(l.guards) > 0 {
			l.guards[len(l.guards)-1].following, l.guards[len(l.guards)-1].hasNeighbour = g, true
		}
		l.guards = append(l.guards, g)
	}
	for _, rule := range l.Paths {
		l.exemptPaths = l.exemptPaths.With(rule.Path)
	}
	if len(connectionGates) > 0 {
		l.connections = limitConnections(server, connectionGates)
	}
	return host.PrependRoute(server, serverHandler{l})
}

// WrapListener implements [caddy.ListenerWrapper].
func (l *Listener) WrapListener(inner net.Listener) net.Listener {
	if l.bans != nil {
		inner = dropBannedListener{inner, l.bans}
	}
	if len(l.peers) == 0 {
		return inner
	}
	return peerListener{inner, l}
}

// refusePeer returns the decision that turns the peer away, if there is one.
func (l *Listener) refusePeer(event *engine.Event) (engine.Decision, bool) {
	for _, gate := range l.peers {
		var buffer [engine.UsualDecisions]engine.Decision
		decisions, _ := gate.Decide(event, buffer[:]) // lists hold nothing
		if refusal := decisions.Refusal(); refusal != nil {
			return *refusal, true
		}
	}
	return engine.Decision{}, false
}

// peerListener judges the socket under whatever wraps it. It reads nothing,
// so it never waits for a PROXY header or a TLS handshake.
type peerListener struct {
	net.Listener
	wrapper *Listener
}

func (l peerListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		refusal, refused := l.wrapper.refusePeer(&engine.Event{Peer: peerOf(conn), Time: engine.Now()})
		if !refused {
			return conn, nil
		}
		if refusal.Refusal().Action == engine.ActionReject {
			socket.Reset(conn)
		} else {
			_ = socket.Of(conn).Close() // closing the wrappers could write a TLS alert
		}
	}
}

// serverHandler is the wrapper's route. Caddy labels a route's metrics with
// its handler's module name.
type serverHandler struct{ *Listener }

func (h serverHandler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	if h.connections != nil {
		if conn := judgedConnectionOf(r); conn != nil && !conn.admits(r) {
			respond.Abort(r)
		}
	}
	// QUIC has no accept that a wrapper could see, and no PROXY header.
	if r.ProtoMajor == 3 && len(h.peers) > 0 {
		if slices.ContainsFunc(h.peers, func(gate *engine.Gate) bool { return isTooEarly(r, gate) }) {
			return respond.TooEarly.SendBeforeSites(w, r)
		}
		if refusal, refused := h.refusePeer(&engine.Event{Peer: engine.ParseAddress(r.RemoteAddr), Time: engine.Now()}); refused {
			return new(respond.To(r, &refusal)).SendBeforeSites(w, r)
		}
	}
	if len(h.exemptPaths) > 0 && h.exemptPaths.MustMatch(r) {
		describe.DropForgedMarks(r)
		return next.ServeHTTP(w, r)
	}
	return h.guards[0].ServeHTTP(w, r, next)
}

var (
	_ caddy.Provisioner     = (*Listener)(nil)
	_ caddy.ListenerWrapper = (*Listener)(nil)
	_ caddyfile.Unmarshaler = (*Listener)(nil)
)
