package caddymodule

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	_ "github.com/caddyserver/caddy/v2/modules/filestorage"
)

// provisionHandler loads one handler beside a geofeed that places 192.0.2.0/24.
func provisionHandler(t *testing.T, name, config string) caddyhttp.MiddlewareHandler {
	t.Helper()
	storage, _ := json.Marshal(map[string]string{"module": "file_system", "root": t.TempDir()})
	ctx, err := caddy.ProvisionContext(&caddy.Config{StorageRaw: storage, AppsRaw: caddy.ModuleMap{
		"guard": json.RawMessage(`{"geo_locators": {"default": {"type": "geofeed", "entry": ["192.0.2.0/24,US,US-TX"]}}}`),
	}})
	if err != nil {
		t.Fatal(err)
	}
	app, err := LoadApp(ctx)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(app.engine.Close)
	module, err := ctx.LoadModuleByID("http.handlers."+name, json.RawMessage(config))
	if err != nil {
		t.Fatal(err)
	}
	return module.(caddyhttp.MiddlewareHandler)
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

func TestAllowedRequestsAllocateNothing(t *testing.T) {
	for _, name := range []string{"ip_acl", "geo_acl", "rate_limit"} {
		handler := provisionHandler(t, name, allowingHandlers[name])
		for _, remote := range []string{"192.0.2.1:1000", "[2001:db8::1]:1000"} {
			w := httptest.NewRecorder()
			r := preparedRequest(w, remote)
			served := 0
			next := caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { served++; return nil })
			const runs = 1000
			allocations := testing.AllocsPerRun(runs, func() { _ = handler.ServeHTTP(w, r, next) })
			if allocations != 0 || served != runs+1 {
				t.Errorf("%s from %s: %v allocations a request, %d served", name, remote, allocations, served)
			}
		}
	}
}

func TestEarlyDataIsNeitherJudgedNorCharged(t *testing.T) {
	for name, config := range allowingHandlers {
		if name == "rate_limit" {
			config = `{"rate": "1/h"}`
		}
		handler := provisionHandler(t, name, config)
		served := 0
		next := caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { served++; return nil })
		w := httptest.NewRecorder()
		r := preparedRequest(w, "192.0.2.1:1000")

		r.TLS = &tls.ConnectionState{HandshakeComplete: false}
		early, _ := errors.AsType[caddyhttp.HandlerError](handler.ServeHTTP(w, r, next))
		r.TLS.HandshakeComplete = true
		if err := handler.ServeHTTP(w, r, next); early.StatusCode != http.StatusTooEarly || err != nil || served != 1 {
			t.Errorf("%s: early data got %d; the retry got %v, and %d were served", name, early.StatusCode, err, served)
		}
	}
}
