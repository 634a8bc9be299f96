package caddyfile

import (
	"fmt"
	"slices"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyguard/caddy-guard/engine"
)

// Global adds the definitions of a guard global option to config:
//
//	guard {
//		ip_acl        <name> [<short form>] [{ <options> }]
//		geo_acl       <name> [<short form>] [{ <options> }]
//		bot_acl       <name> [<short form>] [{ <options> }]
//		rate_limit    <name> [<rate>]       [{ <options> }]
//		abuse_defense <name>                [{ <options> }]
//		load_shed     <name>                [{ <options> }]
//		geo_locator   <name> mmdb <path>|geofeed|header [{ <options> }]
//		store         <name> redis <url>    [{ <options> }]
//		notify        <url>
//		never_ban     <entry or ip_acl name>...
//		pace_refusals off
//		crawlers                             { <options> }
//		crowdsec      <url> <key>
//		nftables
//		challenge                            { <options> }
//	}
func Global(d *caddyfile.Dispenser, config *engine.Config) error {
	l, err := readDirective(d)
	if err != nil {
		return err
	}
	if len(l.args) > 0 {
		return l.usage("")
	}
	return globalOptions(config).read(l.keyword, l.block)
}

func globalOptions(c *engine.Config) options {
	table := options{
		"recent_requests": single("<size>|off", func(arg string) (err error) {
			c.RecentRequests, err = engine.ParseSize(arg)
			return err
		}),
		"pace_refusals": {read: func(l *line) error {
			if c.PaceRefusals = new(slices.Equal(l.args, []string{"on"})); !*c.PaceRefusals && !slices.Equal(l.args, []string{"off"}) {
				return l.usage("on|off")
			}
			return nil
		}},
		"notify": list(&c.Notify, "<url>"),
		"never_ban": many("<address|cidr|range|private|ip_acl name>...", 1, func(l *line) error {
			c.NeverBan = append(c.NeverBan, joinRanges(l.args)...)
			if err := engine.CheckNeverBan(c.NeverBan); err != nil {
				return l.fail(err)
			}
			return nil
		}),
		"crawlers": crawlersBlock(&c.Crawlers),
		"crowdsec": {read: func(l *line) error {
			if len(l.args) != 2 {
				return l.usage("<url> <key>")
			}
			c.CrowdSec = &engine.CrowdSec{URL: l.args[0], Key: l.args[1], Origin: l.origin()}
			return l.blame(l.keyword, c.CrowdSec.Check())
		}},
		"nftables":  flag(&c.NFTables),
		"challenge": challengeBlock(&c.Challenge),
		"geo_locator": definition(&c.GeoLocators, func(name string) (engine.Origin, bool) {
			other, ok := c.GeoLocators[name]
			return other.Origin, ok
		}, readLocator),
		"store": definition(&c.Stores, func(name string) (engine.Origin, bool) {
			other, ok := c.Stores[name]
			return other.Origin, ok
		}, readStore),
	}
	for _, kind := range kinds {
		table[kind.keyword] = kind.define(c)
	}
	return table
}

// definition is an option of the form `<keyword> <name> ...` that adds to a map.
func definition[C interface{ Check() error }](
	defined *map[string]C, taken func(name string) (engine.Origin, bool), read func(*line, []string, *C) error,
) option {
	define := many("<name> ...", 1, func(l *line) error {
		name := l.args[0]
		if err := engine.CheckName(name); err != nil {
			return l.blame(l.keyword, err)
		}
		if origin, ok := taken(name); ok {
			return l.blame(l.keyword, fmt.Errorf("the name %q is already defined at %s: rename one of them", name, origin))
		}
		var config C
		if err := read(l, l.args[1:], &config); err != nil {
			return err
		}
		if *defined == nil {
			*defined = map[string]C{}
		}
		(*defined)[name] = config
		return l.blame(fmt.Sprintf("%s %q", l.keyword, name), config.Check())
	})
	define.opensBlock = true
	return define
}
