package caddymodule

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/engine"
)

// An answer is what a request gets in place of being served. Handlers, matchers,
// zones and the listener wrapper all make one and [answer.send] it, so that each
// is no-store, keeps its site's headers and treats HEAD, gRPC and handle_errors
// alike.
type answer struct {
	status int
	// header replaces the fields of the same names. Its values may hold placeholders.
	header     http.Header
	retryAfter string
	// body is sent as it is, unless it is a template, whose placeholders are filled.
	body     string
	template bool
	// message is the text of the error in handle_errors, and of a gRPC status.
	message string
	// grpcStatus is empty if a gRPC client gets the HTTP answer too.
	grpcStatus string
	// shapedBy says which error routes get to write the response, if they exist.
	shapedBy errorRoutes
	// page is sent in place of the body to a browser that is challenged.
	page engine.ChallengePage
	// drop ends the request with no response.
	drop bool
}

// errorRoutes is zero for an answer that no error route may shape.
type errorRoutes uint8

const (
	// serverErrorRoutes are those of handle_errors.
	serverErrorRoutes errorRoutes = iota + 1
	// subrouteErrorRoutes are known to exist around the handler.
	subrouteErrorRoutes
)

// tooEarly asks the client to send a 0-RTT request again after the handshake.
var tooEarly = answer{
	status:   http.StatusTooEarly,
	message:  "the client's address is not verified until the TLS handshake is complete",
	shapedBy: serverErrorRoutes,
}

// answerTo turns a refusal into its answer, and tells placeholders and the
// access log of it.
func answerTo(r *http.Request, d *engine.Decision) answer {
	a := answerFor(d)
	describe(r, d, a.retryAfter)
	return a
}

// answerFor has a case for each action, and nothing else does.
func answerFor(d *engine.Decision) answer {
	switch refusal := d.Refusal(); refusal.Action {
	case engine.ActionDrop:
		return answer{drop: true, status: refusal.Status, retryAfter: retryAfter(d), message: refusal.Message}
	default:
		a := answer{
			status: refusal.Status, header: refusal.Header, retryAfter: retryAfter(d),
			body: refusal.Body, template: refusal.Configured,
			message: refusal.Message, grpcStatus: grpcStatusOf(d.Reason),
		}
		if !refusal.Configured {
			a.shapedBy = serverErrorRoutes
		}
		return a
	}
}

// refusedVar is set on a request that gets an answer of ours.
const refusedVar = "guard_refused"

// wasRefused tells the limiters that a request has passed that its status is not the site's.
func wasRefused(r *http.Request) bool { return caddyhttp.GetVar(r.Context(), refusedVar) != nil }

// send writes the answer, or returns it as an error for error routes to shape.
func (a *answer) send(w http.ResponseWriter, r *http.Request) error {
	caddyhttp.SetVar(r.Context(), refusedVar, true)
	if a.drop {
		abort(r)
	}
	header := w.Header()
	for name, values := range a.header {
		header.Del(name)
		for _, value := range values {
			header.Add(name, fillField(replacer(r), value))
		}
	}
	forbidCaching(header)
	if a.retryAfter != "" {
		header["Retry-After"] = []string{a.retryAfter}
	}
	// To keep the connection, net/http would wait for a body that the client was never
	// asked to send. It makes this exception itself only for a body that Caddy has not wrapped.
	if r.ProtoMajor == 1 && r.Header["Expect"] != nil {
		header["Connection"] = []string{"close"}
	}

	switch siteWriters := host.HeaderWriters(w); {
	case a.page.ContentSecurityPolicy != "":
		a.writePage(w, r, siteWriters)
	case a.grpcStatus != "" && isGRPC(r):
		a.writeGRPC(pinFields(w, siteWriters), r)
	case a.shapedBy == subrouteErrorRoutes, a.shapedBy == serverErrorRoutes && hasErrorRoutes(r):
		return caddyhttp.Error(a.status, &refusalError{a.status, a.message, siteWriters})
	default:
		a.write(pinFields(w, siteWriters), r)
	}
	return nil
}

func (a *answer) write(w http.ResponseWriter, r *http.Request) {
	header, body := w.Header(), a.body
	if body != "" && a.header["Content-Type"] == nil {
		header["Content-Type"] = []string{contentTypeOf(body)}
	}
	if a.template && strings.Contains(body, "{") {
		body = fillBody(w, replacer(r), a.status, body)
	}
	if r.Method == http.MethodHead {
		header["Content-Length"] = []string{strconv.Itoa(len(body))}
		body = ""
	}
	w.WriteHeader(a.status)
	if body != "" {
		_, _ = w.Write([]byte(body)) // a refused client that left is no error to log
	}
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
	return server != nil && server.Errors != nil && len(server.Errors.Routes) > 0 && !inErrorRoutes(r)
}

func inErrorRoutes(r *http.Request) bool { return r.Context().Value(caddyhttp.ErrorCtxKey) != nil }
