// Package caddyguard adds ip_acl, geo_acl, bot_acl, rate_limit and abuse_defense to
// Caddy, on HTTP and on layer4. Importing it registers every module.
package caddyguard

import (
	// Each import registers its modules with Caddy.
	_ "github.com/mholt/caddy-l4"

	_ "github.com/caddyguard/caddy-guard/caddymodule"
	_ "github.com/caddyguard/caddy-guard/caddymodule/admin"
	_ "github.com/caddyguard/caddy-guard/caddymodule/cli"
	_ "github.com/caddyguard/caddy-guard/l4module"
)
