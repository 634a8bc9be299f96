package integration

import (
	"slices"
	"strings"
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
	if names := policyNames(c); slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, "#") }) {
		t.Errorf("a matcher that is used twice became two policies: %q", names)
	}
	c.WantLogs(0, `"level":"warn"`, `"logger":"guard"`)

	c.WantLoadError(ct.Site("", "@a `ip_acl('absent')`\nrespond @a a"), `no ip_acl is named "absent"`)
	c.WantLoadError(ct.Site("", "@a `ip_acl('allow', {query.from})`\nrespond @a a"), "ip_acl takes no placeholders")
	c.WantLoadError(ct.Site("ip_acl a allow all", "@a ip_acl a {\npath /x none\n}\nrespond @a a"), "a matcher takes no path")
	c.WantLoadError(ct.Site("ip_acl a allow all {\nsource peer\n}", "ip_acl a"), "source peer", "listener wrapper")
}

func TestExpressionsReadListFiles(t *testing.T) {
	t.Parallel()
	c := ct.New(t).WriteFile("a.txt", "192.0.2.0/24\n").WriteFile("b.txt", "192.0.2.7\n").
		Start(ct.Site("", "@in `ip_acl('allow_file', 'a.txt') && ip_acl('deny_file', 'b.txt')`\nrespond @in 201"))
	c.Want(201, "/", ct.From("192.0.2.1"))
	c.Want(200, "/", ct.From("192.0.2.7"))
	c.Want(200, "/", ct.From("198.51.100.1"))
}

func TestAMatcherThatIsTrueForEveryoneWarnsOnce(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("ip_acl office allow 10.0.0.0/8 {\nmode log_only\n}", `
		@office ip_acl office
		header @office X-Office yes
		respond @office 201`))
	c.Want(201, "/", ct.From("192.0.2.1"))
	c.WantLogs(1, `"level":"warn"`, "office", "true for every client")
}

func TestAMatcherWarnsOfItsOwnServerOnly(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, `{
	guard {
		geo_locator default header {
			country CF-IPCountry
		}
	}
}
:$PORT {
	respond ok
}
:$PORT2 {
	@home geo_acl deny FR
	respond @home home
}`)
	if line := c.WantLogs(1, "this server trusts none")[0]; !strings.Contains(line.Field("listen"), c.Address("PORT2")) {
		t.Errorf("the warning is about another server: %s", line.Text)
	}
}
