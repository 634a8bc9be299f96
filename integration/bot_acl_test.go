package integration

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"

	"github.com/caddyguard/caddy-guard/engine/api"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/challengetest"
	"github.com/caddyguard/caddy-guard/internal/dnstest"
)

const (
	googlebotAgent = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"
	gptbotAgent    = "Mozilla/5.0 AppleWebKit/537.36 (KHTML, like Gecko); compatible; GPTBot/1.2; +https://openai.com/gptbot"
	editorAgent    = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Code/1.96.2 Chrome/128.0.6613.186 Electron/32.2.6 Safari/537.36"
	disallowAll    = "User-agent: *\nDisallow: /\n"
	// googleAddress is in the stand-in for Google's ranges, and yandexAddress has a name in Yandex's domain.
	googleAddress, yandexAddress, strangerAddress = "192.0.2.1", "198.51.100.1", "203.0.113.1"
)

func crawlingAs(agent, address string, more ...ct.Option) []ct.Option {
	return append(more, ct.Header("User-Agent", agent), ct.From(address))
}

// crawlerWorld stands in for every publisher and for DNS, so that no built-in source is asked.
type crawlerWorld struct {
	dns *dnstest.Server
	*publisher
	google string
}

func newCrawlerWorld(t *testing.T) crawlerWorld {
	w := crawlerWorld{dns: dnstest.Start(t), publisher: newPublisher(t)}
	w.dns.Both(yandexAddress, "spider-1.yandex.com")
	w.google = w.publish("/google.json", `{"prefixes":[{"ipv4Prefix":"192.0.2.0/28"}]}`)
	return w
}

func (w crawlerWorld) block(more string) string {
	return fmt.Sprintf("crawlers {\nranges all off\nranges googlebot %s\nresolvers %s\n%s\n}\n", w.google, w.dns.Address, more)
}

func awaitAnswer(t *testing.T, c *ct.Caddy, status int, target string, options ...ct.Option) {
	t.Helper()
	ct.Eventually(t, fmt.Sprint(status, " for ", target), func() bool { return c.Get(target, options...).Status == status })
}

func TestBotACLDeniesByClaim(t *testing.T) {
	t.Parallel()
	w := newCrawlerWorld(t)
	catalog := w.publish("/robots.json", `{"NewBot": {"operator": "x"}, "Code": {"operator": "x"}, "Googlebot": {"operator": "x"}}`)
	o := operate(t, ct.Site("challenge {\ndifficulty 4\n}\n"+w.block("catalog "+catalog), `
		log
		bot_acl {
			name no-ai
			deny ai AhrefsBot
			exempt 192.0.2.200
			path /public/* none
		}
		bot_acl /marked deny search {
			action count
		}
		bot_acl /puzzle deny feed {
			action challenge
		}
		bot_acl /dropped deny feed {
			action drop
		}
		respond /robots.txt "own"
		respond /marked "[{header.X-Guard-Bot-Denied}]"`))
	o.Want(403, "/", crawlingAs(gptbotAgent, strangerAddress)...)
	o.Want(403, "/", crawlingAs("AhrefsBot/7.0", strangerAddress)...)
	o.Want(200, "/public/a", crawlingAs(gptbotAgent, strangerAddress)...)
	o.Want(200, "/", crawlingAs(gptbotAgent, "192.0.2.200")...)
	awaitAnswer(t, o.Caddy, 403, "/", crawlingAs("NewBot/1.0", strangerAddress)...)
	for agent, want := range map[string]string{gptbotAgent: disallowAll, editorAgent: "own", googlebotAgent: "own", "": "own"} {
		got := o.Want(200, "/robots.txt", crawlingAs(agent, strangerAddress)...)
		if got.Body != want || want == disallowAll && (got.Header.Get("Cache-Control") != "no-store" || !strings.HasPrefix(got.Header.Get("Content-Type"), "text/plain")) {
			t.Errorf("%q got %q, %v", agent, got.Body, got.Header)
		}
	}
	o.Want(403, "/robots.txt", crawlingAs(gptbotAgent, strangerAddress, ct.Method(http.MethodPost))...)

	forged := ct.Header("X-Guard-Bot-Denied", "forged")
	if marked, plain := o.Get("/marked", crawlingAs(googlebotAgent, strangerAddress)...).Body, o.Get("/marked", forged).Body; !strings.Contains(marked, "bot_acl") || plain != "[]" {
		t.Errorf("the marks are %s and %s", marked, plain)
	}
	page := o.Want(403, "/puzzle", crawlingAs("Feedly/1.0", strangerAddress, ct.Header("Accept", "text/html"))...)
	o.Want(200, "/puzzle", crawlingAs("Feedly/1.0", strangerAddress, ct.Header("Cookie", challengetest.Earn(t, page.Body)))...)
	if _, err := o.Try("/dropped", crawlingAs("Feedly/1.0", strangerAddress)...); err == nil {
		t.Error("a dropped crawler got an answer")
	}

	o.WantLogs(3, `"guard_crawler":"gptbot"`, `"guard_proof":"claimed"`)
	o.run("top no-ai", "crawler_denied: gptbot (ai, claimed)", "gptbot ai claimed 4 3 no-ai", "googlebot search claimed 2 0 no-ai")
	o.run("explain "+strangerAddress+" --user-agent GPTBot/1.2", "Crawler: gptbot (ai, claimed)", "no-ai blocked (crawler_denied) deny ai")
	o.run("explain "+strangerAddress, "no-ai unknown", "give --user-agent")
	w.wantRequests(t, "/google.json", 0)
	if asked := w.dns.Asked(); len(asked) > 0 {
		t.Errorf("a deny asked DNS for %v", asked)
	}
}

