package browser

import (
	"net/http"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
)

func header(name string) *key.Attribute { return &key.Attribute{Kind: key.AttributeHeader, Name: name} }

// Accept is the header without which a navigation cannot be told from other requests.
var Accept = header("Accept")

var (
	acceptLanguage = header("Accept-Language")
	authorization  = header("Authorization")
	contentLength  = header("Content-Length")
	contentType    = header("Content-Type")
	fetchDest      = header("Sec-Fetch-Dest")
	fetchMode      = header("Sec-Fetch-Mode")
	fetchSite      = header("Sec-Fetch-Site")
	origin         = header("Origin")
	pingTo         = header("Ping-To")
	referer        = header("Referer")
	requestMethod  = header("Access-Control-Request-Method")
	requestedWith  = header("X-Requested-With")
	upgrade        = header("Upgrade-Insecure-Requests")

	// browserHeaders are those that a program has no reason to send.
	browserHeaders = []*key.Attribute{fetchSite, fetchDest, origin, referer, header("Sec-Purpose")}
)

// read takes a value that a replayed log lacks as empty.
func read(request key.Attributes, a *key.Attribute) string {
	value, _ := key.Read(request, a)
	return value
}

// IsNavigation reports whether a browser is asking for a page to show, with no body.
func IsNavigation(request key.Attributes) bool {
	return read(request, key.Method) == http.MethodGet && wantsPage(request)
}

// ShowsPage reports whether a browser will show the answer: to a navigation, or to a form's post.
func ShowsPage(request key.Attributes) bool {
	method := read(request, key.Method)
	return (method == http.MethodGet || method == http.MethodPost) && wantsPage(request)
}

func wantsPage(request key.Attributes) bool {
	mode := read(request, fetchMode)
	if mode == "navigate" {
		return true
	}
	if !acceptsPage(read(request, Accept)) {
		return false
	}
	// A service worker that passes a navigation on may change its mode.
	if mode != "" {
		return read(request, upgrade) != ""
	}
	// Browsers send no Sec-Fetch fields over plain HTTP.
	return read(request, requestedWith) != "XMLHttpRequest"
}

// acceptsPage is false for feed readers, which do not put HTML first, and for the
// default of Java's HTTP client, which does.
func acceptsPage(accept string) bool {
	return strings.HasPrefix(accept, "text/html") && !strings.HasPrefix(accept, "text/html, image/gif")
}

// IsPreflight reports the request with which a browser asks whether another origin's
// page may call the site. It has no body, so it can be no call in disguise.
func IsPreflight(request key.Attributes) bool {
	if read(request, key.Method) != http.MethodOptions || read(request, origin) == "" || read(request, requestMethod) == "" {
		return false
	}
	length := read(request, contentLength)
	return (length == "" || length == "0") && read(request, contentType) == ""
}
