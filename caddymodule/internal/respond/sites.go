package respond

import (
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	maphandler "github.com/caddyserver/caddy/v2/modules/caddyhttp/map"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
)

// SendBeforeSites is [Answer.Send] for the listener wrapper. The answer gets
// the headers that it would have got at the top level of the request's site.
func (a *Answer) SendBeforeSites(w http.ResponseWriter, r *http.Request) error {
	if server := host.ServingServer(r); server != nil && !a.drop {
		w = applySiteHeaders(w, r, server.Routes)
	}
	return a.Send(w, r)
}

// applySiteHeaders runs only the handlers of routes that [preparesHeaders].
// A site is a terminal route with a subroute, unless it is the server's only one.
func applySiteHeaders(w http.ResponseWriter, r *http.Request, routes caddyhttp.RouteList) http.ResponseWriter {
	for i := range routes {
		route := &routes[i]
		if !route.Terminal && !slices.ContainsFunc(route.Handlers, preparesHeaders) {
			continue
		}
		if matches, err := host.WrittenMatchers(route).AnyMatchWithError(r); !matches || err != nil {
			continue
		}
		for _, handler := range route.Handlers {
			if site, ok := handler.(*caddyhttp.Subroute); ok && route.Terminal {
				w = applySiteHeaders(w, r, site.Routes)
			} else if preparesHeaders(handler) {
				// These handlers return only the error of the next one.
				_ = handler.ServeHTTP(w, r, caddyhttp.HandlerFunc(func(wrapped http.ResponseWriter, _ *http.Request) error {
					w = wrapped
					return nil
				}))
			}
		}
		if route.Terminal {
			break
		}
	}
	return w
}

// preparesHeaders reports a `header` directive, or one that sets the
// placeholders that it may use.
func preparesHeaders(handler caddyhttp.MiddlewareHandler) bool {
	switch handler := handler.(type) {
	case *headers.Handler:
		return handler.Response != nil
	case *caddyhttp.VarsMiddleware, *maphandler.Handler:
		return true
	}
	return false
}
