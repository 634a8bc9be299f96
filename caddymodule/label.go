package caddymodule

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/logwalk"
	"github.com/caddyguard/caddy-guard/engine"
)

// routeLabel names the place of the handler being provisioned: its site, the
// matchers of the blocks around it, and its own. Nothing beside it has a say,
// so an inline policy keeps its name when other lines change.
func routeLabel(ctx caddy.Context, origin engine.Origin) string {
	enclosing, replayed := logwalk.Enclosing(ctx)
	if !replayed {
		enclosing = enclosingMatchers(ctx)
	}
	if origin.Matcher != "" && len(enclosing) > 0 {
		enclosing = enclosing[:len(enclosing)-1] // its own matcher reads better as written
	}

	parts := []string{origin.Site}
	if server := provisionedServer(ctx); origin.Site == "" && server != nil {
		parts[0] = strings.Join(server.Listen, "-")
	}
	for depth, sets := range enclosing {
		for _, set := range sets {
			parts = append(parts, matcherLabels(set, depth == 0 && origin.Site != "")...)
		}
	}
	parts = append(parts, origin.Matcher)
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ":")
}

// enclosingMatchers returns, for the server and each subroute, the matchers of
// the route that leads to the handler being provisioned.
func enclosingMatchers(ctx caddy.Context) []caddyhttp.MatcherSets {
	var routeLists []caddyhttp.RouteList
	if server := provisionedServer(ctx); server != nil {
		routeLists = append(routeLists, server.Routes)
	}
	for _, ancestor := range ctx.Modules() {
		if subroute, ok := ancestor.(*caddyhttp.Subroute); ok {
			routeLists = append(routeLists, subroute.Routes)
		}
	}
	enclosing := make([]caddyhttp.MatcherSets, len(routeLists))
	for depth, routes := range routeLists {
		// Caddy clears a route's raw handlers once it has loaded them, so the
		// first route that still has them is the one that leads here.
		if i := slices.IndexFunc(routes, func(route caddyhttp.Route) bool { return len(route.HandlersRaw) > 0 }); i >= 0 {
			enclosing[depth] = routes[i].MatcherSets
		}
	}
	return enclosing
}

func matcherLabels(set caddyhttp.MatcherSet, skipHost bool) []string {
	var labels []string
	for _, matcher := range set {
		switch m := matcher.(type) {
		case *caddyhttp.MatchHost:
			if !skipHost && len(*m) > 0 {
				labels = append(labels, (*m)[0])
			}
		case *caddyhttp.MatchPath:
			labels = append(labels, strings.Join(*m, "-"))
		case *caddyhttp.MatchMethod:
			labels = append(labels, strings.Join(*m, "-"))
		default:
			labels = append(labels, fmt.Sprintf("%s-%s", caddy.GetModuleName(m), fingerprint(matcher)))
		}
	}
	slices.Sort(labels) // a set comes out of a map
	return labels
}

// fingerprint tells matchers apart without showing values, which may be secrets.
func fingerprint[M any](matcher M) string {
	encoded, _ := json.Marshal(matcher) // one that does not encode is told apart by number
	var fields map[string]json.RawMessage
	if json.Unmarshal(encoded, &fields) == nil && fields["origin"] != nil {
		delete(fields, "origin") // our own matchers carry a line number
		encoded, _ = json.Marshal(fields)
	}
	sum := sha256.Sum256(encoded)
	return fmt.Sprintf("%x", sum[:2])
}