func TestBotACLAllowsOnlyWithProof(t *testing.T) {
	t.Parallel()
	w := newCrawlerWorld(t)
	w.dns.Reverse("203.0.113.2", "spider-1.yandex.com")
	w.dns.Ignore(".100.51.198.in-addr.arpa.")
	w.dns.Both("198.18.0.1", "spider-2.yandex.com")
	config := ct.Site("bot_acl search allow search\n"+w.block(""), `
		bot_acl /only/* search
		bot_acl /real/* deny impostor {
			name real
		}
		bot_acl /robots.txt search
		@verified bot_acl search
		respond @verified "verified"
		@computed expression bot_acl('deny', 'search') == false
		respond @computed "claimed"`)
	o := operate(t, config)
	awaitAnswer(t, o.Caddy, 200, "/only/a", crawlingAs(googlebotAgent, googleAddress)...)
	o.Want(403, "/only/a", crawlingAs(editorAgent, googleAddress)...)
	o.Want(403, "/only/a", crawlingAs("YandexBot/3.0", "198.18.0.1")...)
	awaitAnswer(t, o.Caddy, 200, "/only/a", crawlingAs("YandexBot/3.0", "198.18.0.1")...)
	awaitAnswer(t, o.Caddy, 403, "/real/a", crawlingAs(googlebotAgent, strangerAddress)...)
	awaitAnswer(t, o.Caddy, 403, "/real/a", crawlingAs("YandexBot/3.0", "203.0.113.2")...)
	o.Want(200, "/real/a", crawlingAs(editorAgent, strangerAddress)...)
	for _, c := range [][3]string{{googlebotAgent, googleAddress, "verified"}, {googlebotAgent, strangerAddress, "claimed"}, {editorAgent, googleAddress, "ok"}} {
		if got := o.Get("/", crawlingAs(c[0], c[1])...).Body; got != c[2] {
			t.Errorf("%v got %q", c, got)
		}
	}

	// DNS never answers for this one. It is no impostor, and is not told to stay away.
	o.Want(200, "/real/a", crawlingAs("YandexBot/3.0", yandexAddress)...)
	o.Want(403, "/robots.txt", crawlingAs("YandexBot/3.0", yandexAddress)...)

	w.dns.Both("198.19.0.1", "crawl-1.googlebot.com")
	o.run("explain 198.19.0.1 --user-agent Googlebot/2.1 --url "+o.WithPorts("http://127.0.0.1:$PORT/only/a"), "Crawler: googlebot (search, verified by dns)", "search allowed allow search")
	top := askGuard[api.Top](o, "top?policy=real")
	if !slices.ContainsFunc(top.Clients, func(c api.TopClient) bool { return c.Client == strangerAddress && c.Crawler.Proof == api.ProofImpostor }) {
		t.Errorf("top has %+v", top)
	}

	// Proofs outlast a reload and a resolver that is down, which makes nobody an impostor.
	w.dns.Fail(true)
	o.Reload(config)
	o.Want(200, "/only/a", crawlingAs("YandexBot/3.0", "198.18.0.1")...)
	o.Want(200, "/only/a", crawlingAs(googlebotAgent, googleAddress)...)
	for n := range 6 {
		o.Want(200, "/real/a", crawlingAs(googlebotAgent, fmt.Sprintf("203.%d.0.1", n+1))...)
	}
	o.awaitCondition("real", api.ConditionSourceMissing)
	o.Want(200, "/real/a", crawlingAs(googlebotAgent, "203.1.0.1")...)
	o.WantLogs(1, "crawlers cannot be verified by DNS")
	w.wantRequests(t, "/google.json", 1)

	// A restart takes the ranges from storage.
	o.Exit()
	w.handle("/google.json", http.NotFound)
	o.Start(config)
	awaitAnswer(t, o.Caddy, 200, "/only/a", crawlingAs(googlebotAgent, googleAddress)...)
	w.wantRequests(t, "/google.json", 1)
}

