package caddymodule

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/describe"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/logwalk"
	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/engine/api"
)

// Explain is the engine's Explain for the running config, where a request may
// have a URL. It then asks only the policies on that request's way.
func (app *App) Explain(r api.ExplainRequest) (api.Explanation, error) {
	inquiry, err := app.engine.Inquire(r)
	if err != nil {
		return api.Explanation{}, err
	}
	if r.URL == "" {
		explanation, err := app.engine.Control().Explain(r)
		if err == nil && len(app.fronts.dropping) > 0 {
			explanation = explainDrop(explanation, inquiry, nil)
		}
		return explanation, err
	}
	described, target, err := describedRequest(r)
	if err != nil {
		return api.Explanation{}, err
	}
	servers, err := caddy.ActiveContext().AppIfConfigured("http")
	if err != nil {
		return api.Explanation{}, errors.New("url: the running config has no HTTP server: leave the URL out to ask every policy")
	}
	described.Client = inquiry.Client().String()
	x := &explainer{inquiry: inquiry}
	way, err := logwalk.Running{App: servers.(*caddyhttp.App), Handler: x.checkpoint, Begin: x.begin}.Walk(described)
	if err != nil {
		return api.Explanation{}, err
	}
	if x.refused {
		way.AnsweredBy = ""
	}
	explanation := inquiry.Conclude(api.Explanation{URL: target, Method: described.Method, AnsweredBy: way.AnsweredBy, Notes: way.Notes})
	if app.fronts.dropsBanned(x.visit.Request) {
		explanation = explainDrop(explanation, inquiry, x.visit)
	}
	return explanation, nil
}

// describedRequest also returns the URL as it was understood, without any password.
func describedRequest(r api.ExplainRequest) (d logwalk.Description, target string, err error) {
	d = logwalk.NewDescription()
	d.Peer = r.Peer
	if target, err = d.SetURL(r.URL); err != nil {
		return d, "", fmt.Errorf("url: %w", err)
	}
	if err := d.SetMethod(cmp.Or(r.Method, http.MethodGet)); err != nil {
		return d, "", fmt.Errorf("method: %w", err)
	}
	setHeader := func(name, value string) {
		d.Header[http.CanonicalHeaderKey(name)] = slices.DeleteFunc([]string{value}, func(value string) bool { return value == "" })
	}
	for name, value := range r.Headers {
		setHeader(name, value)
	}
	for name, value := range r.Attributes {
		if header, ok := strings.CutPrefix(name, "header:"); ok {
			setHeader(header, value)
		} else if strings.HasPrefix(name, "{") {
			d.Placeholders[strings.Trim(name, "{}")] = value
		}
	}
	if host := d.Header.Get("Host"); host != "" {
		return d, "", errors.New("headers: the host comes from the URL: write it there")
	}
	return d, target, nil
}

// explainer stands in for the handlers and matchers on a described request's way.
type explainer struct {
	inquiry *engine.Inquiry
	visit   *logwalk.Visit
	refused bool
}

func (x *explainer) begin(v *logwalk.Visit) {
	x.visit = v
	caddyhttp.SetVar(v.Request.Context(), standInVar, x)
	x.refused = x.inquiry.Challenged(walkedAttributes{visit: v})
}

func (x *explainer) checkpoint(handler caddyhttp.MiddlewareHandler) logwalk.Checkpoint {
	if h, ok := handler.(*RateLimit); ok && h.zoneGate != nil {
		zones := map[string]walkedZone{}
		for name, zone := range h.RateLimits {
			zones[name] = walkedZone{zone, logwalk.RunningMatchers(zone.matcherSets), logwalk.Placeholders(zone.Key)}
		}
		return func(_ *logwalk.Visit, whyUnknown string) bool {
			return x.pass(&guard{gate: h.zoneGate}, zones, whyUnknown)
		}
	}
	switch h := handler.(type) {
	case guarded:
		return func(_ *logwalk.Visit, whyUnknown string) bool { return x.pass(h.walked(), nil, whyUnknown) }
	case serverHandler:
		return func(v *logwalk.Visit, whyUnknown string) bool {
			return h.walk(v, whyUnknown, true, func(g *guard, whyUnknown string) bool { return x.pass(g, nil, whyUnknown) })
		}
	}
	return nil
}

// pass is [guard.ServeHTTP] for a described request.
func (x *explainer) pass(g *guard, zones map[string]walkedZone, whyUnknown string) (refused bool) {
	r := x.visit.Request
	describe.DropForgedMarks(r)
	gates := []*engine.Gate{g.gateFor(r)}
	if why := x.visit.Lacks(logwalk.URI); why != "" && len(g.paths) > 0 {
		gates, whyUnknown = g.gates(), cmp.Or(whyUnknown, why)
	}
	for _, gate := range gates {
		if gate == nil || x.refused {
			continue
		}
		decisions := x.ask(engine.Stop{Gate: gate, Unsure: whyUnknown}, zones)
		x.refused = decisions.Refusal() != nil && whyUnknown == ""
		describe.Served(r, decisions)
	}
	return x.refused
}

// match is [gateMatcher.MatchWithError] for a described request.
func (x *explainer) match(gate *engine.Gate) bool {
	if x.refused {
		return false
	}
	refusal := x.ask(engine.Stop{Gate: gate, AsMatcher: true}, nil).Refusal()
	x.refused = refusal != nil && gate.Bans(new(requestEvent(x.visit.Request)))
	return refusal == nil
}

func (x *explainer) ask(at engine.Stop, zones map[string]walkedZone) engine.Decisions {
	at.Attributes, at.PeerUnknown = walkedAttributes{x.visit, zones}, x.visit.Lacks(logwalk.Peer) != ""
	decisions := x.inquiry.Ask(at)
	// Later matchers and keys may read what this sets.
	describe.Locations(x.visit.Request, decisions)
	return decisions
}
