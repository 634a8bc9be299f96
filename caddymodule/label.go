package caddymodule

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/logwalk"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/pathmatch"
	"github.com/caddyguard/caddy-guard/engine"
)

// routeLabel names the place of the handler being provisioned: its site, the
// matchers of the blocks around it, and its own. Nothing beside it has a say,
// so an inline policy keeps its name when other lines change.
func routeLabel(ctx caddy.Context, origin engine.Origin) string {
	enclosing, inErrors := enclosingMatchers(ctx)
	if origin.Matcher != "" && len(enclosing) > 0 {
		enclosing = enclosing[:len(enclosing)-1] // its own matcher reads better as written
	}

	parts := []string{cmp.Or(origin.Site, listenLabel(ctx))}
	if inErrors {
		parts = append(parts, "handle_errors")
	}
	for depth, sets := range enclosing {
		for _, set := range sets {
			parts = append(parts, matcherLabels(set, depth == 0 && origin.Site != "")...)
		}
	}
	return joinLabels(append(parts, origin.Matcher))
}

// namedMatcherLabel names the place of the matcher being provisioned. Caddy
// does not tell a matcher its site, so the server and the host stand for it.
// The blocks around it have no say: a matcher is one policy wherever it is used.
func namedMatcherLabel(ctx caddy.Context, name string) string {
	var hostName string
	if enclosing, _ := enclosingMatchers(ctx); len(enclosing) > 0 && len(enclosing[0]) > 0 {
		for _, matcher := range enclosing[0][0] {
			if hosts, ok := matcher.(*caddyhttp.MatchHost); ok && len(*hosts) > 0 {
				hostName = (*hosts)[0]
			}
		}
	}
	return joinLabels([]string{listenLabel(ctx), hostName, cmp.Or(name, "matcher")})
}

func joinLabels(parts []string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ":")
}

func listenLabel(ctx caddy.Context) string {
	if server := host.Server(ctx); server != nil {
		return strings.Join(server.Listen, "-")
	}
	return ""
}

// enclosingMatchers returns, for the server and each subroute, the matchers of
// the route that leads to the module being provisioned.
func enclosingMatchers(ctx caddy.Context) (enclosing []caddyhttp.MatcherSets, inErrors bool) {
	if enclosing, replayed := logwalk.Enclosing(ctx); replayed {
		return enclosing, false
	}
	return host.EnclosingMatchers(ctx)
}

func matcherLabels(set caddyhttp.MatcherSet, skipHost bool) []string {
	var labels []string
	for _, matcher := range set {
		if widened, ok := matcher.(*pathmatch.Widened); ok {
			matcher = widened.Written
		}
		switch m := matcher.(type) {
		case *caddyhttp.MatchHost:
			if !skipHost && len(*m) > 0 {
				labels = append(labels, (*m)[0])
			}
		case *caddyhttp.MatchPath:
			labels = append(labels, strings.Join(*m, "-"))
		case *caddyhttp.MatchMethod:
			labels = append(labels, strings.Join(*m, "-"))
		case *caddyhttp.MatchNot: // its JSON is empty once it is loaded
			negated := []string{"not"}
			for _, set := range m.MatcherSets {
				negated = append(negated, matcherLabels(set, false)...)
			}
			labels = append(labels, strings.Join(negated, "-"))
		case markFilter:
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
