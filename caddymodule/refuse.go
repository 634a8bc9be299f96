package caddymodule

import (
	"encoding/json"
	"errors"
	"html"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/engine"
)

// refuse answers a request that a policy turns away.
func refuse(w http.ResponseWriter, r *http.Request, d *engine.Decision) error {
	refusal := d.Refusal()
	if refusal.Action == engine.ActionDrop {
		abort(r)
	}
	describe(r, d)
	header := w.Header()
	for name, values := range refusal.Header {
		header.Del(name)
		for _, value := range values {
			header.Add(name, replacer(r).ReplaceKnown(value, ""))
		}
	}
	header["Cache-Control"] = []string{"no-store"}
	if wait := retryAfter(d); wait != "" {
		header["Retry-After"] = []string{wait}
	}

	if isGRPC(r) {
		refuseGRPC(w, r, d.Reason, replacer(r).ReplaceKnown(refusal.Message, ""))
		return nil
	}
	if !refusal.Configured && hasErrorRoutes(r) {
		return caddyhttp.Error(refusal.Status, errors.New(refusal.Message))
	}

	body := refusal.Body
	if body != "" && refusal.Header["Content-Type"] == nil {
		header["Content-Type"] = []string{contentTypeOf(body)}
	}
	if refusal.Configured && strings.Contains(body, "{") {
		body = fillBody(replacer(r), body, header.Get("Content-Type"))
	}
	if r.Method == http.MethodHead {
		header["Content-Length"] = []string{strconv.Itoa(len(body))}
		body = ""
	}
	w.WriteHeader(refusal.Status)
	if body != "" {
		_, _ = io.WriteString(w, body) // a refused client that left is no error to log
	}
	return nil
}

// abort ends the request with no bytes and no access-log line.
func abort(r *http.Request) {
	caddyhttp.SetVar(r.Context(), caddyhttp.LogSkipVar, true)
	panic(http.ErrAbortHandler)
}

// hasErrorRoutes reports whether handle_errors would shape a returned error.
// Inside those routes it would not: Caddy would log a second failure instead.
func hasErrorRoutes(r *http.Request) bool {
	server := servingServer(r)
	return server != nil && server.Errors != nil && len(server.Errors.Routes) > 0 &&
		r.Context().Value(caddyhttp.ErrorCtxKey) == nil
}

// contentTypeOf goes by the configured text, never by what placeholders add.
func contentTypeOf(body string) string {
	if object, ok := strings.CutPrefix(strings.TrimSpace(body), "{"); ok && strings.HasPrefix(strings.TrimSpace(object), `"`) {
		return "application/json"
	}
	return "text/plain; charset=utf-8"
}

// fillBody expands placeholders so that what a client sent stays text.
func fillBody(repl *caddy.Replacer, body, contentType string) string {
	var escape func(string) string
	switch contentType = strings.ToLower(contentType); {
	case strings.Contains(contentType, "json"):
		escape = func(value string) string {
			quoted, _ := json.Marshal(value) // a string always encodes
			return string(quoted[1 : len(quoted)-1])
		}
	case strings.Contains(contentType, "html"), strings.Contains(contentType, "xml"):
		escape = html.EscapeString
	default:
		return repl.ReplaceKnown(body, "")
	}
	escaping := caddy.NewEmptyReplacer()
	escaping.Map(func(key string) (any, bool) {
		value, known := repl.GetString(key)
		if strings.HasPrefix(key, "file.") {
			return value, known // the operator's own page
		}
		return escape(value), known
	})
	return escaping.ReplaceKnown(body, "")
}

// The status codes of gRPC that a refusal uses.
const (
	grpcPermissionDenied  = "7"
	grpcResourceExhausted = "8"
	grpcUnavailable       = "14"
)

func isGRPC(r *http.Request) bool {
	values := r.Header["Content-Type"]
	return r.Method == http.MethodPost && len(values) > 0 && strings.HasPrefix(values[0], "application/grpc")
}

// refuseGRPC sends a trailers-only response, since gRPC clients read the
// outcome from grpc-status and not from the HTTP status.
func refuseGRPC(w http.ResponseWriter, r *http.Request, reason engine.Reason, message string) {
	status, contentType := grpcPermissionDenied, "application/grpc"
	switch {
	case reason.IsLimit(), reason == engine.ReasonBodyTooLarge:
		status = grpcResourceExhausted
	case reason == engine.ReasonStoreDown:
		status = grpcUnavailable
	}
	if strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc-web") {
		contentType = "application/grpc-web+proto"
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Grpc-Status", status)
	w.Header().Set("Grpc-Message", url.PathEscape(message))
	w.WriteHeader(http.StatusOK)
}
