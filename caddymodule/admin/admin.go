// Package admin serves the guard routes of Caddy's admin API.
package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyguard/caddy-guard/caddymodule"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/adminclient"
	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/internal/suggest"
)

const prefix = adminclient.Prefix

func init() { caddy.RegisterModule(module{}) }

type module struct{}

func (module) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "admin.api.guard", New: func() caddy.Module { return new(module) }}
}

// Provision registers the metrics, because after a failed reload /metrics
// serves the registry of a config whose guard app may never have loaded.
func (module) Provision(ctx caddy.Context) error { return caddymodule.RegisterMetrics(ctx) }

// Routes has one pattern, so that a wrong path or method gets a JSON error too.
func (module) Routes() []caddy.AdminRoute {
	return []caddy.AdminRoute{{Pattern: prefix, Handler: caddy.AdminHandlerFunc(serve)}}
}

// route is one method on one path below [prefix]. A path that ends in a slash
// takes the rest of the request's path as the value "id".
type route struct {
	method, path string
	handle       handler
}

type handler func(http.ResponseWriter, *http.Request, *engine.Engine) error

func serve(w http.ResponseWriter, r *http.Request) error {
	path := strings.TrimPrefix(r.URL.Path, prefix)
	if name, id, nested := strings.Cut(path, "/"); nested {
		path = name + "/"
		r.SetPathValue("id", id)
	}
	var paths, methods []string
	for _, route := range routes {
		if route.path != path {
			paths = append(paths, route.path)
			continue
		}
		if route.method != r.Method {
			methods = append(methods, route.method)
			continue
		}
		app := caddymodule.ActiveApp()
		if app == nil {
			return failure(http.StatusNotFound, errors.New(
				"the running config has no guard policy: add ip_acl, geo_acl, rate_limit or abuse_defense to it, or check the admin address"))
		}
		return route.handle(w, r, app.Engine())
	}
	if methods != nil {
		w.Header().Set("Allow", strings.Join(methods, ", "))
		return failure(http.StatusMethodNotAllowed, fmt.Errorf("%s%s takes %s, not %s", prefix, path, strings.Join(methods, " or "), r.Method))
	}
	return failure(http.StatusNotFound, fmt.Errorf("there is no route %.80q under %s: %s", path, prefix, suggest.Fix(fmt.Sprintf("%.80s", path), slices.Compact(paths))))
}

// answer makes a handler of a function that returns the JSON to send.
func answer[Out any](call func(*engine.Engine, *http.Request) (Out, error)) handler {
	return func(w http.ResponseWriter, r *http.Request, e *engine.Engine) error {
		out, err := call(e, r)
		if err != nil {
			return asAPIError(err)
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		return json.NewEncoder(w).Encode(out)
	}
}

// command is [withBody] for one of the control's commands.
func command[In, Out any](call func(*engine.Control, In) (Out, error)) handler {
	return withBody(func(e *engine.Engine, in In) (Out, error) { return call(e.Control(), in) })
}

// withBody is [answer] for a function that takes the request's JSON body.
func withBody[In, Out any](call func(*engine.Engine, In) (Out, error)) handler {
	return answer(func(e *engine.Engine, r *http.Request) (out Out, err error) {
		if err := onlyParameters(r); err != nil {
			return out, err
		}
		in, err := decodeBody[In](r)
		if err != nil {
			return out, err
		}
		return call(e, in)
	})
}

func failure(status int, err error) error { return caddy.APIError{HTTPStatus: status, Err: err} }

func asAPIError(err error) error {
	if apiErr, ok := errors.AsType[caddy.APIError](err); ok {
		return apiErr
	}
	switch {
	case errors.Is(err, api.ErrNotFound):
		return failure(http.StatusNotFound, err)
	case errors.Is(err, api.ErrTooManyOverrides):
		return failure(http.StatusConflict, err)
	}
	return failure(http.StatusBadRequest, err)
}
