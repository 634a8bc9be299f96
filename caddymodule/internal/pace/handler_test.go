package pace

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/respond"
	"github.com/caddyguard/caddy-guard/engine"
)

func refuse(w http.ResponseWriter, r *http.Request) error { return respond.TooEarly.Send(w, r) }

// served returns the answer to one request of a flooder, and how long it took.
func served(ctx context.Context, h *Handler, site func(http.ResponseWriter, *http.Request) error) (int, time.Duration) {
	for range 2000 {
		h.pacer.Refused(engine.Now(), flooder)
	}
	w, began := httptest.NewRecorder(), time.Now()
	r := caddyhttp.PrepareRequest(httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil), caddy.NewReplacer(), w, new(caddyhttp.Server))
	_ = h.Serve(w, r, site)
	return w.Code, time.Since(began)
}

func TestAHoldEndsWhenDueOrLeftOrStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := NewHandler(zap.NewNop())
		want := func(ctx context.Context, site func(http.ResponseWriter, *http.Request) error, status int, after time.Duration) {
			t.Helper()
			if got, took := served(ctx, h, site); got != status || took != after || h.pacer.held != 0 {
				t.Errorf("%d after %v with %d still held, want %d after %v", got, took, h.pacer.held, status, after)
			}
		}
		want(t.Context(), refuse, http.StatusTooEarly, time.Second)
		want(t.Context(), func(w http.ResponseWriter, _ *http.Request) error {
			w.WriteHeader(http.StatusForbidden)
			return nil
		}, http.StatusForbidden, 0)
		impatient, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		want(impatient, refuse, http.StatusTooEarly, 100*time.Millisecond)
		time.AfterFunc(50*time.Millisecond, h.Stop)
		want(t.Context(), refuse, http.StatusTooEarly, 50*time.Millisecond)
		want(t.Context(), refuse, http.StatusTooEarly, 0)
	})
}
