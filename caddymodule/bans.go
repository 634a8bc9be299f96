package caddymodule

import (
	"net"
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/respond"
	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/internal/socket"
)

// refuseBanned refuses banned clients on a whole server.
func refuseBanned(e *engine.Engine, w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	if !e.MayBan() {
		return next.ServeHTTP(w, r)
	}
	var event engine.Event
	notes := notedEvent(r, &event, true, true)
	refusal, banned := e.Banned(&event)
	switch {
	case !banned:
		notes.NotBanned = true
		if errand := notePass(r, notes, &event, engine.Decisions{refusal}); errand != engine.NoErrand {
			next = respond.Confine(r, errand, next)
		}
		return next.ServeHTTP(w, r)
	case r.TLS != nil && !r.TLS.HandshakeComplete:
		return respond.TooEarly.SendBeforeSites(w, r)
	}
	a := respond.To(r, &refusal)
	a.AddChallengePage(&event, &refusal)
	return a.SendBeforeSites(w, r)
}

// dropBannedListener closes the connections of banned peers. Like [peerListener],
// it reads nothing.
type dropBannedListener struct {
	net.Listener
	engine *engine.Engine
}

func (l dropBannedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if _, banned := l.engine.Banned(&engine.Event{Peer: peerOf(conn), Time: engine.Now()}); !banned {
			return conn, nil
		}
		socket.Reset(conn) // which leaves no closed connection for the kernel to keep
	}
}

func (q *eventQueue) ban(b api.Ban, omitted uint64) {
	q.emit(q.ctx, "guard_ban", map[string]any{
		"policy":     b.Policy,
		"client_ip":  b.Address,
		"key":        b.Client,
		"reason":     b.Reason,
		"everywhere": b.Everywhere,
		"offence":    b.Offence,
		"duration":   b.End.Sub(b.Start),
		"end":        b.End,
		"host":       b.Host,
		"path":       b.Path,
		"omitted":    omitted,
	})
}
