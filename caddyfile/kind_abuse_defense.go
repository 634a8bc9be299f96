package caddyfile

import (
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyguard/caddy-guard/engine"
)

var abuseDefenseKind = kindOf(engine.KindAbuseDefense, func(c *engine.Config) *map[string]engine.AbuseDefense { return &c.AbuseDefenses },
	func(p *engine.AbuseDefense) *engine.Origin { return &p.Origin }, abuseDefenseOptions, readAbuseDefense)

// AbuseDefense parses a directive whose matcher token has been removed:
//
//	abuse_defense <name> [{ path <pattern> <name>|none }]
//	abuse_defense [{ <options and paths> }]
func AbuseDefense(d *caddyfile.Dispenser) (engine.AbuseDefenseDirective, error) {
	return parse(d, abuseDefenseDirective)
}

func abuseDefenseDirective(l *line) (d engine.AbuseDefenseDirective, err error) {
	d.Origin = l.origin()
	if len(l.args) > 0 && !engine.LooksLikeRate(l.args[0]) {
		return d, readNames(l, &d.Attachment, options{}, nil)
	}
	return d, readAbuseDefense(l, l.args, &d.AbuseDefense, attachmentOptions(&d.Attachment))
}

func abuseDefenseOptions(c *engine.AbuseDefense) options {
	return commonOptions(&c.Common).with(options{
		"rate":               rate(&c.Rate),
		"burst":              number(&c.Burst),
		"deny_cidr":          addresses(&c.DenyCIDR, "<cidr>..."),
		"deny_user_agent":    list(&c.DenyUserAgent, "<substring>..."),
		"require_user_agent": flag(&c.RequireUserAgent),
		"honeypot":           word(&c.Honeypot, "<field>"),
		"action":             word(&c.Action, "reject|challenge"),
		"max_keys":           number(&c.MaxKeys),
		"store":              word(&c.Store, "<name>"),
	})
}

func readAbuseDefense(l *line, shortForm []string, c *engine.AbuseDefense, extra options) error {
	c.Origin.OneLine = len(l.block) == 0
	if err := readShortRate(l, shortForm, &c.Rate); err != nil {
		return err
	}
	return abuseDefenseOptions(c).with(extra).read(l.keyword, l.block)
}
