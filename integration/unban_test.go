package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/caddyguard/caddy-guard/engine/api"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

const customerPolicies = `
	rate_limit api 2/h {
		key header:X-Key
		ban 1h
	}
	rate_limit login 1/h {
		ban 1h
	}
	rate_limit plan 5/month {
		key header:X-Key
	}
	` + banTrap

const customerRoutes = `
	log
	ip_acl /admin allow 192.0.2.0/24
	rate_limit /api api plan
	rate_limit /login login
	rate_limit /.env trap`

func TestUnbanLiftsWhatBansListsAndKeepsAPaidQuota(t *testing.T) {
	t.Parallel()
	o := operate(t, ct.Site(customerPolicies, customerRoutes))
	customer, other, key := ct.From("203.0.113.7"), ct.From("198.51.100.1"), ct.Header("X-Key", "secret")
	o.WantEach([]int{200, 429}, "/login", other)
	o.WantEach([]int{200, 200, 429}, "/api", customer, key)
	o.WantEach([]int{200, 429}, "/login", customer)
	o.Want(403, "/admin", customer)
	o.Want(429, "/.env", customer)
	o.override("ban", `{"target":"203.0.113.0/24","for":"1h"}`)

	o.run("unban 203.0.113.7", "Lifted 4 bans of 203.0.113.7", "203.0.113.0/24", "still refuses it, by default deny (Caddyfile:")
	if left := askGuard[api.BanList](o, "bans").Bans; len(left) != 1 || left[0].Client != "198.51.100.1" {
		t.Errorf("the bans that are left: %+v", left)
	}
	o.Want(200, "/login", customer)
	o.WantEach([]int{200, 200, 429}, "/api", customer, key)

	// The month's five requests go on being counted, whichever way the client is named.
	if output := o.run("unban secret", "Lifted 1 ban of key:"); strings.Contains(output, "secret") {
		t.Errorf("the key is shown:\n%s", output)
	}
	o.WantEach([]int{200, 429}, "/api", customer, key)
	o.run("unban secret", "has no ban", "plan still refuses it", "that quota is used up")
	o.Want(429, "/api", customer, key)
	o.run("unban 10.0.0.0/8", "has no ban")

	// The access log names the key as explain does, and never shows it.
	verdicts := askGuard[api.Explanation](o, "explain", jsonBody(`{"address":"203.0.113.7","key":"secret"}`)).Policies
	hashed := verdicts[slices.IndexFunc(verdicts, func(v api.Verdict) bool { return v.Policy == "plan" })].Key
	ct.Eventually(t, "the refusals to be logged", func() bool { return len(o.Logs(`"guard_policy":"plan"`, `"guard_key":"`+hashed+`"`)) == 2 })
	o.WantLogs(1, `"guard_policy":"login"`, `"guard_key":"203.0.113.7"`)
	o.WantLogs(0, `"guard_reason":"address_denied"`, "guard_key")
}

func TestABanOnAKeyIsFoundByItsAddressAfterARestart(t *testing.T) {
	t.Parallel()
	config := ct.Site(customerPolicies, customerRoutes)
	o := operate(t, config)
	customer, key := ct.From("203.0.113.7"), ct.Header("X-Key", "secret")
	o.WantEach([]int{200, 200, 429}, "/api", customer, key)
	o.WantEach([]int{200, 200, 429}, "/api", ct.From("203.0.113.8"), ct.Header("X-Key", "another"))
	o.Exit()
	o.Start(config)

	for _, url := range []string{"", o.WithPorts("http://127.0.0.1:$PORT/api")} {
		e := askGuard[api.Explanation](o, "explain", jsonBody(fmt.Sprintf(`{"address":"203.0.113.7","url":%q}`, url)))
		if !strings.Contains(e.Summary, "is refused by api.") || e.Policies[0].Reason != "banned" || len(e.Bans) != 1 || e.Bans[0].Path != "/api" {
			t.Errorf("with the URL %q: %+v", url, e)
		}
	}
	if e := askGuard[api.Explanation](o, "explain", jsonBody(`{"address":"203.0.113.7","key":"a third"}`)); len(e.Bans) > 0 {
		t.Errorf("another key from that address has %+v", e.Bans)
	}
	for search, want := range map[string]int{"secret": 1, "203.0.113.7": 1, "203.0.113.": 2, "203.0.113.0/24": 2, "/API": 2, "key:": 2, "login": 0, "": 2} {
		if list := askGuard[api.BanList](o, "search-bans", jsonBody(fmt.Sprintf(`{"search":%q}`, search))); list.Total != want {
			t.Errorf("a search for %q finds %d bans, want %d", search, list.Total, want)
		}
	}
	for _, want := range []int{1, 0} {
		if result := askGuard[api.ResetResult](o, "reset", jsonBody(`{"target":"203.0.113.7"}`)); result.Unbanned != want {
			t.Errorf("want %d bans lifted: %+v", want, result)
		}
	}
	o.Want(200, "/api", customer, key)
	o.Want(429, "/api", ct.Header("X-Key", "another"))
	o.WantLogs(0, `"logger":"admin`, "secret")
}
