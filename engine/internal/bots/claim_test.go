package bots

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const chrome = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"

// browsers have words that public lists of crawlers also have.
var browsers = append([]string{
	chrome, "", "a", "   ", "curl/8.5.0", "git/2.39.5",
	"Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Code/1.96.2 Chrome/128.0.6613.186 Electron/32.2.6 Safari/537.36",
	"Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/537.36 (KHTML, like Gecko) Cursor/1.2.4 Chrome/132.0.6834.210 Electron/34.5.1 Safari/537.36",
	"Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/537.36 (KHTML, like Gecko) Trae/1.100.3 Chrome/132.0.6834.210 Electron/34.5.1 Safari/537.36",
	"Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/537.36 (KHTML, like Gecko) Slack/4.41.105 Chrome/130.0.6723.127 Electron/33.2.0 Safari/537.36",
	"Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/537.36 (KHTML, like Gecko) WhatsApp/2.2307.6 Chrome/91.0.4472.164 Electron/13.6.9 Safari/537.36",
	"Mozilla/5.0 (Linux; Android 10; CUBOT X30 Build/QP1A.190711.020) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/120.0.0.0 Mobile Safari/537.36",
	"Mozilla/5.0 (Linux; Android 9; CUBOT_P30) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/120.0.0.0 Mobile Safari/537.36",
	"Mozilla/5.0 (Linux; Android 11; Spider Build/RP1A; Operator Yeti) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/120.0.0.0 Mobile Safari/537.36",
	"Mozilla/5.0 (Linux; Android 13) AppleWebKit/537.36 (KHTML, like Gecko) Version/4.0 Chrome/120.0.0.0 Mobile DuckDuckGo/5 Safari/537.36",
	"Mozilla/5.0 (Linux; arm_64; Android 12; SM-A525F) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/116.0.0.0 YandexSearch/23.91.1 YaBrowser/23.91.1 Mobile Safari/537.36",
	"Mozilla/5.0 (Linux; Android 10; V1838A) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/83.0.4103.106 Mobile Safari/537.36 SogouMobileBrowser/5.28.12 baiduboxapp/13.1",
	"Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Mobile/15E148 [FBAN/FBIOS;FBAV/470.0;FBDV/iPhone14,5] [LinkedInApp] [Pinterest/iOS]",
	"Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) GSA/320.0 Mobile/15E148 Safari/604.1 Twitter for iPhone/10.44 Feedly/90",
}, people...)

func nameOf(c *crawler) string {
	if c == nil {
		return ""
	}
	return c.name
}

func wantClaims(t *testing.T, x *index, want map[string]string) {
	t.Helper()
	for _, agent := range browsers {
		want[agent] = ""
	}
	for agent, name := range want {
		if got := nameOf(x.claim(agent)); got != name {
			t.Errorf("%q claims %q, want %q", agent, got, name)
		}
	}
}

func TestClaims(t *testing.T) {
	wantClaims(t, builtIn(), map[string]string{
		"Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)": "googlebot",
		"Googlebot-Image/1.0": "googlebot", "GOOGLEBOT": "googlebot", "NotGooglebot/1.0": "", "Googlebots/1.0": "",
		"Mozilla/5.0 AppleWebKit/537.36 (KHTML, like Gecko); compatible; GPTBot/1.2; +https://openai.com/gptbot": "gptbot",
		chrome + " (Applebot/0.1; +http://www.apple.com/go/applebot)":                                            "applebot",
		"Mozilla/5.0 (compatible; YandexImages/3.0; +http://yandex.com/bots)":                                    "yandexbot",
		"Mozilla/5.0 (compatible; YandexAdditionalBot/1.0; +http://yandex.com/bots)":                             "yandexadditional",
		"Mozilla/5.0 (compatible;Yeti/1.1)":                                                                      "yeti",
		"Reader/1.0 (+https://example.com/bingbot.htm; like FeedFetcher-Google)":                                 "",
		"TelegramBot (like TwitterBot)":                                                                          "telegrambot",
		"facebookexternalhit/1.1 (+http://www.facebook.com/externalhit_uatext.php)":                              "facebookexternalhit",
		chrome + " facebookexternalhit/1.1 Facebot Twitterbot/1.0":                                               "imessage",
		"WhatsApp/2.23.20.0 A": "whatsapp", "Screaming Frog SEO Spider/21.0": "screaming-frog", "Pingdom.com_bot_version_1.4": "pingdom",
		strings.Repeat("x ", longestAgent) + "GPTBot": "",
	})
}

func TestATokenIsFoundAfterEverySeparatorAtEveryOffset(t *testing.T) {
	for before := range 256 {
		want := before <= ',' || strings.Contains(";[{", string(rune(before)))
		for offset := range 17 {
			agent := strings.Repeat("x", offset) + string([]byte{byte(before)}) + "YouBot" + strings.Repeat("/", offset%3)
			if got := builtIn().claim(agent) != nil; got != want && len(agent) >= 8 {
				t.Fatalf("%q: found is %v", agent, got)
			}
		}
	}
}

