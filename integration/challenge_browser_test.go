package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/proto"

	"github.com/caddyguard/caddy-guard/internal/browsertest"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// The sites challenge everyone, behind a policy that allows no script at all.
const challengedSites = `
(site) {
	log
	header {
		Content-Security-Policy "default-src 'none'; style-src 'unsafe-inline'; require-trusted-types-for 'script'"
		Content-Security-Policy-Report-Only "default-src 'none'"
		-Server
	}
	header Content-Type text/html
	encode gzip
	handle_path /docs/* {
		route {
			rewrite /index.php?page={path}
			ip_acl everyone
			respond "<main>{http.request.orig_uri} {header.Sec-Fetch-Site}</main><p id=end style='margin: 300vh 0'>The end"
		}
	}
	route /posted {
		ip_acl everyone
		respond "<p id=end>{method} {header.Content-Length} {header.Origin}"
	}
	respond /form "<form method=post action=/posted><input type=hidden name=a value=b><button>Send</button></form>"
	route /stripped {
		request_header -Cookie
		ip_acl everyone
	}
}
http://forge.test:$PORT, https://forge.test:$PORT_TLS {
	import site
}
http://other.test:$PORT, https://other.test:$PORT_TLS {
	header Content-Type text/html
	respond /link "<a href='https://forge.test:$PORT_TLS/docs/linked'>link</a>"
	reverse_proxy /docs/filtered 127.0.0.1:$PORT {
		header_up Host forge.test
		header_down +Content-Security-Policy "default-src 'self'"
	}
	respond /frame "<iframe src='https://forge.test:$PORT_TLS/docs/framed'></iframe>"
}`

func challengedConfig(options string) string {
	return "{\nguard {\nchallenge {\n" + options + "\n}\nip_acl everyone deny all {\naction challenge\n}\n}\n}\n" + challengedSites
}

// visit opens a page in a profile. prepare, if set, runs before the navigation.
func visit(t *testing.T, profile *rod.Browser, link string, prepare func(*rod.Page) error) tab {
	t.Helper()
	b := tab{t: t}
	var err error
	b.page, err = profile.Page(proto.TargetCreateTarget{})
	b.must(err)
	t.Cleanup(func() { _ = b.page.Close() })
	if prepare != nil {
		b.must(prepare(b.page))
	}
	b.must(b.page.Navigate(link))
	return b
}

// await waits across reloads for a JavaScript condition.
func (b tab) await(condition string) {
	b.t.Helper()
	ct.Eventually(b.t, condition, func() bool {
		result, err := proto.RuntimeEvaluate{Expression: "Boolean(" + condition + ")"}.Call(b.page)
		return err == nil && result.Result.Value.Bool()
	})
}

func withoutScript(page *rod.Page) error {
	return proto.EmulationSetScriptExecutionDisabled{Value: true}.Call(page)
}

const arrived = `document.getElementById("end")`

