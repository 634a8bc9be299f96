package engine

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

func TestConditions(t *testing.T) {
	d := newFixture(t, `{
		"ip_acls": {"spare": {"allow": ["10.0.0.0/8"]}, "partners": {"allow": ["192.0.2.0/24"]}, "parked": {"allow": ["all"], "mode": "off"}},
		"rate_limiters": {
			"site": {"rate": "99/h", "keys": ["client_ip"]},
			"api": {"rate": "99/h", "keys": ["header:Authorization"], "exempt": ["partners"]}
		},
		"abuse_defenses": {"shop": {}}
	}`, Host{})
	d.policies["partners"].attached = [verdict.PlaneCount][verdict.ScopeCount]bool{}
	for range 60 {
		d.want("allowed", "site", "172.17.0.1", nil)
		d.want("allowed", "api", "172.17.0.1", visitor{"Authorization": "token"})
	}
	for policy, want := range map[string]api.Condition{
		"spare": api.ConditionNoRoutes, "partners": api.ConditionEnforcing, "parked": api.ConditionOff,
		"site": api.ConditionClientIPHidden, "api": api.ConditionEnforcing, "shop": api.ConditionLogOnly,
	} {
		if got := d.status(policy); got.Condition != want || got.Message == "" {
			t.Errorf("%s is %s (%s), want %s", policy, got.Condition, got.Message, want)
		}
	}
}

func TestStatusPutsFaultsFirstAndCountsRefusalsByReason(t *testing.T) {
	d := newFixture(t, `{
		"ip_acls": {"spare": {"allow": ["all"]}},
		"rate_limiters": {"web": {"rate": "9/h", "keys": ["client_ip"], "ban": "1h"}},
		"abuse_defenses": {"app": {"deny_cidr": ["192.0.2.1"]}}
	}`, Host{})
	d.want("would_block", "app", "192.0.2.1", nil)
	d.want(strings.Repeat("allowed ", 9)+strings.Repeat("blocked ", 51), "web", "172.17.0.1", nil)
	status, _ := d.Status("", "")
	web, spare, app := status.Policies[0], status.Policies[1], status.Policies[2]
	if web.Name != "web" || !web.Fault || spare.Name != "spare" || spare.Fault || app.Fault {
		t.Fatalf("%+v", status.Policies)
	}
	if web.Refusals["rate_limit"]+web.Refusals["banned"] != 51 || web.Refusals["banned"] < 50 || len(web.WouldRefuse) > 0 || time.Since(web.Since) > time.Hour {
		t.Errorf("web: %+v", web)
	}
	if !maps.Equal(app.WouldRefuse, map[string]uint64{"deny_cidr": 1}) || len(app.Refusals) > 0 {
		t.Errorf("app: %+v", app)
	}
}

func TestCountsSayWhatClientsGot(t *testing.T) {
	d := newFixture(t, `{"rate_limiters": {
		"strict": {"rate": "2/h", "keys": ["client_ip"], "max_keys": 1, "max_keys_action": "reject"},
		"lax": {"rate": "1/h", "keys": ["client_ip"], "max_keys": 1, "mode": "log_only"}
	}}`, Host{})
	d.want("allowed allowed blocked", "strict", "192.0.2.1", nil)
	d.want("full", "strict", "192.0.2.2", nil)
	d.want("allowed would_block would_block", "lax", "192.0.2.1", nil)
	d.want("full", "lax", "192.0.2.2", nil)

	for policy, want := range map[string]api.Period{
		"strict": {Counts: api.Counts{Allowed: 2, Blocked: 2}, BlockRate: 0.5},
		"lax":    {Counts: api.Counts{Allowed: 2, WouldBlock: 2}, WouldBlockRate: 0.5},
	} {
		got := d.status(policy)
		if got.Counts != (api.RecentCounts{Minute: want, Quarter: want, Hour: want}) || *got.Keys != (api.KeyUse{Used: 1, Capacity: 1}) {
			t.Errorf("%s: %+v with %+v", policy, got.Counts, got.Keys)
		}
	}
	status, _ := d.Status("", "total")
	// The minute may have turned since the counts were sampled.
	last, before := status.History[59], status.History[58]
	if last.Allowed+before.Allowed != 4 || last.Time.Sub(before.Time) != time.Minute || status.Time.Sub(last.Time).Abs() > time.Minute {
		t.Errorf("the history ends in %+v and %+v", before, last)
	}
	if top, _ := d.Top("", 1); len(top.Clients) != 1 || top.Clients[0].Policy != "lax" || top.Clients[0].WouldBlock != 2 {
		t.Errorf("top is %+v", top)
	}
}
