package engine

import (
	"errors"
	"fmt"
	"slices"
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
