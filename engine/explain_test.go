package engine

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
)

func TestExplainNamesTheRuleAndChangesNothing(t *testing.T) {
	d := newFixture(t, `{
		"geo_locators": {"default": {"type": "geofeed", "entry": ["203.0.113.0/24,US,US-TX", "198.51.100.0/24,DE"]}},
		"geo_acls": {"markets": {"allow": ["CA", "US-TX"], "exempt": ["private"]}},
		"ip_acls": {"office": {"allow": ["10.0.0.0/8"], "deny": ["10.9.0.0/16"]}, "spare": {"allow": ["all"], "mode": "off"}},
		"rate_limiters": {
			"api": {"rate": "1/h", "keys": ["header:Authorization"], "exempt": ["office"],
				"tier": {"attribute": "header:X-Plan", "rates": {"pro": "50/h"}}},
			"pair": {"rate": "5/h", "keys": ["host", "header:X-Tenant"]}
		},
		"abuse_defenses": {"shop": {"rate": "3/h", "deny_cidr": ["192.0.2.0/25"], "deny_user_agent": ["BadBot"], "require_user_agent": true}}
	}`, Host{})
	d.want("allowed blocked", "api", "203.0.113.7", visitor{"Authorization": "token"})
	d.want("allowed", "shop", "203.0.113.7", visitor{"User-Agent": "curl"})
	top, _ := d.Top("api", 0)
	d.made(d.Exempt(api.TargetRequest{Target: "friend", For: anHour}))
	before := d.Metrics(time.Time{})

	const texan = "203.0.113.7"
	noPlan := visitor{"X-Plan": ""}
	for _, c := range []struct {
		policy       string
		request      api.ExplainRequest
		result, rule string
		remaining    int64
	}{
		{"office", api.ExplainRequest{Address: "10.9.0.1"}, "blocked", "deny 10.9.0.0/16", 0},
		{"office", api.ExplainRequest{Address: "[::ffff:10.0.0.1]:443"}, "allowed", "allow 10.0.0.0/8", 0},
		{"office", api.ExplainRequest{Address: "2001:db8::/64"}, "blocked", "default deny", 0},
		{"spare", api.ExplainRequest{Address: texan}, "off", "mode off", 0},
		{"markets", api.ExplainRequest{Address: texan}, "allowed", "allow US-TX", 0},
		{"markets", api.ExplainRequest{Address: "198.51.100.9"}, "blocked", "not in allow CA US-TX", 0},
		{"markets", api.ExplainRequest{Address: "192.0.2.1"}, "blocked", "unknown deny", 0},
		{"markets", api.ExplainRequest{Address: "10.0.0.1"}, "exempt", "exempt private", 0},
		{"shop", api.ExplainRequest{Address: texan}, "unknown", "rate 3/h, burst 3 by client_ip", 0},
		{"shop", api.ExplainRequest{Address: texan, Headers: visitor{"user-agent": "curl"}}, "allowed", "rate 3/h, burst 3 by client_ip", 2},
		{"shop", api.ExplainRequest{Address: "192.0.2.1"}, "would_block", "deny_cidr 192.0.2.0/25", 0},
		{"shop", api.ExplainRequest{Address: texan, Attributes: visitor{"header:user-agent": "a badbot/2"}}, "would_block", "deny_user_agent BadBot", 0},
		{"shop", api.ExplainRequest{Address: texan, Attributes: visitor{"header:User-Agent": ""}}, "would_block", "require_user_agent", 0},
		{"api", api.ExplainRequest{Address: texan}, "unknown", "rate 1/h by header:Authorization", 0},
		{"api", api.ExplainRequest{Address: texan, Key: "token"}, "unknown", "tier by header:X-Plan", 0},
		{"api", api.ExplainRequest{Address: texan, Key: "token", Headers: noPlan}, "blocked", "rate 1/h by header:Authorization", 0},
		{"api", api.ExplainRequest{Address: texan, Headers: visitor{"Authorization": "", "X-Plan": ""}}, "allowed", "rate 1/h by client_ip, as the request has no header:Authorization", 0},
		{"api", api.ExplainRequest{Address: texan, Key: top.Clients[0].Client, Headers: noPlan}, "blocked", "rate 1/h by header:Authorization", 0},
		{"api", api.ExplainRequest{Address: texan, Key: "token", Attributes: visitor{"header:X-Plan": "pro"}}, "allowed", "tier 50/h by header:Authorization", 49},
		{"api", api.ExplainRequest{Address: texan, Key: "friend"}, "exempt", "exempt (override)", 0},
		{"api", api.ExplainRequest{Address: "10.0.0.1"}, "exempt", "exempt office", 0},
		{"pair", api.ExplainRequest{Address: texan, Key: "acme"}, "unknown", "rate 5/h by host header:X-Tenant", 0},
		{"pair", api.ExplainRequest{Address: texan, Key: "acme", Attributes: visitor{"host": "example.com"}}, "allowed", "rate 5/h by host header:X-Tenant", 5},
	} {
		got := d.verdict(c.policy, c.request)
		if got.Result != c.result || got.Rule != c.rule || c.remaining != 0 && got.Quota.Remaining != c.remaining {
			t.Errorf("%s, %+v: %s by %q with %+v; want %s by %q", c.policy, c.request, got.Result, got.Rule, got.Quota, c.result, c.rule)
		}
	}
	if after := d.Metrics(time.Time{}); !reflect.DeepEqual(before, after) {
		t.Errorf("explaining changed the metrics from %+v to %+v", before, after)
	}
}

