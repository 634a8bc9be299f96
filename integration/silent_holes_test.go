package integration

import (
	"strings"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

const warning = `"level":"warn"`

func TestPoliciesThatProtectNothingWarn(t *testing.T) {
	t.Parallel()
	config := ct.Site(`
		ip_acl forgotten deny 192.0.2.1
		rate_limit parked 1/s {
			mode off
		}
		ip_acl friends allow 192.0.2.2
		rate_limit on_a_path 5/s {
			exempt friends
		}
		rate_limit site 5/s
		abuse_defense no_mode
		abuse_defense watching {
			mode log_only
		}`, `
		rate_limit site {
			path /a on_a_path
		}
		abuse_defense no_mode
		abuse_defense /b watching`)
	c := ct.Start(t, config)
	c.WantLogs(1, warning, "attached nowhere", `"policy":"forgotten"`, "`ip_acl forgotten`", "Caddyfile:")
	c.WantLogs(1, warning, "has no mode", `"policy":"no_mode"`, "`mode enforce`", "Caddyfile:")
	c.WantLogs(2, warning, `"logger":"guard"`)

	_, log, err := c.Run("validate", "--config", "Caddyfile")
	if err != nil || strings.Count(log, "attached nowhere") != 1 || strings.Count(log, "has no mode") != 1 {
		t.Errorf("caddy validate: %v\n%s", err, log)
	}
	// A load that fails has not got round to attaching everything.
	c.WantLoadError(strings.Replace(config, "rate_limit site {", "rate_limit undefined {", 1), "undefined")
	c.WantLogs(1, "attached nowhere")
}

func TestKeysThatCannotWorkWarn(t *testing.T) {
	t.Parallel()
	config := ct.Site(`
		rate_limit named 5/s {
			key header:x-real-ip
		}`, `
		rate_limit named
		rate_limit /again named
		rate_limit 5/s {
			name placeholder
			key {header.X-Forwarded-For}
		}
		rate_limit 5/s {
			name dropped
			key header:api_key
		}
		rate_limit 5/s {
			name fine
			key header:X-Api-Key header:kept_key header:hook_id
		}
		rate_limit {
			zone forwarded {
				key ip:{header.CF-Connecting-IP}
				events 5
				window 1s
			}
			zone dotted {
				key {http.request.header.api.key}
				events 5
				window 1s
			}
		}`)
	c := ct.Start(t, strings.Replace(config, "trusted_proxies_strict", "trusted_proxies_strict\n expected_underscore_headers kept_key hook_*", 1))
	for _, name := range []string{"named", "placeholder", "forwarded"} {
		c.WantLogs(1, warning, `\"`+name+`\"`, "a client can send itself", "client_ip_headers", "Caddyfile:")
	}
	c.WantLogs(1, warning, `\"dropped\"`, "Caddy drops", "expected_underscore_headers", "Caddyfile:")
	c.WantLogs(1, warning, `\"dotted\"`, "Caddy drops", "expected_dot_headers", "Caddyfile:")
	c.WantLogs(5, warning, `"logger":"guard"`)
}

func TestZonesThatCannotWorkWarn(t *testing.T) {
	t.Parallel()
	zone := func(name, lines string) string {
		return "zone " + name + " {\n" + lines + "\n events 100\n window 1h\n}\n"
	}
	c := ct.Start(t, ct.Site("", `
		map {path} {plan} {
			default free
		}
		rate_limit {
			`+zone("mistyped", "key {remote_hots}")+zone("mapped", "key {plan}:{header.Absent}")+`
		}
		handle_path /api/* {
			rate_limit {
				`+zone("stripped", "match {\n path /api/*\n}")+zone("pattern", "match {\n path_regexp ^/api/\n}")+
		zone("elsewhere", "match {\n path /login\n}")+zone("by_method", "match {\n path *users\n method POST\n}")+`
			}
		}`))
	c.WantEach([]int{200, 200}, "/api/users")
	c.WantLogs(1, warning, `\"mistyped\"`, "{remote_hots}", "share one bucket", "Caddyfile:")
	c.WantLogs(1, warning, `\"stripped\"`, `changed to \"/users\"`, "before the rewrite", "Caddyfile:")
	c.WantLogs(1, warning, `\"pattern\"`, "before the rewrite")
	c.WantLogs(3, warning, `"logger":"guard"`)
}

func TestAnExpressionWithNoEntryFailsTheLoad(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("", ""))
	for _, call := range []string{"ip_acl('deny')", "ip_acl('allow')", "ip_acl('deny_file')", "geo_acl('deny')"} {
		c.WantLoadError(ct.Site("", "@m `"+call+"`\n respond @m matched"), call, "has nothing after")
	}
	c.WantLoadError(ct.Site("", "@m `ip_acl('deny', ',')`\n respond @m matched"), "has no address")
}
