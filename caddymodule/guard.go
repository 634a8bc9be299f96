package caddymodule

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/logwalk"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/pathmatch"
	"github.com/caddyguard/caddy-guard/engine"
)

// guard applies one directive to requests. Every handler is one.
type guard struct {
	gate *engine.Gate
	// paths are the patterns of the option `path`, most specific first, and pathGates their gates.
	paths     pathmatch.Patterns
	pathGates []*engine.Gate
	// following is the next guard of a listener wrapper, whose guards are one handler.
	following *guard
	// annotates is set if a policy has something to say about allowed requests.
	annotates bool
	// challenges is set if a policy honours passes.
	challenges bool
	// counts is set if a policy counts requests or passes, and hasNeighbour if another guard
	// follows at the same place. Either makes notes of a request worth their memory.
	counts, hasNeighbour bool
	// waits is set if a policy may hold a request until its turn.
	waits bool
	// beforeSites is set in the listener wrapper, where no site's directive has run.
	beforeSites bool
}

// attach attaches a directive in the config that is being provisioned.
func attach(ctx caddy.Context, d engine.Directive, at engine.Placement) (*engine.Attached, error) {
	app, err := attachingApp(ctx)
	if err != nil {
		return nil, err
	}
	if err := app.prepareHost(ctx); err != nil {
		return nil, err
	}
	if server := host.Server(ctx); server != nil {
		at.Server, at.AwaitsLater = fmt.Sprintf("%p", server), app.fronts.willCover(server)
	}
	attached, err := app.engine.Attach(d, at)
	if err != nil {
		return nil, err
	}
	app.checkProxyTrust(ctx, attached.Policies())
	app.checkKeys(host.Server(ctx), attached.Policies())
	return attached, nil
}

// use gives the guard the gates of its directive.
func (g *guard) use(ctx caddy.Context, attached *engine.Attached) {
	g.gate = attached.Gate
	for _, path := range attached.Paths {
		g.paths, g.pathGates = g.paths.With(path.Pattern), append(g.pathGates, path.Gate)
	}
	for _, p := range attached.Policies() {
		if p.Waits() && !g.waits {
			g.waits = true
			prepareWaiting(ctx)
		}
		g.annotates = g.annotates || p.SharesLocation || p.SendsQuota()
		g.challenges = g.challenges || p.HonoursPasses()
		g.counts = g.counts || g.challenges || p.Kind() == engine.KindRateLimit || p.Kind() == engine.KindAbuseDefense
	}
}

// provision sets up the guard of a route's handler.
func (g *guard) provision(ctx caddy.Context, d engine.Directive, origin engine.Origin) error {
	label := routeLabel(ctx, origin)
	attached, err := attach(ctx, d, engine.Placement{Label: label})
	if err != nil {
		return err
	}
	app, err := attachingApp(ctx)
	if err != nil {
		return err
	}
	if app.lastGuard != nil && app.lastLabel == label {
		app.lastGuard.hasNeighbour = true
	}
	app.lastGuard, app.lastLabel = g, label
	if slices.ContainsFunc(attached.Policies(), (*engine.Policy).MarksRequests) {
		host.PrependFilter(host.Server(ctx), markFilter{})
	}
	g.use(ctx, attached)
	app.widenRoute(ctx, origin)
	return nil
}

// widenRoute has the path on the directive being loaded match as upstreams read a request.
func (app *App) widenRoute(ctx caddy.Context, origin engine.Origin) {
	if _, replayed := logwalk.Enclosing(ctx); replayed {
		return // the walk has routes of its own
	}
	widened := false
	for _, route := range slices.Concat(host.LoadingRoutes(ctx), host.LoadingResponseRoutes(ctx)) {
		if pathmatch.OnlyGuards(route) {
			pathmatch.WidenPaths(route.MatcherSets)
			widened = true
		}
	}
	if !widened && strings.HasPrefix(origin.Matcher, "/") {
		app.warnOnce(nil, origin.Wrap("the path "+origin.Matcher, errors.New("its route has other handlers or is a plugin's, so Caddy matches it, "+
			"and misses spellings such as /a;x/b: adapt the Caddyfile again, or write the path in the directive's `path` option")).Error())
	}
}
