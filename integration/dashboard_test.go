package integration

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/internal/browsertest"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func TestDashboard(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("a browser is slow to drive")
	}
	browser := browsertest.Start(t)
	for name, story := range map[string]func(*testing.T, *rod.Browser){
		"explain, reset and ban":      dashboardIncident,
		"draft, replay and enforce":   dashboardRollout,
		"a late replay is not enough": dashboardLateReplay,
		"an overload":                 dashboardShowsAnOverload,
		"sessions and outages":        dashboardOutages,
		"200 sites":                   dashboardManySites,
		"200 tenants and 300 bans":    dashboardTenants,
		"5,000 policies":              dashboardManyPolicies,
		"crawlers":                    dashboardNamesCrawlers,
		"a held answer":               dashboardShowsAHeldAnswer,
		"CrowdSec":                    dashboardCrowdSec,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			story(t, browser)
		})
	}
}

const scriptAgent = `<script>alert(1)</script><img src=x onerror=alert(2)>`

func dashboardIncident(t *testing.T, browser *rod.Browser) {
	c := ct.Start(t, ct.Site("rate_limit api 2/d\nrate_limit keyed 1/d {\nkey header:X-Key\n}\nip_acl spare deny 192.0.2.1",
		"rate_limit api\nrate_limit /keyed keyed"))
	link, _ := startDashboard(t, c)
	b := openTab(t, browser, link)
	b.see("#policies", "api", "Enforcing", "spare", "NoRoutes")
	b.see("main", "No traffic since", "No client has been refused", "No overrides")

	// The page refreshes by itself, and leaves what is being typed alone.
	b.fill("#explain [name=address]", "203.0.")
	client := ct.From("203.0.113.7")
	c.WantEach([]int{200, 200, 429, 429, 429}, "/", client)
	b.see("#legend", "Allowed 2", "Would block 0", "Blocked 3")
	b.find("#chart rect.blocked")
	b.see("#top", "203.0.113.7", "rate_limit")
	b.must(b.page.InsertText("113.7"))
	b.press(input.Enter)
	b.see("#explanation", "203.0.113.7 is refused by api", "0 left of 2/d", "Caddyfile:")
	b.must(b.find("#chart").Focus())
	b.press(slices.Repeat([]input.Key{input.ArrowLeft}, 8)...)
	b.see("#legend", "Not counted")

	b.click(`[aria-label="Reset 203.0.113.7"]`)
	b.press(input.Enter)
	b.see("#toast", "Reset 203.0.113.7 in api")
	b.see("#explanation", "Not judged without a key: keyed")
	c.WantEach([]int{200, 200, 429}, "/", client)

	b.click(`[aria-label="Ban 203.0.113.7"]`)
	b.press(input.Escape)
	c.Want(429, "/", client)
	b.click(`[aria-label="Ban 203.0.113.7"]`)
	b.press(input.Enter)
	b.find("#confirm [name=reason]:focus:invalid")
	b.fill("#confirm [name=reason]", scriptAgent)
	c.ExpectError("is not a duration")
	b.fill("#confirm [name=duration]", "soon")
	b.press(input.Enter)
	b.see("#confirm-error", `"soon" is not a duration`)
	b.fill("#confirm [name=duration]", "2h")
	b.press(input.Enter)
	b.see("#overrides", "ban 203.0.113.7", scriptAgent, "in 2 hours")
	c.Want(403, "/", client)

	b.click("#overrides button")
	b.press(input.Enter)
	b.see("#overrides", "No overrides")
	c.Want(429, "/", client)

	c.Admin("/guard/set", ct.Post("application/json", `{"policy":"api","key":"203.0.113.7","rate":"0/m"}`))
	b.see("#overrides", "for 203.0.113.7 · suspended")
	b.click("#overrides button")
	b.see("#confirm", "set api for 203.0.113.7")
}

func shopWith(options string) string {
	return ct.Site("abuse_defense shop {\n"+options+"\n}", "abuse_defense shop")
}

func shopStatus(t *testing.T, c *ct.Caddy) api.PolicyStatus {
	t.Helper()
	var status api.Status
	if err := json.Unmarshal([]byte(c.Admin("/guard/status?policy=shop").Body), &status); err != nil || len(status.Policies) != 1 {
		t.Fatalf("no status of shop: %v", err)
	}
	return status.Policies[0]
}

