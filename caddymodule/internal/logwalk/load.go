package logwalk

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"
	"github.com/tidwall/gjson"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/pathmatch"
)

// maxInvocations ends named routes that invoke each other without end.
const maxInvocations = 100

// Loader turns a config's routes into ones that logged requests can walk.
type Loader struct {
	// Handler loads one of the caller's handlers, and returns nil for any other.
	// unreachable says why no walk will get to it, if none will.
	Handler func(ctx caddy.Context, name string, config json.RawMessage, unreachable string) (Checkpoint, error)
	// Listener loads the guard listener wrapper.
	Listener func(ctx caddy.Context, config json.RawMessage) (Checkpoint, error)
	// GeoNeeds is what a geo_acl matcher needs.
	GeoNeeds []Need
	// Cases loads the routes for [App.Walk], in place of [App.Serve].
	Cases bool
}

type enclosingKey struct{}

// Enclosing returns, for the server and each subroute, the matchers of the
// route that leads to the handler being loaded. ok is false outside a [Loader].
func Enclosing(ctx caddy.Context) (matchers []caddyhttp.MatcherSets, ok bool) {
	matchers, ok = ctx.Value(enclosingKey{}).([]caddyhttp.MatcherSets)
	return matchers, ok
}

// place is where a list of routes stands.
type place struct {
	ctx       caddy.Context
	server    *server
	enclosing []caddyhttp.MatcherSets
	// aside is set for routes that are not a server's or a subroute's main
	// ones. Their matchers are left out of enclosing.
	aside       bool
	unreachable string
}

func (at place) inside(matchers caddyhttp.MatcherSets) place {
	at.enclosing = append(slices.Clip(at.enclosing), matchers)
	return at
}

// afterResponse is the place of routes that run on an error or a response.
func (at place) afterResponse(directive string) place {
	at.aside, at.unreachable = true, "it is inside "+directive+", and a log does not show which requests get there"
	return at
}

func (l *Loader) routes(at place, raw caddyhttp.RouteList) ([]route, error) {
	routes := make([]route, len(raw))
	for i := range raw {
		matchers, err := l.LoadMatchers(at.ctx.WithValue(enclosingKey{}, at.enclosing), raw[i].MatcherSetsRaw)
		if err != nil {
			return nil, err
		}
		if pathmatch.OnlyGuards(&raw[i]) {
			pathmatch.WidenPaths(matchers.loaded)
		}
		routes[i] = route{matchers: matchers, group: raw[i].Group, terminal: raw[i].Terminal}
		within := at
		if !at.aside {
			within = at.inside(matchers.loaded)
		}
		within.aside = false
		for _, config := range raw[i].HandlersRaw {
			next, err := l.handler(within, config)
			if err != nil {
				return nil, err
			}
			if next != nil {
				routes[i].steps = append(routes[i].steps, next)
			}
		}
	}
	return routes, nil
}

// withoutName splits a module's config from the key that names the module.
func withoutName(raw json.RawMessage, key string) (name string, config json.RawMessage, err error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(raw, &fields); err != nil {
		return "", nil, err
	}
	if err := json.Unmarshal(fields[key], &name); err != nil {
		return "", nil, fmt.Errorf("%.80s does not name its module in %q", raw, key)
	}
	delete(fields, key)
	config, err = json.Marshal(fields)
	return name, config, err
}

// handler returns nil for one that has no say in a request's way.
func (l *Loader) handler(at place, raw json.RawMessage) (step, error) {
	name, config, err := withoutName(raw, "handler")
	if err != nil {
		return nil, err
	}
	checkpoint, err := l.Handler(at.ctx.WithValue(enclosingKey{}, at.enclosing), name, config, at.unreachable)
	if checkpoint != nil || err != nil {
		return checkpoint.step, err
	}
	field := func(path string) gjson.Result { return gjson.GetBytes(config, path) }
	for _, response := range field("handle_response.#.routes").Array() {
		var routes caddyhttp.RouteList
		if err = json.Unmarshal([]byte(response.Raw), &routes); err == nil {
			_, err = l.routes(at.afterResponse("handle_response"), routes)
		}
		if err != nil {
			return nil, err
		}
	}

	switch name {
	case "subroute":
		return l.subroute(at, config)
	case "invoke":
		return at.server.invoke(field("name").Str), nil
	case "rewrite":
		return rewriting(at.ctx, config)
	}
	if l.Cases {
		return caseStep(at.ctx, name, config)
	}
	switch name {
	case "headers":
		return changingHeaders(config)
	case "authentication":
		return authenticate, nil
	case "reverse_proxy":
		if copied, is := forwardAuth(gjson.ParseBytes(config)); is {
			return copyingLogged(copied), nil
		}
	}
	return plainStep(name, gjson.ParseBytes(config)), nil
}