func TestExplainSaysWhatOutlastsABan(t *testing.T) {
	d := newFixture(t, fixtureConfig, Host{})
	client := api.ExplainRequest{Address: "192.0.2.1"}
	longest := d.made(d.Ban(api.TargetRequest{Target: "192.0.2.0/24", For: anHour}))
	d.made(d.Ban(api.TargetRequest{Target: client.Address, For: Duration(time.Minute)}))
	if v := d.verdict("site", client); !strings.Contains(v.Rule, longest.ID) || v.WaitSeconds <= 60 || v.Note != "" {
		t.Errorf("site: %+v", v)
	}
	if v := d.verdict("office", client); v.Reason != "operator_ban" || v.WaitSeconds != 0 || !strings.HasSuffix(v.Note, "still refuses: default deny") {
		t.Errorf("office: %+v", v)
	}
}

func TestExplainOfWaitingAndOfOwnRates(t *testing.T) {
	d := newFixture(t, `{"rate_limiters": {
		"line": {"keys": [], "rate": "1/m", "burst": 1, "wait": "5m"}, "short": {"keys": [], "rate": "1/h", "wait": "5m"}, "slot": {"keys": [], "concurrent": 1, "wait": "5m"},
		"own": {"keys": [], "rate": "1/h", "rate_from": "header:Rate", "tier": {"attribute": "header:Plan", "rates": {"pro": "5/h", "max": "7/h"}}}}}`, Host{})
	for policy := range d.gates {
		d.want("allowed", policy, "192.0.2.1", nil)
	}
	d.made(d.Set(api.SetRequest{Policy: "own", Tier: "pro", Settings: api.Settings{Rate: "6/h"}}))
	for _, c := range []struct {
		policy       string
		headers      map[string]string
		result, says string
	}{
		{"line", nil, "allowed", "for its turn"},
		{"short", nil, "blocked", "wait 5m"},
		{"slot", nil, "allowed", "it would wait for a slot"},
		{"own", nil, api.VerdictUnknown, "--header 'Rate: <value>'"},
		{"own", map[string]string{"Rate": ""}, api.VerdictUnknown, "--header 'Plan: <value>'"},
		{"own", map[string]string{"Rate": "3/h"}, "allowed", "rate_from 3/h by"},
		{"own", map[string]string{"Rate": "", "Plan": "pro"}, "allowed", "tier 6/h (override) by"},
		{"own", map[string]string{"Rate": "", "Plan": "max"}, "allowed", "tier 7/h by"},
	} {
		v := d.verdict(c.policy, api.ExplainRequest{Address: "192.0.2.1", Headers: c.headers})
		if v.Result != c.result || !strings.Contains(v.Rule+" "+v.Note, c.says) {
			t.Errorf("%s with %v: %+v", c.policy, c.headers, v)
		}
	}
}
