package integration

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/proto"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

// manySites has 200 sites with a limiter each, and a shop with a policy of every sort.
func manySites(storeURL string) string {
	var config strings.Builder
	config.WriteString(ct.Site(fmt.Sprintf("store default redis %s {\ntimeout 2s\n}\n", storeURL)+storedLimiter("fleet 2/d", "on_store_error allow")+`
		ip_acl office allow 192.0.2.0/24
		rate_limit login 2/d {
			ban 1h
		}
		rate_limit api 2/d {
			key header:X-Key
		}
		rate_limit search 100/h
		abuse_defense bots {
			rate 900/s
		}
		`+banTrap, ""))
	config.WriteString(`http://shop.example.com:$PORT {
		ip_acl /admin* office
		rate_limit /login login
		rate_limit /api api
		rate_limit /search search
		rate_limit /fleet fleet
		rate_limit /.env* trap
		abuse_defense /browse bots
		respond ok
	}
	`)
	for i := range 200 {
		fmt.Fprintf(&config, "http://site%03d.example.net:$PORT {\nrate_limit 1/d {\nname limit-%03[1]d\n}\nrespond ok\n}\n", i)
	}
	return config.String()
}

// incident is one Caddy, its Redis, and an operator's page.
type incident struct {
	tab
	c     *ct.Caddy
	redis *redistest.Server
}

// visit sends one request for each status to the shop.
func (in incident) visit(client, path string, statuses []int, options ...ct.Option) {
	in.t.Helper()
	in.c.WantEach(statuses, path, append(options, ct.From(client), ct.Header("Host", "shop.example.com"))...)
}

func (in incident) explain(address, path, key string) {
	in.t.Helper()
	if path != "" {
		path = "http://shop.example.com:" + fmt.Sprint(in.c.Port("PORT")) + path
	}
	in.fill("#explain [name=address]", address)
	in.fill("#explain [name=key]", key)
	in.fill("#explain [name=url]", path)
	in.press(input.Enter)
}

// do presses the button with this label, and confirms.
func (b tab) do(label string) {
	b.t.Helper()
	b.click(fmt.Sprintf("[aria-label=%q]", label))
	b.confirm()
}

// open selects a policy by keyboard alone.
func (b tab) open(search, name string) {
	b.t.Helper()
	b.eval(`() => document.activeElement.blur()`)
	b.press(input.Slash)
	b.must(b.page.InsertText(search))
	b.press(input.Enter)
	b.see("#summary h1", name)
}

func dashboardManySites(t *testing.T, browser *rod.Browser) {
	redis := redistest.Start(t, redistest.Options{})
	c := ct.Start(t, manySites(redis.URL()))
	for i := range 200 {
		c.WantEach([]int{200, 429}, "/", ct.From(fmt.Sprint("198.51.100.", i)), ct.Header("Host", fmt.Sprintf("site%03d.example.net", i)))
	}
	link, _ := startDashboard(t, c)
	in := incident{openTab(t, browser, link), c, redis}
	in.resize(1280, 800)
	// Each step goes on from where the one before left the page.
	in.findTheTrouble()
	in.letCustomersIn()
	in.liftBans()
	in.editALimiter()
	in.keepADraft()
	in.useAPhone()
	in.loseTheStore()
	in.loseCaddy()
}

func (in incident) findTheTrouble() {
	in.c.WantEach([]int{429, 429, 429, 429, 429, 429}, "/", ct.From("198.51.100.173"), ct.Header("Host", "site173.example.net"))
	in.poll()
	in.see("#policies li:nth-child(2)", "limit-173", "7 refused", "site173.example.net")
	in.see("#policies li:first-child", "207 policies", "206 refused")
	in.see(".tiles", "Since ")
	in.seeNo("main", "Last hour", "Whole hour")

	in.open("https://site042.example.net/checkout?step=2", "limit-042")
	in.see("#policies", "1 of 207 policies")
	in.see("#summary", "site042.example.net", "rate_limit 1")
	in.find("#summary:focus")
	in.fill("#filter", "no-such-site")
	in.see("#policies", "No policy matches")
	in.fill("#filter", "shop.example.com")
	in.see("#policies", "7 of 207 policies")
	in.press(input.ArrowDown, input.ArrowUp, input.Enter)
	in.see("#summary h1", "Overview")
}