// plainStep is for a handler that answers or passes the request on unchanged.
// It returns nil for one that always passes it on.
func plainStep(name string, config gjson.Result) step {
	switch name {
	case "encode", "intercept", "log_append", "map", "push", "request_body", "templates", "timeouts", "tracing", "vars":
		return nil
	case "static_response", "error":
		if config.Get("abort").Bool() {
			return answerAs("abort")
		}
		if status := config.Get("status_code"); status.Int() != http.StatusEarlyHints {
			return answerAs(strings.TrimSpace(name + " " + status.String()))
		}
		return nil
	case "metrics", "file_server", "reverse_proxy":
		if !config.Get("pass_thru").Bool() && !config.Get("handle_response").Exists() {
			return answerAs(name)
		}
	}
	return mayAnswer(name)
}

func answerAs(handler string) step {
	return func(v *Visit, whyUnknown string) bool {
		if whyUnknown == "" && v.mayHaveEnded == "" {
			v.answeredBy = handler
		}
		return true
	}
}

func mayAnswer(handler string) step {
	why := "the " + handler + " handler before it may have answered"
	return func(v *Visit, _ string) bool {
		v.mayEnd(why)
		return false
	}
}

func (l *Loader) subroute(at place, config json.RawMessage) (step, error) {
	var subroute caddyhttp.Subroute
	if err := json.Unmarshal(config, &subroute); err != nil {
		return nil, err
	}
	routes, err := l.routes(at, subroute.Routes)
	if err == nil && subroute.Errors != nil {
		_, err = l.routes(at.inside(nil).afterResponse("handle_errors"), subroute.Errors.Routes)
	}
	return func(v *Visit, whyUnknown string) bool { return v.walk(routes, whyUnknown) }, err
}

func (s *server) invoke(name string) step {
	return func(v *Visit, whyUnknown string) bool {
		routes, found := s.named[name]
		v.invocations++
		return !found || v.invocations > maxInvocations || v.walk(routes, whyUnknown)
	}
}

func rewriting(ctx caddy.Context, config json.RawMessage) (step, error) {
	module, err := ctx.LoadModuleByID("http.handlers.rewrite", config)
	if err != nil {
		return nil, err
	}
	return applying(module.(*rewrite.Rewrite), string(config)), nil
}

func applying(rule *rewrite.Rewrite, config string) step {
	needs := Placeholders(config)
	return func(v *Visit, whyUnknown string) bool {
		why := cmp.Or(whyUnknown, v.Lacks(needs...))
		if why == "" {
			rule.Rewrite(v.Request, v.replacer())
			return false
		}
		why = "a rewrite before it cannot be followed: " + why
		v.uriUnknown = cmp.Or(v.uriUnknown, why)
		if rule.Method != "" {
			v.methodUnknown = cmp.Or(v.methodUnknown, why)
		}
		return false
	}
}

func changingHeaders(config json.RawMessage) (step, error) {
	var handler headers.Handler
	if err := json.Unmarshal(config, &handler); err != nil || handler.Request == nil {
		return nil, err
	}
	names := namesChangedBy(handler.Request)
	return func(v *Visit, _ string) bool {
		v.changedHeaders = append(v.changedHeaders, names...)
		return false
	}, nil
}

// namesChangedBy returns canonical names, which may have a wildcard.
func namesChangedBy(ops *headers.HeaderOps) []string {
	names := slices.Concat(ops.Delete, slices.Collect(maps.Keys(ops.Add)), slices.Collect(maps.Keys(ops.Set)), slices.Collect(maps.Keys(ops.Replace)))
	for i, name := range names {
		names[i] = http.CanonicalHeaderKey(name)
	}
	return names
}
