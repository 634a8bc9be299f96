package caddymodule

import (
	"github.com/caddyserver/caddy/v2"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/describe"
	"github.com/caddyguard/caddy-guard/engine"
)

// SetPlaceholders sets the {guard.*} placeholders that a layer4 decision calls for,
// which for an allowed event is none unless its geo_acl has `placeholders`.
func SetPlaceholders(repl *caddy.Replacer, d *engine.Decision) { describe.OfConnection(repl, d) }