func (in incident) letCustomersIn() {
	// The admin area's list has no say in a public page.
	const customer = "203.0.113.7"
	in.explain(customer, "/", "")
	in.see("#explanation", "203.0.113.7 passes")
	in.explain(customer, "/admin", "")
	in.see("#explanation", "is refused by office", "No reset or exemption lifts this")
	in.click(`[aria-label="Log only for office"]`)
	in.see("#confirm", "open to anyone")
	in.confirm()
	in.see("#explanation", "office would refuse it")
	in.visit(customer, "/admin", []int{200})
	in.do("Remove mode office")
	in.see("#explanation", "is refused by office")

	// The customer is far from the top clients.
	in.visit(customer, "/login", []int{200, 200, 429})
	in.explain(customer, "/login", "")
	in.see("#explanation", "is refused by login")
	in.fill("#explain [name=address]", "198.51.")
	in.do("Lift ban in login")
	in.see("#explanation", "203.0.113.7 passes")
	in.find("#explain-card:focus")

	// The explanation follows the client's own requests, and another operator.
	in.visit(customer, "/login", []int{200, 200, 429})
	in.see("#explanation", "is refused by login")
	in.c.Admin("/guard/reset", ct.Post("application/json", `{"target":"203.0.113.7"}`))
	in.see("#explanation", "203.0.113.7 passes")

	key := ct.Header("X-Key", "<b>secret")
	in.visit(customer, "/api", []int{200, 200, 429}, key)
	in.explain(customer, "/api", "")
	in.see("#explanation", "It is unknown", "under Headers")
	in.seeNo("#explanation", "--")
	in.click(`[aria-label="Use that key of api"]`)
	in.do("Reset in api")
	in.visit(customer, "/api", []int{200, 200, 429}, key)
	in.fill("#explain [name=headers]", "X-Key: <b>secret")
	in.explain(customer, "/api", "")
	in.do("Exempt from api")
	in.see("#overrides", " in api")
	in.visit("203.0.113.8", "/api", []int{200, 200, 200}, key)
	in.click(`[aria-label^="End exemption"]`)
	in.confirm()
	in.see("#explanation", "is refused by api")

	in.click("#explain-clear")
	in.explain("", "", "<b>secret")
	in.do("Reset the key")
	in.visit(customer, "/api", []int{200}, key)
}

func (in incident) liftBans() {
	const scanner, path = "203.0.113.66", "/.env<img src=x onerror=alert(1)>"
	in.visit(scanner, path, []int{429})
	in.explain(scanner, "/", "")
	in.see("#explanation", "banned everywhere by trap", path)
	in.poll()
	in.see("#bans", scanner, "trap", "everywhere", path)
	in.do("Lift ban by trap")
	in.see("#bans", "Nobody is banned")
	in.visit(scanner, "/", []int{200})
	in.visit(scanner, path, []int{429})
	in.poll()
	in.do("Lift " + scanner)
	in.see("#explanation", scanner+" passes")

	in.c.Admin("/guard/ban", ct.Post("application/json", `{"target":"203.0.113.64/28","for":"1h"}`))
	in.explain(scanner, "/search", "")
	in.do("Lift ban of 203.0.113.64/28")
	in.see("#explanation", scanner+" passes")
	in.click("#explain-clear")
}

func (in incident) editALimiter() {
	in.visit("203.0.113.20", "/search", []int{200, 200, 200, 200, 200, 200, 200})
	in.visit("203.0.113.21", "/search", []int{200, 200})
	in.open("search", "search")
	in.see("[name=rate]", "100/h")
	in.fill("[name=rate]", "3/d")
	in.see(".preview", "4 of 9 requests would be refused")
	in.see(".hit", "203.0.113.20")
	in.click(".enforce:enabled")
	in.confirm()
	in.see("#summary", "3/d (override; the config says 100/h)")
	in.see(".permanent", "rate 3/d")
	in.visit("203.0.113.22", "/search", []int{200, 200, 200, 429})

	in.open("trap", "trap")
	in.see("#summary", "0/s, a trap")

	in.open("office", "office")
	for _, step := range []struct {
		mode, condition string
		status          int
	}{{"off", "Off", 200}, {"enforce", "Enforcing", 403}} {
		in.click(".modes [data-key=" + step.mode + "]")
		in.confirm()
		in.see("#summary .badge", step.condition)
		in.visit("203.0.113.22", "/admin", []int{step.status})
	}
}

// The rate in the draft is the suggested one, which the operator never typed.
func (in incident) keepADraft() {
	in.visit("203.0.113.30", "/browse", []int{200, 200, 200})
	in.open("bots", "bots")
	in.find(".enforce:enabled")
	rate := in.text("[name=rate]")
	if rate == "" || rate == "900/s" {
		in.t.Fatalf("the draft starts from %q, want the suggestion", rate)
	}
	in.fill("[name=deny_user_agent]", "half a thought")
	in.c.Admin("/guard/set", ct.Post("application/json", `{"policy":"bots","mode":"enforce","rate":"77/s"}`))
	in.poll()
	in.see(".hints", "The policy changed from 900/s")
	in.reload()
	in.see("[name=deny_user_agent]", "half a thought")
	in.find(".enforce:enabled")
	if got := in.text("[name=rate]"); got != rate {
		in.t.Errorf("the draft's rate went from %q to %q", rate, got)
	}
	in.click("[name=discard]")
	in.see("[name=rate]", "77/s")
}

