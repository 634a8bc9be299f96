package caddymodule

import (
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/engine"
)

// forwardingHeaders are those in which proxies and CDNs name the client.
var forwardingHeaders = [...]string{"X-Forwarded-For", "Forwarded", "X-Real-Ip", "Cf-Connecting-Ip", "True-Client-Ip", "Fastly-Client-Ip"}

// forwarding answers [engine.AttributeForwarding]. It notes only that a header
// is there: what it says is never read.
func forwarding(r *http.Request) string {
	if trusted, _ := caddyhttp.GetVar(r.Context(), caddyhttp.TrustedProxyVarKey).(bool); trusted {
		return engine.ForwardingTrusted
	}
	for _, name := range forwardingHeaders {
		if len(r.Header[name]) > 0 {
			return engine.ForwardingIgnored
		}
	}
	return ""
}
