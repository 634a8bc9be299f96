package caddyfile

import (
	"errors"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyguard/caddy-guard/engine"
)

const (
	hour = engine.Duration(time.Hour)
	day  = 24 * hour
)

// traps are what no site should serve. They are all at the root, since a forge or a
// file store rightly serves such names further down.
var traps = []string{
	"/.env", "/.env.*", "/.git/*", "/.svn/*", "/.hg/*", "/.aws/*", "/.ssh/*", "/.kube/config", "/.docker/config.json",
	"/.git-credentials", "/.htpasswd", "/.netrc", "/.bash_history", "/wp-config.php.*", "/wp-config.php~",
}

// probes are what scanners ask of every site and some sites have. Folders that a former
// application leaves dead links into, such as /wp-content, are not among them.
var probes = []string{
	"/wp-login.php", "/xmlrpc.php", "/wp-admin/*", "/wp-config.php", "*/wlwmanifest.xml", "/administrator/*",
	"/phpmyadmin*", "/pma/*", "/adminer.php", "/phpinfo.php", "/info.php", "*/eval-stdin.php", "/_ignition/*", "/_profiler/*", "/telescope/*",
	"/actuator/*", "/manager/html", "/solr/*", "/geoserver/*", "/server-status", "/owa/*", "/ecp/*", "/cgi-bin/luci*", "/boaform/*", "/HNAP1",
	"*/.env", "*/.git/config",
}

type scanners struct {
	shorthand
	probeRate, missingRate engine.Rate
	traps, probes, except  []string
}

// BanScanners expands a directive whose named matcher has been removed:
//
//	ban_scanners [{
//		missing <rate>
//		probes  <rate>
//		trap    <pattern>...
//		probe   <pattern>...
//		path    <pattern> none
//		ban, mode, exempt, store, name
//	}]
func BanScanners(d *caddyfile.Dispenser, at Site) ([]Route, error) {
	l, err := readDirective(d)
	if err != nil {
		return nil, err
	}
	if len(l.args) > 0 {
		return nil, l.fail(errors.New("ban_scanners guards the whole site and takes no arguments: put options in a block, such as `path /api/* none`"))
	}
	s := scanners{
		probeRate: engine.Rate{Events: 3, Window: 10 * time.Minute}, missingRate: engine.Rate{Events: 30, Window: time.Minute},
		traps: slices.Clone(traps), probes: slices.Clone(probes),
	}
	if err := s.options().read(l.keyword, l.block); err != nil {
		return nil, err
	}
	if err := s.place(l, at, at.Matcher); err != nil {
		return nil, err
	}
	s.ban.BanEverywhere = true
	route := func(role string, paths []string, c engine.RateLimit) Route {
		return Route{Paths: paths, ExceptPaths: s.except, Limiters: []engine.RateLimitDirective{s.limiter(role, s.banning(c, hour, day, 7*day))}}
	}
	// A 410 is a page that the site knows it once had, so it is no guess.
	missing := engine.List{"404"}
	routes := []Route{
		route("trap", s.traps, engine.RateLimit{Rate: engine.Rate{Window: time.Second}}),
		route("probe", s.probes, engine.RateLimit{Rate: s.probeRate, CountStatus: missing, Distinct: "path"}),
		route("scan", nil, engine.RateLimit{Rate: s.missingRate, CountStatus: missing, Distinct: "path"}),
	}
	return routes, checkRoutes(l, routes)
}

func (s *scanners) options() options {
	patterns := func(target *[]string) option {
		return many("<pattern>...", 1, func(l *line) error {
			*target = append(*target, l.args...)
			return checkPatterns(l, l.args)
		})
	}
	return s.shorthand.options().with(options{
		"missing": positiveRate(&s.missingRate),
		"probes":  positiveRate(&s.probeRate),
		"trap":    patterns(&s.traps),
		"probe":   patterns(&s.probes),
		"path": many("<pattern> none", 2, func(l *line) error {
			if len(l.args) > 2 || l.args[1] != "none" {
				return l.usage("<pattern> none")
			}
			s.except = append(s.except, l.args[0])
			return checkPatterns(l, l.args[:1])
		}),
	})
}