func TestChallengeInChromium(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs a browser")
	}
	t.Parallel()
	c := ct.New(t).WriteFile("page.html", "<!doctype html><title>Un instant</title><style>p { color: teal }</style>{guard.challenge}")
	c.Start(challengedConfig("lifetime 1h"))
	browser := browsertest.Start(t, "forge.test", "other.test")
	plain, secure := c.WithPorts("http://forge.test:$PORT"), c.WithPorts("https://forge.test:$PORT_TLS")
	ct.Eventually(t, "the certificates", func() bool { return len(c.Logs("certificate obtained successfully")) == 2 })
	newProfile := func(t *testing.T) *rod.Browser {
		profile, err := browser.Incognito()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = profile.Close() })
		return profile
	}
	challenges := func(path string) int { return len(c.Logs(`"uri":"`+path+`"`, `"guard_result":"challenged"`)) }

	t.Run("a deep link", func(t *testing.T) {
		// HTTPS comes first, since its Secure cookie must not stand in the other's way.
		profile := newProfile(t)
		for _, origin := range []string{secure, plain} {
			const path = "/docs/a%20b/c?q=1&next=//other.test/%3Cb%3E"
			b := visit(t, profile, origin+path+"#end", nil)
			b.await(arrived)
			b.see("main", path)
			b.await("scrollY > innerHeight")
			want := fmt.Sprint(origin, path, "#end ", origin == secure)
			if got := b.eval(`() => location.href + " " + ("subtle" in crypto)`); got != want {
				t.Errorf("landed on %s, want %s", got, want)
			}
			// The challenge must leave no entry for the back button to return to.
			if got := b.eval(`() => history.length`); got != "2" {
				t.Errorf("the history has %s entries, want the blank page and this one", got)
			}
			visit(t, profile, origin+"/docs/next", nil).await(arrived)
		}
		if n := challenges("/docs/next"); n != 0 {
			t.Errorf("the next page was challenged %d times", n)
		}
	})

	t.Run("several tabs at once", func(t *testing.T) {
		profile := newProfile(t)
		first := visit(t, profile, "about:blank", nil)
		_, err := first.page.Evaluate(rod.Eval(`link => { for (let i = 0; i < 4; i++) open(link + i, "", "noopener"); }`, plain+"/docs/tab").ByUser())
		first.must(err)
		for i := range 4 {
			c.WantLogs(1, fmt.Sprintf(`"uri":"/docs/tab%d"`, i), `"guard_result":"passed"`)
		}
	})

	t.Run("a stale cookie of the same name", func(t *testing.T) {
		profile := newProfile(t)
		visit(t, profile, plain+"/docs/stale", func(*rod.Page) error {
			return profile.SetCookies([]*proto.NetworkCookieParam{{Name: "caddy_guard_pass", Value: strings.Repeat("A", 48), Domain: "forge.test", Path: "/docs"}})
		}).await(arrived)
	})

	t.Run("from another site", func(t *testing.T) {
		b := visit(t, newProfile(t), c.WithPorts("https://other.test:$PORT_TLS/link"), nil)
		b.click("a")
		b.await(arrived)
		b.see("main", "cross-site")
		b.eval(`() => { location = "/docs/onward" }`)
		b.await(`document.body.innerText.includes("/docs/onward same-origin")`)
		visit(t, newProfile(t), c.WithPorts("https://other.test:$PORT_TLS/frame"), nil)
		c.WantLogs(1, `"uri":"/docs/framed"`, `"guard_result":"passed"`)
	})

	t.Run("it never loops", func(t *testing.T) {
		b := visit(t, newProfile(t), plain+"/docs/no-script", withoutScript)
		b.await(`document.body.innerText.includes("needs JavaScript") && !document.body.innerText.includes("blocked")`)

		b = visit(t, newProfile(t), plain+"/docs/no-cookies", func(page *rod.Page) error {
			return proto.EmulationSetDocumentCookieDisabled{Disabled: true}.Call(page)
		})
		b.await(`document.body.innerText.includes("needs a cookie")`)
		b.must(proto.EmulationSetDocumentCookieDisabled{}.Call(b.page))
		b.click("button")
		b.await(arrived)

		b = visit(t, newProfile(t), plain+"/stripped#end", nil)
		b.await(`document.body.innerText.includes("keeps asking again")`)

		b = visit(t, newProfile(t), plain+"/docs/no-storage", func(page *rod.Page) error {
			_, err := page.EvalOnNewDocument(`Object.defineProperty(window, "sessionStorage", { get() { throw new Error("denied"); } })`)
			return err
		})
		b.await(`document.body.innerText.includes("Continue")`)
		b.click("button")
		b.await(arrived)

		for path, want := range map[string]int{"/docs/no-script": 1, "/docs/no-cookies": 1, "/stripped": 4, "/docs/no-storage": 1} {
			if got := challenges(path); got != want {
				t.Errorf("%s was challenged %d times, want %d", path, got, want)
			}
		}
	})

	t.Run("a form that is too large to hold", func(t *testing.T) {
		b := visit(t, newProfile(t), secure+"/form", nil)
		b.await(`document.forms.length && (document.forms[0].a.value = "x".repeat(2e6), document.forms[0].action += "?large", document.forms[0].submit(), true)`)
		b.await(`document.body.innerText.includes("Send again")`)
		b.click("button")
		b.await(arrived + `?.textContent.startsWith("POST 2000002")`)
	})

	t.Run("a proxy's policy blocks the script", func(t *testing.T) {
		b := visit(t, newProfile(t), c.WithPorts("http://other.test:$PORT/docs/filtered"), nil)
		b.await(`document.body.innerText.includes("has blocked it") && !document.body.innerText.includes("JavaScript")`)
	})

	t.Run("without_script", func(t *testing.T) {
		c.Reload(challengedConfig("without_script 1s"))
		b := visit(t, newProfile(t), secure+"/docs/patient", withoutScript)
		b.await(arrived)
		b.see("main", "/docs/patient none")

		b = visit(t, newProfile(t), plain+"/form", withoutScript)
		b.await(`document.forms.length`)
		ct.Eventually(t, "the form to arrive", func() bool {
			_, _ = proto.RuntimeEvaluate{Expression: `document.querySelector("form button")?.click()`}.Call(b.page) // it fails between two documents
			time.Sleep(400 * time.Millisecond)
			return len(c.Logs(`"uri":"/posted"`, `"guard_result":"passed"`)) > 0
		})
		b.await(arrived + `?.textContent == "POST 3 ` + plain + `"`)
	})

	t.Run("a template", func(t *testing.T) {
		c.Reload(challengedConfig("template page.html"))
		visit(t, newProfile(t), plain+"/docs/own", nil).await(arrived)
	})
}
