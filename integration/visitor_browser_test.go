package integration

import (
	"fmt"
	"image"
	"image/gif"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/caddyguard/caddy-guard/internal/browsertest"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// Paths under /in/ are challenged, and those under /open/ show what the upstream would have seen without that.
const visitedSites = `{
	guard {
		challenge {
			difficulty 8
			lifetime 40s
			domain shop.test
		}
	}
}
http://forge.test:$PORT, https://forge.test:$PORT_TLS, https://www.shop.test:$PORT_TLS, https://api.shop.test:$PORT_TLS,
http://other.test:$PORT, https://other.test:$PORT_TLS {
	log
	ip_acl /in/* deny all {
		action challenge
	}
	rate_limit /busy/* 9/h {
		key none
		action challenge
	}
	rate_limit /limit 1/10m
	protect_login /login/* {
		posts 1/h
	}
	reverse_proxy UPSTREAM
}`

// shellWorker answers every navigation from its own copy, except that to the challenge.
const shellWorker = `
oninstall = () => skipWaiting();
onactivate = (e) => e.waitUntil(clients.claim());
onfetch = (e) => {
	if (e.request.mode == "navigate" && !e.request.url.includes("/.well-known/"))
		e.respondWith(new Response("<p id=shell>", {headers: {"Content-Type": "text/html"}}));
}`

func serveVisitedSite(w http.ResponseWriter, r *http.Request) {
	header, query := w.Header(), r.URL.Query()
	header.Set("Content-Type", "text/html; charset=utf-8")
	header.Set("Cache-Control", "no-store")
	switch {
	case r.URL.Path == "/sign-in":
		header["Set-Cookie"] = []string{"strict=1; SameSite=Strict", "lax=1; SameSite=Lax"}
	case r.URL.Path == "/worker.js":
		header.Set("Content-Type", "text/javascript")
		fmt.Fprint(w, shellWorker)
		return
	case strings.HasSuffix(r.URL.Path, ".gif"):
		header.Set("Content-Type", "image/gif")
		_ = gif.Encode(w, image.NewGray(image.Rect(0, 0, 1, 1)), nil)
		return
	case strings.HasSuffix(r.URL.Path, "/api"):
		header.Set("Access-Control-Allow-Origin", r.Header.Get("Origin"))
		header.Set("Access-Control-Allow-Credentials", "true")
		header.Set("Access-Control-Allow-Methods", "PUT")
	case query.Get("redirect") == "again":
		http.Redirect(w, r, r.URL.Path+"/target", http.StatusTemporaryRedirect)
		return
	case query.Has("redirect"):
		http.Redirect(w, r, r.URL.Path+"/target", http.StatusSeeOther)
		return
	}
	fmt.Fprint(w, `<!doctype html><link rel=icon href="data:,"><body>`)
	images, _ := strconv.Atoi(query.Get("images"))
	for n := range images {
		fmt.Fprintf(w, `<img src="%d.gif">`, n)
	}
	fmt.Fprint(w, `<p id=end style="margin: 300vh 0">A needle`)
}

// visitor is a person at a tab.
type visitor struct {
	t *testing.T
	browsertest.Tab
}

func (v visitor) eval(expression string) string {
	v.t.Helper()
	value, err := v.Eval(expression, true)
	if err != nil {
		v.t.Fatalf("%.200s: %v", expression, err)
	}
	return value
}

func (v visitor) await(condition string) {
	v.t.Helper()
	ct.Eventually(v.t, condition, func() bool {
		value, _ := v.Eval("Boolean("+condition+")", false) // it fails between two documents
		return value == "true"
	})
}

// arrive waits for the upstream's page at a path.
func (v visitor) arrive(path string) {
	v.t.Helper()
	v.await(fmt.Sprintf(`location.pathname == %q && document.readyState == "complete" && %s`, path, arrived))
}

func (v visitor) open(origin, target string) {
	v.t.Helper()
	if err := v.Go(origin + target); err != nil {
		v.t.Fatal(err)
	}
	path, _, _ := strings.Cut(target, "?")
	v.await(fmt.Sprintf("location.origin == %q", origin))
	v.arrive(path)
}

func (v visitor) follow(link string) {
	v.t.Helper()
	v.eval(fmt.Sprintf(`document.body.appendChild(Object.assign(document.createElement("a"), {href: %q})).click()`, link))
}

// submit posts a comment in an old character set. With a size, it attaches a file of all byte values.
func (v visitor) submit(action string, size int) {
	v.t.Helper()
	v.eval(fmt.Sprintf(`((action, size) => {
		const add = (to, tag, properties) => to.appendChild(Object.assign(document.createElement(tag), properties));
		const form = add(document.body, "form", {method: "post", action, acceptCharset: "windows-1252"});
		add(form, "textarea", {name: "submit it", value: "Grüße\n\"><script>document.title = 'ran'</script> 日本"});
		if (size) {
			const files = new DataTransfer();
			files.items.add(new File([Uint8Array.from({length: size}, (_, i) => i * 7)], "a.bin"));
			form.enctype = "multipart/form-data";
			add(form, "input", {type: "file", name: "file"}).files = files.files;
		}
		form.submit();
	})(%q, %d)`, action, size))
}

var ourCookies = regexp.MustCompile(`(; )?(__\w+-)?caddy_guard_pass=[^;]*`)

// appearance is all that an upstream judges a request's origin by, and its body.
func (a arrival) appearance(fields ...string) string {
	text := a.method + " Cookie=" + strings.TrimPrefix(ourCookies.ReplaceAllString(a.header.Get("Cookie"), ""), "; ")
	for _, name := range append(fields, "Sec-Fetch-Site", "Origin", "Content-Type") {
		text += " " + name + "=" + a.header.Get(name)
	}
	text += " " + a.body
	if _, boundary, found := strings.Cut(a.header.Get("Content-Type"), "boundary="); found {
		return strings.ReplaceAll(text, boundary, "BOUNDARY")
	}
	return text
}

func TestVisitorsInChromium(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs a browser")
	}
	t.Parallel()
	testVisitors(t, browsertest.ChromiumTabs(browsertest.Start(t, "*.test")))
}

