package integration

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

const (
	bannedClient        = "203.0.113.9"
	clientAtListener    = "203.0.113.10"
	responderAllowed    = "192.0.2.1"
	responderSiteConfig = `{
	guard {
		ip_acl anyone allow all
		ip_acl closed deny all
	}
	servers {
		trusted_proxies static 127.0.0.1/32
		trusted_proxies_strict
		listener_wrappers {
			guard {
				ip_acl deny ` + clientAtListener + ` {
					path /way/* none
				}
			}
		}
	}
}
&(named) {
	ip_acl closed
}
http://shop.test:$PORT {
	map {header.Origin} {allowed_origin} {
		https://app.test https://app.test
	}
	header X-Immediate kept
	header {
		Access-Control-Allow-Origin {allowed_origin}
		-Server
	}
	header >Cache-Control "public, max-age=60"
	header >CDN-Cache-Control max-age=60
	header /elsewhere >X-Elsewhere wrong

	ip_acl /way/list closed
	ip_acl /way/own deny all {
		body mine
		header Cache-Control no-store
	}
	rate_limit /way/limit 1/h
	rate_limit /way/zone {
		zone shut {
			events 0
			window 1h
		}
	}
	rate_limit /way/zone-match {
		zone matched {
			match {
				ip_acl anyone
			}
			events 100
			window 1h
		}
	}
	invoke /way/named named
	handle /way/matcher {
		@anyone ip_acl anyone
		respond @anyone served
	}
	handle /way/not {
		@nobody not ip_acl anyone
		respond @nobody unreachable
	}
	@both expression path('/way/expression') && ip_acl('anyone')
	respond @both served
	handle /way/response {
		reverse_proxy UPSTREAM {
			handle_response {
				@anyone ip_acl anyone
				respond @anyone served
			}
		}
	}
	handle /way/unguarded {
		respond served
	}
	respond served
	SHOP_ERRORS
}
http://other.test:$PORT {
	OTHER_ERRORS
}`
)

