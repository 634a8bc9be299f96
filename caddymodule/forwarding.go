package caddymodule

import (
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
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

// forwardedFor answers [engine.AttributeForwardedFor]. Through a trusted proxy, the hops
// beyond the client are those that stand before it in the header that named it.
func forwardedFor(r *http.Request) (chains string) {
	var named []string
	if server := host.ServingServer(r); server != nil {
		named = server.ClientIPHeaders
	}
	if trusted, _ := caddyhttp.GetVar(r.Context(), caddyhttp.TrustedProxyVarKey).(bool); trusted {
		return hopsBefore(requestEvent(r).Client, r.Header, named)
	}
	for _, name := range forwardingHeaders {
		chains += chainOf(name, r.Header[name])
	}
	for _, name := range named {
		if name = http.CanonicalHeaderKey(name); !slices.Contains(forwardingHeaders[:], name) {
			chains += chainOf(name, r.Header[name])
		}
	}
	return chains
}

func hopsBefore(client netip.Addr, header http.Header, names []string) string {
	for _, name := range names {
		for hops := strings.Join(header.Values(name), ","); strings.Contains(hops, ","); {
			comma := strings.LastIndexByte(hops, ',')
			if engine.ParseAddress(strings.TrimSpace(hops[comma+1:])) == client {
				return hops[:comma]
			}
			hops = hops[:comma]
		}
	}
	return ""
}

// forwardedForParameter finds the addresses in the Forwarded header of RFC 7239.
var forwardedForParameter = regexp.MustCompile(`(?i)(?:^|[;,])\s*for="?(?:\[([^\]]*)\]|([^";,]*))`)

func chainOf(name string, values []string) string {
	if len(values) == 0 {
		return ""
	}
	chain := strings.Join(values, ",")
	if name != "Forwarded" {
		return chain + "\n"
	}
	var hops []string
	for _, match := range forwardedForParameter.FindAllStringSubmatch(chain, -1) {
		hops = append(hops, match[1]+match[2])
	}
	if hops == nil {
		return ""
	}
	return strings.Join(hops, ",") + "\n"
}
