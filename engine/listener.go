package engine

import (
	"errors"
	"fmt"

	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// Listener attaches policies to a whole HTTP server. They judge in the order
// ip_acl, geo_acl, bot_acl, rate_limit, before any route.
type Listener struct {
	IPACL     []IPACLDirective     `json:"ip_acl,omitempty"`
	GeoACL    []GeoACLDirective    `json:"geo_acl,omitempty"`
	BotACL    []BotACLDirective    `json:"bot_acl,omitempty"`
	RateLimit []RateLimitDirective `json:"rate_limit,omitempty"`
	// Paths whose requests skip all of the above; each has the policies "none".
	// What judges a connection comes before any path and still applies.
	Paths []PathRule `json:"paths,omitempty"`
	// Reset the connections of banned peers as they are accepted.
	DropBanned bool `json:"drop_banned,omitempty"`
}

// Directives returns the directives in the order in which they judge.
func (c Listener) Directives() []Directive {
	var all []Directive
	for _, d := range c.IPACL {
		all = append(all, d)
	}
	for _, d := range c.GeoACL {
		all = append(all, d)
	}
	for _, d := range c.BotACL {
		all = append(all, d)
	}
	for _, d := range c.RateLimit {
		all = append(all, d)
	}
	return all
}

// Check finds the mistakes outside the directives.
func (c Listener) Check() error {
	if len(c.Directives()) == 0 && !c.DropBanned {
		return errors.New("it applies no policy: add ip_acl, geo_acl, bot_acl, rate_limit or drop_banned to it, or remove it")
	}
	for _, rule := range c.Paths {
		if err := rule.Check(); err != nil {
			return err
		}
		if !rule.IsNone() {
			return setting.BadValue("path", rule.Path, fmt.Errorf(
				"here it can only exempt, as `path %s none`: to replace policies, put it in the block of their directive", rule.Path))
		}
	}
	return nil
}
