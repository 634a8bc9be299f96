package integration

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/internal/browsertest"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

func asCustomer(id string) ct.Option { return ct.Header("X-Customer-Id", id) }

func onPlan(plan string) ct.Option { return ct.Header("X-Plan", plan) }

func (o operator) usage(query string) []api.Usage {
	o.t.Helper()
	return askGuard[api.UsageList](o, "usage?policy="+query).Usage
}

func (o operator) wantUsed(policy, customer string, want int) {
	o.t.Helper()
	if rows := o.usage(policy + "&key=" + customer); len(rows) != 1 || rows[0].Used != int64(want) {
		o.t.Errorf("%s has used %+v of %s, want %d", customer, rows, policy, want)
	}
}

// plansOn is a monthly quota with three plans.
func plansOn(name string, options ...string) string {
	return limitOn(name, "3/month", append(options, "key header:X-Customer-Id", "label header:X-Name",
		"tier header:X-Plan {\npro 1k/month\nenterprise unlimited\n}", "policy_headers ietf")...)
}

func (o operator) call(times int, path, customer string, options ...ct.Option) {
	o.t.Helper()
	o.WantEach(slices.Repeat([]int{200}, times), path, append(options, asCustomer(customer), ct.Header("X-Name", customer+" Inc"))...)
}

func TestUsageIsTheSameFromMemoryAndFromAFleet(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, redistest.Options{})
	config := func(options ...string) string {
		return ct.Site(storeAt(redis.URL(), ""), plansOn("monthly", append(options, "count_status 2xx")...)+"respond /monthly/fail 500")
	}
	alone, a, b := operate(t, config()), operate(t, config("store default")), operate(t, config("store default"))
	for _, nodes := range [][2]operator{{alone, alone}, {a, b}} {
		for _, o := range nodes {
			o.call(16, "/monthly", "globex", onPlan("enterprise"))
			o.call(3, "/monthly", "initech", onPlan("pro"))
			o.call(1, "/monthly", "=1+1")
			o.Want(500, "/monthly/fail", asCustomer("globex"), onPlan("enterprise"))
		}
		nodes[0].call(3, "/monthly", "acme")
		nodes[1].Want(429, "/monthly", asCustomer("acme"))
	}
	exported := alone.run("usage monthly --csv")
	rows, _ := csv.NewReader(strings.NewReader(exported)).ReadAll()
	var got []string
	for _, row := range rows {
		got = append(got, strings.Join(slices.Delete(row, 1, 2), ","))
	}
	if want := strings.ReplaceAll("label,period,used,limit,granted,plan,rate globex Inc,M,32,unlimited,0,enterprise,unlimited initech Inc,M,6,1000,0,pro,1000/month "+
		"acme Inc,M,3,3,0,,3/month '=1+1 Inc,M,2,3,0,,3/month", "M", time.Now().UTC().Format("2006-01")); strings.Join(got, " ") != want {
		t.Errorf("the CSV is\n%s", exported)
	}
	wantExport := func(o operator, when string) {
		t.Helper()
		if got := o.Admin("/guard/usage?policy=monthly&format=csv").Body; got != exported {
			t.Errorf("%s, the CSV is\n%s\nwant\n%s", when, got, exported)
		}
	}
	wantExport(a, "in a fleet")
	wantExport(b, "in a fleet")

	redis.Do("FLUSHALL")
	ct.Eventually(t, "the usage to be put back", func() bool { return len(redis.Keys("*log:{usage:*}")) > 0 })
	b.Shutdown()
	if err := os.RemoveAll(b.Path("data/caddy/guard")); err != nil {
		t.Fatal(err)
	}
	b.Start(config("store default"))
	wantExport(b, "on a new node after a flush")
	a.Reload(config())
	a.Shutdown()
	a.Start(config())
	wantExport(a, "after leaving the store and a restart")

	// A node that joins brings what it has served.
	alone.Reload(config("store default"))
	ct.Eventually(t, "the sum of all three", func() bool { return b.usage("monthly")[0].Used == 64 })
	alone.Stop()
	a.Stop()
	redis.Kill()
	b.ExpectError("store is down")
	b.ExpectError("request error")
	awaitStoreState(t, b.Caddy, false)
	b.call(1, "/monthly", "globex", onPlan("enterprise"))
	if out, stderr, err := b.Run("guard", "usage", "monthly", "--csv"); err == nil || !strings.Contains(stderr, "incomplete") || !strings.Contains(out, ",65,") {
		t.Errorf("without the store the export gives %v, %q and\n%s", err, stderr, out)
	}
}

