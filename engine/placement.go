package engine

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// accepts checks the parts of a directive that are not policies.
func (at Placement) accepts(a Attachment) error {
	switch {
	case a.RefuseAs != "" && (at.Plane != PlaneStream || at.Matcher):
		return optionError("refuse_as", "only a layer4 handler can answer in a database's protocol: remove it, or use that handler")
	case len(a.Paths) > 0 && at.Plane == PlaneStream:
		return optionError("path", "layer4 has no paths: remove it")
	case len(a.Paths) > 0 && at.Matcher:
		return optionError("path", "a matcher takes no path: put Caddy's path matcher beside it")
	}
	return nil
}

func (p *Policy) unit() Unit {
	config, _ := p.config.(RateLimit)
	return config.Unit
}

// judgesConnections reports whether an HTTP server applies the policy as it
// accepts a connection.
func (p *Policy) judgesConnections() bool {
	return p.addresses != nil && p.addresses.byPeer || p.unit() == UnitConnections
}

func (at Placement) fitsUnit(p *Policy) error {
	unit, units := p.unit(), at.Units
	if unit == "" {
		return nil
	}
	otherPlane := PlaneHTTP
	if at.Plane == PlaneHTTP {
		otherPlane, units = PlaneStream, []Unit{UnitRequests}
		if at.Scope == ScopeListener {
			units = append(units, UnitConnections)
		}
	}
	switch {
	case slices.Contains(p.attached[otherPlane][:], true):
		return errors.New("a limiter with a unit cannot serve both HTTP and layer4: remove `unit` to share one quota, or define two limiters")
	case unit == UnitDatagrams && at.Matcher:
		return errors.New("a matcher sees a flow only as it opens, so it cannot count datagrams: use the rate_limit handler")
	case len(units) == 0 && unit != UnitRequests:
		return fmt.Errorf("`unit %s` would miss part of the traffic of a server with both TCP and UDP addresses: "+
			"give each kind a server of its own, or remove `unit`", unit)
	case !slices.Contains(units, unit):
		where := map[Unit]string{
			UnitRequests:    "on HTTP",
			UnitConnections: "in the guard listener wrapper or on a layer4 TCP server",
			UnitSessions:    "on a layer4 UDP server",
			UnitDatagrams:   "on a layer4 UDP server",
		}[unit]
		return fmt.Errorf("`unit %s` can be counted only %s: attach it there, or remove `unit`", unit, where)
	}
	return nil
}

func (at Placement) hasRequest(p *Policy) bool {
	return at.Plane == PlaneHTTP && p.unit() != UnitConnections
}

func (at Placement) fitsLimiter(p *Policy) error {
	l, hasRequest := p.limiter, at.hasRequest(p)
	switch {
	case at.Matcher && l.Concurrent > 0:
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
		case at.Plane == PlaneStream && !readableOn(&attribute, PlaneStream):
			return fmt.Errorf("layer4 cannot read %s: use client_ip, sni, proxy_tlv:<type> or a layer4 placeholder", attribute.String())
		case at.Plane == PlaneHTTP && !readableOn(&attribute, PlaneHTTP):
			return fmt.Errorf("HTTP cannot read %s: use client_ip, host, header:<name> or another part of the request", attribute.String())
		case at.Plane == PlaneHTTP && !hasRequest && attribute.Kind != AttributeClientIP:
			return fmt.Errorf("a connection has no %s before its first request: key `unit connections` on client_ip or none", attribute.String())
		}
	}
	return nil
}

func readableOn(a *Attribute, plane verdict.Plane) bool {
	switch a.Kind {
	case AttributeClientIP:
		return true
	case AttributeSNI, AttributeProxyTLV:
		return plane == PlaneStream
	case AttributePlaceholder:
		foreign := [verdict.PlaneCount]string{PlaneHTTP: "l4.", PlaneStream: "http."}[plane]
		return !strings.HasPrefix(a.Name, foreign)
	}
	return plane == PlaneHTTP
}
