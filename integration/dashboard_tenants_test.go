package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// startTenants runs 200 sites that import one snippet, and an API. It has 300 bans, and
// a customer whose key was banned before them all.
func startTenants(t *testing.T) *ct.Caddy {
	var config strings.Builder
	config.WriteString(ct.Site("rate_limit api 2/h {\nkey header:X-Key\nban 1h\n}\n"+banTrap, ""))
	config.WriteString("(tenant) {\nip_acl /admin* allow 192.0.2.0/24\nrate_limit /search 3/h\nrespond ok\n}\n")
	config.WriteString("http://api.example.com:$PORT {\nrate_limit /.env trap\nrate_limit /v1/* api\nrespond ok\n}\n")
	for i := range 200 {
		fmt.Fprintf(&config, "http://shop%03d.example.com:$PORT {\nimport tenant\n}\n", i)
	}
	c := ct.Start(t, config.String())
	api := ct.Header("Host", "api.example.com")
	c.WantEach([]int{200, 200, 429}, "/v1/orders", api, ct.From("203.0.113.7"), ct.Header("X-Key", "secret"))
	for i := range 300 {
		c.WantEach([]int{200, 200, 429}, "/v1/search", api, ct.From(fmt.Sprint("2001:db8:", i, "::1")), ct.Header("X-Key", fmt.Sprint("key-", i)))
	}
	c.WantEach([]int{200, 200, 200, 429, 429}, "/search", ct.Header("Host", "shop173.example.com"), ct.From("203.0.113.8"))
	return c
}

func (b tab) explainAt(address, url string) {
	b.t.Helper()
	b.see("#connection", "Live")
	b.fill("#explain [name=address]", address)
	b.fill("#explain [name=url]", url)
	b.press(input.Enter)
}

func dashboardTenants(t *testing.T, browser *rod.Browser) {
	c := startTenants(t)
	link, _ := startDashboard(t, c)
	b := openTab(t, browser, link)
	b.resize(1280, 800)

	// What did refuse the customer comes first, and no button opens an admin area.
	b.explainAt("203.0.113.8", "")
	b.see("#explanation tbody tr", "shop173.example.com", "refused this client 2 times")
	b.see("#explanation .lead", "is refused by http://shop173.example.com", "200 more would refuse it")
	b.seeNo("#explanation", "default deny", "Log only")
	b.click(".folded > button")
	b.see(".folded", "default deny", "192 left")
	b.seeNo("#explanation", "Log only")

	b.explainAt("203.0.113.7", "")
	b.see("#explanation", "203.0.113.7 is refused by api")
	b.see(".standing", "ban key:", "by api from ", "for api.example.com/v1/orders")
	b.seeNo("#explanation", "default deny")

	b.click("[data-to=bans-card]")
	b.wantInView("#bans-search")
	b.see("#bans-card", "301 bans", "Began", "ends in ")
	b.fill("#bans-search", "secret")
	b.see("#bans-card", "1 ban found", "from 203.0.113.7")

	// A colleague is faster.
	b.click(`#bans [aria-label^="Lift"]`)
	c.Admin("/guard/unban", jsonBody(`{"target":"203.0.113.7"}`))
	b.confirm()
	b.see("#toast", "had already ended or been lifted")
	b.see("#bans", "No ban matches")
	b.fill("#bans-search", "")

	b.explainAt("2001:db8:17::1", "")
	b.do("Reset 2001:db8:17::1 everywhere")
	b.see("#toast", "Lifted 1 ban")
	c.Want(200, "/v1/search", ct.Header("Host", "api.example.com"), ct.Header("X-Key", "key-17"))

	b.explainAt("198.51.100.0/24", c.WithPorts("http://api.example.com:$PORT/.env"))
	b.see("#explanation", "198.51.100.0/24 is a network, so this is the answer for its first address", "refuses every request that gets to it")
	b.seeNo("#explanation", "passes in")
	b.click("#explain-clear")

	b.open("api.example.com rate_limit api", "api")
	b.fill("[name=rate]", "900/h")
	b.see(".preview", "would be refused", "the 299 that are running stay until they end")

	b.open("shop173 rate_limit", "shop173")
	b.fill("[name=rate]", "9/h")
	b.click(".enforce:enabled")
	b.confirm()
	b.see(".permanent", "in place of the line at Caddyfile:", "That changes 199 other sites too")
	lines := b.text(".permanent pre")
	config, err := os.ReadFile(c.Path("Caddyfile"))
	b.must(err)
	c.Reload(strings.Replace(string(config), "rate_limit /search 3/h", lines, 1))
	b.see(".permanent", "The config now says the same")
}
