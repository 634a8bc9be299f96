package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
	"github.com/caddyguard/caddy-guard/internal/testtool"
)

const monitoringDir = "../examples/monitoring"

func promtool(t *testing.T, args ...string) {
	t.Helper()
	cmd := exec.Command(testtool.Find(t, "promtool"), args...)
	cmd.Dir = monitoringDir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, output)
	}
}

func monitoringText(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(monitoringDir, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// promQuery is PromQL, and the text around it that refers to its labels.
type promQuery struct{ name, expr, caption string }

func alertQueries(t *testing.T) (queries []promQuery) {
	rule := regexp.MustCompile(`(?s)- alert: (\w+)\s+expr:(.*?)\n\s+labels:.*?summary:(.*?)\n`)
	for _, match := range rule.FindAllStringSubmatch(monitoringText(t, "alerts.yml"), -1) {
		queries = append(queries, promQuery{match[1], match[2], match[3]})
	}
	return queries
}

func grafanaQueries(t *testing.T) (queries []promQuery) {
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	if err := json.Unmarshal([]byte(monitoringText(t, "grafana.json")), &dashboard); err != nil {
		t.Fatal(err)
	}
	variables := strings.NewReplacer("$__rate_interval", "5m", "$__range", "6h", "$instance", ".*", "$policy", ".*")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, promQuery{panel.Title, variables.Replace(target.Expr), target.LegendFormat})
		}
	}
	return queries
}

func TestAlertRulesPassPromtool(t *testing.T) {
	t.Parallel()
	promtool(t, "check", "rules", "alerts.yml")
	promtool(t, "test", "rules", "alerts_test.yml")
	for _, alert := range alertQueries(t) {
		if !strings.Contains(monitoringText(t, "alerts_test.yml"), "alertname: "+alert.name+"\n") {
			t.Errorf("%s has no unit test", alert.name)
		}
	}
}

func TestGrafanaQueriesAreValidPromQL(t *testing.T) {
	t.Parallel()
	rules := "groups:\n- name: panels\n  rules:\n"
	for i, query := range grafanaQueries(t) {
		rules += fmt.Sprintf("  - record: panel_%d\n    expr: %q\n", i+1, query.expr)
	}
	promtool(t, "check", "rules", ct.New(t).WriteFile("panels.yml", rules).Path("panels.yml"))
}

var (
	promMetric   = regexp.MustCompile(`\b(caddy_\w+)(?:\{(.*?)\})?`)
	promMatcher  = regexp.MustCompile(`(\w+)(?:=~|!=|=)"(.*?)"`)
	promGrouping = regexp.MustCompile(`\b(?:by|ignoring) \((.*?)\)`)
	promCaption  = regexp.MustCompile(`\{\{ ?(?:\$labels\.)?(\w+) ?\}\}`)
)

// labelsUsed maps each label that the query names to the values it asks for.
func (q promQuery) labelsUsed(matchers string) map[string][]string {
	used := map[string][]string{}
	for _, match := range slices.Concat(promGrouping.FindAllStringSubmatch(q.expr, -1), promCaption.FindAllStringSubmatch(q.caption, -1)) {
		for label := range strings.SplitSeq(match[1], ", ") {
			used[label] = nil
		}
	}
	for _, match := range promMatcher.FindAllStringSubmatch(matchers, -1) {
		used[match[1]] = slices.DeleteFunc(strings.Split(match[2], "|"), func(value string) bool { return value == ".*" })
	}
	delete(used, "job") // Prometheus adds these two
	delete(used, "instance")
	return used
}

// The scrape comes before any traffic: an alert on a series that appears only
// with its first increment would miss that increment.
func TestMonitoringMatchesARealScrape(t *testing.T) {
	t.Parallel()
	c := ct.New(t).WriteFile("deny.txt", "192.0.2.1\n")
	// Nothing listens on CrowdSec's port, and its series are there all the same.
	c.ExpectError("CrowdSec")
	c.Start(ct.Site(`
		crowdsec http://127.0.0.1:$PORT_CROWDSEC key
		store default redis `+redistest.Start(t, redistest.Options{}).URL()+`
		geo_locator default geofeed {
			entry 192.0.2.0/24,US
		}`, `
		abuse_defense 10/s
		ip_acl deny_file deny.txt
		geo_acl deny DE
		rate_limit 10/month {
			ban 1h
		}`))
	manual := monitoringText(t, "../../docs/metrics.md")

	alerts, panels := alertQueries(t), grafanaQueries(t)
	if len(alerts) != strings.Count(monitoringText(t, "alerts.yml"), "- alert:") || len(panels) == 0 {
		t.Fatalf("read only %d alerts and %d panels", len(alerts), len(panels))
	}
	for _, query := range slices.Concat(alerts, panels) {
		for _, selector := range promMetric.FindAllStringSubmatch(query.expr, -1) {
			metric := selector[1]
			series := c.Series(metric)
			if len(series) == 0 {
				t.Errorf("%s: there is no metric %s", query.name, metric)
				continue
			}
			for label, values := range query.labelsUsed(selector[2]) {
				if _, exists := series[0].Labels[label]; !exists {
					t.Errorf("%s: %s has no label %s", query.name, metric, label)
				}
				for _, value := range values {
					if !slices.ContainsFunc(series, func(s ct.Series) bool { return s.Labels[label] == value }) {
						t.Errorf("%s: %s has no series with %s=%q", query.name, metric, label, value)
					}
				}
			}
		}
	}

	documented := regexp.MustCompile(`# TYPE (caddy_(?:guard|http_abuse)_\w+)`).FindAllStringSubmatch(c.Admin("/metrics").Body, -1)
	for _, alert := range alerts {
		documented = append(documented, []string{"", alert.name})
	}
	for _, match := range documented {
		if !strings.Contains(manual, "`"+match[1]+"`") {
			t.Errorf("docs/metrics.md lacks %s", match[1])
		}
	}
}
