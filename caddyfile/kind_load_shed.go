package caddyfile

import (
	"fmt"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyguard/caddy-guard/engine"
)

var loadShedKind = kindOf(engine.KindLoadShed, func(c *engine.Config) *map[string]engine.LoadShed { return &c.LoadSheds },
	func(p *engine.LoadShed) *engine.Origin { return &p.Origin }, loadShedOptions, readLoadShed)

// LoadShed parses a directive whose matcher token has been removed:
//
//	load_shed <name>... [{ path <pattern> <name>...|none }]
//	load_shed [{ <options and paths> }]
func LoadShed(d *caddyfile.Dispenser) (engine.LoadShedDirective, error) {
	return parse(d, loadShedDirective)
}

func loadShedDirective(l *line) (d engine.LoadShedDirective, err error) {
	d.Origin = l.origin()
	if len(l.args) > 0 && !looksLikeLimit(l.args[0]) {
		return d, readNames(l, &d.Attachment, options{}, nil)
	}
	return d, readLoadShed(l, l.args, &d.LoadShed, attachmentOptions(&d.Attachment))
}

func looksLikeLimit(arg string) bool {
	return strings.Trim(arg, "0123456789") == "" || engine.LooksLikeRate(arg)
}

func loadShedOptions(c *engine.LoadShed) options {
	return commonOptions(&c.Common).with(options{
		"key":    {read: list(&c.Key, "<attribute>...").read},
		"wait":   duration(&c.Wait),
		"action": word(&c.Action, "reject|challenge"),
	})
}

func readLoadShed(l *line, shortForm []string, c *engine.LoadShed, extra options) error {
	if len(shortForm) > 0 {
		return l.fail(fmt.Errorf("load_shed: unexpected %q: it finds the upstream's capacity by itself, so remove that, and put any options in a block", shortForm[0]))
	}
	return loadShedOptions(c).with(extra).read(l.keyword, l.block)
}