func dashboardRollout(t *testing.T, browser *rod.Browser) {
	c := ct.Start(t, shopWith("rate 1000/s"))
	person, bot := ct.From("198.51.100.1"), []ct.Option{ct.From("203.0.113.7"), ct.Header("User-Agent", scriptAgent+"\u202e")}
	c.WantEach([]int{200, 200, 200, 200, 200}, "/", person)
	c.WantEach([]int{200, 200}, "/%3Cb%3Ebold", bot...)
	var replay struct{ Suggested struct{ Rate string } }
	_ = json.Unmarshal([]byte(c.Admin("/guard/replay", ct.Post("application/json", `{"policy":"shop"}`)).Body), &replay)

	link, _ := startDashboard(t, c)
	b := openTab(t, browser, link)
	b.click(`nav a[href="#policy=shop"]`)
	b.see("#summary", "LogOnly")
	b.find(".enforce:enabled")
	if rate := b.text("[name=rate]"); rate == "" || rate != replay.Suggested.Rate {
		t.Errorf("the rate is prefilled with %q, want the suggested %q", rate, replay.Suggested.Rate)
	}

	c.ExpectError("3 an hour")
	b.fill("[name=rate]", "3 an hour")
	b.see(".preview", `"3 an hour"`)
	b.find(".enforce:disabled")

	agents := []string{"<SCRIPT>", "two words", `say "hi"`, "#hash", `back\slash\`, "`tick` \"both\"", "<<EOF", "${jndi:", "--"}
	b.fill("[name=rate]", "3/h")
	b.fill("[name=burst]", "3")
	b.fill("[name=deny_cidr]", "192.0.2.0/24, 2001:db8::/32\n")
	b.fill("[name=deny_user_agent]", strings.Join(agents, "\n")+"\n{$HOME}")
	b.see(".preview", "4 of 7 requests would be refused", "deny_user_agent", "rate_limit")
	b.see(".hit", "203.0.113.7", scriptAgent+`\u{202e}`, "/<b>bold")
	if n := b.count("main script, main img"); n != "0" {
		t.Errorf("a client's text became %s elements", n)
	}
	c.Want(200, "/", bot...)

	b.click(".enforce:enabled")
	b.see("#confirm", "3/h, burst 3", "It would have refused")
	b.press(input.Enter)
	b.see("#summary", "Enforcing")
	b.see("#overrides", "set shop", "when removed")
	c.Want(403, "/", bot...)
	c.WantEach([]int{200, 200, 200, 429}, "/", ct.From("198.51.100.2"))

	// The lines give the same policy, but for the entry that the page warns of.
	b.see(".permanent .notice", "cannot spell the user agent {$HOME}")
	want := shopStatus(t, c).Effective
	want.DenyUserAgent = agents
	c.Reload(shopWith(b.text(".permanent pre")))
	if got := shopStatus(t, c).Configured; !reflect.DeepEqual(got, want) {
		t.Errorf("the lines give %+v, want %+v", got, want)
	}

	b.click(".modes [data-key=log_only]")
	b.press(input.Enter)
	b.see("#summary", "LogOnly")
	c.Want(200, "/", bot...)
}

// holdReplays keeps each replay's answer from the page until deliver(rate).
const holdReplays = `() => {
	const [send, held] = [fetch, new Map()];
	window.isHeld = (rate) => held.has(rate);
	window.deliver = (rate) => {
		held.get(rate)();
		return new Promise((done) => setTimeout(done));
	};
	window.fetch = async (path, options) => {
		const response = await send(path, options);
		if (path !== "/guard/replay") return response;
		const text = await response.text();
		await new Promise((release) => held.set(JSON.parse(options.body).rate, release));
		return { ok: response.ok, status: response.status, text: async () => text };
	};
}`

func dashboardLateReplay(t *testing.T, browser *rod.Browser) {
	c := ct.Start(t, shopWith("rate 1000/s"))
	c.WantEach([]int{200, 200, 200, 200, 200}, "/", ct.From("198.51.100.1"))
	link, _ := startDashboard(t, c)
	b := openTab(t, browser, link)
	b.click(`nav a[href="#policy=shop"]`)
	b.find(".enforce:enabled")

	// A list that the operator has not touched follows a colleague's change.
	c.Admin("/guard/set", ct.Post("application/json", `{"policy":"shop","deny_cidr":["192.0.2.0/24"]}`))
	b.poll()
	b.see("[name=deny_cidr]", "192.0.2.0/24")
	b.find(".enforce:enabled")

	b.eval(holdReplays)
	wantNoEnforce := func(when string) {
		if b.count(".enforce:enabled") != "0" {
			t.Errorf("Enforce is offered %s", when)
		}
	}

	b.fill("[name=burst]", " ")
	wantNoEnforce("right after an edit")
	for _, rate := range []string{"1/h", "2/h", "3/h"} {
		b.fill("[name=rate]", rate)
		ct.Eventually(t, "a replay of "+rate, func() bool { return b.eval(`rate => isHeld(rate)`, rate) == "true" })
	}
	b.eval(`() => deliver("1/h")`)
	wantNoEnforce("on the replay of an earlier draft")
	b.eval(`() => deliver("3/h")`)
	b.eval(`() => deliver("2/h")`)
	b.see(".preview", "2 of 5 requests")

	b.click(".enforce:enabled")
	b.press(input.Enter)
	b.see("#summary", "Enforcing")
	if got := shopStatus(t, c).Effective; got.Rate != "3/h" || got.Burst != 3 || len(got.DenyCIDR) != 1 {
		t.Errorf("enforced %+v, want 3/h and the colleague's list", got)
	}

	// So does a rate that is being enforced.
	c.Admin("/guard/set", ct.Post("application/json", `{"policy":"shop","rate":"77/s"}`))
	b.poll()
	b.see("[name=rate]", "77/s")
}

func dashboardOutages(t *testing.T, browser *rod.Browser) {
	config := shopWith("rate 10/s")
	c := ct.Start(t, config)
	link, stop := startDashboard(t, c, "--listen", c.Address("PORT_PAGE"))
	b := openTab(t, browser, link)
	b.see("#connection", "Live")
	if traces := b.eval(`() => location.hash + document.cookie`); traces != "" {
		t.Errorf("the address or a cookie holds %q", traces)
	}
	openTab(t, browser, link).see("#splash", "This link has been used already")

	b.reload()
	b.click(`nav a[href="#policy=shop"]`)
	b.fill("[name=deny_user_agent]", "half a thought")

	c.Stop()
	b.poll()
	b.see("#banner", "Caddy is not answering", c.Address("ADMIN"))
	c.Start(config)
	b.poll()
	b.see("#connection", "Live")

	stop()
	b.poll()
	b.see("#banner", "The dashboard has stopped")
	link, _ = startDashboard(t, c, "--listen", c.Address("PORT_PAGE"), "--json")
	b.poll()
	b.see("#splash", "Open a new link")
	b.must(b.page.Navigate(link))
	b.click(`nav a[href="#policy=shop"]`)
	b.see("[name=deny_user_agent]", "half a thought")
}

func TestDashboardCommand(t *testing.T) {
	t.Parallel()
	c := ct.New(t)
	for want, args := range map[string][]string{
		"cannot reach Caddy's admin API": {"guard", "dashboard"},
		"is not on loopback":             {"guard", "dashboard", "--listen", ":2020"},
	} {
		if stdout, stderr, err := c.Run(args...); err == nil || stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("%v: %v, %q, %q; want a failure with %q", args, err, stdout, stderr, want)
		}
	}

	c.Start("{\nadmin unix/$DIR/a.sock|0600\n}\n:$PORT {\nrate_limit 5/m\n}")
	link, _ := startDashboard(t, c, "--config", "Caddyfile")
	origin, token, _ := strings.Cut(link, "/#token=")
	var opened struct{ Session string }
	answer := c.Want(200, origin+"/session", ct.Method("POST"), ct.Header("Origin", origin), ct.Header("Authorization", "Bearer "+token))
	_ = json.Unmarshal([]byte(answer.Body), &opened)
	session := ct.Header("Authorization", "Bearer "+opened.Session)
	if status := c.Want(200, origin+"/guard/status", session); !strings.Contains(status.Body, "5/m") {
		t.Errorf("through a Unix socket, the status is %s", status.Body)
	}
	c.Want(404, origin+"/config/", session)
}
