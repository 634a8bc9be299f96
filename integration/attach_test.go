package integration

import (
	"slices"
	"strings"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func TestPathReplacesAndNoneClears(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site(`
		ip_acl office allow 10.0.0.0/8
		ip_acl partners allow 192.0.2.0/24
		ip_acl nobody_from_lab deny 10.9.0.0/16`, `
		ip_acl office {
			path /public/* none
			path /public/partners/* partners
			path /login* none
			path /login office
		}
		ip_acl nobody_from_lab`))
	office, partner, stranger := ct.From("10.0.0.1"), ct.From("192.0.2.1"), ct.From("203.0.113.1")

	c.Want(200, "/admin", office)
	c.Want(403, "/admin", stranger)
	c.Want(200, "/public/a", stranger)
	c.Want(403, "/public/partners/a", stranger)
	c.Want(403, "/public/partners/a", office)
	c.Want(200, "/public/partners/a", partner)
	c.Want(200, "/login-help", stranger)
	c.Want(403, "/login", stranger)
	for _, disguised := range []string{"/public/../admin", "/public/%2e%2e/admin", "/public/..%2fadmin", "/public//../admin"} {
		c.Want(403, disguised, stranger)
	}
	// none clears its own directive only.
	c.Want(403, "/public/a", ct.From("10.9.0.1"))

	c.WantDecisions(1, "policy=partners", "scope=path", "result=allowed")
	c.WantDecisions(5, "policy=office", "scope=route", "plane=http", "kind=ip_acl", "result=blocked")
}

func TestGatesRunInOrderBeforeRedirAndSpendNothingLater(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site(`
		geo_locator default geofeed {
			entry 192.0.2.0/24,US
			entry 198.51.100.0/24,DE
		}`, `
		redir /old /new
		rate_limit 1/h {
			name shared
			key none
		}
		geo_acl deny DE
		ip_acl deny 192.0.2.66 198.51.100.66
		abuse_defense {
			mode enforce
			status 418
			deny_cidr 192.0.2.66
		}`))
	c.Want(418, "/old", ct.From("192.0.2.66"))
	if denied := c.Want(403, "/old", ct.From("198.51.100.66")); denied.Body != "" || denied.Header.Get("Location") != "" {
		t.Errorf("ip_acl did not come before geo_acl and redir: %+v", denied)
	}
	c.Want(403, "/old", ct.From("198.51.100.1"))
	c.WantDecisions(0, "policy=shared")
	c.WantEach([]int{302, 429}, "/old", ct.From("192.0.2.1"))
}

func TestModes(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site(`
		ip_acl trial {
			allow 10.0.0.0/8
			mode log_only
		}
		ip_acl disabled {
			deny all
			mode off
		}
		rate_limit draft 2/h {
			mode log_only
		}
		rate_limit real 4/h`, `
		ip_acl trial disabled
		rate_limit draft
		rate_limit real`))
	c.WantEach([]int{200, 200, 200, 200, 429}, "/", ct.From("192.0.2.1"))
	c.WantDecisions(5, "policy=trial", "result=would_block")
	c.WantDecisions(0, "policy=disabled")
	c.WantDecisions(2, "policy=draft", "result=allowed")
	c.WantDecisions(3, "policy=draft", "result=would_block")
	c.WantDecisions(1, "policy=real", "result=blocked")
}

func TestExempt(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site(`ip_acl office allow 198.51.100.0/24`, `
		ip_acl deny all {
			name closed
			exempt private office 192.0.2.7 2001:db8::/32
		}`))
	exempt := []string{
		"198.51.100.9", "192.0.2.7", "2001:db8::1", "10.1.2.3", "172.31.0.1", "192.168.1.1", "169.254.0.1",
		"100.64.0.1", "100.127.255.255", "127.0.0.9", "::1", "fd00::1", "fe80::1", "::ffff:10.0.0.1",
	}
	for _, address := range exempt {
		c.Want(200, "/", ct.From(address))
	}
	for _, address := range []string{"192.0.2.8", "100.128.0.0", "172.32.0.1", "2001:db9::1"} {
		c.Want(403, "/", ct.From(address))
	}
	c.WantDecisions(float64(len(exempt)), "policy=closed", "result=exempt")
}

