package l4module

import (
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/mholt/caddy-l4/layer4"

	guardfile "github.com/caddyguard/caddy-guard/caddyfile"
	"github.com/caddyguard/caddy-guard/engine"
)

func init() {
	caddy.RegisterModule(new(IPACL))
	caddy.RegisterModule(new(GeoACL))
	caddy.RegisterModule(new(RateLimit))
	caddy.RegisterModule(new(MatchIPACL))
	caddy.RegisterModule(new(MatchGeoACL))
	caddy.RegisterModule(new(MatchRateLimit))
}

// IPACL is a handler that allows or refuses connections and flows by the client's address.
type IPACL struct {
	engine.IPACLDirective
	handler
}

// CaddyModule implements [caddy.Module].
func (*IPACL) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "layer4.handlers.ip_acl", New: func() caddy.Module { return new(IPACL) }}
}

// UnmarshalCaddyfile implements [caddyfile.Unmarshaler].
func (h *IPACL) UnmarshalCaddyfile(d *caddyfile.Dispenser) (err error) {
	h.IPACLDirective, err = guardfile.IPACL(d)
	return err
}

// Provision implements [caddy.Provisioner].
func (h *IPACL) Provision(ctx caddy.Context) error {
	return h.provision(ctx, h.IPACLDirective, h.RefuseAs, h.Origin)
}

// GeoACL is a handler that allows or refuses connections and flows by the client's location.
type GeoACL struct {
	engine.GeoACLDirective
	handler
}

// CaddyModule implements [caddy.Module].
func (*GeoACL) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "layer4.handlers.geo_acl", New: func() caddy.Module { return new(GeoACL) }}
}

// UnmarshalCaddyfile implements [caddyfile.Unmarshaler].
func (h *GeoACL) UnmarshalCaddyfile(d *caddyfile.Dispenser) (err error) {
	h.GeoACLDirective, err = guardfile.GeoACL(d)
	return err
}

// Provision implements [caddy.Provisioner].
func (h *GeoACL) Provision(ctx caddy.Context) error {
	return h.provision(ctx, h.GeoACLDirective, h.RefuseAs, h.Origin)
}

// RateLimit is a handler that limits connections, flows or datagrams, and how many are open.
type RateLimit struct {
	engine.RateLimitDirective
	handler
}

// CaddyModule implements [caddy.Module].
func (*RateLimit) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "layer4.handlers.rate_limit", New: func() caddy.Module { return new(RateLimit) }}
}

// UnmarshalCaddyfile implements [caddyfile.Unmarshaler].
func (h *RateLimit) UnmarshalCaddyfile(d *caddyfile.Dispenser) (err error) {
	h.RateLimitDirective, err = guardfile.RateLimit(d)
	return err
}

// Provision implements [caddy.Provisioner].
func (h *RateLimit) Provision(ctx caddy.Context) error {
	return h.provision(ctx, h.RateLimitDirective, h.RefuseAs, h.Origin)
}

// MatchIPACL matches the connections and flows that its ip_acls allow.
type MatchIPACL struct {
	engine.IPACLDirective
	matcher
}

// CaddyModule implements [caddy.Module].
func (*MatchIPACL) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "layer4.matchers.ip_acl", New: func() caddy.Module { return new(MatchIPACL) }}
}

// UnmarshalCaddyfile implements [caddyfile.Unmarshaler].
func (m *MatchIPACL) UnmarshalCaddyfile(d *caddyfile.Dispenser) (err error) {
	m.IPACLDirective, err = guardfile.IPACL(d)
	return err
}

// Provision implements [caddy.Provisioner].
func (m *MatchIPACL) Provision(ctx caddy.Context) error {
	return m.provision(ctx, m.IPACLDirective, m.Origin)
}

// MatchGeoACL matches the connections and flows that its geo_acls allow.
type MatchGeoACL struct {
	engine.GeoACLDirective
	matcher
}

// CaddyModule implements [caddy.Module].
func (*MatchGeoACL) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "layer4.matchers.geo_acl", New: func() caddy.Module { return new(MatchGeoACL) }}
}

// UnmarshalCaddyfile implements [caddyfile.Unmarshaler].
func (m *MatchGeoACL) UnmarshalCaddyfile(d *caddyfile.Dispenser) (err error) {
	m.GeoACLDirective, err = guardfile.GeoACL(d)
	return err
}

// Provision implements [caddy.Provisioner].
func (m *MatchGeoACL) Provision(ctx caddy.Context) error {
	return m.provision(ctx, m.GeoACLDirective, m.Origin)
}

// MatchRateLimit matches the connections and flows that its limiters admit. It
// charges them once, however often it is evaluated.
type MatchRateLimit struct {
	engine.RateLimitDirective
	matcher
}

// CaddyModule implements [caddy.Module].
func (*MatchRateLimit) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "layer4.matchers.rate_limit", New: func() caddy.Module { return new(MatchRateLimit) }}
}

// UnmarshalCaddyfile implements [caddyfile.Unmarshaler].
func (m *MatchRateLimit) UnmarshalCaddyfile(d *caddyfile.Dispenser) (err error) {
	m.RateLimitDirective, err = guardfile.RateLimit(d)
	return err
}

// Provision implements [caddy.Provisioner].
func (m *MatchRateLimit) Provision(ctx caddy.Context) error {
	return m.provision(ctx, m.RateLimitDirective, m.Origin)
}

type module interface {
	caddy.Provisioner
	caddyfile.Unmarshaler
}

var (
	_ = []interface {
		module
		layer4.NextHandler
	}{(*IPACL)(nil), (*GeoACL)(nil), (*RateLimit)(nil)}
	_ = []interface {
		module
		layer4.ConnMatcher
	}{(*MatchIPACL)(nil), (*MatchGeoACL)(nil), (*MatchRateLimit)(nil)}
)
