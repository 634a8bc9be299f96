package respond

import (
	"errors"
	"net/http"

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
		// A front controller may go by the query alone, as in /favicon.ico?p=123.
		r.URL.RawQuery = ""
		r.RequestURI = r.URL.RequestURI()
	case engine.ErrandPreflight:
		return withoutBody{next}
	}
	return next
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
