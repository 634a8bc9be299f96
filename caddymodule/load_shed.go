package caddymodule

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/describe"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/firstbyte"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/leaving"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/respond"
	"github.com/caddyguard/caddy-guard/engine"
)

func init() { caddy.RegisterModule(new(LoadShed)) }

// LoadShed is a handler that keeps the handlers after it from being overloaded.
type LoadShed struct {
	engine.LoadShedDirective
	guard
}

var _ handler = (*LoadShed)(nil)

// CaddyModule implements [caddy.Module].
func (*LoadShed) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.load_shed", New: func() caddy.Module { return new(LoadShed) }}
}

// Provision implements [caddy.Provisioner].
func (h *LoadShed) Provision(ctx caddy.Context) error {
	return h.provision(ctx, h.LoadShedDirective, h.Origin)
}

// ServeHTTP implements [caddyhttp.MiddlewareHandler].
func (h *LoadShed) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	gate := h.gateFor(r)
	if gate == nil {
		return next.ServeHTTP(w, r)
	}
	f := &flight{request: r}
	f.Writer = firstbyte.NewWriter(w, f)
	defer f.end()
	if answered, err := h.admit(w, gate, f); answered {
		return err
	}
	if !f.place.IsTaken() {
		return next.ServeHTTP(w, r)
	}
	f.takeOff()
	err := next.ServeHTTP(f, r)
	if !f.HasTold() && f.place.WasTurnedAway() {
		return h.refuseUpload(w, gate, f)
	}
	f.Tell(statusOf(err))
	return err
}

// admit returns before the site runs, so that the site's frames reuse the stack that it needed.
func (h *LoadShed) admit(w http.ResponseWriter, gate *engine.Gate, f *flight) (answered bool, err error) {
	r, alarmed := f.request, gate.IsAlarmed()
	// In calm times the address decides nothing, so early data is served.
	if alarmed && isTooEarly(r, gate) {
		return true, h.refuse(w, r, &respond.TooEarly)
	}
	var event engine.Event
	notes := notedEvent(r, &event, alarmed, true)
	f.place.Client, f.place.Outer, f.place.Uploading = f, outerPlace(w), firstbyte.HasBody(r)
	f.place.SetRoute(r.Method, r.Host, r.URL.Path, r.URL.RawQuery)
	if alarmed {
		f.place.NoteHealthCheck(r.Method, r.URL.Path, r.UserAgent())
	}
	var buffer [engine.UsualDecisions]engine.Decision
	decisions, left := gate.Admit(&event, &f.place, buffer[:])
	if f.readAhead != nil {
		f.readAhead.Resume()
	}
	if left {
		return true, caddyhttp.Error(statusClientLeft, context.Canceled)
	}
	if alarmed {
		notePass(r, notes, &event, decisions)
	}
	if refusal := decisions.Refusal(); refusal != nil {
		return true, h.turnAway(w, r, &event, refusal)
	}
	describe.Served(r, decisions)
	return false, nil
}

func (h *LoadShed) refuseUpload(w http.ResponseWriter, gate *engine.Gate, f *flight) error {
	event := requestEvent(f.request)
	refusal := gate.RefuseUpload(&event, &f.place)
	return h.turnAway(w, f.request, &event, &refusal)
}

// outerPlace finds the place that the request has at an earlier load_shed.
func outerPlace(w http.ResponseWriter) *engine.Place {
	for {
		switch writer := w.(type) {
		case *flight:
			return &writer.place
		case interface{ Unwrap() http.ResponseWriter }:
			w = writer.Unwrap()
		default:
			return nil
		}
	}
}

// flight is a request at a load_shed, and its response writer.
type flight struct {
	firstbyte.Writer
	request *http.Request
	place   engine.Place
	// Most requests need none of these.
	readAhead *leaving.Body
	upload    *upload
	stay      *firstbyte.Stay
}

// Waiting is called as the request begins to wait for a place.
func (f *flight) Waiting() <-chan struct{} {
	if f.readAhead == nil {
		f.readAhead = leaving.Watch(f.request, requestEvent(f.request).Client)
	}
	return firstbyte.ClientContext(f.request).Done()
}

func (f *flight) takeOff() {
	r := f.request
	if f.place.Stays() {
		f.stay = firstbyte.BeginStay(r)
	}
	if f.place.Uploading {
		f.upload = &upload{ReadCloser: r.Body, place: &f.place, left: r.ContentLength, client: firstbyte.ClientContext(r)}
		r.Body = f.upload
	}
}

// WriteHeader leaves out the status with which the proxy gives up an upload that was turned away.
func (f *flight) WriteHeader(status int) {
	if status != statusClientLeft || !f.place.WasTurnedAway() {
		f.Writer.WriteHeader(status)
	}
}

// FirstByte frees the place, so that a stream, a download or a WebSocket takes none.
func (f *flight) FirstByte(status int) {
	if status == statusClientLeft {
		status = 0 // it is the proxy's, and says nothing of the upstream
	}
	hungUp := f.request.Context().Err() != nil || f.stay.IsAlone() || f.upload != nil && f.upload.broken.Load()
	// Caddy's proxy adds Via to every answer but an upgrade.
	local := f.Header()["Via"] == nil && status != http.StatusSwitchingProtocols
	f.place.Done(engine.FirstByte{Status: status, HungUp: hungUp, Local: local})
	f.stay.FirstByte(status)
}

// end is also reached by a refusal, and by a handler that panics.
func (f *flight) end() {
	f.Tell(0)
	f.stay.End()
	if f.readAhead != nil {
		f.readAhead.Finish()
	}
}

// upload tells the place of a body's end before the upstream has it. The proxy reads it on a goroutine of its own.
type upload struct {
	io.ReadCloser
	place  *engine.Place
	client context.Context
	// left is negative for a body of unknown length.
	left   int64
	ended  bool
	broken atomic.Bool
}

func (u *upload) Read(into []byte) (int, error) {
	n, err := u.ReadCloser.Read(into)
	u.left -= int64(n)
	switch {
	case u.ended:
	case u.left == 0 || errors.Is(err, io.EOF):
		u.ended = true
		u.place.Uploaded(u.client.Done())
	case err != nil:
		u.broken.Store(true)
	}
	// The proxy takes this error for the client's, so it neither tries again nor blames the upstream.
	if u.place.WasTurnedAway() {
		return 0, context.Canceled
	}
	return n, err
}
