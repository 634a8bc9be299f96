package caddyfile

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/caddyguard/caddy-guard/engine"
)

// Route is one of those that a shorthand stands for: limiters, and the requests that they judge.
type Route struct {
	// Paths is empty for every path.
	Paths, ExceptPaths, ExceptMethods []string
	// Limiters are separate directives, so a request that one refuses spends nothing at the next.
	Limiters []engine.RateLimitDirective
}

// Site is where a shorthand is written.
type Site struct {
	// Address is the first of its site block, and OtherAddresses are the rest, with spaces between.
	Address, OtherAddresses string
	// Matcher is the named matcher that was removed from the line, if any.
	Matcher string
	// Claim returns a name that no other shorthand of this kind has: the one given, or that with a number.
	Claim func(name string) string
}

// shorthand has what the limiters of one shorthand share.
type shorthand struct {
	common engine.Common
	// name follows the role in each limiter's name, as in trap@example.com.
	name, store string
	// ban holds only the options of a ban.
	ban engine.RateLimit
}

func (s *shorthand) options() options {
	common := commonOptions(&s.common)
	return options{
		"mode": common["mode"], "exempt": common["exempt"],
		"name":  word(&s.name, "<name>"),
		"store": word(&s.store, "<name>"),
		"ban":   {read: func(l *line) error { return readBan(l, &s.ban) }},
	}
}

var notInName = regexp.MustCompile(`^\w+://|[^\w.:/@*-]`)

// place completes the shared options. part tells apart the shorthands of one site.
func (s *shorthand) place(l *line, at Site, part string) error {
	const longestName = 160
	s.common.Origin = l.origin()
	s.common.Origin.Site, s.common.Origin.OtherSites = at.Address, at.OtherAddresses
	s.common.Origin.Shorthand = l.keyword
	derived := notInName.ReplaceAllString(at.Address+part, "")
	name := at.Claim(cmp.Or(s.name, derived[:min(len(derived), longestName)], "site"))
	if s.name != "" && name != s.name {
		return l.fail(fmt.Errorf("%s: another one is named %q: rename one of them", l.keyword, s.name))
	}
	s.name = name
	return nil
}

// limiter counts by the client's address, unless c has a key.
func (s *shorthand) limiter(role string, c engine.RateLimit) engine.RateLimitDirective {
	if c.Keys == nil {
		c.Keys = engine.KeyList{"client_ip"}
	}
	// A trap counts nothing, so it needs no store.
	if c.Common = s.common; c.Rate.Events > 0 {
		c.Store = s.store
	}
	return engine.RateLimitDirective{Attachment: engine.Attachment{Name: role + "@" + s.name}, RateLimit: c}
}

// banning gives a limiter the shorthand's ban, which is the usual one unless the block has its own.
func (s *shorthand) banning(c engine.RateLimit, usual ...engine.Duration) engine.RateLimit {
	c.Ban, c.LaterBans, c.BanEverywhere = s.ban.Ban, s.ban.LaterBans, s.ban.BanEverywhere
	if c.Ban == 0 {
		c.Ban, c.LaterBans = usual[0], usual[1:]
	}
	return c
}

func checkRoutes(l *line, routes []Route) error {
	for _, route := range routes {
		for _, limiter := range route.Limiters {
			if err := engine.CheckDirective(limiter); err != nil {
				return l.blame(l.keyword, err)
			}
		}
	}
	return nil
}

// positiveRate replaces a default.
func positiveRate(target *engine.Rate) option {
	return single("<n>/<window>", func(arg string) (err error) {
		if *target, err = engine.ParseRate(arg); err == nil && target.Events == 0 {
			return fmt.Errorf("%s would refuse the first request: write a number above zero", arg)
		}
		return err
	})
}

func checkPatterns(l *line, patterns []string) error {
	for _, pattern := range patterns {
		if err := (engine.PathRule{Path: pattern, Policies: engine.List{"none"}}).Check(); err != nil {
			return l.fail(fmt.Errorf("%s: %s", l.keyword, strings.TrimPrefix(err.Error(), "path: ")))
		}
	}
	return nil
}
