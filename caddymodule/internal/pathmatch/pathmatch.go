// Package pathmatch matches the paths that are written on policies. The patterns are
// Caddy's, but they meet every reading that an upstream could give a request's path. A
// policy applies if any reading matches, and a request is exempt only if all do.
package pathmatch

import (
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/internal/urlpath"
)

// Patterns is a list of patterns of Caddy's path matcher.
type Patterns []pattern

// With returns the list with more patterns at its end.
func (ps Patterns) With(texts ...string) Patterns {
	for _, text := range texts {
		ps = append(ps, parse(text))
	}
	return ps
}

// MayMatch reports whether any upstream could take the request for a path that matches.
func (ps Patterns) MayMatch(r *http.Request) bool {
	if urlpath.IsPlain(r.URL) {
		return ps.mayMatch(r, r.URL.Path)
	}
	readings := Readings(r)
	return readings == nil || slices.ContainsFunc(readings, func(reading string) bool { return ps.mayMatch(r, reading) })
}

func (ps Patterns) mayMatch(r *http.Request, reading string) bool {
	var buffer [urlpath.MostAliases]urlpath.Alias
	return ps.first(r, reading) < len(ps) ||
		slices.ContainsFunc(urlpath.AppendAliases(buffer[:0], reading), func(alias urlpath.Alias) bool { return ps.firstForAlias(r, alias) < len(ps) })
}

// MustMatch reports whether every upstream takes the request for a path that matches.
func (ps Patterns) MustMatch(r *http.Request) bool {
	if urlpath.IsPlain(r.URL) {
		return ps.first(r, r.URL.Path) < len(ps)
	}
	readings := Readings(r)
	return readings != nil && !slices.ContainsFunc(readings, func(reading string) bool { return ps.first(r, reading) == len(ps) })
}

// AppendChoices is for a list in which the first match wins. It appends the index of each
// pattern that wins for some upstream, and len(ps) if for some upstream none matches.
func (ps Patterns) AppendChoices(choices []int, r *http.Request) []int {
	if urlpath.IsPlain(r.URL) {
		return ps.appendChoices(choices, r, r.URL.Path)
	}
	readings := Readings(r)
	if readings == nil {
		for i := range len(ps) + 1 {
			choices = append(choices, i)
		}
	}
	for _, reading := range readings {
		choices = ps.appendChoices(choices, r, reading)
	}
	slices.Sort(choices)
	return slices.Compact(choices)
}

func (ps Patterns) appendChoices(choices []int, r *http.Request, reading string) []int {
	own := ps.first(r, reading)
	// An alias can only add a more specific pattern, and none is more specific than the path itself.
	if own > 0 && (own == len(ps) || ps[own].form != exact) {
		var buffer [urlpath.MostAliases]urlpath.Alias
		for _, alias := range urlpath.AppendAliases(buffer[:0], reading) {
			if i := ps[:own].firstForAlias(r, alias); i < own {
				choices = append(choices, i)
			}
		}
	}
	return append(choices, own)
}

// first returns len(ps) if no pattern matches.
func (ps Patterns) first(r *http.Request, reading string) int {
	initial := initialOf(reading)
	for i := range ps {
		if p := &ps[i]; !p.rulesOut(initial) && p.matches(r, reading) {
			return i
		}
	}
	return len(ps)
}

func (ps Patterns) firstForAlias(r *http.Request, alias urlpath.Alias) int {
	initial := initialOf(alias.Path)
	for i := range ps {
		if p := &ps[i]; !p.rulesOut(initial) && p.matchesAlias(r, alias) {
			return i
		}
	}
	return len(ps)
}

// readingsVar holds a request's *knownReadings.
const readingsVar = "guard_path_readings"

type knownReadings struct {
	path, rawPath string
	readings      []string
}

// Readings is [urlpath.Readings], worked out once for all of a request's policies
// unless a rewrite comes between them.
func Readings(r *http.Request) []string {
	known, _ := caddyhttp.GetVar(r.Context(), readingsVar).(*knownReadings)
	if known == nil || known.path != r.URL.Path || known.rawPath != r.URL.RawPath {
		known = &knownReadings{r.URL.Path, r.URL.RawPath, urlpath.Readings(r.URL)}
		caddyhttp.SetVar(r.Context(), readingsVar, known)
	}
	return known.readings
}
