package engine

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// shapeRefusals completes the answers of a policy that has been built.
func (p *Policy) shapeRefusals() {
	common, action := p.config.common(), p.Action
	if p.Challenges() {
		p.engine.asksForPasses(p)
		places, _ := p.config.(GeoACL)
		p.Challenged = common.shape(verdict.ChallengeRefusal(places.Message))
		// The other answers are for what no pass can lift, such as a ban.
		action = ActionReject
	}
	p.Denied.Action = action
	p.Denied, p.OverLimit = common.shape(p.Denied), common.shape(verdict.PlainRefusal(http.StatusTooManyRequests, action))
}

// shape lays the policy's status, body and header over a default refusal.
func (c Common) shape(refusal verdict.Refusal) verdict.Refusal {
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