func TestEveryTokenFindsItsOwnCrawler(t *testing.T) {
	for _, c := range table {
		if len(named(c.name)) != 1 || c.name != strings.ToLower(c.name) {
			t.Errorf("%s is no name of its own in lower case", c.name)
		}
		for _, text := range c.tokens {
			if got := builtIn().claim(parseToken(text, c).text + "/1.0"); got != c {
				t.Errorf("%s claims %q, want %s", text, nameOf(got), c.name)
			}
		}
	}
}

func TestManualNamesEveryCrawler(t *testing.T) {
	page, err := os.ReadFile("../../../docs/bot_acl.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range table {
		shown := c.name
		if (Options{}).canVerify(c) {
			shown = "**" + c.name + "**"
		}
		if !regexp.MustCompile("(?m)^\\| `" + c.category + "` .* " + regexp.QuoteMeta(shown) + "[, ]").Match(page) {
			t.Errorf("the row of %s lacks %s", c.category, shown)
		}
	}
}

func catalogOf(names ...string) []byte {
	catalog := map[string]map[string]string{}
	for _, name := range names {
		catalog[name] = map[string]string{"operator": "Example"}
	}
	data, _ := json.Marshal(catalog)
	return data
}

func TestCatalogAddsCrawlersAndNoBrowser(t *testing.T) {
	x, info, err := parseCatalog("robots.json", catalogOf("NewBot", "Kangaroo Bot", "iaskspider/2.0", "Manus-User", "Code", "Cursor", "Spider", "Operator",
		"Cubot", "Applebot", "facebookexternalhit", "search", "Mozilla", "MSIE", "x", "", "^a*"))
	if err != nil || info.Entries != 12 || len(info.Warnings) != 1 || !strings.Contains(info.Warnings[0], "5 names") {
		t.Fatalf("%+v, %v", info, err)
	}
	wantClaims(t, x, map[string]string{
		chrome + " NewBot/1.0": "newbot", "Mozilla/5.0 (compatible; Kangaroo Bot/1.0)": "kangaroo-bot", "iaskspider/3.1": "iaskspider",
		chrome + "; Manus-User/1.0": "manus-user", "Code/1.0": "code", "Mozilla/5.0 (compatible; Spider/2.0)": "spider", "search/1.0": "",
	})
	if c := x.claim("Applebot/0.1"); c.category != search {
		t.Errorf("the catalog made Applebot %s", c.category)
	}
}

func TestCatalogRefusesOtherFiles(t *testing.T) {
	for content, want := range map[string]string{
		"User-agent: GPTBot\nDisallow: /": "line 1 is not valid JSON", "{\n\"A\": {\"operator\": \"x\"},\n": "line 3", "": "line 1",
		`["GPTBot"]`: "not a JSON object", `{"message": "Not Found"}`: "not a JSON object", `{"error": {"code": 429}}`: "no crawler", `{}`: "no crawler", `null`: "no crawler",
	} {
		if _, _, err := parseCatalog("robots.json", []byte(content)); err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "robots.json: ") {
			t.Errorf("%q: %v, want %q", content, err, want)
		}
	}
}

func publicData(t *testing.T, name string) []byte {
	dir := os.Getenv("GUARD_DATA")
	if dir == "" {
		t.Skip("GUARD_DATA is not set")
	}
	data, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		t.Skip(err)
	}
	return data
}

// With -v this prints the shares in docs/performance.md.
func TestRealUserAgents(t *testing.T) {
	withCatalog, info, err := parseCatalog("robots.json", publicData(t, "ai-robots.json"))
	if err != nil || len(info.Warnings) > 0 {
		t.Fatal(info, err)
	}
	wantClaims(t, withCatalog, map[string]string{})
	var patterns []struct{ Tags, Instances []string }
	if err := json.Unmarshal(publicData(t, "crawler-user-agents.json"), &patterns); err != nil {
		t.Fatal(err)
	}
	tags := map[string]string{search: "search-engine", ai: "ai-crawler", seo: "seo", preview: "social-preview", monitor: "monitoring", feed: "feed-reader", archive: "archiver"}
	least := map[string]int{search: 35, ai: 45, seo: 5, preview: 35, monitor: 5, feed: 15, archive: 40}
	for _, category := range slices.Sorted(maps.Keys(tags)) {
		var all, known, agreed, catalogued int
		for _, pattern := range patterns {
			for _, agent := range pattern.Instances {
				if !slices.Contains(pattern.Tags, tags[category]) {
					break
				}
				all++
				if c := builtIn().claim(agent); c != nil {
					known++
					if c.category == category {
						agreed++
					}
				}
				if withCatalog.claim(agent) != nil {
					catalogued++
				}
			}
		}
		t.Logf("%-8s %4d User-Agents: %2d%% known, %2d%% in this category, %2d%% known with the catalog", category, all, 100*known/all, 100*agreed/all, 100*catalogued/all)
		if 100*agreed/all < least[category] {
			t.Errorf("%s: under %d%%", category, least[category])
		}
	}
}

func FuzzClaim(f *testing.F) {
	f.Add(chrome, "NewBot")
	f.Add("compatible; Yandex", "Mozilla/5.0")
	f.Fuzz(func(t *testing.T, agent, name string) {
		x, _, err := parseCatalog("robots.json", catalogOf(name))
		if err != nil {
			return
		}
		x.claim(agent)
		if c := x.claim(people[0]); c != nil {
			t.Errorf("%q makes a browser %s", name, c.name)
		}
	})
}
