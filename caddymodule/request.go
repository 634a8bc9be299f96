package caddymodule

import (
	"iter"
	"net/http"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/bodyfield"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/describe"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/internal/urlpath"
)

// requestEvent describes a request to the engine without allocating.
func requestEvent(r *http.Request) engine.Event {
	client, _ := describe.Client(r, false)
	return engine.Event{Client: client, Time: engine.Now(), Attributes: requestAttributes{r}}
}

// notedEvent is [requestEvent] with what the request's earlier gates have found. The notes are nil unless it
// has some or keepNotes is set. Only what counts needs the time now, so the rest get an earlier gate's.
func notedEvent(r *http.Request, event *engine.Event, keepNotes, counts bool) (notes *describe.Notes) {
	event.Client, notes = describe.Client(r, keepNotes)
	event.Attributes, event.Clock = requestAttributes{r}, engine.Now
	if notes == nil {
		event.Time = engine.Now()
		return nil
	}
	if counts || notes.Time == 0 {
		notes.SetTime(engine.Now())
	}
	event.Time, event.PassCounted, event.NotBanned = notes.Time, notes.PassCounted, notes.NotBanned
	return notes
}

// isTooEarly reports a 0-RTT request, whose address is not yet verified, at a
// gate that could refuse it. Policies in log_only judge it like any other.
func isTooEarly(r *http.Request, gate *engine.Gate) bool {
	return r.TLS != nil && !r.TLS.HandshakeComplete && gate.Enforces()
}

// requestAttributes is one pointer wide, so it fits in an interface value.
type requestAttributes struct{ r *http.Request }

func (a requestAttributes) Attribute(attribute *engine.Attribute) (string, error) {
	r := a.r
	switch attribute.Kind {
	case engine.AttributeHost:
		return hostWithoutPort(r.Host), nil
	case engine.AttributeMethod:
		return r.Method, nil
	case engine.AttributePath:
		if attribute.IsCounted() {
			return countedPath(attribute, r)
		}
		return caddyhttp.CleanPath(r.URL.Path, true), nil
	case engine.AttributePlainPath:
		if sent := host.SentURL(r); sent.Opaque == "" && sent.RawPath == "" && urlpath.IsPlain(sent) {
			return sent.Path, nil
		}
	case engine.AttributeQueryString:
		return "?" + r.URL.RawQuery, nil
	case engine.AttributeQuery:
		return bodyfield.Query(r.URL.RawQuery, attribute.Name)
	case engine.AttributeProxyHeader:
		if trusted, _ := caddyhttp.GetVar(r.Context(), caddyhttp.TrustedProxyVarKey).(bool); !trusted {
			return "", nil
		}
		// A proxy that appends leaves the client's own value in front.
		if values := r.Header[attribute.Name]; len(values) > 0 {
			return values[len(values)-1], nil
		}
	case engine.AttributeHeader:
		if attribute.IsCounted() {
			return countedHeader(attribute, r.Header[attribute.Name])
		}
		if values := r.Header[attribute.Name]; len(values) > 0 {
			return values[0], nil
		}
	case engine.AttributeRemoteAddress:
		return r.RemoteAddr, nil
	case engine.AttributeForwarding:
		return forwarding(r), nil
	case engine.AttributeForwardedFor:
		return forwardedFor(r), nil
	case engine.AttributeCookie:
		return countedCookie(attribute, r.Header["Cookie"])
	case engine.AttributeCookies:
		return strings.Join(r.Header["Cookie"], ";"), nil
	case engine.AttributeForm:
		return bodyfield.Form(r, attribute.Name, attribute.MaxBody)
	case engine.AttributeJSON:
		return bodyfield.JSON(r, attribute.Name, attribute.MaxBody)
	case engine.AttributeHoneypot:
		if bodyfield.Filled(r, attribute.Name, attribute.MaxBody) {
			return "filled", nil
		}
	case engine.AttributePlaceholder:
		return countedPlaceholder(attribute, r)
	}
	return "", nil
}

func hostWithoutPort(host string) string {
	if colon := strings.LastIndexByte(host, ':'); colon > strings.LastIndexByte(host, ']') {
		host = host[:colon]
	}
	return strings.Trim(host, "[]")
}

// cookies is laxer than net/http, which drops cookies that it finds
// malformed. An upstream may still accept them, so they must still count.
func cookies(headers []string) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for _, header := range headers {
			for pair := range strings.SplitSeq(header, ";") {
				if name, value, _ := strings.Cut(pair, "="); !yield(strings.TrimSpace(name), strings.Trim(strings.TrimSpace(value), `"`)) {
					return
				}
			}
		}
	}
}
