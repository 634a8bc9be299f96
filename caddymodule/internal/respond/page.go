package respond

import (
	"hash/crc32"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/engine"
)

// The page's reload is same-origin to the browser, even if another site led to the
// page. That site could so get a visitor banned with a link to a trap, or slip past
// an upstream's check of Sec-Fetch-Site. A cookie that is named after the URL
// carries the truth over the reload. It needs no signature, as a client can send
// the header itself.
const (
	fetchSiteHeader = "Sec-Fetch-Site"
	crossSitePrefix = "__Host-caddy_guard_cross_site_"
)

func crossSiteCookie(r *http.Request) string {
	return crossSitePrefix + strconv.FormatUint(uint64(crc32.ChecksumIEEE([]byte(r.RequestURI))), 36)
}

func rememberCrossSite(header http.Header, r *http.Request) {
	if r.Header.Get(fetchSiteHeader) == "cross-site" {
		header.Add("Set-Cookie", crossSiteCookie(r)+"=1; Path=/; Max-Age=600; Secure; HttpOnly; SameSite=None; Partitioned")
	}
}

// RestoreCrossSite gives the reload of a challenge page the Sec-Fetch-Site of the request that got the page.
func RestoreCrossSite(r *http.Request) {
	if r.Method == http.MethodGet && slices.ContainsFunc(r.Header["Cookie"], func(line string) bool { return strings.Contains(line, crossSitePrefix) }) &&
		r.Header.Get("Sec-Fetch-Mode") == "navigate" && slices.ContainsFunc(r.CookiesNamed(crossSiteCookie(r)), func(c *http.Cookie) bool { return c.Value != "" }) {
		r.Header.Set(fetchSiteHeader, "cross-site")
	}
}

// AddChallengePage gives a challenge's answer the page, if a browser can show it.
func (a *Answer) AddChallengePage(event *engine.Event, d *engine.Decision) {
	if page, ok := d.ChallengePage(event); ok {
		a.page, a.retryAfter = page, ""
	}
}

// writePage replaces the site's content security policy, which would stop the script.
func (a *Answer) writePage(w http.ResponseWriter, r *http.Request, siteWriters []host.HeaderWriter) {
	policy := a.page.ContentSecurityPolicy // so that no answer moves to the heap
	setFields := func(header http.Header) {
		header["Content-Type"] = []string{"text/html; charset=utf-8"}
		header["Content-Security-Policy"] = []string{policy}
		delete(header, "Content-Security-Policy-Report-Only")
		forbidCaching(header)
	}
	for _, writer := range siteWriters {
		*writer.Next = beforeStatus(*writer.Next, setFields)
	}
	header, html := w.Header(), a.page.HTML
	setFields(header)
	rememberCrossSite(header, r)
	header["Content-Length"] = []string{strconv.Itoa(len(html[0]) + len(html[1]) + len(html[2]))}
	w.WriteHeader(a.status)
	for _, part := range html {
		_, _ = w.Write(part) // a refused client that left is no error to log
	}
}