func TestNoSourceOfCrawlersDelaysALoad(t *testing.T) {
	t.Parallel()
	w, release := newCrawlerWorld(t), make(chan struct{})
	w.handle("/google.json", func(rw http.ResponseWriter, r *http.Request) {
		select {
		case <-release:
			serving("192.0.2.0/28\n")(rw, r)
		case <-r.Context().Done():
		case <-time.After(ct.Patience):
		}
	})
	o := operate(t, ct.Site(w.block("catalog "+w.URL+"/gone.json"), "bot_acl deny ai impostor {\nname bots\n}"))
	ct.Eventually(t, "the download", func() bool { return len(w.requestsFor("/google.json")) > 0 })
	o.run("explain "+strangerAddress+" --user-agent Googlebot/2.1", "googlebot (search, pending)", "bots allowed")
	o.wantCondition("bots", api.ConditionSourceMissing, "/google.json", "/gone.json")
	o.Want(403, "/", crawlingAs(gptbotAgent, strangerAddress)...)
	close(release)
	awaitAnswer(t, o.Caddy, 403, "/", crawlingAs(googlebotAgent, strangerAddress)...)
	// A load that had waited would have given up on its own request, and a second would have followed.
	w.wantRequests(t, "/google.json", 1)
}

func TestVerifiedCrawlersAreExemptAndNeverBanned(t *testing.T) {
	t.Parallel()
	w := newCrawlerWorld(t)
	o := operate(t, ct.Site("bot_acl search allow search\nnever_ban search\n"+w.block(""), `
		ip_acl /list deny all {
			action challenge
			exempt search
		}
		rate_limit /limit 1/h {
			name limit
			exempt search
		}
		rate_limit /trap 0/s {
			ban 1h everywhere
		}`))
	google, yandex, false1 := crawlingAs("Googlebot/2.1", googleAddress), crawlingAs("YandexBot/3.0", yandexAddress), crawlingAs("Googlebot/2.1", strangerAddress)
	awaitAnswer(t, o.Caddy, 200, "/list", google...)
	o.Want(403, "/list", false1...)
	o.Want(403, "/list", crawlingAs(editorAgent, googleAddress)...)
	o.WantEach([]int{200, 200, 200}, "/limit", google...)
	o.WantEach([]int{200, 429}, "/limit", false1...)
	o.run("explain "+googleAddress+" --user-agent Googlebot/2.1", "limit exempt exempt search")
	o.run("top limit", "rate_limit: googlebot (search, ")
	if replayed := askGuard[api.LiveReplay](o, "replay", jsonBody(`{"policy": "limit"}`)); replayed.WouldBlock != 1 {
		t.Errorf("a live replay would block %d", replayed.WouldBlock)
	}

	for _, options := range [][]ct.Option{google, yandex, false1} {
		o.Want(429, "/trap", options...)
	}
	o.Want(200, "/", google...)
	o.Want(403, "/", false1...)
	// Its very first request sprang the trap, and the ban ends with the proof.
	awaitAnswer(t, o.Caddy, 200, "/", yandex...)
}