// After an upgrade a store has counts, and no node has their usage.
func TestUsageOfAKeyTellsWhatOnlyTheStoreHasCounted(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, redistest.Options{})
	config := ct.Site(storeAt(redis.URL(), ""), plansOn("monthly", "store default"))
	earlier := operate(t, config)
	earlier.call(7, "/monthly", "acme", onPlan("pro"))
	earlier.Shutdown()
	for _, log := range redis.Keys("*log:{usage:*}") {
		redis.Do("DEL", log)
	}
	o := operate(t, config)
	for _, calls := range []int{0, 2} {
		o.call(calls, "/monthly", "acme", onPlan("pro"))
		if out := o.run("usage monthly --key acme"); !strings.Contains(out, "has counted 7 more") || strings.Contains(out, "never seen") {
			t.Errorf("after %d more calls it says\n%s", calls, out)
		}
	}
	o.call(2, "/monthly", "globex")
	if out := o.run("usage monthly --key globex"); strings.Contains(out, "Note") {
		t.Errorf("of a new customer it says\n%s", out)
	}
}

func TestUsageKeepsEarlierPeriodsAndPages(t *testing.T) {
	t.Parallel()
	config := ct.Site("", limitOn("brief", "100/3s", "algorithm fixed_window", "key header:X-Customer-Id")+plansOn("monthly")+limitOn("rolling", "5/m"))
	o := operate(t, config)
	o.call(1, "/brief", "acme")
	first := o.usage("brief")[0].Period
	o.override("grant", `{"policy":"brief","key":"acme","amount":5}`)
	ct.Eventually(t, "the grant to end with its period", func() bool { return len(o.overrides()) == 0 })
	o.call(1, "/brief", "acme")
	if rows := o.usage("brief"); len(rows) < 2 || *rows[0].Limit != 100 || rows[len(rows)-1].Period != first || rows[len(rows)-1].Used != 1 {
		t.Errorf("the periods are %+v", rows)
	}

	for i := range 25 {
		o.call(1+i%3, "/monthly", fmt.Sprint("customer", i))
	}
	o.run("reset customer2")
	o.Shutdown()
	o.Start(config)
	page, seen := askGuard[api.UsageList](o, "usage?policy=monthly&limit=10"), map[string]int64{}
	for o.call(3, "/monthly", "newcomer"); ; page = askGuard[api.UsageList](o, "usage?policy=monthly&limit=10&after="+page.Next) {
		for _, row := range page.Usage {
			seen[row.Label] += row.Used
		}
		if page.Next == "" {
			break
		}
	}
	if len(seen) != 25 || seen["customer2 Inc"] != 3 || seen["customer24 Inc"] != 1 {
		t.Errorf("the pages had %v", seen)
	}
	var list api.UsageList
	if err := json.Unmarshal([]byte(o.run("usage monthly --json --search CUSTOMER1")), &list); err != nil || len(list.Usage) != 11 || list.Total != 11 {
		t.Errorf("the search gave %+v: %v", list, err)
	}
	o.run("usage monthly --key customer1", "customer1 Inc key:", " 2 3 ")
	o.run("usage monthly --period "+list.Periods[3], "no such usage")

	// This is what a release without usage has left.
	o.Shutdown()
	if err := os.RemoveAll(o.Path("data/caddy/guard/usage")); err != nil {
		t.Fatal(err)
	}
	o.Start(config)
	o.call(1, "/monthly", "customer1")
	o.wantUsed("monthly", "customer1", 3)
	o.wantUsed("monthly", "customer4", 2)
	o.fails("usage monthly --period 2020-01", list.Periods[0])
	o.fails("usage monthly --after gone-5", "start again")
	o.fails("usage rolling", "1000/month")
	o.fails("usage montly", `did you mean "monthly"`)
}