func TestVisitorsInFirefox(t *testing.T) {
	if os.Getenv("GUARD_FIREFOX") == "" {
		t.Skip("set GUARD_FIREFOX=1 to run it")
	}
	testVisitors(t, browsertest.FirefoxTabs(t))
}

func testVisitors(t *testing.T, openTab browsertest.OpenTab) {
	upstream := startWitness(t, serveVisitedSite)
	c := ct.Start(t, strings.Replace(visitedSites, "UPSTREAM", upstream.address, 1))
	ct.Eventually(t, "the certificates", func() bool { return len(c.Logs("certificate obtained successfully")) == 4 })
	plain, secure := c.WithPorts("http://forge.test:$PORT"), c.WithPorts("https://forge.test:$PORT_TLS")
	tab := openTab(t)
	// signedIn starts a story with the site's cookies, and without a pass.
	signedIn := func(t *testing.T, origin string) visitor {
		v := visitor{t, tab}
		v.open(origin, "/sign-in")
		v.eval(`(sessionStorage.clear(), ["__Host-caddy_guard_pass=; Secure", "caddy_guard_pass="].map((pass) => document.cookie = pass + "; Path=/; Max-Age=0"))`)
		return v
	}
	const allImagesLoaded = `document.images.length + " " + [...document.images].filter((image) => image.naturalWidth).length`

	for n, story := range []struct {
		name, origin string
		fromOther    bool
		// size is that of a file to post. It is 0 for a form without one, and -1 for a link.
		size int
		rest string
	}{
		{"a comment", secure, false, 0, ""},
		{"an upload over HTTP", plain, false, 300_000, ""},
		{"another site's form", secure, true, 1000, ""},
		{"another site's form, redirected", secure, true, 0, "?redirect"},
		{"another site's link", secure, true, -1, "?a=b#end"},
		{"another site's link, redirected", secure, true, -1, "?redirect"},
		{"another site's link over HTTP, redirected", plain, true, -1, "?redirect"},
		{"another site's link to a text", secure, true, -1, "#:~:text=needle"},
		{"another site's link to a text, redirected", secure, true, -1, "?redirect#:~:text=needle"},
		{"an upload over HTTP, posted again elsewhere", plain, false, 50_000, "?redirect=again"},
		{"another site's form, posted again elsewhere", secure, true, 0, "?redirect=again"},
	} {
		t.Run(story.name+" arrives as it was sent", func(t *testing.T) {
			v, start := signedIn(t, story.origin), story.origin
			if story.fromOther {
				start = strings.Replace(start, "forge", "other", 1)
			}
			redirected := strings.Contains(story.rest, "redirect")
			var seen [2][]string
			var last string
			for i, folder := range []string{"/open/", "/in/"} {
				v.open(start, "/start")
				last = fmt.Sprint(folder, n)
				if link := story.origin + last + story.rest; story.size < 0 {
					v.follow(link)
				} else {
					v.submit(link, story.size)
				}
				first := last
				if redirected {
					last += "/target"
				}
				v.arrive(last)
				seen[i] = []string{upstream.only(t, first).appearance("Referer"), upstream.only(t, last).appearance()}
			}
			c.WantLogs(1, fmt.Sprintf(`"uri":"/in/%d`, n), `"guard_result":"challenged"`)
			for i := range seen[0] {
				if seen[0][i] != seen[1][i] {
					t.Errorf("after a challenge the upstream saw\n%.500q, and without one\n%.500q", seen[1][i], seen[0][i])
				}
			}
			if strings.Contains(story.rest, "#") && !redirected {
				v.await("scrollY > innerHeight")
			}
			if got := v.eval(`location.href + document.referrer + /_from_|_form_/.test(document.cookie)`); strings.Contains(got, "&") || strings.HasSuffix(got, "true") {
				t.Errorf("something is left over: %s", got)
			}
			if story.size >= 0 && !redirected {
				v.eval("setTimeout(() => history.back())") // the answer must come before the page goes
				v.await(fmt.Sprintf("location.pathname != %q && %s", last, arrived))
				upstream.only(t, last)
			}
		})
	}

	t.Run("the next visit is the visitor's own", func(t *testing.T) {
		v := signedIn(t, secure)
		v.open(strings.Replace(secure, "forge", "other", 1), "/start")
		v.follow(secure + "/in/again")
		v.arrive("/in/again")
		v.open(secure, "/start")
		v.follow("/in/again")
		v.arrive("/in/again")
		c.WantLogs(1, `"uri":"/in/again"`, `"guard_result":"challenged"`)
		upstream.mu.Lock()
		defer upstream.mu.Unlock()
		wantTexts(t, upstream.seen["/in/again"][1].appearance(), "strict=1", "same-origin")
	})

	t.Run("a form that is too large", func(t *testing.T) {
		v := signedIn(t, plain)
		v.submit("/in/large", 3<<20)
		v.await(`document.body.innerText.includes("Reload this page")`)
		v.open(plain, "/start")
		v.submit("/in/large", 3<<20)
		v.arrive("/in/large")
		if got := upstream.only(t, "/in/large"); len(got.body) < 3<<20 {
			t.Errorf("%d bytes arrived", len(got.body))
		}
	})

	t.Run("one more login than an address gets", func(t *testing.T) {
		v := signedIn(t, secure)
		for _, path := range []string{"/login/first", "/login/second"} {
			v.submit(path, 0)
			v.arrive(path)
		}
		c.WantLogs(1, `"uri":"/login/second"`, `"guard_result":"challenged"`)
		if first, second := upstream.only(t, "/login/first").appearance(), upstream.only(t, "/login/second").appearance(); first != second {
			t.Errorf("the second login arrived as %q, and the first as %q", second, first)
		}
	})

	t.Run("a page that is served as load begins", func(t *testing.T) {
		v := signedIn(t, plain)
		v.open(plain, "/busy/page?images=20")
		if got := v.eval(allImagesLoaded + ` + " " + document.cookie.includes("caddy_guard")`); got != "20 20 false" {
			t.Errorf("images, loaded ones and whether it has a pass: %s", got)
		}
	})

	t.Run("700 images, a sibling host and a renewal", func(t *testing.T) {
		v, api := visitor{t, tab}, c.WithPorts("https://api.shop.test:$PORT_TLS/in/api")
		v.open(c.WithPorts("https://www.shop.test:$PORT_TLS"), "/in/gallery?images=700")
		if got := v.eval(allImagesLoaded); got != "700 700" {
			t.Errorf("images, and loaded ones: %s", got)
		}
		first := v.eval("document.cookie")
		ct.Eventually(t, "a renewal", func() bool {
			status := v.eval(fmt.Sprintf(`new Promise((done) => setTimeout(done, 300)).then(() => fetch(%q, {method: "PUT", credentials: "include"})).then((r) => r.status)`, api))
			if status != "200" {
				t.Fatalf("a call got %s", status)
			}
			return v.eval("document.cookie") != first
		})
		if now := v.eval("document.cookie"); len(now) != len(first) {
			t.Errorf("the renewal of %s has left %s", first, now)
		}
	})

	t.Run("a refusal", func(t *testing.T) {
		v := visitor{t, tab}
		v.open(secure, "/limit")
		v.follow("/limit?again")
		v.await(`document.readyState == "complete" && document.body.innerText.includes("in 10 minutes")`)
		if got := v.eval(`[getComputedStyle(document.body).margin, performance.getEntriesByType("resource").length, document.scripts.length]`); got != "0px,0,0" {
			t.Errorf("its margin, requests and scripts are %s", got)
		}
	})

	t.Run("an app whose worker has its shell", func(t *testing.T) {
		v := signedIn(t, secure)
		v.eval(`navigator.serviceWorker.register("/worker.js").then(() => navigator.serviceWorker.ready)`)
		v.follow("/in/app")
		v.await(`document.getElementById("shell")`)
		v.follow(v.eval(`(window.left = true, fetch("/in/data").then((r) => r.headers.get("X-Guard-Challenge")))`))
		v.await(`!window.left && document.getElementById("shell") && location.pathname == "/in/app"`)
		if got := v.eval(`fetch("/in/data").then((r) => r.status)`); got != "200" {
			t.Errorf("back in the app, a call got %s", got)
		}
	})
}
