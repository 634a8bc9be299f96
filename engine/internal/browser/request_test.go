package browser

import (
	"testing"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
)

// request has the method and the host beside the headers.
type request map[string]string

func (r request) Attribute(a *key.Attribute) (string, error) {
	switch a {
	case key.Method:
		return r["method"], nil
	case key.Host:
		return "example.com", nil
	}
	return r[a.Name], nil
}

func TestIsNavigation(t *testing.T) {
	const html = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"
	for name, c := range map[string]struct {
		request request
		want    bool
	}{
		"on HTTPS":                 {request{"method": "GET", "Accept": html, "Sec-Fetch-Mode": "navigate"}, true},
		"on plain HTTP":            {request{"method": "GET", "Accept": html}, true},
		"through a service worker": {request{"method": "GET", "Accept": html, "Sec-Fetch-Mode": "same-origin", "Upgrade-Insecure-Requests": "1"}, true},
		"a form's post":            {request{"method": "POST", "Accept": html, "Sec-Fetch-Mode": "navigate"}, false},
		"HEAD":                     {request{"method": "HEAD", "Accept": html}, false},
		"fetch of a fragment":      {request{"method": "GET", "Accept": html, "Sec-Fetch-Mode": "cors"}, false},
		"XHR on plain HTTP":        {request{"method": "GET", "Accept": html, "X-Requested-With": "XMLHttpRequest"}, false},
		"a feed reader":            {request{"method": "GET", "Accept": "application/atom+xml, text/html;q=0.9"}, false},
		"git":                      {request{"method": "GET", "Accept": "*/*"}, false},
	} {
		if got := IsNavigation(c.request); got != c.want {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestSignsOf(t *testing.T) {
	const chrome = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"
	fetched := func(method, site, mode, destination string, more ...string) request {
		r := request{"method": method, "Sec-Fetch-Site": site, "Sec-Fetch-Mode": mode, "Sec-Fetch-Dest": destination}
		for i := 0; i < len(more); i += 2 {
			r[more[i]] = more[i+1]
		}
		return r
	}
	plain := func(method string, more ...string) request {
		return fetched(method, "", "", "", append(more, "User-Agent", chrome, "Accept-Language", "en")...)
	}
	const hostile = Induced | Foreign | Planted
	for name, c := range map[string]struct {
		request request
		want    Signs
	}{
		"git":                          {request{"method": "GET", "User-Agent": "git/2.47.0", "Accept": "*/*"}, 0},
		"a sync client":                {request{"method": "PROPFIND", "User-Agent": "Mozilla/5.0 (Linux) mirall/3.14.0"}, 0},
		"Node's fetch":                 {request{"method": "GET", "User-Agent": "node", "Sec-Fetch-Mode": "cors"}, 0},
		"Java":                         {request{"method": "GET", "Accept": "text/html, image/gif, image/jpeg, */*; q=0.2"}, 0},
		"a connection":                 {request{}, 0},
		"the site's own form":          {fetched("POST", "same-origin", "navigate", "document"), 0},
		"the same on plain HTTP":       {plain("POST", "Origin", "http://example.com:8080"), 0},
		"a post from no page":          {plain("POST"), 0},
		"a link's ping":                {fetched("POST", "same-origin", "no-cors", "empty", "Ping-To", "https://example.net/"), Induced},
		"a link from another site":     {fetched("GET", "cross-site", "navigate", "document"), Induced},
		"an address that was typed":    {plain("GET", "Accept", "text/html"), Induced},
		"the site's own script":        {fetched("GET", "same-origin", "cors", "empty"), Induced | Subresource},
		"an image in a comment":        {fetched("GET", "same-origin", "no-cors", "image"), Induced | Subresource | Planted},
		"an image behind a password":   {fetched("GET", "same-origin", "no-cors", "image", "Authorization", "Basic YTpi"), Induced | Subresource},
		"another site's image":         {fetched("GET", "cross-site", "no-cors", "image"), hostile | Subresource},
		"another site's frame":         {fetched("GET", "cross-site", "navigate", "iframe"), hostile | Subresource},
		"another site's form":          {fetched("POST", "cross-site", "navigate", "document"), hostile},
		"another site's WebSocket":     {plain("GET", "Origin", "https://example.net"), hostile},
		"a hidden page's fetch":        {plain("GET", "Accept", "*/*"), hostile},
		"a hidden page's form":         {plain("POST", "Origin", "null"), hostile},
		"a preflight":                  {fetched("OPTIONS", "cross-site", "cors", "empty", "Origin", "https://example.net", "Access-Control-Request-Method", "PUT"), Induced},
		"an app's call to its API":     {fetched("POST", "cross-site", "cors", "empty", "Content-Type", "application/json"), Induced | Consented},
		"a post that needs no consent": {fetched("POST", "cross-site", "cors", "empty", "Content-Type", "text/plain"), hostile},
	} {
		if got := SignsOf(c.request); got != c.want {
			t.Errorf("%s: %05b, want %05b", name, got, c.want)
		}
	}
}
