// Package browser reads from a request's headers what a browser, rather than its
// user, may have done. A page can make its visitors' browsers send requests to any
// site, and those must not get the visitors banned.
//
// Every sign can be forged. So a sign may change how an offender is turned away,
// but never whether it is.
package browser

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
)

// Signs say how a request may have come about. The zero value is a request that
// its sender meant: a program's, or a post from one of the site's own pages.
type Signs uint8

const (
	// Induced means that a page or a link could have made a browser send the request.
	// The other signs never come without it.
	Induced Signs = 1 << iota
	// Foreign means that another site's page sent it, without the site's consent.
	// Following a link from there is the visitor's own doing, and is not foreign.
	Foreign
	// Subresource means that it reads a part of a page, and not a page to show.
	Subresource
	// Planted means that a stranger could have sent any number of them: from their own
	// page, or by markup in a comment on the site.
	Planted
	// Consented means that another origin sent it after the site had agreed in a preflight.
	Consented
)

// Has reports whether a sign is among s.
func (s Signs) Has(sign Signs) bool { return s&sign != 0 }

// Recorded is a request of which the signs were kept, and the headers were not.
type Recorded interface{ RecordedSigns() Signs }

// place is where the page behind a request was.
type place uint8

const (
	unknownPlace place = iota
	ownOrigin
	// ownSite is a sibling host, whose pages may be less trusted than the site's own.
	ownSite
	otherSite
)

// SignsOf reads a request. An event that is no HTTP request has no signs.
func SignsOf(request key.Attributes) Signs {
	if recorded, ok := request.(Recorded); ok {
		return recorded.RecordedSigns()
	}
	method := read(request, key.Method)
	if method == "" || !looksLikeBrowser(request) {
		return 0
	}
	reads := method == http.MethodGet || method == http.MethodHead
	from := placeOf(request)
	// A browser says where every post comes from. Markup cannot post, except for a link's ping.
	if !reads && (from == unknownPlace || from == ownOrigin && read(request, pingTo) == "") {
		return 0
	}
	signs, destination := Induced, read(request, fetchDest)
	if reads && isSubresource(request, destination) {
		signs |= Subresource
	}
	hasCredentials := read(request, authorization) != ""
	switch {
	case IsNavigation(request) && destination == "document":
	case IsPreflight(request):
	case from != ownOrigin && from != unknownPlace && wasPreflighted(request, method):
		signs |= Consented
	case from == otherSite:
		signs |= Foreign | Planted
	case hasCredentials:
	case from == unknownPlace && !IsNavigation(request) && read(request, acceptLanguage) != "":
		// Over plain HTTP a page can hide where it is, but the browser still names its languages.
		signs |= Foreign | Planted
	case signs.Has(Subresource) && destination != "empty":
		signs |= Planted
	}
	return signs
}

// engineTokens are in the User-Agents of browsers, and of the system's players and
// downloaders that a page can hand a URL to. Apps that merely start with "Mozilla/" have none.
var engineTokens = []string{"WebKit", "Gecko", "Trident/", "Presto/", "Safari/", "AppleCoreMedia/", "stagefright/", "AndroidDownloadManager/"}

func looksLikeBrowser(request key.Attributes) bool {
	if slices.ContainsFunc(browserHeaders, func(header *key.Attribute) bool { return read(request, header) != "" }) {
		return true
	}
	// Node's fetch sends the mode cors, and no other Sec-Fetch field.
	if mode := read(request, fetchMode); mode != "" && mode != "cors" {
		return true
	}
	agent, accept := read(request, key.UserAgent), read(request, Accept)
	return slices.ContainsFunc(engineTokens, func(token string) bool { return strings.Contains(agent, token) }) ||
		strings.HasPrefix(accept, "image/") || acceptsPage(accept)
}

// placeOf goes by Origin and Referer over plain HTTP, where browsers send no Sec-Fetch fields.
func placeOf(request key.Attributes) place {
	switch read(request, fetchSite) {
	case "":
	case "same-origin", "none":
		return ownOrigin
	case "same-site":
		return ownSite
	default:
		return otherSite
	}
	page := read(request, origin)
	if page == "" {
		page = read(request, referer)
	}
	if page == "" {
		return unknownPlace
	}
	address, err := url.Parse(page)
	if err == nil && strings.EqualFold(address.Hostname(), read(request, key.Host)) {
		return ownOrigin
	}
	return otherSite
}

func isSubresource(request key.Attributes, destination string) bool {
	if destination != "" {
		return destination != "document"
	}
	accept := read(request, Accept)
	return strings.HasPrefix(accept, "image/") || strings.HasPrefix(accept, "text/css")
}

// wasPreflighted reports a request that a browser sends across sites only once the
// site has agreed to it, as an app's calls to its API on another domain are.
func wasPreflighted(request key.Attributes, method string) bool {
	if read(request, fetchMode) != "cors" {
		return false
	}
	credentials := read(request, authorization)
	return !slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodPost}, method) ||
		strings.HasPrefix(read(request, contentType), "application/json") ||
		credentials != "" && !strings.HasPrefix(credentials, "Basic ")
}
