package caddymodule

import (
	"errors"
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/describe"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/firstbyte"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/respond"
	"github.com/caddyguard/caddy-guard/engine"
)

// serveHolding serves a request that has work left for when its status is
// known or when it ends.
func serveHolding(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler, p *passage) error {
	hold, quota, charge := p.hold, p.quota, p.charge
	defer func() {
		if p.notes.Refused {
			hold.Settle(uncountedStatus, engine.Now()) // a drop has no status to watch
		}
		charge.Settle(r, hold)
		hold.Release()
	}()
	if hold.CapsConcurrency() {
		next = firstbyte.Staying(next)
	}
	sources := hold.CostSources()
	if !hold.AwaitsStatus() && quota == nil && sources == nil {
		return next.ServeHTTP(w, r)
	}
	watcher := &statusWatcher{request: r, notes: p.notes, hold: hold, quota: quota, charge: charge}
	if hold != nil {
		watcher.credentials = credentialsOf(r)
	}
	watcher.Writer = firstbyte.NewWriter(w, watcher)
	if sources != nil {
		return serveMetered(watcher, sources, next)
	}
	err := next.ServeHTTP(watcher, r)
	watcher.end(err)
	return err
}

// end follows the handler, which may have written no status.
func (w *statusWatcher) end(err error) {
	w.returnedError = err != nil
	w.Tell(statusOf(err))
}

// statusOf is the status that Caddy will send for a handler that wrote none.
func statusOf(err error) int {
	if err == nil {
		return http.StatusOK
	}
	if handlerErr, ok := errors.AsType[caddyhttp.HandlerError](err); ok && handlerErr.StatusCode != 0 {
		return handlerErr.StatusCode
	}
	return http.StatusInternalServerError
}

// statusWatcher acts just before the final status is sent: by then an upstream
// has set its own headers, no interim response can clear ours, and the client
// cannot yet have sent its next request.
type statusWatcher struct {
	firstbyte.Writer
	request     *http.Request
	notes       *describe.Notes
	credentials credentials
	hold        *engine.Hold
	quota       respond.QuotaFields
	charge      *describe.Charge
	// returnedError means that the status is that of a handler's error.
	returnedError bool
	// afterSettling, if set, comes between settling the status and showing the quota.
	afterSettling func(status int)
}

// FirstByte implements [firstbyte.Listener].
func (w *statusWatcher) FirstByte(status int) {
	if w.hold.AwaitsSuccess() && !mayHaveSignedIn(w.request, status, w.Header()) {
		w.hold.RuleOutSuccess()
	}
	switch {
	case w.notes.Refused, w.credentials.onlyAsks(status, w.Header()["Www-Authenticate"], w.returnedError):
		w.hold.Settle(uncountedStatus, engine.Now())
	case w.request.Context().Err() != nil:
		w.hold.SettleAbandoned(status, engine.Now())
	default:
		w.hold.Settle(status, engine.Now())
	}
	if w.afterSettling != nil {
		w.afterSettling(status)
	}
	w.charge.Settle(w.request, w.hold)
	w.quota.Update(w.hold)
	w.quota.AddTo(w.Header())
}
