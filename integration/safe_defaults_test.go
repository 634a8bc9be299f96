package integration

import (
	"strings"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

func TestAClientCannotChooseItsAddress(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, strings.Replace(ct.Site("", `ip_acl /office allow 198.51.100.0/24
		rate_limit /plain 1/h
		rate_limit /placeholder 1/h {
			key {client_ip}
		}
		rate_limit /zone {
			zone clients {
				key {client_ip}
				events 1
				window 1h
			}
		}`), "trusted_proxies_strict", "", 1))
	c.Want(403, "/office", ct.From("198.51.100.7, 203.0.113.7"))
	c.Want(200, "/office", ct.From("203.0.113.7, 198.51.100.7"))
	for _, target := range []string{"/plain", "/placeholder", "/zone"} {
		c.Want(200, target, ct.From("192.0.2.1, 203.0.113.7"))
		c.Want(429, target, ct.From("192.0.2.2, 203.0.113.7"))
		c.Want(200, target, ct.From("192.0.2.1"))
	}
}

func TestAPrivateProxyLendsItsAddressToNobody(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("ip_acl lan allow private", `ip_acl /allow allow private 198.51.100.0/24
		ip_acl /exempt deny all {
			exempt private 198.51.100.0/24
		}
		@lan ip_acl lan
		respond @lan 204
		ip_acl /deny deny 203.0.113.7
		rate_limit /limit 1/h {
			exempt lan
		}`))
	proxy := ct.Via("127.0.0.2")
	for _, target := range []string{"/allow", "/exempt"} {
		c.Want(204, target, proxy)
		c.Want(204, target, proxy, ct.From("10.0.0.7"))
		c.Want(200, target, proxy, ct.From("203.0.113.7, 198.51.100.7"))
		for _, forwarded := range [][]ct.Option{
			{ct.From("203.0.113.7")},
			{ct.From("10.0.0.7, 203.0.113.7")},
			{ct.From("203.0.113.7, 10.0.0.2")},
			{ct.From("unknown")},
			{ct.From("10.0.0.7"), ct.Header("X-Real-IP", "203.0.113.7")},
			{ct.Header("Forwarded", `for=10.0.0.7, For="[2001:db8::7]:4711";proto=https`)},
		} {
			c.Want(403, target, append(forwarded, proxy)...)
		}
		// The proxy that is trusted may have one in front of it that is not.
		c.Want(403, target, ct.From("203.0.113.7, 10.0.0.2"))
		c.Want(204, target, ct.From("10.0.0.2"))
	}
	// What it forwards is believed in nobody's favour, and bars nobody whom a list would serve.
	c.Want(200, "/deny", proxy, ct.From("203.0.113.7"))
	c.WantEach([]int{204, 204}, "/limit", proxy)
	c.WantEach([]int{200, 429}, "/limit", proxy, ct.From("203.0.113.7"))
}

func TestLeavingOutTheKeyEscapesNoLimit(t *testing.T) {
	t.Parallel()
	o := operate(t, ct.Site("", limitOn("api", "2/h", "key header:X-Key")+limitOn("open", "1/h", "key header:X-Key", "missing_key exempt")))
	first, second := ct.From("203.0.113.1"), ct.From("203.0.113.2")
	limitWantLeft(t, o.Caddy, 2, "/api", first)
	limitWantLeft(t, o.Caddy, 2, "/api", second)
	limitWantLeft(t, o.Caddy, 2, "/api", first, ct.Header("X-Key", "203.0.113.1"))
	preflight := []ct.Option{first, ct.Method("OPTIONS"), ct.Header("Origin", "https://app.test"), ct.Header("Access-Control-Request-Method", "GET")}
	o.WantEach([]int{200, 200, 200}, "/api", preflight...)
	o.Want(429, "/api", append([]ct.Option{ct.Post("text/plain", "a call")}, preflight...)...)
	o.WantEach([]int{200, 200, 200}, "/open", first)
	o.run("reset 203.0.113.1", "api")
	limitWantLeft(t, o.Caddy, 2, "/api", first)
}

func TestLimitsHoldWhileTheStoreIsDown(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	server.Kill()
	c := ct.New(t)
	c.ExpectError("store")
	c.Start(ct.Site(storeAt(server.URL(), ""), limitOn("api", "5/h", "store default")+"abuse_defense /shop 5/h {\nmode enforce\nstore default\n}"))
	for _, target := range []string{"/api", "/shop"} {
		limitWantLeft(t, c, 5, target, ct.From("203.0.113.1"))
		c.Want(200, target, ct.From("203.0.113.2"))
	}
}

func TestALimiterInJSONMustNameItsKeys(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("", "rate_limit 1/h {\nkey none\n}"))
	if config := c.Admin("/config/").Body; !strings.Contains(config, `"keys":[]`) {
		t.Errorf("the adapter wrote %s", config)
	}
	c.WantLoadError(`{"apps": {"guard": {"rate_limiters": {"login": {"rate": "5/h", "ban": "1h"}}}}}`, `rate_limit "login"`, `"keys": ["client_ip"]`, `"keys": []`)
	c.Want(200, "/", ct.From("203.0.113.1"))
	c.Want(429, "/", ct.From("203.0.113.2"))
}