// Every way of refusing, under every kind of handle_errors, gives a response
// that no cache keeps and that has the site's headers.
func TestEveryRefusalIsNoStoreAndKeepsTheSitesHeaders(t *testing.T) {
	t.Parallel()
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=600")
		w.Header().Set("Server", "upstream")
		w.WriteHeader(http.StatusTeapot)
		fmt.Fprint(w, "page")
	}))
	defer upstream.Close()
	c := ct.New(t).WriteFile("page.txt", "page")
	c.ExpectError("error handling handler error")
	c.Start("{}")

	for _, errors := range []struct {
		name, shop, other string
		// page is set if the error routes answer "page", and status if they change that.
		page   bool
		status int
	}{
		{name: "no handle_errors"},
		{name: "one for 404", shop: "handle_errors 404 {\nrespond missing\n}"},
		{name: "one in another site", other: "handle_errors {\nrespond other\n}"},
		{name: "a page that asks to be cached", page: true,
			shop: "handle_errors {\nheader Cache-Control public\nheader >Cache-Control max-age=5\nrespond page\n}"},
		{name: "a file", page: true, shop: "handle_errors {\nrewrite * /page.txt\nfile_server\n}"},
		{name: "a missing file", shop: "handle_errors {\nrewrite * /absent.txt\nfile_server\n}"},
		{name: "an upstream", page: true, status: http.StatusTeapot, shop: "handle_errors {\nreverse_proxy UPSTREAM\n}"},
	} {
		config := strings.NewReplacer("SHOP_ERRORS", errors.shop, "OTHER_ERRORS", errors.other).Replace(responderSiteConfig)
		c.Reload(strings.ReplaceAll(config, "UPSTREAM", upstream.Listener.Addr().String()))
		if ban := c.Admin("/guard/ban", ct.Post("application/json", `{"target": "`+bannedClient+`", "for": "1h"}`)); ban.Status != 200 {
			t.Fatal(ban.Body)
		}
		get := func(path, client string) ct.Response {
			return c.Get(path, ct.From(client), ct.Header("Host", "shop.test"), ct.Header("Origin", "https://app.test"))
		}
		get("/way/limit", responderAllowed)

		for _, way := range []struct {
			path, client string
			status       int
		}{
			{"/way/list", responderAllowed, 403},
			{"/way/own", responderAllowed, 403},
			{"/way/named", responderAllowed, 403},
			{"/way/limit", responderAllowed, 429},
			{"/way/limit", bannedClient, 403},
			{"/way/zone", responderAllowed, 429},
			{"/way/zone", bannedClient, 403},
			{"/way/zone-match", bannedClient, 403},
			{"/way/matcher", bannedClient, 403},
			{"/way/not", bannedClient, 403},
			{"/way/expression", bannedClient, 403},
			{"/way/response", bannedClient, 403},
			{"/listener", clientAtListener, 403},
			{"/listener", bannedClient, 403},
		} {
			got, place := get(way.path, way.client), fmt.Sprintf("%s, %s from %s", errors.name, way.path, way.client)
			shaped := errors.page && way.path != "/way/own"
			if shaped && errors.status != 0 {
				way.status = errors.status
			}
			if got.Status != way.status || (got.Body == "page") != shaped || way.status == 429 && got.Header.Get("Retry-After") == "" {
				t.Errorf("%s: %+v", place, got)
			}
			for name, want := range map[string][]string{
				"Cache-Control": {"no-store"}, "Cdn-Cache-Control": nil, "Server": nil, "X-Elsewhere": nil,
				"X-Immediate": {"kept"}, "Access-Control-Allow-Origin": {"https://app.test"},
			} {
				if !slices.Equal(got.Header[name], want) {
					t.Errorf("%s: %s is %q, want %q", place, name, got.Header[name], want)
				}
			}
		}

		for _, served := range [][2]string{
			{"/way/matcher", responderAllowed}, {"/way/not", responderAllowed}, {"/way/expression", responderAllowed},
			{"/listener", responderAllowed}, {"/way/unguarded", responderAllowed},
		} {
			if got := get(served[0], served[1]); got.Body != "served" || got.Header.Get("Cache-Control") != "public, max-age=60" {
				t.Errorf("%s, %v: %+v", errors.name, served, got)
			}
		}
	}
}

// Only JSON can give a subroute error routes, or put a matcher on a server's own route.
func TestRefusalsInPlacesThatOnlyJSONHas(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, `{"apps": {"http": {"metrics": {}, "servers": {"s": {
		"listen": ["127.0.0.1:$PORT"],
		"routes": [
			{"handle": [{"handler": "headers", "response": {"deferred": true, "set": {"Cache-Control": ["public"]}, "add": {"X-Site": ["once"]}}}]},
			{"match": [{"path": ["/zone"]}], "terminal": true, "handle": [{
				"handler": "subroute",
				"routes": [{"handle": [{"handler": "rate_limit", "rate_limits": {"shut": {"window": "1h"}}}]}],
				"errors": {"routes": [{"handle": [{"handler": "static_response", "status_code": 503}]}]}
			}]},
			{"match": [{"ip_acl": {"name": "anyone", "allow": ["all"]}}], "handle": [{"handler": "static_response"}]}
		]}}}}}`)
	c.Want(200, "/", ct.Via("127.0.0.3"))
	c.Admin("/guard/ban", ct.Post("application/json", `{"target": "127.0.0.2", "for": "1h"}`))
	for _, got := range []ct.Response{c.Want(503, "/zone"), c.Want(403, "/", ct.Via("127.0.0.2"))} {
		if got.Header.Get("Cache-Control") != "no-store" || !slices.Equal(got.Header["X-Site"], []string{"once"}) {
			t.Errorf("%+v", got)
		}
	}
	c.WantDecisions(1, "policy=anyone", "result=allowed")
	c.WantDecisions(1, "policy=operator_ban", "result=blocked")
	c.WantMetric(1, "caddy_http_requests_total", "handler=static_response")
}