func TestGrantsAddToAnyPlanOnEveryNode(t *testing.T) {
	t.Parallel()
	config := ct.Site(storeAt(redistest.Start(t, redistest.Options{}).URL(), ""), plansOn("monthly", "store default")+limitOn("rolling", "5/m", "key header:X-Customer-Id"))
	a, b := operate(t, config), operate(t, config)
	a.call(3, "/monthly", "acme")
	b.Want(429, "/monthly", asCustomer("acme"))
	if out := a.run("grant monthly 2 --key acme", "grant monthly 2 to key:", "(acme Inc)"); strings.Contains(out, "never") {
		t.Errorf("a known key is called unseen: %s", out)
	}
	second := b.override("grant", `{"policy":"monthly","key":"acme","amount":1}`)
	ct.Eventually(t, "both grants on both nodes", func() bool { return len(a.overrides()) == 2 && len(b.overrides()) == 2 })
	limitWantLeft(t, b.Caddy, 3, "/monthly", asCustomer("acme"))
	limitWantLeft(t, b.Caddy, 3, "/monthly", asCustomer("globex"))
	a.run("usage monthly --key acme", "6 6 (3 granted)")

	wantLeft := func(want string) {
		t.Helper()
		if got := a.Want(200, "/monthly", asCustomer("acme"), onPlan("pro")).Header.Get("Ratelimit"); !strings.Contains(got, want) {
			t.Errorf("the quota is %s, want %s", got, want)
		}
	}
	wantLeft("r=996;")
	a.remove(second.ID)
	a.run("set monthly 30/month --key acme")
	a.Shutdown()
	a.Start(config)
	wantLeft("r=24;")
	a.run("explain 192.0.2.1 --key acme", "and 2 granted")

	a.run("grant monthly 1k --key acem", "has never seen this key")
	a.run("set monthly 9/month --key acem", "has never seen this key")
	a.run("set rolling 9/m --key acme", "has never seen this key")
	a.call(1, "/rolling", "acme")
	if notes := a.override("set", `{"policy":"rolling","key":"acme","rate":"9/m"}`).Notes; notes != nil {
		t.Errorf("a known key gets %v", notes)
	}
	if notes := a.override("grant", `{"policy":"monthly","key":"acme inc","amount":1}`).Notes; len(notes) != 2 || !strings.Contains(notes[1], second.Key) {
		t.Errorf("a label in place of its key gets %v", notes)
	}
	a.fails("grant monthly 5", "--key")
	a.fails("grant monthly 0 --key acme", "overrides remove")
	a.fails("grant rolling 5 --key acme", "not a quota on a calendar")
}

func TestUsageLabelsAndGrantsFollowAQuotaThatAnEditRenames(t *testing.T) {
	t.Parallel()
	store := storeAt(redistest.Start(t, redistest.Options{}).URL(), "")
	config := func(options string) string {
		return ct.Site(store, "rate_limit 3/month {\nkey header:X-Customer-Id\nlabel header:X-Name\n"+options+"\n}")
	}
	o := operate(t, config(""))
	o.call(3, "/", "acme")
	o.run("grant " + askGuard[api.Status](o, "status").Policies[0].Name + " 2 --key acme")
	o.Reload(config("name monthly"))
	o.call(1, "/", "acme")
	o.Shutdown()
	o.Start(config("name monthly\nstore default"))
	limitWantLeft(t, o.Caddy, 1, "/", asCustomer("acme"))
	o.run("usage monthly", "acme Inc", "5 5 (2 granted)")

	// A node with no history knows the quota only by its new name.
	newcomer := operate(t, config("name monthly\nstore default"))
	newcomer.wantUsed("monthly", "acme", 5)
}

func TestLabelsAndChargesReachTheOperator(t *testing.T) {
	t.Parallel()
	o := operate(t, ct.Site("", "log\nlog_append cost {guard.cost}\nlog_append used {guard.used}\n"+plansOn("monthly")+
		limitOn("priced", "100/month", "cost response_json:n", "estimate 10")+"respond /priced `{\"n\":70}`\n"+
		limitOn("banning", "1/h", "key header:X-Customer-Id", "label header:X-Name", "ban 1h")))
	wantLogged := func(uri, want string) {
		t.Helper()
		ct.Eventually(t, "the access log", func() bool { return len(o.Logs("handled request", uri)) == 1 })
		var fields []string
		for _, name := range []string{"cost", "used", "guard_label", "guard_quota", "guard_cost"} {
			fields = append(fields, o.Logs("handled request", uri)[0].Field(name))
		}
		if line := fmt.Sprint(fields); line != want {
			t.Errorf("%s is logged as %v, want %s", uri, line, want)
		}
	}
	o.call(31, "/monthly", "globex", onPlan("enterprise"))
	o.call(1, "/monthly?last", "globex", onPlan("enterprise"))
	wantLogged("?last", "[1 32 globex Inc monthly 1]")
	o.run("explain 192.0.2.1 --key globex --header X-Plan:enterprise", "tier unlimited by", "it has used 32")
	if got := o.Want(200, "/monthly", asCustomer("globex"), onPlan("pro")).Header.Get("Ratelimit"); !strings.Contains(got, "r=967;") {
		t.Errorf("after a move to pro the quota is %s", got)
	}
	o.Want(429, "/monthly?typo", asCustomer("globex"), onPlan("Pro"))
	wantLogged("?typo", "[0 33  monthly 0]")
	for i := range 20 {
		o.Get("/monthly", asCustomer("globex"), onPlan(fmt.Sprint("invented", i)))
	}
	o.Get("/monthly", asCustomer("globex"), onPlan("enterprise2"))
	o.run("status", `"Pro" (did you mean "pro"?)`, `"enterprise2" (did you mean "enterprise"?)`)
	if status := o.policy("monthly"); len(status.UnknownTiers) != 8 || status.Fault {
		t.Errorf("the status is %+v", status)
	}

	o.Want(200, "/priced?first")
	wantLogged("?first", "[70 70  priced 70]")
	o.Want(200, "/priced?second")
	wantLogged("?second", "[70 140  priced 70]")

	o.WantEach([]int{200, 429}, "/banning", asCustomer("acme"), ct.Header("X-Name", "Acme\u202e\t"+strings.Repeat("é", 500)))
	shown := "(Acme??" + strings.Repeat("é", 28) + ")"
	o.run("top banning", shown)
	o.run("bans", shown)
	o.run("exempt acme --for 1h --policy banning")
	o.run("overrides", shown)

	for _, label := range []string{"header:authorization", "cookie:id", "header:Cookie", "{header.Authorization}", "{cookie.id}", "header:X-Api-Key", "query:access_token"} {
		o.WantLoadError(ct.Site("", limitOn("x", "1/h", "label "+label)), "may hold a secret")
	}
}

