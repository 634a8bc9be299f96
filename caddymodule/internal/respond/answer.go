// Package respond is the one responder: it writes every HTTP answer that a request gets
// from us in place of the site's, and the quota fields on the site's own.
package respond

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/describe"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/engine"
)

// An Answer is what a request gets in place of being served. Handlers, matchers,
// zones and the listener wrapper all make one and [Answer.Send] it, so that each
// is no-store, keeps its site's headers and treats HEAD, gRPC and handle_errors
// alike.
type Answer struct {
	status int
	// header replaces the fields of the same names. Its values may hold placeholders.
	header     http.Header
	retryAfter string
	// longWait tells the SDKs of OpenAI and Anthropic to fail at once. They would sleep for all of Retry-After.
	longWait bool
	// body is sent as it is, unless it is a template, whose placeholders are filled.
	body     string
	template bool
	// message is the text of the error in handle_errors, and of a gRPC status.
	message string
	// grpcStatus is empty if a gRPC client gets the HTTP answer too.
	grpcStatus string
	// shapedBy says which error routes get to write the response, if they exist.
	shapedBy errorRoutes
	// A browser gets one of these pages in place of the body.
	challenge   challenge
	explanation explanation
	// drop ends the request with no response.
	drop bool
	// notes are the request's, if they are at hand.
	notes *describe.Notes
}

// errorRoutes is zero for an answer that no error route may shape.
type errorRoutes uint8

const (
	// serverErrorRoutes are those of handle_errors.
	serverErrorRoutes errorRoutes = iota + 1
	// subrouteErrorRoutes are known to exist around the handler.
	subrouteErrorRoutes
)

// TooEarly asks the client to send a 0-RTT request again after the handshake.
var TooEarly = Answer{
	status:   http.StatusTooEarly,
	message:  "the client's address is not verified until the TLS handshake is complete",
	shapedBy: serverErrorRoutes,
}

// To turns a refusal into its answer, and tells placeholders and the access log of it.
// Nothing else has a case for each action.
func To(r *http.Request, d *engine.Decision) Answer {
	notes := describe.NotesOf(r)
	notes.Objection(r, d)
	refusal := d.Refusal()
	if refusal.Action == engine.ActionDrop {
		return Answer{drop: true, status: refusal.Status, message: refusal.Message}
	}
	a := Answer{
		notes: notes, status: refusal.Status, header: refusal.Header, retryAfter: describe.RetryAfter(d),
		body: refusal.Body, template: refusal.Configured,
		message: refusal.Message, grpcStatus: grpcStatusOf(d.Reason),
	}
	a.longWait = a.status == http.StatusTooManyRequests && a.retryAfter != "" && d.Wait > time.Minute
	if !refusal.Configured {
		a.shapedBy, a.explanation = serverErrorRoutes, explain(d, refusal.Notice, a.retryAfter != "")
	}
	return a
}

// AsZone makes the answer caddy-ratelimit's. That has no body, and is always an error,
// which the error routes of a subroute around the zone can shape too.
func (a *Answer) AsZone(inSubrouteWithErrors bool) {
	a.body, a.shapedBy = "", serverErrorRoutes
	if inSubrouteWithErrors {
		a.shapedBy = subrouteErrorRoutes
	}
}

// Send writes the answer, or returns it as an error for error routes to shape.
func (a *Answer) Send(w http.ResponseWriter, r *http.Request) error {
	notes := a.notes
	if notes == nil {
		notes = describe.NotesOf(r)
	}
	notes.Refused = true
	if a.drop {
		Abort(r)
	}
	header := w.Header()
	for name, values := range a.header {
		header.Del(name)
		for _, value := range values {
			header.Add(name, fillField(host.Replacer(r), value))
		}
	}
	forbidCaching(header)
	if a.retryAfter != "" {
		header["Retry-After"] = []string{a.retryAfter}
	}
	if a.longWait && a.header["X-Should-Retry"] == nil {
		header["X-Should-Retry"] = []string{"false"}
	}
	// To keep the connection, net/http would wait for a body that the client was never
	// asked to send. It makes this exception itself only for a body that Caddy has not wrapped.
	if r.ProtoMajor == 1 && r.Header["Expect"] != nil {
		header["Connection"] = []string{"close"}
	}

	showsChallenge := a.challenge.challenger != nil && (a.challenge.atEntrance || showsPage(r))
	if a.challenge.challenger != nil && !showsChallenge {
		a.challenge.inviteToChallenge(header, r)
	}

	switch siteWriters := host.HeaderWriters(w); {
	case showsChallenge:
		delete(header, "Retry-After")
		a.writeChallengePage(w, r, siteWriters)
	case a.grpcStatus != "" && isGRPC(r):
		a.writeGRPC(pinFields(w, siteWriters), r)
	case a.shapedBy == subrouteErrorRoutes, a.shapedBy == serverErrorRoutes && hasErrorRoutes(r):
		return caddyhttp.Error(a.status, &refusalError{*a, siteWriters})
	default:
		a.writeOwn(w, r, siteWriters)
	}
	return nil
}

// writeOwn sends a person the page, and a program the body.
func (a *Answer) writeOwn(w http.ResponseWriter, r *http.Request, siteWriters []host.HeaderWriter) {
	if a.explanation.given && showsPage(r) {
		a.writeRefusalPage(w, r, siteWriters)
	} else {
		a.write(pinFields(w, siteWriters), r)
	}
}

func (a *Answer) write(w http.ResponseWriter, r *http.Request) {
	header, body := w.Header(), a.body
	if body != "" && a.header["Content-Type"] == nil {
		header["Content-Type"] = []string{contentTypeOf(body)}
	}
	if a.template && strings.Contains(body, "{") {
		body = fillBody(w, host.Replacer(r), a.status, body)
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

// Abort ends the request with no bytes and no access-log line.
func Abort(r *http.Request) {
	caddyhttp.SetVar(r.Context(), caddyhttp.LogSkipVar, true)
	panic(http.ErrAbortHandler)
}
