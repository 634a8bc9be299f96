package shortlist

import (
	"fmt"
	"strings"
	"testing"

	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/engine/api"
)

func policy(name, site string, lastMinute, lastQuarter uint64) api.PolicyStatus {
	p := api.PolicyStatus{Name: name, Kind: engine.KindRateLimit, Condition: "Enforcing", Sites: []string{site}}
	p.Counts.Minute.Blocked, p.Counts.Quarter.Blocked = lastMinute, lastQuarter
	return p
}

func namesOf(status Status) string {
	var names []string
	for _, p := range status.Policies {
		names = append(names, p.Name)
	}
	return strings.Join(names, " ")
}

func TestSearchAndOrder(t *testing.T) {
	gate, trial := policy("gate", ":8080", 0, 0), policy("trial", "[::1]:8443", 0, 0)
	gate.Counts.Quarter.Challenged, trial.Counts.Quarter.WouldBlock = 20, 900
	whole := api.Status{Policies: []api.PolicyStatus{
		policy("api", "https://API.example.com:8443", 9, 9), gate, policy("idle", "localhost", 0, 0),
		policy("tenants", "*.example.net", 0, 50), trial,
	}}
	for request, want := range map[Request]string{
		{}:                                "api gate idle tenants trial",
		{Limit: 9}:                        "tenants gate api trial idle",
		{Order: "1m", Limit: 2}:           "api gate",
		{Order: "name", Limit: 2}:         "api gate",
		{Search: "EXAMPLE"}:               "tenants api",
		{Search: "example rate_limit .c"}: "api",
		{Search: "http://api.example.com/login?next=/"}: "api",
		{Search: "ann.example.net/cart"}:                "tenants",
		{Search: "a.b.example.net"}:                     "",
		{Search: "http://localhost:3000/"}:              "idle",
		{Search: "http://[::1]/"}:                       "trial",
		{Search: ":8080"}:                               "gate",
		{Search: "%zz"}:                                 "",
	} {
		if got, err := Of(whole, request); err != nil || namesOf(got) != want {
			t.Errorf("%+v gives %q, %v; want %q", request, namesOf(got), err, want)
		}
	}
	if _, err := Of(whole, Request{Order: "2h"}); err == nil || !strings.Contains(err.Error(), "use 1m, 15m, 60m or name") {
		t.Errorf("an unknown order gives %v", err)
	}
}

func TestAWidespreadFaultDoesNotBuryWhatRefusesMost(t *testing.T) {
	var whole api.Status
	for i := range 100 {
		p := policy(fmt.Sprintf("f%02d", i), "example.com", 0, 1)
		p.Fault, p.Condition, p.Message = true, "StoreDown", "The store is down."
		whole.Policies = append(whole.Policies, p)
	}
	whole.Policies = append(whole.Policies, policy("busy", "example.com", 0, 400))

	got, _ := Of(whole, Request{Limit: 7})
	if want := "f00 f01 f02 f03 f04 busy f05"; namesOf(got) != want {
		t.Errorf("the list is %q, want %q", namesOf(got), want)
	}
	if totals := got.Totals; totals.Policies != 101 || totals.Faulty != 100 || totals.Counts.Quarter.Blocked != 500 ||
		fmt.Sprint(totals.Faults) != "[{StoreDown The store is down. 100 [f00 f01 f02]}]" {
		t.Errorf("the totals are %+v", totals)
	}
	if got, _ = Of(whole, Request{Search: "fault", Limit: 1}); got.Totals.Matching != 100 || got.Totals.Policies != 101 {
		t.Errorf("a search for faults gives %+v", got.Totals)
	}
}
