package caddymodule

import (
	"fmt"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/engine"
)

// otherAddressHeaders name the client as forwardingHeaders do, but are too rare
// to be looked for in requests.
var otherAddressHeaders = []string{
	"X-Client-Ip", "X-Cluster-Client-Ip", "X-Original-Forwarded-For", "X-Envoy-External-Address",
	"Fly-Client-Ip", "Cloudfront-Viewer-Address", "X-Azure-Clientip",
}

// checkKeys warns of limiters that count by a header which cannot work as a key.
func (app *App) checkKeys(server *caddyhttp.Server, policies []*engine.Policy) {
	for _, p := range policies {
		if p.Kind() == engine.KindRateLimit || p.Kind() == engine.KindLoadShed {
			app.checkKeyHeaders(server, p.String(), p.Origin(), p.Attributes())
		}
	}
}

func (app *App) checkKeyHeaders(server *caddyhttp.Server, subject string, origin engine.Origin, attributes []engine.Attribute) {
	for _, attribute := range attributes {
		if attribute.Kind == engine.AttributeHeader {
			app.checkKeyHeader(server, subject, origin, attribute.Name)
		}
	}
}

func (app *App) checkKeyHeader(server *caddyhttp.Server, subject string, origin engine.Origin, name string) {
	var problem error
	switch {
	case slices.Contains(forwardingHeaders[:], name) || slices.Contains(otherAddressHeaders, name):
		problem = fmt.Errorf("it goes by the header %s, which a client can send itself to get a new bucket or to spend another's: "+
			"use the client_ip, with trusted_proxies and `client_ip_headers %[1]s` in the server's options", name)
	case strings.ContainsAny(name, "_.") && !expectsHeader(server, name):
		option := "expected_dot_headers"
		if strings.Contains(name, "_") {
			option = "expected_underscore_headers"
		}
		problem = fmt.Errorf("it goes by the header %s, and Caddy drops a client's headers with '_' or '.' in the name: "+
			"spell it with '-', or list it in the server's %s", name, option)
	default:
		return
	}
	app.warnOnce(nil, origin.Wrap(subject, problem).Error())
}

// expectsHeader reports whether the server keeps a header with '_' or '.'.
func expectsHeader(server *caddyhttp.Server, name string) bool {
	if server == nil {
		return false
	}
	hasBoth := strings.Contains(name, "_") && strings.Contains(name, ".")
	return slices.ContainsFunc(slices.Concat(server.ExpectedUnderscoreHeaders, server.ExpectedDotHeaders), func(entry string) bool {
		prefix, isGlob := strings.CutSuffix(strings.ToLower(entry), "*")
		return strings.EqualFold(entry, name) || isGlob && !hasBoth && strings.HasPrefix(strings.ToLower(name), prefix)
	})
}