func TestPlansHaveTheirOwnConcurrencyAndLargeRates(t *testing.T) {
	t.Parallel()
	backend, store := startLimitBackend(t), storeAt(redistest.Start(t, redistest.Options{}).URL(), "")
	const tiers = "tier query:plan {\npro 9k/h concurrent 3\nenterprise unlimited concurrent 4\n}"
	c := ct.Start(t, backend.site(store, limitOn("memory", "1k/h", "concurrent 1", tiers)+limitOn("stored", "1k/month", "concurrent 1", "store default", tiers)+
		limitOn("only", "1k/h", "tier query:plan {\nfree concurrent 2\n}")+limitOn("large", "1000G/month", "cost 1000000000", "policy_headers ietf", "store default")))
	var held []<-chan int
	// The plans share a key, so each admits only what its cap adds to those in flight.
	for _, step := range []struct {
		target string
		admits int64
	}{
		{"/memory?", 1}, {"/memory?plan=pro", 2}, {"/memory?plan=enterprise", 1},
		{"/stored?", 1}, {"/stored?plan=pro", 2}, {"/stored?plan=enterprise", 1}, {"/only?", 5}, {"/only?plan=free", 2},
	} {
		before := backend.calls.Load()
		statuses := limitBurst(t, c, 5, step.target+"&hold")
		limitWantStatuses(t, statuses, 5-int(step.admits), 429)
		backend.awaitCalls(t, before+step.admits)
		held = append(held, statuses)
	}
	backend.finish()
	for _, statuses := range held {
		limitWantStatuses(t, statuses, 1, 200)
	}
	for _, policy := range []string{"memory", "stored", "only"} {
		limitAwaitInFlight(t, c, policy, 0)
	}

	c.WantEach([]int{200, 200, 200, 200}, "/large")
	if got := c.Want(200, "/large").Header.Get("Ratelimit"); !strings.Contains(got, "r=995000000000;") {
		t.Errorf("the quota is %s", got)
	}
	for config, want := range map[string]string{
		limitOn("x", "2G/d"): "fixed_window", limitOn("x", "1001G/month"): "trillion", limitOn("x", "5K/m"): "5k", "abuse_defense {\nrate 2G/h\n}": "billion",
		limitOn("x", "1/m", "tier host {\na 2G/m\n}"): "billion", limitOn("x", "1/m", "tier host {\na 2/m concurrent\n}"): "[concurrent <n>]",
	} {
		c.WantLoadError(ct.Site("", config), want)
	}
}

func TestDashboardSearchesUsage(t *testing.T) {
	t.Parallel()
	browser := browsertest.Start(t)
	o := operate(t, ct.Site("", plansOn("monthly")))
	o.call(7, "/monthly", "<b>globex", onPlan("pro"))
	for i := range 12 {
		o.call(1, "/monthly", fmt.Sprint("customer", i))
	}
	o.run("grant monthly 500 --key <b>globex")
	link, _ := startDashboard(t, o.Caddy)
	page := openTab(t, browser, link)
	page.resize(1280, 800)
	page.see("#overrides", "for <b>globex Inc", "500 more")
	page.eval(`() => { location.hash = "policy=monthly"; }`)
	page.see("#usage tbody tr", "<b>globex Inc", "7", "1,500", "500 granted")
	page.click("#usage .more")
	ct.Eventually(t, "all rows", func() bool { return page.count("#usage tbody tr") == "13" })
	page.seeNo("#usage", "Show more")
	page.fill("#usage-search", "customer1")
	page.see("#usage-total", "3 rows found")
	page.seeNo("#usage", "globex")
}