func TestBotACLInJSONAndOnAListener(t *testing.T) {
	t.Parallel()
	c := ct.New(t).WriteFile("slack.txt", "127.0.0.2\n").Start(`{"apps": {
		"guard": {"crawlers": {"ranges": {"all": "off", "slackbot": ["slack.txt"]}, "resolvers": "off"}, "bot_acls": {"chat": {"deny": "preview", "allow": "slackbot"}}},
		"http": {"servers": {"s": {"listen": ["127.0.0.1:$PORT"], "listener_wrappers": [{"wrapper": "guard", "bot_acl": [{"deny": ["ai"]}]}],
			"routes": [{"handle": [{"handler": "bot_acl", "policies": ["chat"]}, {"handler": "static_response"}]}]}}}}}`)
	c.Want(200, "/")
	c.Want(403, "/", ct.Header("User-Agent", gptbotAgent))
	c.Want(403, "/", ct.Header("User-Agent", "Slackbot 1.0"))
	c.Want(200, "/", ct.Header("User-Agent", "Slackbot 1.0"), ct.Via("127.0.0.2"))
}

func TestMistakesWithCrawlersAndShorthands(t *testing.T) {
	t.Parallel()
	const quiet = "crawlers {\nranges all off\nresolvers off\n}\n"
	c := ct.New(t).WriteFile("robots.txt", "User-agent: GPTBot\n").Start(ct.Site("", "bot_acl deny ai"))
	for _, mistake := range [][3]string{
		{quiet, "bot_acl deny gtpbot", `did you mean "gptbot"`},
		{quiet, "bot_acl deny Googlebot-Image", "write googlebot"},
		{quiet, "bot_acl deny robots", "write one of search, ai"},
		{quiet, "bot_acl allow slackbot", "nothing can verify slackbot"},
		{quiet, "bot_acl allow search", "nothing can verify search"},
		{quiet, "bot_acl allow impostor", "write `deny impostor`"},
		{quiet, "bot_acl deny impostor", "no claim can be checked"},
		{quiet, "bot_acl {\nallow search\ndeny ai\n}", "add `default allow`"},
		{quiet, "bot_acl {\nallow ai\ndeny AI\n}", "is also allowed"},
		{quiet, "bot_acl ai", "write `bot_acl deny ai`"},
		{quiet + "bot_acl scrapers deny ai", "rate_limit 1/s {\nexempt scrapers\n}", "exempts nobody"},
		{quiet + "never_ban search", "", "add `bot_acl search allow search`"},
		{"crawlers {\nranges googlbot off\n}", "", `did you mean "googlebot"`},
		{"crawlers {\nranges googlebot a.txt off\n}", "", "`ranges googlebot off` alone"},
		{"crawlers {\nranges googlebot 192.0.2.0/24\n}", "", "put it in a file"},
		{"crawlers {\nresolvers dns.example\n}", "", "is not a DNS server"},
		{"crawlers {\nranges slackbot gone.txt\n}", "bot_acl allow slackbot", "ranges of slackbot: "},
		{"crawlers {\ncatalog robots.txt\n}", "bot_acl deny ai", "catalog: robots.txt: line 1 is not valid JSON"},
		{"", "ban_scanners /app/*", "takes no arguments"},
		{"", "ban_scanners {\nmissing 0/m\n}", "write a number above zero"},
		{"", "ban_scanners {\ntrap secret\n}", "start it with / or *"},
		{"", "ban_scanners {\nmode log\n}", `"log" is not a choice`},
		{"", "protect_login", "needs the path"},
		{"", "protect_login login", "start it with / or *"},
		{"", "protect_login /login {\nuser email\n}", "`user form:email`"},
		{"", "protect_login /login {\nclear_status 302\n}", "applies to accounts"},
		{"", "protect_login /a {\nname x\n}\nprotect_login /b {\nname x\n}", "another one is named"},
		{"", "rate_limit 5/m {\nclear_status 200\n}", "add `count_status"},
		{"", "rate_limit 5/m {\ncount_status 4xx\nclear_status 200 404\n}", "count_status has 404 too"},
		{"", "rate_limit 5/m {\ncount_status 401\nclear_status ok\n}", `clear_status: "ok" is not a status`},
		{"", "rate_limit 5/m {\ntrust_status 200\n}", "key on the account alone"},
	} {
		c.WantLoadError(ct.Site(mistake[0], mistake[1]), mistake[2])
	}
	c.Want(403, "/", ct.Header("User-Agent", gptbotAgent))
}

