package caddymodule

import (
	"net/http"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/firstbyte"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/leaving"
	"github.com/caddyguard/caddy-guard/engine"
)

// statusClientLeft is what Caddy logs for a request that its client gave up.
const statusClientLeft = 499

// prepareWaiting lets the waiters of the server that is being provisioned find their sockets.
func prepareWaiting(ctx caddy.Context) {
	if server := host.Server(ctx); server != nil {
		server.RegisterConnContext(leaving.NoteConnection)
	}
}

// decideWaiting is [engine.Gate.Decide] for a request that may have to wait.
// The handler must call finish before it returns.
func decideWaiting(gate *engine.Gate, r *http.Request, event *engine.Event, buffer []engine.Decision) (_ engine.Decisions, _ *engine.Hold, finish func()) {
	var body *leaving.Body
	client := event.Client // so that no event moves to the heap
	event.Waiting = func() <-chan struct{} {
		if body == nil {
			body = leaving.Watch(r, client)
		}
		return firstbyte.ClientContext(r).Done()
	}
	decisions, hold := gate.Decide(event, buffer)
	if body == nil {
		return decisions, hold, func() {}
	}
	body.Resume()
	return decisions, hold, body.Finish
}
