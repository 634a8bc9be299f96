package respond

import (
	"errors"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
)

// hasErrorRoutes reports whether handle_errors would shape a returned error.
// Inside those routes it would not: Caddy would log a second failure instead.
func hasErrorRoutes(r *http.Request) bool {
	server := host.ServingServer(r)
	return server != nil && server.Errors != nil && len(server.Errors.Routes) > 0 && !InErrorRoutes(r)
}

// InErrorRoutes reports whether the request has failed, and is now in handle_errors.
func InErrorRoutes(r *http.Request) bool { return r.Context().Value(caddyhttp.ErrorCtxKey) != nil }

// refusalError is a refusal on its way to error routes. Caddy runs those
// without the writers of the site's deferred `header` directives, so it takes
// them along.
type refusalError struct {
	status      int
	message     string
	siteWriters []host.HeaderWriter
}

func (e *refusalError) Error() string { return e.message }

// restoreWriters puts the site's writers that w lacks back in front of it.
func (e *refusalError) restoreWriters(w http.ResponseWriter) http.ResponseWriter {
	kept := host.HeaderWriters(w)
	for _, writer := range slices.Backward(e.siteWriters) {
		if !slices.Contains(kept, writer) {
			*writer.Next, w = w, writer.ResponseWriter
		}
	}
	return w
}

// ErrorPageHeaders runs before error routes. Whatever those make of a refusal
// gets the site's headers, and is no-store.
type ErrorPageHeaders struct{}

func (ErrorPageHeaders) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	cause, _ := r.Context().Value(caddyhttp.ErrorCtxKey).(error)
	refusal, ok := errors.AsType[*refusalError](cause)
	if !ok {
		return next.ServeHTTP(w, r)
	}
	site := refusal.restoreWriters(w)
	page := beforeStatus(pinFields(site, host.HeaderWriters(site)), forbidCaching)
	err := next.ServeHTTP(page, r)
	if err != nil && !page.written {
		// The page failed, as a missing file does, and Caddy sends the bare status.
		refusal.restoreWriters(headerOnly{w}).WriteHeader(refusal.status)
		forbidCaching(w.Header())
	}
	return err
}

// headerOnly lets directives edit a header, and sends no status.
type headerOnly struct{ http.ResponseWriter }

func (headerOnly) WriteHeader(int) {}

// Unwrap shows which directives' writers are still in place.
func (w headerOnly) Unwrap() http.ResponseWriter { return w.ResponseWriter }