func policyNames(c *ct.Caddy) []string {
	var names []string
	for _, series := range c.Series("caddy_guard_decisions_total", "result=allowed") {
		names = append(names, series.Labels["policy"])
	}
	slices.Sort(names)
	return names
}

func TestInlinePoliciesKeepTheirNamesAndBucketsWhenOtherLinesChange(t *testing.T) {
	t.Parallel()
	sites := func(extra string) string {
		return `
(limit) {
	rate_limit 2/h
}
http://a.test:$PORT, http://a.test:$PORT2 {
	` + extra + `
	import limit
	@api path /api/*
	ip_acl @api allow private
	handle /x/* {
		rate_limit 1/d
	}
	handle /y/* {
		rate_limit 1/d
	}
}
http://b.test:$PORT {
	import limit
}`
	}
	c := ct.Start(t, sites(""))
	a, b := ct.Header("Host", "a.test"), ct.Header("Host", "b.test")
	siteA, siteB := c.WithPorts("http://a.test:$PORT"), c.WithPorts("http://b.test:$PORT")
	want := []string{
		siteA + ":/x/*:rate_limit:per-d", siteA + ":/y/*:rate_limit:per-d", siteA + ":@api:ip_acl",
		siteA + ":rate_limit:per-h", siteB + ":rate_limit:per-h",
	}
	if got := policyNames(c); !slices.Equal(got, want) {
		t.Errorf("names %q, want %q", got, want)
	}
	c.Want(200, "/x/1", a)

	c.Reload(sites("rate_limit 100/m\nhandle /a/* {\nrate_limit 1/d\n}"))
	c.Want(429, "http://127.0.0.1:$PORT2/x/1", a) // one site on two servers has one limiter
	c.WantDecisions(1, "policy="+want[0], "result=blocked")
	c.Want(429, "/", a)
	c.WantEach([]int{200, 200, 429}, "/", b)
}

func TestInlineNamesTellPlacesApart(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, `
(limit) {
	rate_limit 1/h
}
&(api) {
	import limit
	respond api
}
:$PORT {
	bind 127.0.0.1
	import limit
}
:$PORT {
	bind 127.0.0.2
	import limit
}
http://*.a.test:$PORT2 {
	@lan ip_acl allow private
	header @lan X-Lan yes
	@one host one.a.test
	handle @one {
		import limit
		respond @lan one
	}
	@notA not path /a
	route @notA {
		import limit
	}
	@notB not path /b
	route @notB {
		import limit
	}
	import limit
	handle_errors {
		import limit
		respond @lan error
	}
}
http://b.test:$PORT2 {
	@lan ip_acl allow 10.0.0.0/8
	header @lan X-Lan yes
	invoke api
}
:$PORT3 {
	@lan ip_acl allow 192.168.0.0/16
	respond @lan lan
}`)
	const limiter, a = ":rate_limit:per-h", "http://*.a.test:$PORT2"
	want := []string{
		":$PORT" + limiter, ":$PORT-2" + limiter, "api" + limiter,
		a + limiter, a + ":one.a.test" + limiter, a + ":not-/a" + limiter, a + ":not-/b" + limiter, a + ":handle_errors" + limiter,
		"127.0.0.1:$PORT2:*.a.test:@lan:ip_acl", "127.0.0.1:$PORT2:b.test:@lan:ip_acl", "127.0.0.1:$PORT3:@lan:ip_acl",
	}
	for i := range want {
		want[i] = c.WithPorts(want[i])
	}
	slices.Sort(want)
	if got := policyNames(c); !slices.Equal(got, want) {
		t.Errorf("names %q, want %q", got, want)
	}
	c.WantEach([]int{200, 429}, "/")
	c.Want(200, "http://127.0.0.2:$PORT/")
}

