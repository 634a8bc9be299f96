package caddymodule

import (
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/describe"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/respond"
	"github.com/caddyguard/caddy-guard/engine"
)

// passCountedVar carries [engine.Event.PassCounted] from one gate to the next.
const passCountedVar = "guard_pass_counted"

// expectPass prepares a request for a gate that challenges.
func expectPass(r *http.Request, event *engine.Event) {
	event.PassCounted = caddyhttp.GetVar(r.Context(), passCountedVar) != nil
	respond.RestoreCrossSite(r)
}

// notePass tells the request's later gates and the access log of its pass.
func notePass(r *http.Request, event *engine.Event, decisions engine.Decisions) {
	if event.PassCounted {
		caddyhttp.SetVar(r.Context(), passCountedVar, true)
	}
	for i := range decisions {
		if decisions[i].Result != engine.Passed {
			continue
		}
		// An earlier objection is the bigger news.
		if !describe.HasObjection(r) {
			describe.Log(r, &decisions[i])
		}
	}
}
