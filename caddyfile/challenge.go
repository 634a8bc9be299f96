package caddyfile

import (
	"fmt"

	"github.com/caddyguard/caddy-guard/engine"
)

func challengeOptions(c *engine.Challenge) options {
	return options{
		"difficulty":     number(&c.Difficulty),
		"lifetime":       duration(&c.Lifetime),
		"domain":         words(&c.Domain, "<name>..."),
		"without_script": duration(&c.WithoutScript),
		"rate":           rate(&c.Rate),
		"secret":         word(&c.Secret, "<text>"),
		"template":       word(&c.Template, "<file>"),
	}
}

// challengeBlock reads `challenge { <options> }`, of which a config has one.
func challengeBlock(c *engine.Challenge) option {
	return option{opensBlock: true, read: func(l *line) error {
		if len(l.args) > 0 {
			return l.usage("{ <options> }")
		}
		if c.Origin.Line != 0 {
			return l.fail(fmt.Errorf("challenge is already set at %s: keep one of them", c.Origin))
		}
		c.Origin = l.origin()
		if err := challengeOptions(c).read(l.keyword, l.block); err != nil {
			return err
		}
		return l.blame(l.keyword, c.Check())
	}}
}
