package caddymodule

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/engine"
)

// neighbours has a handler for each thing that one guard could leave to the next.
var neighbours = []string{
	`{"handler": "ip_acl", "name": "list", "deny": ["203.0.113.1"], "default": "allow"}`,
	`{"handler": "ip_acl", "name": "watched", "deny": ["192.0.2.1"], "default": "allow", "mode": "log_only"}`,
	`{"handler": "geo_acl", "name": "marked", "deny": ["US"], "action": "count"}`,
	`{"handler": "abuse_defense", "name": "abuse", "rate": "14/h", "mode": "enforce"}`,
	`{"handler": "rate_limit", "name": "plain", "keys": [], "rate": "9/h"}`,
	`{"handler": "rate_limit", "name": "refusals", "keys": [], "rate": "3/h", "count_status": ["429", "403"]}`,
	`{"handler": "rate_limit", "name": "told", "keys": [], "rate": "12/h", "policy_headers": "ietf"}`,
	`{"handler": "rate_limit", "name": "patient", "keys": [], "concurrent": 1, "wait": "1s"}`,
	`{"handler": "rate_limit", "name": "by-path", "keys": [], "rate": "4/h", "paths": [{"path": "/free", "policies": ["none"]}]}`,
	`{"handler": "rate_limit", "rate_limits": {"zone": {"key": "static", "max_events": 50, "window": "1h"}}}`,
	`{"handler": "vars", "client_ip": "192.0.2.9"}`,
}

// transcript is all that clients, the site and the metrics see of some requests.
func transcript(t *testing.T, routes string) (lines []string) {
	t.Run("", func(t *testing.T) {
		handler, e := provisionWithEngine(t, "subroute", `{"routes": [`+routes+`]}`)
		if _, err := e.Ban(engine.TargetRequest{Target: "198.51.100.66", For: engine.Duration(time.Hour)}); err != nil {
			t.Fatal(err)
		}
		random := rand.New(rand.NewPCG(1, 2))
		for range 80 {
			client := [...]string{"192.0.2.1", "192.0.2.2", "198.51.100.1", "198.51.100.66", "203.0.113.1"}[random.IntN(5)]
			w := httptest.NewRecorder()
			r := preparedRequest(w, client+":1000")
			r.URL.Path = [...]string{"/", "/free"}[random.IntN(2)]
			r.Header.Set(rateLimitedHeader, "forged")
			err := handler.ServeHTTP(w, r, caddyhttp.HandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
				_, err := fmt.Fprint(w, r.Header)
				return err
			}))
			remaining, _, _ := strings.Cut(w.Header().Get("Ratelimit"), ";t=")
			lines = append(lines, fmt.Sprint(client, r.URL.Path, err, w.Code, remaining, w.Body, replacer(r).ReplaceAll("{guard.policy} {guard.reason}", "-")))
		}
		for _, count := range e.Metrics(time.Now()).Decisions {
			lines = append(lines, fmt.Sprint(count))
		}
	})
	return lines
}

func TestFusedGuardsAnswerAsSeparateOnesDo(t *testing.T) {
	for seed := range uint64(25) {
		random := rand.New(rand.NewPCG(seed, 0))
		handlers := slices.Clone(neighbours)
		random.Shuffle(len(handlers), func(i, j int) { handlers[i], handlers[j] = handlers[j], handlers[i] })
		handlers = handlers[:2+random.IntN(5)]
		fused := transcript(t, `{"handle": [`+strings.Join(handlers, ",")+`]}`)
		separate := transcript(t, `{"handle": [`+strings.Join(handlers, `]}, {"handle": [`)+`]}`)
		if len(fused) != len(separate) || len(fused) <= 80 {
			t.Fatalf("%s: %d lines when fused, and %d when not", handlers, len(fused), len(separate))
		}
		for i := range fused {
			if fused[i] != separate[i] {
				t.Fatalf("%s, line %d:\nfused:    %s\nseparate: %s", handlers, i, fused[i], separate[i])
			}
		}
	}
}

func TestOnlyNeighboursAreFused(t *testing.T) {
	list, plain, zones, vars := neighbours[0], neighbours[4], neighbours[9], neighbours[10]
	written := []string{list, neighbours[2], plain, vars, neighbours[1], zones, neighbours[3], neighbours[6]}
	site := provisionHandler(t, "subroute", `{"routes": [{"handle": [`+strings.Join(written, ",")+`]}]}`)
	if status := serveOverTLS(t, site, true).Code; status != http.StatusNoContent {
		t.Fatalf("got status %d", status)
	}
	var led []int
	for i, handler := range site.(*caddyhttp.Subroute).Routes[0].Handlers {
		if g := guardOf(handler); g != nil && g.fusion.led {
			led = append(led, i)
		}
	}
	if want := []int{1, 2, 7}; !slices.Equal(led, want) {
		t.Errorf("handlers %v follow another, want %v", led, want)
	}
}

func TestABanHoldsBehindAGuardThatOnlyPeeks(t *testing.T) {
	site, e := provisionWithEngine(t, "subroute", `{"routes": [
		{"handle": [{"handler": "rate_limit", "policies": ["shared"], "peek": true}, `+neighbours[0]+`]}]}`)
	if _, err := e.Ban(engine.TargetRequest{Target: "192.0.2.1", For: engine.Duration(time.Hour)}); err != nil {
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
		{"handle": [{"handler": "rate_limit", "keys": [], "rate": "9/h", "keys": ["json:user"]}, `+neighbours[0]+`]}]}`)
	w := httptest.NewRecorder()
	r := preparedRequest(w, "192.0.2.1:1000")
	r.Method, r.ContentLength, r.Header = http.MethodPost, -1, http.Header{"Content-Type": {"application/json"}}
	r.Body = io.NopCloser(io.MultiReader(pausingBody(func() {
		if _, err := e.Ban(engine.TargetRequest{Target: "192.0.2.1", For: engine.Duration(time.Hour)}); err != nil {
			t.Error(err)
		}
	}), strings.NewReader(`{"user": "a"}`)))
	err := site.ServeHTTP(w, r, caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { return nil }))
	if err != nil || w.Code != http.StatusForbidden {
		t.Errorf("got status %d and error %v", w.Code, err)
	}
}
