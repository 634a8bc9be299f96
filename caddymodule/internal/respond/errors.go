package respond

import (
	"errors"
	"io"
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
	Answer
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
// gets the site's headers, and is no-store. If none of them answers, the refusal is sent as it is.
type ErrorPageHeaders struct{}

func (ErrorPageHeaders) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	if edit, pending := caddyhttp.GetVar(r.Context(), pendingEditVar).(answerEdit); pending {
		return serveEditing(w, r, func(w http.ResponseWriter) error { return serveErrorPage(w, r, next) }, edit)
	}
	return serveErrorPage(w, r, next)
}

func serveErrorPage(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	cause, _ := r.Context().Value(caddyhttp.ErrorCtxKey).(error)
	refusal, ok := errors.AsType[*refusalError](cause)
	if !ok {
		return next.ServeHTTP(w, r)
	}
	site := refusal.restoreWriters(w)
	siteWriters := host.HeaderWriters(site)
	page := beforeStatus(pinFields(site, siteWriters), forbidCaching)
	routes := &statusHolder{ResponseWriterWrapper: caddyhttp.ResponseWriterWrapper{ResponseWriter: page}, status: refusal.status}
	err := next.ServeHTTP(routes, r)
	switch {
	case routes.held && err == nil:
		refusal.writeOwn(site, r, siteWriters)
	case routes.held:
		routes.release()
	case err != nil && page.status == 0:
		// The page failed, as a missing file does, and Caddy sends the bare status.
		refusal.restoreWriters(headerOnly{w}).WriteHeader(refusal.status)
		forbidCaching(w.Header())
	}
	return err
}

// statusHolder finds out that no error route has answered. Caddy then writes the error's status
// and nothing else, so that status is held back until something follows it.
type statusHolder struct {
	caddyhttp.ResponseWriterWrapper
	status int
	// begun is set once a route has asked for the header, or has written anything.
	begun, held bool
}

func (w *statusHolder) Header() http.Header {
	w.begun = true
	return w.ResponseWriter.Header()
}

func (w *statusHolder) WriteHeader(status int) {
	// A route may only set a field. One that answers with an empty body also gives it a type or a length.
	header := w.ResponseWriter.Header()
	_, typed := header["Content-Type"]
	if status == w.status && !w.held && (!w.begun || !typed && header["Content-Length"] == nil) {
		w.held = true
		return
	}
	w.release()
	w.ResponseWriter.WriteHeader(status)
}

func (w *statusHolder) release() {
	status := w.status
	w.status = 0
	if w.held {
		w.held = false
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w *statusHolder) Write(data []byte) (int, error) {
	w.release()
	return w.ResponseWriter.Write(data)
}

func (w *statusHolder) ReadFrom(source io.Reader) (int64, error) {
	w.release()
	return w.ResponseWriterWrapper.ReadFrom(source)
}

// FlushError is what [http.ResponseController] calls to flush.
func (w *statusHolder) FlushError() error {
	w.release()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// headerOnly lets directives edit a header, and sends no status.
type headerOnly struct{ http.ResponseWriter }

func (headerOnly) WriteHeader(int) {}

// Unwrap shows which directives' writers are still in place.
func (w headerOnly) Unwrap() http.ResponseWriter { return w.ResponseWriter }
