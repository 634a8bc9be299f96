package caddymodule

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	_ "github.com/caddyserver/caddy/v2/modules/filestorage"

	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/engine/api"
)

// provisionHandler loads one handler beside a geofeed that places 192.0.2.0/24.
func provisionHandler(t *testing.T, name, config string) caddyhttp.MiddlewareHandler {
	t.Helper()
	handler, _ := provisionWithEngine(t, name, config)
	return handler
}

func provisionWithEngine(t *testing.T, name, config string) (caddyhttp.MiddlewareHandler, *engine.Engine) {
	t.Helper()
	storage, _ := json.Marshal(map[string]string{"module": "file_system", "root": t.TempDir()})
	ctx, err := caddy.ProvisionContext(&caddy.Config{StorageRaw: storage, AppsRaw: caddy.ModuleMap{
		"guard": json.RawMessage(`{
			"geo_locators": {"default": {"type": "geofeed", "entry": ["192.0.2.0/24,US,US-TX"]}},
			"rate_limiters": {"shared": {"keys": [], "rate": "5/h"}}
		}`),
	}})
	if err != nil {
		t.Fatal(err)
	}
	ctx.Context = context.WithValue(ctx.Context, caddyhttp.ServerCtxKey, new(caddyhttp.Server))
	app, err := LoadApp(ctx)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(app.engine.Close)
	module, err := ctx.LoadModuleByID("http.handlers."+name, json.RawMessage(config))
	if err != nil {
		t.Fatal(err)
	}
	return module.(caddyhttp.MiddlewareHandler), app.engine
}

func preparedRequest(w http.ResponseWriter, remote string) *http.Request {
	r := httptest.NewRequest(http.MethodGet, "/shop/cart", nil)
	r.RemoteAddr = remote
	return caddyhttp.PrepareRequest(r, caddy.NewReplacer(), w, &caddyhttp.Server{})
}

var allowingHandlers = map[string]string{
	"ip_acl":        `{"deny": ["203.0.113.0/24"], "default": "allow", "exempt": ["private"]}`,
	"geo_acl":       `{"deny": ["DE", "US-CA"], "paths": [{"path": "/health", "policies": ["none"]}]}`,
	"rate_limit":    `{"rate": "100000/h", "keys": ["client_ip"]}`,
	"abuse_defense": `{"rate": "100000/h", "deny_cidr": ["203.0.113.0/24"], "mode": "enforce"}`,
}

func TestAllowedRequestsAllocateOnlyTheQuotasPlaceholders(t *testing.T) {
	for name, want := range map[string]float64{"ip_acl": 0, "geo_acl": 0, "rate_limit": 2} {
		handler := provisionHandler(t, name, allowingHandlers[name])
		for _, remote := range []string{"192.0.2.1:1000", "[2001:db8::1]:1000"} {
			w := httptest.NewRecorder()
			served := 0
			next := caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { served++; return nil })
			const runs = 1000
			var fresh []*http.Request
			for range runs + 1 {
				fresh = append(fresh, preparedRequest(w, remote))
			}
			allocations := testing.AllocsPerRun(runs, func() { _ = handler.ServeHTTP(w, fresh[served], next) })
			if allocations != want || served != runs+1 {
				t.Errorf("%s from %s: %v allocations a request, %d served", name, remote, allocations, served)
			}
		}
	}
}

func TestAHandlerThatAProgramLoadsSetsTheRefusalsPlaceholders(t *testing.T) {
	handler := provisionHandler(t, "ip_acl", `{"name": "closed", "deny": ["all"], "body": "{guard.policy}"}`)
	if body := serveOverTLS(t, handler, true).Body.String(); body != "closed" {
		t.Errorf("got the body %q", body)
	}
}

func TestEarlyDataIsNeitherJudgedNorCharged(t *testing.T) {
	for name, config := range allowingHandlers {
		if name == "rate_limit" {
			config = `{"keys": [], "rate": "1/h"}`
		}
		handler := provisionHandler(t, name, config)
		early, retry := serveOverTLS(t, handler, false), serveOverTLS(t, handler, true)
		if early.Code != http.StatusTooEarly || early.Header().Get("Cache-Control") != "no-store" || retry.Code != http.StatusNoContent {
			t.Errorf("%s: early data got %d with %v, and the retry got %d", name, early.Code, early.Header(), retry.Code)
		}
	}
}

// serveOverTLS sends a request to a handler in front of one that answers 204.
func serveOverTLS(t *testing.T, handler caddyhttp.MiddlewareHandler, handshakeComplete bool) *httptest.ResponseRecorder {
	t.Helper()
	w := httptest.NewRecorder()
	r := preparedRequest(w, "192.0.2.1:1000")
	r.TLS = &tls.ConnectionState{HandshakeComplete: handshakeComplete}
	if err := handler.ServeHTTP(w, r, caddyhttp.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) error {
		w.WriteHeader(http.StatusNoContent)
		return nil
	})); err != nil {
		t.Error(err)
	}
	return w
}

func TestLogOnlyAndOffServeEarlyData(t *testing.T) {
	for _, c := range []struct{ name, config string }{
		{"ip_acl", `{"deny": ["all"], "mode": "MODE"}`},
		{"geo_acl", `{"deny": ["US"], "mode": "MODE"}`},
		{"rate_limit", `{"keys": [], "rate": "1/h", "mode": "MODE"}`},
		{"abuse_defense", `{"require_user_agent": true, "mode": "MODE"}`},
		{"subroute", `{"routes": [{"match": [{"ip_acl": {"deny": ["all"], "mode": "MODE"}}]}]}`},
	} {
		for _, mode := range []string{"log_only", "off"} {
			handler := provisionHandler(t, c.name, strings.Replace(c.config, "MODE", mode, 1))
			for range 2 {
				if status := serveOverTLS(t, handler, false).Code; status != http.StatusNoContent {
					t.Errorf("%s in %s answered %d", c.name, mode, status)
				}
			}
		}
	}
}

// A zone has no option for its mode, but an override gives it one.
func TestZonesAnswerEarlyDataByTheirMode(t *testing.T) {
	handler, e := provisionWithEngine(t, "rate_limit", `{"rate_limits": {"api": {"key": "static", "max_events": 1, "window": "1h"}}}`)
	if status := serveOverTLS(t, handler, false).Code; status != http.StatusTooEarly {
		t.Errorf("an enforcing zone answered %d", status)
	}
	for _, mode := range []engine.Mode{engine.ModeLogOnly, engine.ModeOff} {
		if _, err := e.Control().SetMode(api.ModeRequest{Policy: "api", Mode: mode}); err != nil {
			t.Fatal(err)
		}
		for range 2 {
			if status := serveOverTLS(t, handler, false).Code; status != http.StatusNoContent {
				t.Errorf("a zone in %s answered %d", mode, status)
			}
		}
	}
}
