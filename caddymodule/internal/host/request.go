package host

import (
	"net/http"
	"net/url"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Replacer has the placeholders of a request that Caddy has prepared.
func Replacer(r *http.Request) *caddy.Replacer {
	return r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
}

// SentURL is the URL that the client sent, before any rewrite.
func SentURL(r *http.Request) *url.URL {
	if sent, ok := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request); ok {
		return sent.URL
	}
	return r.URL
}

// SentRequestURI is [SentURL] as the client spelled it.
func SentRequestURI(r *http.Request) string {
	if sent, ok := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request); ok {
		return sent.RequestURI
	}
	return r.RequestURI
}

// Arrival is when Caddy began to serve the request.
func Arrival(r *http.Request) time.Time {
	if start, ok := caddyhttp.GetVar(r.Context(), "start_time").(time.Time); ok {
		return start
	}
	return time.Now()
}

// ServingServer is nil for a request that no server received.
func ServingServer(r *http.Request) *caddyhttp.Server {
	server, _ := r.Context().Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	return server
}
