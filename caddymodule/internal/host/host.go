// Package host holds all that the plugin takes from Caddy beyond its documented
// API: unexported fields, and what follows from the order in which Caddy loads
// a config.
//
// Users build with other versions of Caddy than ours. So each function here
// either returns an error that names the version and the feature, or rests on
// a behaviour that [CheckRoutes], [CheckHeaders], [CheckTemplates] or [CheckWrappers]
// tries out on the Caddy in this binary.
package host

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/internal/unexported"
)

// CheckRoutes loads a route, to see that Caddy keeps the matchers and handlers
// that it already has, and clears its raw ones. Without the first the listener
// wrapper would guard nothing, and without the second policies get wrong names.
func CheckRoutes(ctx caddy.Context) error {
	ctx, cancel := caddy.NewContext(ctx)
	defer cancel()
	return checkRoutes(func(routes caddyhttp.RouteList) error { return routes.Provision(ctx) })
}

func checkRoutes(load func(caddyhttp.RouteList) error) error {
	trial := new(trialModule)
	routes := caddyhttp.RouteList{{
		MatcherSets:    caddyhttp.MatcherSets{{trial}},
		MatcherSetsRaw: caddyhttp.RawMatcherSets{{"method": json.RawMessage(`["PUT"]`)}},
		Handlers:       []caddyhttp.MiddlewareHandler{trial},
		HandlersRaw:    []json.RawMessage{json.RawMessage(`{"handler": "vars"}`)},
	}}
	err := load(routes)
	if err == nil {
		w, r := trialRequest()
		err = routes.Compile(caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { return nil })).ServeHTTP(w, r)
	}
	switch {
	case err != nil:
	case !trial.served:
		err = errors.New("it drops the matchers or handlers that a plugin adds to a route")
	case awaitsMatchers(&routes[0]) || awaitsHandlers(&routes[0]):
		err = errors.New("it does not show which routes it has loaded")
	default:
		return nil
	}
	return unexported.Caddy.Unsupported("attaching policies to HTTP routes", err)
}

// trialModule matches every request, and notes that it was served one.
type trialModule struct{ served bool }

func (*trialModule) MatchWithError(*http.Request) (bool, error) { return true, nil }

func (m *trialModule) ServeHTTP(http.ResponseWriter, *http.Request, caddyhttp.Handler) error {
	m.served = true
	return nil
}

func trialRequest() (http.ResponseWriter, *http.Request) {
	w := httptest.NewRecorder()
	return w, caddyhttp.PrepareRequest(httptest.NewRequest(http.MethodGet, "/", nil), caddy.NewReplacer(), w, new(caddyhttp.Server))
}

// CheckHeaders runs a deferred `header` directive, to see that [HeaderWriters]
// finds its writer.
func CheckHeaders() error { return checkHeaders(deferredHeaders) }

func checkHeaders(directive caddyhttp.MiddlewareHandler) error {
	w, r := trialRequest()
	return directive.ServeHTTP(w, r, caddyhttp.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) error {
		if len(HeaderWriters(w)) == 1 {
			return nil
		}
		return unexported.Caddy.Unsupported("keeping a refusal no-store, and with its site's headers, under a deferred `header` directive",
			errors.New("that directive's writer has changed"))
	}))
}
