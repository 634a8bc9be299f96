package caddymodule

import (
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/internal/urlpath"
)

// mayHaveSignedIn is false for an answer that a guesser can get without the password, whatever
// clear_status and trust_status say. A policy applies to every spelling of its path, and
// the application may take most of them for another page, or redirect them to the right one.
func mayHaveSignedIn(r *http.Request, status int, header http.Header) bool {
	sent := host.SentURL(r)
	if !urlpath.IsPlain(sent) {
		return false
	}
	location := header.Get("Location")
	if status/100 != 3 || location == "" {
		return true
	}
	target, err := sent.Parse(location)
	// The upstream may know only the rewritten path.
	return err == nil && !leadsBack(sent, target) && !leadsBack(r.URL, target)
}

// leadsBack reports whether a redirect's target is the page that was asked for, in any spelling or format.
func leadsBack(asked, target *url.URL) bool {
	// Where one path serves every page, as DokuWiki's /doku.php does, a good login leads back to it too.
	if asked.Path == target.Path && (asked.Path == "/" || strings.HasSuffix(asked.Path, ".php")) {
		return false
	}
	from, to := routeOf(asked), routeOf(target)
	to = strings.TrimSuffix(to, path.Ext(to))
	return from == to || strings.HasPrefix(from, to+".")
}

// routeOf leaves out of a path what routers ignore.
func routeOf(u *url.URL) string {
	folded := strings.TrimSuffix(urlpath.Fold(u.Path), "/")
	if route, found := strings.CutPrefix(folded, "/index.php/"); found {
		return "/" + route
	}
	return folded
}