func TestReplayNamesTheCrawlersInALog(t *testing.T) {
	t.Parallel()
	w, log := newCrawlerWorld(t), ""
	for _, visit := range [][2]string{
		{googleAddress, googlebotAgent}, {googleAddress, googlebotAgent}, {strangerAddress, googlebotAgent},
		{yandexAddress, "YandexBot/3.0"}, {"203.0.113.2", gptbotAgent}, {"203.0.113.3", editorAgent},
	} {
		log += fmt.Sprintf("%s - - [14/Jan/2026:12:00:00 +0000] \"GET / HTTP/1.1\" 200 2 \"-\" %q\n", visit[0], visit[1])
	}
	o := operator{ct.New(t).WriteFile("access.log", log), t}
	replay := func(directives string, texts ...string) {
		t.Helper()
		o.run("replay access.log --config "+o.WriteConfig(ct.Site(w.block(""), directives)), texts...)
	}
	replay("rate_limit 1/h", "googlebot search claimed 3 1", "gptbot ai claimed 1 0", "rate_limit: googlebot (search, claimed)")
	if asked := w.dns.Asked(); len(asked) > 0 {
		t.Errorf("a config without a bot_acl asked DNS for %v", asked)
	}
	replay("bot_acl deny ai impostor\nrate_limit 9/h",
		"googlebot search ranges 2 0", "googlebot search impostor 1 1", "yandexbot search dns 1 0", "gptbot ai claimed 1 1")
}

func dashboardNamesCrawlers(t *testing.T, browser *rod.Browser) {
	w := newCrawlerWorld(t)
	c := ct.Start(t, ct.Site(w.block(""), "bot_acl deny impostor"))
	awaitAnswer(t, c, 403, "/", crawlingAs(googlebotAgent, strangerAddress)...)
	c.Want(200, "/", crawlingAs(googlebotAgent, googleAddress)...)
	link, _ := startDashboard(t, c)
	b := openTab(t, browser, link)
	b.see("#top", strangerAddress, "googlebot (search, impostor)")
	b.see("#crawlers", "googlebot", "verified by ranges", "impostor")
	b.click("#explain-more summary")
	b.fill("#explain [name=address]", yandexAddress)
	b.fill("#explain [name=agent]", "YandexBot/3.0")
	b.press(input.Enter)
	b.see("#explanation", "yandexbot (search, verified by DNS)")
}
