package pathmatch

import (
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/tidwall/gjson"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/internal/urlpath"
)

// Widened stands in for one of Caddy's matchers, so that no spelling escapes a policy.
type Widened struct {
	// Written is the matcher that the config has.
	Written caddy.Module
	matches func(*http.Request) bool
}

// MatchWithError implements [caddyhttp.RequestMatcherWithError].
func (m *Widened) MatchWithError(r *http.Request) (bool, error) { return m.matches(r), nil }

// OnlyGuards reports whether a route, whose handlers have yet to load, does nothing
// but apply policies. More requests can then match it without taking another way.
// A Caddyfile's named matcher is Caddy's own, so a route that has one does not count.
func OnlyGuards(route *caddyhttp.Route) bool {
	for _, handler := range route.HandlersRaw {
		fields := gjson.GetManyBytes(handler, "handler", "origin.matcher")
		if !slices.Contains(engine.Kinds(), engine.Kind(fields[0].Str)) || strings.HasPrefix(fields[1].Str, "@") {
			return false
		}
	}
	return len(route.HandlersRaw) > 0 && route.Group == "" && !route.Terminal
}

// WidenPaths replaces the path and path_regexp matchers in loaded sets.
func WidenPaths(sets caddyhttp.MatcherSets) {
	replace(sets, false, func(written caddy.Module, negated bool) func(*http.Request) bool {
		switch m := written.(type) {
		case *caddyhttp.MatchPath:
			if negated {
				return Patterns{}.With(*m...).MustMatch
			}
			return Patterns{}.With(*m...).MayMatch
		case *caddyhttp.MatchPathRE:
			if negated {
				return pathRegexp{m}.mustMatch
			}
			return pathRegexp{m}.mayMatch
		}
		return nil
	})
}

// WidenHosts has the host matchers in loaded sets ignore a trailing dot. A negated one
// stays as it is, since Caddy's routes may send the dotted name to another upstream.
func WidenHosts(ctx caddy.Context, sets caddyhttp.MatcherSets) {
	replace(sets, false, func(written caddy.Module, negated bool) func(*http.Request) bool {
		hosts, ok := written.(*caddyhttp.MatchHost)
		if !ok || negated {
			return nil
		}
		var undotted caddyhttp.MatchHost
		for _, host := range *hosts {
			undotted = append(undotted, strings.ToLower(strings.TrimSuffix(host, ".")))
		}
		slices.Sort(undotted)
		undotted = slices.Compact(undotted)
		_ = undotted.Provision(ctx) // it has accepted these names, and none is repeated
		return func(r *http.Request) bool { return undotted.Match(WithoutHostDot(r)) }
	})
}

// WithoutHostDot returns the request, or a copy of it if its host ends in a dot.
func WithoutHostDot(r *http.Request) *http.Request {
	host, dotted := strings.CutSuffix(r.Host, ".")
	if strings.Contains(r.Host, ".:") {
		if name, port, err := net.SplitHostPort(r.Host); err == nil {
			host, dotted = net.JoinHostPort(strings.TrimSuffix(name, "."), port), true
		}
	}
	if dotted {
		r = r.WithContext(r.Context())
		r.Host = host
	}
	return r
}

// replace puts what widen returns, unless that is nil, in the place of each matcher.
func replace(sets caddyhttp.MatcherSets, negated bool, widen func(written caddy.Module, negated bool) func(*http.Request) bool) {
	for _, set := range sets {
		for i := range set {
			switch written := set[i].(type) {
			case *caddyhttp.MatchNot:
				replace(written.MatcherSets, !negated, widen)
			case caddy.Module:
				if matches := widen(written, negated); matches != nil {
					set[i] = &Widened{written, matches}
				}
			}
		}
	}
}

// pathRegexp asks Caddy's matcher first, so that the captures are those of Caddy's reading if it matches.
type pathRegexp struct{ written *caddyhttp.MatchPathRE }

func (m pathRegexp) matches(r *http.Request, reading string) bool {
	return m.written.MatchRegexp.Match(reading, host.Replacer(r))
}

func (m pathRegexp) mayMatch(r *http.Request) bool {
	if m.written.Match(r) {
		return true
	}
	readings := []string{r.URL.Path}
	if !urlpath.IsPlain(r.URL) {
		readings = Readings(r)
	}
	return readings == nil || slices.ContainsFunc(readings, func(reading string) bool {
		var buffer [urlpath.MostAliases]urlpath.Alias
		return m.matches(r, reading) ||
			slices.ContainsFunc(urlpath.AppendAliases(buffer[:0], reading), func(alias urlpath.Alias) bool { return m.matches(r, alias.String()) })
	})
}

func (m pathRegexp) mustMatch(r *http.Request) bool {
	if matches := m.written.Match(r); !matches || urlpath.IsPlain(r.URL) {
		return matches
	}
	readings := Readings(r)
	return readings != nil && !slices.ContainsFunc(readings, func(reading string) bool { return !m.matches(r, reading) })
}
