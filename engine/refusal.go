package engine

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

const (
	deniedMessage  = "Access denied"
	honeypotAnswer = `{"ok":true}`
)

// Refusal is what a transport tells a client that it turns away.
type Refusal struct {
	Status int
	// Body is the HTTP body. With Configured it is the policy's `body`, and
	// may hold placeholders.
	Body       string
	Configured bool
	// Message is never empty, for protocols that need a text.
	Message string
	// Header holds the policy's `header` fields. It is shared: do not change it.
	Header http.Header
	Action Action
}

// Refusal describes the answer to a refused event.
func (d *Decision) Refusal() Refusal {
	if d.Reason == ReasonDoubtfulBan {
		return doubtfulRefusal
	}
	if d.challengeable() {
		return d.Policy.challenge.refusal
	}
	// These are not the policy's own verdict, so its options do not shape them.
	switch d.Reason {
	case ReasonBannedEverywhere, ReasonOperatorBan:
		return Refusal{Status: http.StatusForbidden, Message: deniedMessage, Action: ActionReject}
	case ReasonHoneypot:
		return Refusal{Status: http.StatusOK, Body: honeypotAnswer, Configured: true, Message: deniedMessage, Action: ActionReject}
	case ReasonPassRate:
		return plainRefusal(http.StatusTooManyRequests, ActionReject)
	case ReasonStoreDown:
		return plainRefusal(http.StatusServiceUnavailable, d.Policy.overLimit.Action)
	case ReasonNoClientHello:
		return plainRefusal(http.StatusRequestTimeout, d.Policy.action)
	case ReasonBodyTooLarge:
		return plainRefusal(http.StatusRequestEntityTooLarge, ActionReject)
	case ReasonRepeatedField, ReasonUnreadableBody:
		return plainRefusal(http.StatusBadRequest, ActionReject)
	}
	if d.Reason.IsLimit() {
		return d.Policy.overLimit
	}
	return d.Policy.denied
}

// MarksRequests reports whether the policy tells the upstream of an objection
// instead of refusing.
func (p *Policy) MarksRequests() bool { return p.action == ActionCount }

// RefusesNoOne reports whether the policy's configured mode or action lets
// through even the clients that it objects to.
func (p *Policy) RefusesNoOne() bool { return p.configured.mode != ModeEnforce || p.MarksRequests() }

func plainRefusal(status int, action Action) Refusal {
	text := http.StatusText(status)
	return Refusal{Status: status, Body: text + "\n", Message: text, Action: action}
}

// shape lays the policy's status, body and header over a default refusal.
func (c Common) shape(refusal Refusal) Refusal {
	if c.Status != 0 {
		refusal.Status = c.Status
	}
	if c.Body != nil {
		refusal.Body, refusal.Configured = *c.Body, true
		if message := strings.TrimSpace(*c.Body); message != "" {
			refusal.Message = message
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Header)) {
		if refusal.Header == nil {
			refusal.Header = http.Header{}
		}
		for _, value := range c.Header[name] {
			refusal.Header.Add(name, value)
		}
	}
	return refusal
}

// reservedHeaders maps each field that `header` cannot set to the reason.
var reservedHeaders = func() map[string]string {
	reserved := map[string]string{}
	for reason, names := range map[string][]string{
		"is set by policy_headers": {
			"Ratelimit", "Ratelimit-Policy", "X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset",
		},
		"frames the message or belongs to the connection": {
			"Content-Length", "Transfer-Encoding", "Connection", "Keep-Alive", "Proxy-Connection",
			"Proxy-Authenticate", "Proxy-Authorization", "Te", "Trailer", "Upgrade",
		},
	} {
		for _, name := range names {
			reserved[name] = reason
		}
	}
	return reserved
}()

func checkRefusalHeader(header map[string]List) error {
	for _, name := range slices.Sorted(maps.Keys(header)) {
		if err := setting.CheckHeaderName(name); err != nil {
			return setting.BadValue("header", name, err)
		}
		if name[0] == '-' || name[0] == '+' {
			return setting.BadValue("header", name, fmt.Errorf("%s has a prefix of Caddy's header directive, and this option only sets: write the plain name", name))
		}
		if reason, ok := reservedHeaders[http.CanonicalHeaderKey(name)]; ok {
			return setting.BadValue("header", name, fmt.Errorf("%s %s: remove this line", name, reason))
		}
		for _, value := range header[name] {
			if http.CanonicalHeaderKey(name) == "Cache-Control" && !strings.EqualFold(strings.TrimSpace(value), "no-store") {
				return setting.BadValue("header", name, fmt.Errorf("%s is always no-store on a refusal: remove this line", name))
			}
			if !httpguts.ValidHeaderFieldValue(value) {
				return setting.BadValue("header", name, fmt.Errorf("the value of %s has a line break or control character: remove it", name))
			}
		}
	}
	return nil
}