func (in incident) useAPhone() {
	in.resize(360, 700)
	in.must(proto.EmulationSetEmulatedMedia{Features: []*proto.EmulationMediaFeature{{Name: "prefers-color-scheme", Value: "dark"}}}.Call(in.page))
	in.click("[data-to=overrides-card]")
	in.click("#list")
	in.wantInView("#filter")
	in.click(`#policies a[href="#policy=limit-173"]`)
	in.see("#summary h1", "limit-173")
	in.wantInView(".modes")
	in.click("[data-to=editor]")
	in.wantInView("[name=rate]")
	in.click("[data-to=top-card]")
	in.click(`[aria-label="Explain 198.51.100.173"]`)
	in.see("#explanation tbody tr", "limit-173", "blocked")
	in.wantInView(`[aria-label="Reset in limit-173"]`)
	if sideways := in.eval(`() => [document.documentElement, ...document.querySelectorAll(".scroll")].some((part) => part.scrollWidth > part.clientWidth)`); sideways != "false" {
		in.t.Error("a part of the page scrolls sideways on a phone")
	}
	if page := in.eval(`() => getComputedStyle(document.body).backgroundColor`); page != "rgb(13, 18, 24)" {
		in.t.Errorf("in dark mode the page is %s", page)
	}
	in.do("Reset in limit-173")
	in.c.Want(200, "/", ct.From("198.51.100.173"), ct.Header("Host", "site173.example.net"))
	in.click("#explain-clear")
	in.resize(1280, 800)
	in.click(".brand")
}

func (in incident) loseTheStore() {
	in.c.ExpectError("store")
	for _, outage := range []struct{ begin, end func() }{{in.redis.Kill, in.redis.Restart}, {in.redis.Freeze, in.redis.Thaw}} {
		outage.begin()
		in.visit("203.0.113.40", "/fleet", []int{200, 200, 200})
		in.poll()
		in.see("#policies li:nth-child(2) .badge.bad", "StoreDown")
		in.see("#summary", "StoreDown in fleet")
		in.see("#faults", "1 fault")
		in.see("#overrides-reach", "this node alone")
		// A ban that cannot be shared makes every other policy Pending, and must not hide this.
		var ban struct{ ID string }
		_ = json.Unmarshal([]byte(in.c.Admin("/guard/ban", jsonBody(`{"target":"198.18.0.1","for":"1h"}`)).Body), &ban)
		in.poll()
		in.see("#summary", "Pending in ")
		in.see("#summary .notice", "StoreDown in fleet")
		in.see("#policies li:nth-child(2) .badge.bad", "StoreDown")
		outage.end()
		in.see("#health .badge.good", "Up")
		in.c.Admin("/guard/overrides/"+ban.ID, ct.Method("DELETE"))
		ct.Eventually(in.t, "the faults to end", func() bool { in.poll(); return in.text("#faults") == "" })
		in.seeNo("body", "StoreDown")
	}
}

func (in incident) loseCaddy() {
	in.explain("203.0.113.22", "/search", "")
	in.see("#explanation", "is refused by search")
	in.signal("STOP")
	in.click(`[aria-label="Exempt from search"]`)
	in.press(input.Enter)
	in.poll()
	in.see("#banner", "Caddy is not answering", "frozen", "The figures are from")
	in.see(".stale #connection", "Not live")
	in.click("#confirm [name=cancel]")
	in.signal("CONT")
	in.see("#toast", "Exempted 203.0.113.22")
	in.see("#connection", "Live")
	in.see("#explanation", "203.0.113.22 passes")

	in.c.Stop()
	in.poll()
	in.see("#banner", "Caddy is not answering", in.c.Address("ADMIN"))
	in.c.Start(manySites(in.redis.URL()))
	in.poll()
	in.see("#chart", "when the counts began")
	in.see(".tiles", "Since ", "0 decisions")
	in.seeNo("body", "Last hour", "Not live")
}

// signal runs kill, since not every system's syscall package has these signals.
func (in incident) signal(name string) {
	in.t.Helper()
	in.must(exec.Command("sh", "-c", fmt.Sprintf("kill -%s %d", name, in.c.PID())).Run())
}

func (b tab) wantInView(selector string) {
	b.t.Helper()
	b.find(selector)
	if b.eval(`selector => {
		const part = document.querySelector(selector), box = part.getBoundingClientRect();
		return part.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
	}`, selector) != "true" {
		b.t.Errorf("%s is out of view", selector)
	}
}
