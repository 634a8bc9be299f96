package limiter

import (
	"errors"
	"fmt"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// Fits reports why the limiter cannot work on a plane, in a matcher, or on an event that is no request.
func (l *Limiter) Fits(plane verdict.Plane, inMatcher, hasRequest bool) error {
	switch {
	case inMatcher && l.Concurrent > 0:
		return errors.New("a matcher cannot tell when a connection ends, so it cannot cap `concurrent`: use the rate_limit handler")
	case !hasRequest && l.Wait != 0:
		return errors.New("only HTTP requests can wait: use a limiter without `wait` here")
	case !hasRequest && l.Counted != nil:
		return errors.New("count_status needs an HTTP response, and a connection has none: use a limiter without it")
	case !hasRequest && l.Trusts != nil:
		return errors.New("trust_status needs an HTTP response, and a connection has none: use a limiter without it")
	}
	for _, attribute := range l.Attributes() {
		switch {
		case plane == verdict.PlaneStream && !ReadableOn(&attribute, verdict.PlaneStream):
			return fmt.Errorf("layer4 cannot read %s: use client_ip, sni, proxy_tlv:<type> or a layer4 placeholder", attribute.String())
		case plane == verdict.PlaneHTTP && !ReadableOn(&attribute, verdict.PlaneHTTP):
			return fmt.Errorf("HTTP cannot read %s: use client_ip, host, header:<name> or another part of the request", attribute.String())
		case plane == verdict.PlaneHTTP && !hasRequest && attribute.Kind != key.AttributeClientIP:
			return fmt.Errorf("a connection has no %s before its first request: key `unit connections` on client_ip or none", attribute.String())
		}
	}
	return nil
}

// ReadableOn reports whether the events of a plane can have an attribute.
func ReadableOn(a *key.Attribute, plane verdict.Plane) bool {
	switch a.Kind {
	case key.AttributeClientIP:
		return true
	case key.AttributeSNI, key.AttributeProxyTLV:
		return plane == verdict.PlaneStream
	case key.AttributePlaceholder:
		foreign := [verdict.PlaneCount]string{verdict.PlaneHTTP: "l4.", verdict.PlaneStream: "http."}[plane]
		return !strings.HasPrefix(a.Name, foreign)
	}
	return plane == verdict.PlaneHTTP
}
