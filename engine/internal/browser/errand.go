package browser

import (
	"net/http"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
)

// Errand is a kind of request that a challenge lets by, since no pass can come with it.
type Errand uint8

// The errands.
const (
	NoErrand Errand = iota
	// Preflight is sent without cookies. Its answer needs no body.
	Preflight
	// SiteFile is one of the files at the root that browsers and crawlers fetch for themselves. It needs no query.
	SiteFile
	// WellKnown is a path under /.well-known/.
	WellKnown
	// PartOfPage belongs to a page that was served before passes were asked for.
	PartOfPage
)

var plainPath = &key.Attribute{Kind: key.AttributePlainPath}

// ErrandOf goes by the whole path as it was sent, since any client can claim to be fetching a
// manifest, and many servers answer /any/page/manifest.json with the page.
func ErrandOf(request key.Attributes) Errand {
	if method := read(request, key.Method); method != http.MethodGet && method != http.MethodHead {
		if IsPreflight(request) {
			return Preflight
		}
		return NoErrand
	}
	switch path := read(request, plainPath); path {
	case "/robots.txt", "/favicon.ico", "/manifest.json", "/manifest.webmanifest", "/site.webmanifest", "/app.webmanifest":
		return SiteFile
	default:
		if name, found := strings.CutPrefix(path, "/.well-known/"); found && name != "" {
			return WellKnown
		}
	}
	return NoErrand
}

// IsPartOfOwnPage reports a read that one of the site's own pages has asked for.
func IsPartOfOwnPage(request key.Attributes) bool {
	if method := read(request, key.Method); method != http.MethodGet && method != http.MethodHead || IsNavigation(request) {
		return false
	}
	from := placeOf(request)
	// Over plain HTTP a page can hide where it is, but the browser still names its languages.
	return from == ownOrigin || from == ownSite || from == unknownPlace && read(request, acceptLanguage) != ""
}

// CallsAcrossOrigins reports a request that a preflight may have come before.
func CallsAcrossOrigins(request key.Attributes) bool {
	return read(request, origin) != "" && read(request, fetchSite) != "same-origin"
}
