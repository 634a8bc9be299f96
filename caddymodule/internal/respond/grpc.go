package respond

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/engine"
)

// The status codes of gRPC that a refusal uses.
const (
	grpcPermissionDenied  = "7"
	grpcResourceExhausted = "8"
	grpcUnavailable       = "14"
)

func grpcStatusOf(reason engine.Reason) string {
	switch {
	case reason == engine.ReasonStoreDown, reason == engine.ReasonOverload:
		return grpcUnavailable
	case reason.IsLimit(), reason == engine.ReasonBodyTooLarge:
		return grpcResourceExhausted
	}
	return grpcPermissionDenied
}

// grpcType has the protocol and the format of the messages, such as +json.
var grpcType = regexp.MustCompile(`(?i)^(application/grpc(?:-web(?:-text)?)?)(\+[\w.-]{1,64})?\s*(?:;|$)`)

const grpcWeb, grpcWebText = "application/grpc-web", "application/grpc-web-text"

func isGRPC(r *http.Request) bool {
	return r.Method == http.MethodPost && grpcType.MatchString(r.Header.Get("Content-Type"))
}

// grpcAnswerType is the request's own type, since a client takes no other. A
// gRPC-Web client may also ask for the text encoding in Accept.
func grpcAnswerType(r *http.Request) string {
	parts := grpcType.FindStringSubmatch(r.Header.Get("Content-Type"))
	protocol, format := strings.ToLower(parts[1]), strings.ToLower(parts[2])
	if protocol == grpcWeb && strings.HasPrefix(r.Header.Get("Accept"), grpcWebText) {
		protocol = grpcWebText
	}
	return protocol + format
}

// writeGRPC sends a trailers-only response, since gRPC clients read the
// outcome from grpc-status and not from the HTTP status.
func (a *Answer) writeGRPC(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", grpcAnswerType(r))
	w.Header().Set("Grpc-Status", a.grpcStatus)
	w.Header().Set("Grpc-Message", url.PathEscape(host.Replacer(r).ReplaceKnown(a.message, "")))
	w.WriteHeader(http.StatusOK)
}
