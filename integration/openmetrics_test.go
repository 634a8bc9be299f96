package integration

import (
	"regexp"
	"strings"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func TestAnOpenMetricsScrapeNamesEachFamilyOnce(t *testing.T) {
	t.Parallel()
	c := ct.New(t).WriteFile("deny.txt", "192.0.2.1\n").Start(ct.Site("", `
		handle /metrics {
			metrics
		}
		abuse_defense 10/s
		ip_acl deny_file deny.txt
		rate_limit /trap 0/s {
			ban 1h
		}
		rate_limit 100/s {
			wait 1s
		}`))
	c.Get("/trap", ct.From("203.0.113.7"))
	scrape := c.Want(200, "/metrics", ct.Header("Accept", "application/openmetrics-text; version=1.0.0")).Body
	if !strings.HasSuffix(scrape, "# EOF\n") {
		t.Fatal("the scrape is not OpenMetrics")
	}
	types := map[string]string{}
	for _, match := range regexp.MustCompile(`(?m)^# TYPE (\w+) (\w+)`).FindAllStringSubmatch(scrape, -1) {
		if earlier := types[match[1]]; earlier != "" && strings.HasPrefix(match[1], "caddy_") {
			t.Errorf("%s is both a %s and a %s", match[1], earlier, match[2])
		}
		types[match[1]] = match[2]
	}
	if types["caddy_guard_bans"] != "counter" || types["caddy_guard_bans_running"] != "gauge" {
		t.Errorf("the families are %v", types)
	}
}
