package respond

import (
	"errors"
	"maps"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/engine"
)

// Confine keeps a request that a challenge has let by without a pass from being a way in.
// It returns the handler that is to serve it.
func Confine(r *http.Request, errand engine.Errand, next caddyhttp.Handler) caddyhttp.Handler {
	// With these, some frameworks serve another path or method than the request's.
	for _, name := range [...]string{"X-Original-Url", "X-Rewrite-Url", "X-Http-Method-Override", "X-Http-Method", "X-Method-Override", "Upgrade"} {
		delete(r.Header, name)
	}
	r.Body, r.ContentLength, r.TransferEncoding = http.NoBody, 0, nil
	delete(r.Header, "Content-Length")
	switch errand {
	case engine.ErrandSiteFile:
		keepParameters(r)
	case engine.ErrandWellKnown:
		if r.URL.Path == "/.well-known/nostr.json" {
			keepParameters(r, "name")
		} else {
			keepParameters(r, "resource", "rel") // those of WebFinger
		}
	case engine.ErrandPreflight:
		return withoutBody{next}
	}
	return next
}

// keepParameters drops the rest of the query, since a front controller may go by that alone, as in /favicon.ico?p=123.
func keepParameters(r *http.Request, names ...string) {
	query := r.URL.Query()
	maps.DeleteFunc(query, func(name string, _ []string) bool { return !slices.Contains(names, name) })
	r.URL.RawQuery = query.Encode()
	r.RequestURI = r.URL.RequestURI()
	// PHP is given the request as it first came.
	if original, ok := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request); ok && original.URL != nil {
		original.URL.RawQuery = r.URL.RawQuery
	}
}

// withoutBody passes on only the status and the header, since many servers answer OPTIONS as they do GET.
type withoutBody struct{ next caddyhttp.Handler }

func (h withoutBody) ServeHTTP(w http.ResponseWriter, r *http.Request) error {
	writer := &bodyDropper{ResponseWriter: w}
	err := h.next.ServeHTTP(writer, r)
	// Error routes would write past our writer.
	if err != nil && hasErrorRoutes(r) {
		status := http.StatusInternalServerError
		if failure, ok := errors.AsType[caddyhttp.HandlerError](err); ok && failure.StatusCode != 0 {
			status = failure.StatusCode
		}
		writer.WriteHeader(status)
		return nil
	}
	return err
}

// bodyDropper has no Unwrap, so that no handler can take over the connection.
type bodyDropper struct {
	http.ResponseWriter
	written bool
}

func (w *bodyDropper) WriteHeader(status int) {
	if w.written || status < http.StatusOK {
		return
	}
	w.written = true
	for _, name := range [...]string{"Content-Length", "Content-Encoding", "X-Accel-Redirect", "X-Sendfile"} {
		w.Header().Del(name)
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *bodyDropper) Write(data []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	return len(data), nil
}

// Flush has nothing to send, but a proxy takes a writer without it for broken.
func (w *bodyDropper) Flush() {}
