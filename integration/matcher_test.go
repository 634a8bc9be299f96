package integration

import (
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func TestMatchersRouteByListAndPlace(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site(`
		geo_locator default geofeed {
			entry 192.0.2.0/24,DE
			entry 198.51.100.0/24,US
			entry 203.0.113.0/24,JP
		}
		ip_acl office allow 10.0.0.0/8
		geo_acl europe allow continent:EU {
			unknown deny
			placeholders
		}`, `
		@office ip_acl office
		@europe geo_acl europe
		@lab ip_acl allow 172.16.0.0/12
		@elsewhere {
			path /not
			not ip_acl office
		}
		@cel `+"`"+`geo_acl('allow', 'JP') && !ip_acl('office') && ip_acl('deny', '203.0.113.9')`+"`"+`
		header @lab X-Lab yes
		route {
			respond @elsewhere elsewhere
			respond @office office
			respond @europe "europe {guard.geo.country}"
			respond @lab lab
			respond @cel japan
		}`))
	for address, want := range map[string]string{
		"10.0.0.1": "office", "192.0.2.1": "europe DE", "172.16.0.1": "lab",
		"203.0.113.1": "japan", "203.0.113.9": "ok", "198.51.100.1": "ok",
	} {
		if got := c.Want(200, "/", ct.From(address)).Body; got != want {
			t.Errorf("%s was routed to %q, want %q", address, got, want)
		}
	}
	if got := c.Get("/not", ct.From("192.0.2.1")).Body; got != "elsewhere" {
		t.Errorf("not ip_acl: %q", got)
	}
	if series := c.Series("caddy_guard_decisions_total", "kind=ip_acl", "policy=@lab:ip_acl#2"); len(series) > 0 {
		t.Error("a matcher that is used twice became two policies")
	}

	c.WantLoadError(ct.Site("", "@a `ip_acl('absent')`\nrespond @a a"), `no ip_acl is named "absent"`)
	c.WantLoadError(ct.Site("ip_acl a allow all", "@a ip_acl a {\npath /x none\n}\nrespond @a a"), "a matcher takes no path")
	c.WantLoadError(ct.Site("ip_acl a allow all {\nsource peer\n}", "ip_acl a"), "source peer", "listener wrapper")
}
