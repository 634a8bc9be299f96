package caddymodule

import (
	"errors"
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/engine"
)

func init() {
	caddy.RegisterModule(new(AbuseDefense))
	caddy.RegisterModule(new(IPACL))
	caddy.RegisterModule(new(GeoACL))
	caddy.RegisterModule(new(RateLimit))
}

// IPACL is a handler that allows or denies requests by the client's address.
type IPACL struct {
	engine.IPACLDirective
	guard
}

// CaddyModule implements [caddy.Module].
func (*IPACL) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.ip_acl", New: func() caddy.Module { return new(IPACL) }}
}

// Provision implements [caddy.Provisioner].
func (h *IPACL) Provision(ctx caddy.Context) error {
	return h.provision(ctx, h.IPACLDirective, h.Origin)
}

// GeoACL is a handler that allows or denies requests by the client's location.
type GeoACL struct {
	engine.GeoACLDirective
	guard
}

// CaddyModule implements [caddy.Module].
func (*GeoACL) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.geo_acl", New: func() caddy.Module { return new(GeoACL) }}
}

// Provision implements [caddy.Provisioner].
func (h *GeoACL) Provision(ctx caddy.Context) error {
	return h.provision(ctx, h.GeoACLDirective, h.Origin)
}

// AbuseDefense is a handler that applies an app's deny checks and token bucket.
type AbuseDefense struct {
	engine.AbuseDefenseDirective
	guard
}

// CaddyModule implements [caddy.Module].
func (*AbuseDefense) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.abuse_defense", New: func() caddy.Module { return new(AbuseDefense) }}
}

// Provision implements [caddy.Provisioner].
func (h *AbuseDefense) Provision(ctx caddy.Context) error {
	return h.provision(ctx, h.AbuseDefenseDirective, h.Origin)
}

// RateLimit is a handler that limits the rate and concurrency of requests.
// It also takes the zones of mholt/caddy-ratelimit, whose module ID it shares.
type RateLimit struct {
	engine.RateLimitDirective
	Zones
	guard
}

// CaddyModule implements [caddy.Module].
func (*RateLimit) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.rate_limit", New: func() caddy.Module { return new(RateLimit) }}
}

// Provision implements [caddy.Provisioner].
func (h *RateLimit) Provision(ctx caddy.Context) error {
	if !h.written() {
		return h.provision(ctx, h.RateLimitDirective, h.Origin)
	}
	if !h.IsEmpty() {
		return errors.New(`"rate_limits" and its siblings cannot be mixed with policies or their options: use two handlers`)
	}
	return h.provisionZones(ctx, h.Origin)
}

// ServeHTTP implements [caddyhttp.MiddlewareHandler].
func (h *RateLimit) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	if h.zoneGate != nil {
		return h.serveZones(w, r, next)
	}
	return h.guard.ServeHTTP(w, r, next)
}

type handler interface {
	caddy.Provisioner
	caddyhttp.MiddlewareHandler
}

var _ = []handler{(*IPACL)(nil), (*GeoACL)(nil), (*RateLimit)(nil), (*AbuseDefense)(nil)}
