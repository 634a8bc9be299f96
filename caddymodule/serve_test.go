package caddymodule

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/engine/api"
)

const openList = `{"handler": "ip_acl", "deny": ["203.0.113.1"], "default": "allow"}`

func TestABanHoldsBehindAGuardThatOnlyPeeks(t *testing.T) {
	site, e := provisionWithEngine(t, "subroute", `{"routes": [
		{"handle": [{"handler": "rate_limit", "policies": ["shared"], "peek": true}, `+openList+`]}]}`)
	if _, err := e.Control().Ban(api.TargetRequest{Target: "192.0.2.1", For: engine.Duration(time.Hour)}); err != nil {
		t.Fatal(err)
	}
	if status := serveOverTLS(t, site, true).Code; status != http.StatusForbidden {
		t.Errorf("got status %d", status)
	}
}

// pausingBody is a body during which something happens.
type pausingBody func()

func (meanwhile pausingBody) Read([]byte) (int, error) {
	meanwhile()
	time.Sleep(time.Millisecond)
	return 0, io.EOF
}

func TestABanThatBeginsWhileABodyIsReadHoldsAtTheNextGuard(t *testing.T) {
	site, e := provisionWithEngine(t, "subroute", `{"routes": [
		{"handle": [{"handler": "rate_limit", "rate": "9/h", "keys": ["json:user"]}, `+openList+`]}]}`)
	w := httptest.NewRecorder()
	r := preparedRequest(w, "192.0.2.1:1000")
	r.Method, r.ContentLength, r.Header = http.MethodPost, -1, http.Header{"Content-Type": {"application/json"}}
	r.Body = io.NopCloser(io.MultiReader(pausingBody(func() {
		if _, err := e.Control().Ban(api.TargetRequest{Target: "192.0.2.1", For: engine.Duration(time.Hour)}); err != nil {
			t.Error(err)
		}
	}), strings.NewReader(`{"user": "a"}`)))
	err := site.ServeHTTP(w, r, caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { return nil }))
	if err != nil || w.Code != http.StatusForbidden {
		t.Errorf("got status %d and error %v", w.Code, err)
	}
}
