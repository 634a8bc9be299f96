package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/challengetest"
	"github.com/caddyguard/caddy-guard/internal/mmdbtest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

const (
	suspect    = "203.0.113.7"
	secretFile = "data/caddy/guard/challenge.json"
	easyPuzzle = "challenge {\ndifficulty 4\n%s\n}\n"
	suspectACL = "ip_acl deny 203.0.113.0/24 {\naction challenge\n}\n"
)

var navigating = ct.Header("Accept", "text/html,application/xhtml+xml,*/*;q=0.8")

// earnPass navigates to a challenge and solves it. The option sends the pass.
func earnPass(t *testing.T, c *ct.Caddy, target string, options ...ct.Option) ct.Option {
	t.Helper()
	return ct.Header("Cookie", challengetest.Earn(t, c.Want(403, target, append(options, navigating)...).Body))
}

func wantChallenge(t *testing.T, c *ct.Caddy, target string, options ...ct.Option) {
	t.Helper()
	challengetest.Puzzle(t, c.Want(403, target, append(options, navigating)...).Body)
}

func wantTexts(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func TestChallenge(t *testing.T) {
	t.Parallel()
	c := ct.New(t).WriteFile("geo.mmdb", string(mmdbtest.Countries(map[string]string{"203.0.0.0/8": "DE"}).Bytes(t)))
	c.Start(ct.Site(fmt.Sprintf(easyPuzzle, "rate 5/h")+`
		geo_locator default mmdb geo.mmdb
		ip_acl nets deny 203.0.0.0/8 {
			action challenge
		}
		geo_acl places deny DE {
			action challenge
		}
		abuse_defense app {
			mode enforce
			action challenge
			deny_cidr 203.0.0.0/8
			rate 1/h
			honeypot website
		}
		rate_limit site 3/h {
			key none
			action challenge
		}
		rate_limit each 1/h {
			action challenge
		}
		rate_limit trial 1/h {
			mode log_only
			action challenge
		}
		rate_limit trap 0/s {
			ban 1h everywhere
		}
		rate_limit hard 2/h`, `
		log
		ip_acl /nets* nets
		geo_acl /places places
		abuse_defense /app app
		rate_limit /site site
		rate_limit /trial trial
		rate_limit /nets/.env trap
		rate_limit /both each hard
		route /all {
			ip_acl nets
			geo_acl places
			rate_limit each
		}
		ip_acl /nets/closed deny 203.0.113.7
		handle_errors {
			respond "error page" {err.status_code}
		}`))
	from := ct.From(suspect)

	t.Run("every kind", func(t *testing.T) {
		for _, policy := range []string{"nets", "places", "app"} {
			c.Want(200, "/"+policy, ct.From("198.51.100.1"), navigating)
			c.Want(200, "/"+policy, from, earnPass(t, c, "/"+policy, from))
			c.WantDecisions(1, "policy="+policy, "result=challenged")
			c.WantDecisions(1, "policy="+policy, "result=passed")
			c.WantLogs(1, `"guard_policy":"`+policy, `"guard_result":"challenged"`)
			c.WantLogs(1, `"guard_policy":"`+policy, `"guard_result":"passed"`)
		}
		c.WantMetric(1, "caddy_http_abuse_requests_total", "result=challenged", "reason=deny_cidr")
		c.WantMetric(1, "caddy_http_abuse_requests_total", "result=passed")
		overRate := ct.From("198.51.100.1")
		c.Want(200, "/app", overRate, earnPass(t, c, "/app", overRate))
		if series := c.Series("caddy_guard_decisions_total", "policy=hard", "result=challenged"); len(series) > 0 {
			t.Errorf("a policy that cannot challenge has %v", series)
		}
	})

	// CVE-2025-54414 and CVE-2025-64716: script injection through a redirect parameter.
	t.Run("the page holds nothing that the client sent", func(t *testing.T) {
		const script = "<script>alert(1)</script>"
		var pages []string
		for _, response := range []ct.Response{
			c.Want(403, "/nets", from, navigating),
			c.Want(403, "/nets/%3Cscript%3E?redir=javascript:alert(1)&difficulty=0&next=//other.test", from, navigating, ct.Header("Host", "other.test"),
				ct.Header("User-Agent", script), ct.Header("Referer", script), ct.Header("Cookie", challengetest.Cookie(script))),
		} {
			puzzle, _ := challengetest.Puzzle(t, response.Body)
			pages = append(pages, noteInPage.ReplaceAllString(strings.Replace(response.Body, puzzle, "", 1), ""))
			if h := response.Header; h.Get("Cache-Control") != "no-store" || h.Get("Content-Type") != "text/html; charset=utf-8" || h["Location"] != nil {
				t.Errorf("the header is %v", h)
			}
		}
		if pages[0] != pages[1] {
			t.Error("two clients got pages that differ in more than the puzzle and the note")
		}
	})

	t.Run("other clients get a line of text", func(t *testing.T) {
		for _, options := range [][]ct.Option{
			{ct.Header("Accept", "application/rss+xml, text/html;q=0.5")},
			{ct.Header("User-Agent", "git/2.47.0")},
			{navigating, ct.Header("Sec-Fetch-Mode", "cors")},
			{ct.Post("application/x-www-form-urlencoded", "comment=hello")},
		} {
			response := c.Want(403, "/nets", append(options, from)...)
			wantTexts(t, response.Body, "in a browser")
			if response.Header.Get("Content-Type") != "text/plain; charset=utf-8" || strings.Count(response.Body, "\n") != 1 {
				t.Errorf("got %v", response)
			}
		}
	})

	t.Run("a pass is for its client", func(t *testing.T) {
		cookie := challengetest.Earn(t, c.Want(403, "/nets", from, navigating).Body)
		pass := ct.Header("Cookie", cookie)
		c.Want(200, "/nets", pass, ct.From("203.0.114.7"))
		wantChallenge(t, c, "/nets", pass, from, ct.Header("Host", "other.test"))
		wantChallenge(t, c, "/nets", pass, from, ct.Header("User-Agent", "other"))
		// CVE-2025-24369: these two letters hold the difficulty, which becomes 0.
		edited := ct.Header("Cookie", strings.Replace(cookie, "=AgQ", "=AgA", 1))
		if response := c.Want(403, "/nets", edited, from, navigating); response.Header["Set-Cookie"] != nil {
			t.Error("a challenge must leave the cookie alone, or a late one would undo a new pass")
		}
		c.Want(200, "/nets", edited, pass, ct.From("203.0.113.200"))
	})

	t.Run("one puzzle is one quota, drawn once a request", func(t *testing.T) {
		puzzle, difficulty := challengetest.Puzzle(t, c.Want(403, "/all", from, navigating).Body)
		var passes []string
		for _, status := range []int{200, 200, 200, 200, 200, 429, 429} {
			pass := challengetest.Solve(puzzle, difficulty, passes...)
			passes = append(passes, pass)
			response := c.Want(status, "/all", from, navigating, ct.Header("Cookie", challengetest.Cookie(pass)))
			if status == 429 && response.Header.Get("Retry-After") == "" {
				t.Error("no Retry-After")
			}
		}
		c.WantLogs(2, `"guard_reason":"pass_rate"`, `"guard_result":"blocked"`)
		c.Want(200, "/all", from, earnPass(t, c, "/all", from))
	})

	t.Run("a pass lifts nothing else", func(t *testing.T) {
		pass := earnPass(t, c, "/nets", from)
		wantTexts(t, c.Want(403, "/nets/closed", from, pass, navigating).Body, "error page")
		wantTexts(t, c.Want(200, "/app", from, pass, ct.Post("application/x-www-form-urlencoded", "website=spam")).Body, `{"ok":true}`)
		c.WantEach([]int{200, 200, 429}, "/both", from, pass)

		banned := ct.From("203.0.113.66")
		if response := c.Admin("/guard/ban", ct.Post("application/json", `{"target":"203.0.113.66","for":"1h"}`)); response.Status != 200 {
			t.Fatal(response.Body)
		}
		wantTexts(t, c.Want(403, "/nets", banned, pass, navigating).Body, "error page")
	})

	t.Run("a pass and a trap", func(t *testing.T) {
		scanner := ct.From("203.0.113.67")
		pass := earnPass(t, c, "/nets", scanner)
		c.Get("/nets/.env", scanner, pass)
		wantTexts(t, c.Want(403, "/nets", scanner, pass, navigating).Body, "error page")

		// Another site links to the trap, and the page's reload is same-origin.
		victim, navigate := ct.From("203.0.113.68"), ct.Header("Sec-Fetch-Mode", "navigate")
		page := c.Want(403, "/nets/.env", victim, navigate, ct.Header("Sec-Fetch-Site", "cross-site"))
		cookies := ct.Header("Cookie", cookiesAfter(t, page.Body))
		c.Want(429, "/nets/.env", victim, cookies, navigate, ct.Header("Sec-Fetch-Site", "same-origin"))
		c.Want(200, "/nets", victim, cookies, navigate)
	})

	t.Run("a limiter challenges only under load", func(t *testing.T) {
		c.WantEach([]int{200, 200, 200}, "/site", ct.From("192.0.2.1"), navigating)
		reader := ct.From("192.0.2.2")
		c.WantEach([]int{200, 200, 200, 200}, "/site", reader, earnPass(t, c, "/site", reader))
		if response := c.Want(403, "/site", reader); response.Header.Get("Retry-After") == "" {
			t.Error("a program is not told how long to wait")
		}
		status, _, _ := c.Run("guard", "status", "site")
		wantTexts(t, status, "exceeded within the last minute", "CHALLENGED", "PASSED")
		var answer struct {
			Policies []struct {
				Counts map[string]struct{ Challenged, Passed int }
			}
		}
		if err := json.Unmarshal([]byte(c.Admin("/guard/status?policy=site").Body), &answer); err != nil || fmt.Sprint(answer.Policies[0].Counts["15m"]) != "{2 4}" {
			t.Errorf("status counts %+v: %v", answer, err)
		}
	})

	t.Run("log_only and explain", func(t *testing.T) {
		c.WantEach([]int{200, 200, 200}, "/trial", ct.From("203.0.113.8"), navigating)
		c.WantLogs(2, `"guard_policy":"trial"`, `"guard_result":"would_block"`, `"guard_action":"challenge"`)
		explained, _, _ := c.Run("guard", "explain", "203.0.113.8")
		wantTexts(t, explained, "is challenged by", "challenged (address_denied)", "challenged (under_load)", "would get a challenge")

		cookie := challengetest.Earn(t, c.Want(403, "/nets", from, navigating, ct.Header("User-Agent", "Firefox")).Body)
		explained, _, _ = c.Run("guard", "explain", suspect, "--user-agent", "Firefox", "--url", c.WithPorts("http://127.0.0.1:$PORT/all"), "--header", "Cookie: "+cookie)
		wantTexts(t, explained, "203.0.113.7 passes", "passed (address_denied)", "a pass, at 5/h")
	})

	t.Run("replay", func(t *testing.T) {
		var log string
		// The fourth is over the rate, and the fifth comes when there is room again.
		for i, at := range []float64{0, 0, 0, 0, 30, 200} {
			log += fmt.Sprintf(`{"ts":%f,"logger":"http.log.access","msg":"handled request","request":{"remote_ip":"192.0.2.%d","client_ip":"192.0.2.%[2]d",`+
				`"method":"GET","host":"example.com","uri":"/","headers":{"Accept":["text/html"]}},"duration":0,"status":200}`+"\n", 1_700_000_000+at, i)
		}
		c.WriteFile("access.log", log).WriteFile("draft", "{\nguard {\nchallenge {\nsecret {env.UNSET_SECRET}\n}\n}\n}\n"+
			"example.com {\nrate_limit 3/s {\nkey none\naction challenge\n}\n}")
		report, problem, _ := c.Run("guard", "replay", "access.log", "--config", "draft", "--adapter", "caddyfile")
		wantTexts(t, report+problem, "rate_limit 1, under_load 1; 2 of them would be challenged", "192.0.2.4", "under_load (challenged)", "would challenge 2")
		wantTexts(t, c.Admin("/guard/replay", jsonBody(`{"policy":"app"}`)).Body, `"would_challenge"`)
	})
}

func TestPassOutlivesReloadAndRestart(t *testing.T) {
	t.Parallel()
	config, from := ct.Site(fmt.Sprintf(easyPuzzle, ""), suspectACL), ct.From(suspect)
	c := ct.New(t)
	noSecret := func(after string) {
		t.Helper()
		if _, err := os.Stat(c.Path(secretFile)); !os.IsNotExist(err) {
			t.Errorf("%s wrote the secret: %v", after, err)
		}
	}
	if _, log, err := c.Run("validate", "--config", c.WriteConfig(config)); err != nil {
		t.Fatal(log)
	}
	noSecret("caddy validate")
	c.Start(ct.Site("", "rate_limit 100/s"))
	// The folder is missing, so the load fails only as the apps start.
	for range 3 {
		c.WantLoadError(config+":$PORT_BAD {\nbind unix/$DIR/missing/socket\n}", "listening on")
	}
	noSecret("a failed load, or a config with no challenge,")

	c.Reload(config)
	pass := earnPass(t, c, "/", from)
	ct.Eventually(t, "the secret", func() bool {
		stored, _ := os.ReadFile(c.Path(secretFile))
		return strings.HasPrefix(string(stored), `{"version":1,"secret":"`)
	})
	c.WantMetric(1, "caddy_guard_challenge_secret_stored")
	c.Reload(strings.Replace(config, "difficulty 4", "difficulty 5", 1))
	c.Want(200, "/", from, pass)
	c.Stop()
	c.Start(config).Want(200, "/", from, pass)

	sibling := ct.New(t)
	sibling.Env = []string{"XDG_DATA_HOME=" + c.Path("data")}
	sibling.Start(config).Want(200, "/", from, pass)

	c.Reload(ct.Site(fmt.Sprintf(easyPuzzle, "lifetime 1s"), suspectACL))
	ct.Eventually(t, "the pass to expire", func() bool { return c.Get("/", from, pass).Status == 403 })
}

func TestDamagedSecretIsReportedAndKept(t *testing.T) {
	t.Parallel()
	c, from := ct.New(t).WriteFile(secretFile, `{"vers`), ct.From(suspect)
	c.ExpectError("challenge secret cannot be kept")
	c.Start(ct.Site(fmt.Sprintf(easyPuzzle, ""), suspectACL))
	c.Want(200, "/", from, earnPass(t, c, "/", from))
	c.WantLogs(1, "challenge secret cannot be kept", "damaged")
	wantTexts(t, c.Admin("/guard/status").Body, "SecretNotStored", "challenge.json")
	if series := c.Series("caddy_guard_challenge_secret_stored"); len(series) != 1 || series[0].Value != 0 {
		t.Errorf("the metric is %v", series)
	}
	if stored, _ := os.ReadFile(c.Path(secretFile)); string(stored) != `{"vers` {
		t.Errorf("the file became %q", stored)
	}
}

func TestFleetSharesPassesAndTheirQuota(t *testing.T) {
	t.Parallel()
	redis, from := redistest.Start(t, redistest.Options{}), ct.From(suspect)
	config := ct.Site(fmt.Sprintf(easyPuzzle, "rate 4/h\nsecret {env.PASS_SECRET}")+"store default redis "+redis.URL()+" {\ntimeout 10s\n}", suspectACL)
	nodes := []*ct.Caddy{ct.New(t), ct.New(t)}
	for _, node := range nodes {
		node.Env = []string{"PASS_SECRET=0123456789abcdef"}
		node.Start(config)
		ct.Eventually(t, "the store", func() bool { return node.Metric("caddy_guard_store_up") == 1 })
	}
	pass := earnPass(t, nodes[0], "/", from)
	var got []int
	for i := range 6 {
		got = append(got, nodes[i%2].Get("/", from, pass).Status)
	}
	if !slices.Equal(got, []int{200, 200, 200, 200, 429, 429}) {
		t.Errorf("two nodes answered one pass with %v", got)
	}
	if _, err := os.Stat(nodes[0].Path(secretFile)); !os.IsNotExist(err) {
		t.Errorf("a secret was generated beside the configured one: %v", err)
	}

	redis.Kill()
	nodes[0].ExpectError("store")
	nodes[1].ExpectError("store")
	nodes[1].WantEach([]int{200, 200, 200, 200, 429}, "/", from, earnPass(t, nodes[0], "/", from))
}

func TestChallengeInJSONAndItsMistakes(t *testing.T) {
	t.Parallel()
	c := ct.New(t).WriteFile("page.html", "\ufeff<h1>Un instant</h1>{guard.challenge}").WriteFile("plain.html", "<h1>Un instant</h1>").
		WriteFile("comment.html", "<!-- {guard.challenge} -->")
	c.Start(`{"apps": {
		"guard": {"challenge": {"difficulty": 3, "lifetime": "1h", "rate": "1/h", "secret": "0123456789abcdef", "template": "page.html",
			"domain": "example.com", "without_script": "5s"}},
		"http": {"servers": {"s": {"listen": ["127.0.0.1:$PORT"],
			"listener_wrappers": [{"wrapper": "guard", "ip_acl": [{"deny": "all", "action": "challenge", "status": 503, "body": "Ask {guard.policy}", "name": "door"}]}],
			"routes": [{"handle": [{"handler": "static_response", "body": "ok"}]}]}}}}}`)
	page := c.Want(503, "/", navigating).Body
	wantTexts(t, page, "<h1>Un instant</h1><div", `data-difficulty="3"`, `data-lifetime="3600"`)
	wantTexts(t, c.Want(503, "/", navigating, ct.Header("Host", "www.example.com")).Body, `data-domain="example.com"`, "in 5 seconds")
	wantTexts(t, c.Want(503, "/").Body, "Ask door")
	c.WantEach([]int{200, 429}, "/", ct.Header("Cookie", challengetest.Earn(t, page)))

	const list = "ip_acl nets deny all {\naction challenge\n}"
	for config, want := range map[string]string{
		ct.Site("challenge {\ndomain example.com co.uk\n}", ""):                                                               "keep no cookie",
		ct.Site("challenge {\nwithout_script 1h\n}", ""):                                                                      "outside the limits",
		ct.Site("challenge {\ntemplate comment.html\n}", ""):                                                                  "inside a comment",
		ct.Site("challenge {\ndifficulty 33\n}", ""):                                                                          "difficulty",
		ct.Site("challenge {\nrate 0/s\n}", ""):                                                                               "admits no one",
		ct.Site("challenge {\ndifficulty 8\n}\nchallenge {\nrate 1/s\n}", ""):                                                 "already set",
		ct.Site("challenge {\nsecret {env.UNSET_SECRET}\n}", ""):                                                              "{env.UNSET_SECRET} is empty",
		ct.Site("challenge {\ntemplate missing.html\n}", ""):                                                                  "missing.html",
		ct.Site("challenge {\ntemplate plain.html\n}", ""):                                                                    "{guard.challenge} 0 times",
		ct.Site("", "rate_limit 5/s {\naction challenge\nban 1h\n}"):                                                          "no pass lifts a ban",
		ct.Site(list, "@m ip_acl nets\nrespond @m no"):                                                                        "a matcher only chooses a route",
		"{\nguard {\n" + list + "\n}\nlayer4 {\n127.0.0.1:$PORT {\nroute {\nip_acl nets\necho\n}\n}\n}\n}":                    "layer4 has none",
		"{\nservers {\nlistener_wrappers {\nguard {\nip_acl deny all {\nsource peer\naction challenge\n}\n}\n}\n}\n}\n:$PORT": "judge before there is one",
	} {
		c.WantLoadError(config, want, "Caddyfile:")
	}
}
