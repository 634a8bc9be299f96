package caddyfile

import (
	"fmt"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyguard/caddy-guard/engine"
)

var botACLKind = kindOf(engine.KindBotACL, func(c *engine.Config) *map[string]engine.BotACL { return &c.BotACLs },
	func(p *engine.BotACL) *engine.Origin { return &p.Origin }, botACLOptions, readBotACL)

var botVerbs = []string{"allow", "deny"}

// BotACL parses a directive or matcher whose matcher token has been removed:
//
//	bot_acl <name>... [{ path <pattern> <name>...|none }]
//	bot_acl [allow|deny <entry>...] [{ <options and paths> }]
func BotACL(d *caddyfile.Dispenser) (engine.BotACLDirective, error) { return parse(d, botACLDirective) }

func botACLDirective(l *line) (d engine.BotACLDirective, err error) {
	d.Origin = l.origin()
	if namesPolicies(l.args, botVerbs) {
		return d, readNames(l, &d.Attachment, options{}, botVerbs)
	}
	return d, readBotACL(l, l.args, &d.BotACL, attachmentOptions(&d.Attachment))
}

func botACLOptions(c *engine.BotACL) options {
	return commonOptions(&c.Common).with(options{
		"allow":   words(&c.Allow, "<category|crawler>..."),
		"deny":    words(&c.Deny, "<category|crawler|impostor>..."),
		"default": word(&c.Default, "allow|deny"),
		"action":  word(&c.Action, "reject|drop|count|challenge"),
	})
}

func readBotACL(l *line, shortForm []string, c *engine.BotACL, extra options) error {
	block, err := withShortForm(l, shortForm, botVerbs)
	if err != nil {
		return err
	}
	if err := botACLOptions(c).with(extra).read(l.keyword, block); err != nil {
		return err
	}
	// As in an ip_acl, a line that starts with deny refuses only what it lists.
	if c.Default == "" && len(c.Allow) > 0 && len(shortForm) > 0 && shortForm[0] == "deny" {
		c.Default = "allow"
	}
	return nil
}

// crawlersBlock reads:
//
//	crawlers {
//		catalog   <file or URL>
//		ranges    <crawler|category|all> <file or URL>...|off
//		resolvers <host:port>...|off
//	}
func crawlersBlock(c *engine.Crawlers) option {
	return option{opensBlock: true, read: func(l *line) error {
		switch {
		case len(l.args) > 0:
			return l.fail(fmt.Errorf("crawlers takes a block of options: move %q into it", l.args[0]))
		case c.Origin.Line != 0:
			return l.fail(fmt.Errorf("crawlers is already set at %s: merge the two blocks", c.Origin))
		}
		c.Origin = l.origin()
		if err := crawlersOptions(c).read(l.keyword, l.block); err != nil {
			return err
		}
		return l.blame(l.keyword, c.Check())
	}}
}

func crawlersOptions(c *engine.Crawlers) options {
	return options{
		"catalog":   word(&c.Catalog, "<file or URL>"),
		"resolvers": words(&c.Resolvers, "<host:port>...|off"),
		"ranges": many("<crawler|category|all> <file or URL>...|off", 2, func(l *line) error {
			if c.Ranges == nil {
				c.Ranges = map[string]engine.List{}
			}
			name := strings.ToLower(l.args[0])
			c.Ranges[name] = append(c.Ranges[name], l.args[1:]...)
			return nil
		}),
	}
}
