package pace

import (
	"bytes"
	"context"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyevents"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/describe"
	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/internal/throttle"
)

// mostStreams leaves a connection room for its allowed requests. Caddy lets one
// have 250 at a time on HTTP/2, and 100 on HTTP/3.
var mostStreams = [...]int{2: 200, 3: 80}

// largestKept bounds the body of a refusal that is held.
const largestKept = 32 << 10

// Handler paces the refusals of a config's servers. It stands before all their routes,
// so a refusal is held only after every limiter has let go of the request.
type Handler struct {
	pacer    *Pacer
	log      *zap.Logger
	warnings throttle.Throttle
	released chan struct{}
	release  func()
}

// NewHandler returns a handler that paces until [Handler.Stop].
func NewHandler(log *zap.Logger) *Handler {
	h := &Handler{pacer: New(), log: log, released: make(chan struct{})}
	h.release = sync.OnceFunc(func() { close(h.released) })
	return h
}

// Stop sends all that is held, and holds nothing more. A nil handler is ignored.
func (h *Handler) Stop() {
	if h != nil {
		h.release()
	}
}

// Handle implements [caddyevents.Handler], for the event that Caddy emits before
// it stops a config's apps. The HTTP app may be the first, and waits for its requests.
func (h *Handler) Handle(context.Context, caddy.Event) error {
	h.Stop()
	return nil
}

// directPeer is invalid for a trusted proxy, whose connections carry other people's
// requests, and for a socket that has no address.
func directPeer(r *http.Request) (connection netip.AddrPort) {
	if trusted, _ := caddyhttp.GetVar(r.Context(), caddyhttp.TrustedProxyVarKey).(bool); !trusted {
		connection, _ = netip.ParseAddrPort(r.RemoteAddr) // the zero value is the answer then
	}
	return connection
}

// Serve passes the request on. A nil handler does nothing else.
func (h *Handler) Serve(w http.ResponseWriter, r *http.Request, next func(http.ResponseWriter, *http.Request) error) error {
	if h == nil {
		return next(w, r)
	}
	if !h.pacer.Quiet(engine.Now) {
		if connection := directPeer(r); connection.IsValid() && h.pacer.Floods(engine.Now(), connection.Addr()) {
			return h.serveFlooder(w, r, connection, next)
		}
	}
	// It is deferred because `action drop` ends a request with a panic.
	defer h.count(r)
	return next(w, r)
}

func (h *Handler) count(r *http.Request) {
	if describe.WasRefused(r) {
		if connection := directPeer(r); connection.IsValid() {
			h.pacer.Refused(engine.Now(), connection.Addr())
		}
	}
}

// serveFlooder keeps a refusal back until it is due. Any other answer streams through.
func (h *Handler) serveFlooder(w http.ResponseWriter, r *http.Request, connection netip.AddrPort, next func(http.ResponseWriter, *http.Request) error) error {
	kept, streamed := false, false
	recorder := caddyhttp.NewResponseRecorder(w, new(bytes.Buffer), func(status int, header http.Header) bool {
		// An error route may have put a page of the site in the refusal's place.
		length, _ := strconv.Atoi(header.Get("Content-Length"))
		kept = describe.WasRefused(r) && status >= http.StatusBadRequest && length <= largestKept
		streamed = !kept
		return kept
	})
	defer func() {
		// Waiting after an answer has gone would delay the connection's next request, which may be allowed.
		if describe.WasRefused(r) && !streamed {
			h.wait(w, r, connection)
		}
		if kept {
			_ = recorder.WriteResponse() // a refused client that left is no error to log
		}
	}()
	return next(recorder, r)
}

func (h *Handler) wait(w http.ResponseWriter, r *http.Request, connection netip.AddrPort) {
	now, streams := engine.Now(), mostStreams[min(r.ProtoMajor, len(mostStreams)-1)]
	late := h.pacer.Refused(now, connection.Addr())
	if late == 0 {
		return
	}
	held, shut := h.pacer.Hold(now, connection, streams)
	if !held {
		// On HTTP/2 this lets the open streams finish. HTTP/3 forbids the field.
		if shut && r.ProtoMajor < 3 {
			w.Header()["Connection"] = []string{"close"}
		}
		return
	}
	if h.warnings.Once(now, time.Minute) {
		h.log.Info("a peer keeps sending what is refused, so its refusals are sent late: for a load test, write `pace_refusals off` in the guard global option",
			zap.Stringer("peer", connection.Addr()))
	}
	due := time.NewTimer(late)
	defer due.Stop()
	select {
	case <-due.C:
	case <-h.released:
	case <-r.Context().Done():
	}
	h.pacer.Release(connection, streams, r.Context().Err() != nil)
}

var _ caddyevents.Handler = (*Handler)(nil)
