package caddymodule

import (
	"cmp"
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/describe"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/respond"
	"github.com/caddyguard/caddy-guard/engine"
)

// notePass tells the request's later gates and the access log of its pass. It returns the errand of a request that was let by without one.
func notePass(r *http.Request, notes *describe.Notes, event *engine.Event, decisions engine.Decisions) (errand engine.Errand) {
	notes.PassCounted = notes.PassCounted || event.PassCounted
	for i := range decisions {
		errand = cmp.Or(errand, decisions[i].Errand)
		if decisions[i].Result != engine.Passed {
			continue
		}
		// An earlier objection is the bigger news.
		if !notes.HasObjection() {
			describe.Log(r, &decisions[i])
		}
	}
	return errand
}

// followChallenge comes before the check for bans, which so judges a repeated request as the one that it repeats.
func followChallenge(e *engine.Engine, w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	challenger := e.Challenger()
	if challenger == nil || !respond.MayFollowChallenge(r) {
		return refuseBanned(e, w, r, next)
	}
	event := requestEvent(r)
	if entrance := respond.Entrance(r, challenger, &event); entrance != nil {
		next = caddyhttp.HandlerFunc(entrance.SendBeforeSites)
	}
	return respond.AfterChallenge(w, r, challenger, &event, func(w http.ResponseWriter) error { return refuseBanned(e, w, r, next) })
}