func TestForgedMarksAreDroppedWhereThePolicyDoesNotReach(t *testing.T) {
	t.Parallel()
	const site = `{
		rate_limit /api 1/h {
			action count
		}
		handle /shop/* {
			rate_limit 1/h {
				action count
			}
		}
		respond "[{header.X-Guard-Rate-Limited}{header.X-Guard-Geo-Denied}]"
	}
	`
	c := ct.Start(t, ":$PORT "+site+"http://a.test:$PORT2 "+site+"http://b.test:$PORT2 "+site)
	for _, base := range []string{"http://127.0.0.1:$PORT", "http://127.0.0.1:$PORT2"} {
		get := func(path string) string {
			return c.Get(base+path, ct.Header("Host", "b.test"),
				ct.Header("X-Guard-Rate-Limited", "forged"), ct.Header("X-Guard-Geo-Denied", "forged")).Body
		}
		if other, within := get("/other"), get("/api"); other != "[]" || within != "[]" {
			t.Errorf("%s: the upstream saw %s and %s", base, other, within)
		}
		if over := get("/api"); !strings.HasSuffix(over, ":/api:rate_limit:per-h]") || strings.Contains(over, "forged") {
			t.Errorf("%s: over the limit the upstream saw %s", base, over)
		}
	}
}

func TestJSONConfig(t *testing.T) {
	t.Parallel()
	config := func(list, handlers string) string {
		return `{"apps": {
			"guard": {"ip_acls": {"office": ` + list + `}, "rate_limiters": {"everyone": {"keys": [], "rate": "3/h"}}},
			"http": {"servers": {"s": {
				"listen": ["127.0.0.1:$PORT"],
				"trusted_proxies": {"source": "static", "ranges": ["127.0.0.1/32"]}, "trusted_proxies_strict": 1,
				"routes": [{"handle": [` + handlers + `, {"handler": "static_response", "body": "ok"}]}]
			}}}
		}}`
	}
	const ordered = `{"match": "ordered", "rules": [{"allow": ["10.0.0.0/8"]}, {"deny": ["10.1.0.0/16", "192.0.2.1"]}], "default": "allow"}`
	const named = `{"handler": "ip_acl", "policies": ["office"], "paths": [{"path": "/open", "policies": ["none"]}]}`
	c := ct.Start(t, `{}`)
	c.Reload(config(ordered, named+`,
		{"handler": "rate_limit", "rate": "1/h", "keys": ["client_ip"], "status": 420},
		{"handler": "rate_limit", "policies": ["everyone"]}`))
	c.Want(403, "/", ct.From("192.0.2.1"))
	c.WantEach([]int{200, 420}, "/open", ct.From("192.0.2.1"))
	c.Want(200, "/", ct.From("10.1.0.1"))
	c.Want(200, "/", ct.From("10.1.0.2"))
	c.Want(429, "/", ct.From("10.1.0.3")) // empty keys: one bucket for everything

	c.WantLoadError(config(`{"allow": ["all"], "rules": [{"deny": ["all"]}]}`, named), `"office"`, "rules")
	c.WantLoadError(config(`{"match": "ordered", "rules": [{"deny": ["all"], "allow": ["all"]}]}`, named), "exactly one")
	c.WantLoadError(config(`{"alow": ["all"]}`, named), `unknown field "alow"`)
	c.WantLoadError(config(ordered, `{"handler": "ip_acl", "policies": ["ofice"]}`), `did you mean "office"`)
	c.WantLoadError(config(ordered, `{"handler": "ip_acl", "policies": ["none"]}`), "path /public/* none")
	c.WantLoadError(config(ordered, `{"handler": "ip_acl", "policies": ["office"], "mode": "off"}`), "options of its own")
	c.WantLoadError(config(ordered, `{"handler": "ip_acl", "name": "everyone", "allow": ["all"]}`), "one namespace")
	c.WantLoadError(config(ordered, `{"handler": "ip_acl"}`), "applies no policy")
	c.Want(429, "/", ct.From("10.1.0.4"))
}
