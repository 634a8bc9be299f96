package caddyfile

import (
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyguard/caddy-guard/engine"
)

// Listener parses the guard listener wrapper:
//
//	guard {
//		ip_acl|geo_acl|bot_acl|rate_limit ...
//		path <pattern> none
//		drop_banned
//	}
func Listener(d *caddyfile.Dispenser) (config engine.Listener, err error) {
	l, err := readDirective(d)
	if err != nil {
		return config, err
	}
	if len(l.args) > 0 {
		return config, l.usage("")
	}
	if err := (options{
		"ip_acl":      directives(&config.IPACL, ipACLDirective),
		"geo_acl":     directives(&config.GeoACL, geoACLDirective),
		"bot_acl":     directives(&config.BotACL, botACLDirective),
		"rate_limit":  directives(&config.RateLimit, rateLimitDirective),
		"path":        pathOption(&config.Paths),
		"drop_banned": flag(&config.DropBanned),
	}).read("the guard listener wrapper", l.block); err != nil {
		return config, err
	}
	return config, l.blame("the guard listener wrapper", config.Check())
}

func directives[D engine.Directive](target *[]D, read func(*line) (D, error)) option {
	return option{repeats: true, opensBlock: true, read: func(l *line) error {
		directive, err := checked(l, read)
		*target = append(*target, directive)
		return err
	}}
}
