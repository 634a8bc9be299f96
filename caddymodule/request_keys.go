package caddymodule

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/pathmatch"
	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/internal/urlpath"
)

// A limiter must count by the value that the upstream will use. So the readers here
// refuse what no honest client repeats, and give every value of what one may repeat.

// listHeaders are one value however many lines they take, and proxies do add lines.
var listHeaders = []string{"Accept", "Accept-Encoding", "Accept-Language", "Cookie", "Forwarded", "Via", "X-Forwarded-For"}

func countedHeader(a *engine.Attribute, lines []string) (string, error) {
	switch {
	case len(lines) == 0:
		return "", nil
	case len(lines) > 1 && slices.Contains(listHeaders, a.Name):
		return strings.Join(lines, ","), nil
	case slices.ContainsFunc(lines[1:], func(line string) bool { return a.Normalize(line) != a.Normalize(lines[0]) }):
		return "", engine.ErrRepeatedField
	}
	return lines[0], nil
}

// countedValues collects the values of one attribute, without allocating for the first.
type countedValues struct {
	attribute *engine.Attribute
	first     string
	others    []string
}

func (v *countedValues) add(value string) {
	value = v.attribute.Normalize(value)
	switch {
	case value == "", value == v.first, len(v.others) == engine.MostKeys, slices.Contains(v.others, value):
	case v.first == "":
		v.first = value
	default:
		v.others = append(v.others, value)
	}
}

func (v *countedValues) result() (string, error) {
	switch len(v.others) {
	case 0:
		return v.first, nil
	case engine.MostKeys:
		return "", engine.ErrRepeatedField
	}
	return v.first, append(engine.Several{v.first}, v.others...)
}

// countedCookie takes the name in any case, as ASP.NET and Caddy's placeholder do.
func countedCookie(a *engine.Attribute, headers []string) (string, error) {
	values := countedValues{attribute: a}
	for name, value := range cookies(headers) {
		if strings.EqualFold(name, a.Name) {
			values.add(value)
		}
	}
	return values.result()
}

func countedPath(a *engine.Attribute, r *http.Request) (string, error) {
	if urlpath.IsPlain(r.URL) {
		return r.URL.Path, nil
	}
	return ofFoldedPaths(a, r.URL, pathmatch.Readings(r), func(path string) string { return path })
}

// ofFoldedPaths gives the values for the readings of a path, which nearly always fold into one.
func ofFoldedPaths(a *engine.Attribute, u *url.URL, readings []string, valueFor func(path string) string) (string, error) {
	if readings == nil {
		return "", engine.ErrRepeatedField
	}
	var folded []string
	values := countedValues{attribute: a}
	for _, reading := range slices.Concat([]string{caddyhttp.CleanPath("/"+u.Path, true)}, readings) {
		if path := urlpath.Fold(reading); !slices.Contains(folded, path) {
			folded = append(folded, path)
			values.add(valueFor(path))
		}
	}
	return values.result()
}

// countedPlaceholder has Caddy work out a part of the host or path from their folded forms.
func countedPlaceholder(a *engine.Attribute, r *http.Request) (string, error) {
	value, known := host.Replacer(r).GetString(a.Name)
	switch {
	case !known:
		return "", engine.ErrUnknownPlaceholder
	case strings.HasPrefix(a.Name, "http.request.host.labels."):
		if undotted := pathmatch.WithoutHostDot(r); undotted != r {
			return placeholderFor(a.Name, undotted.Host, *r.URL), nil
		}
	case urlpath.IsPlaceholder(a.Name):
		u := r.URL
		if strings.HasPrefix(a.Name, "http.request.orig_uri") {
			original, _ := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request)
			u = cmp.Or(original.URL, u)
		}
		if !urlpath.IsPlain(u) || u.RawPath != "" || u.Host != "" || strings.HasSuffix(a.Name, "_escaped") {
			return ofFoldedPaths(a, u, urlpath.Readings(u), func(path string) string {
				return placeholderFor(a.Name, r.Host, url.URL{Path: path, RawQuery: u.RawQuery})
			})
		}
	}
	return value, nil
}

// placeholderFor is a placeholder's value for a request with this host and URL.
func placeholderFor(name, host string, u url.URL) string {
	repl := caddy.NewEmptyReplacer()
	r := (&http.Request{Host: host, URL: &u, RequestURI: u.RequestURI()}).WithContext(context.Background())
	caddyhttp.PrepareRequest(r, repl, nil, new(caddyhttp.Server))
	value, _ := repl.GetString(name)
	return value
}
