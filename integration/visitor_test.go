package integration

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/challengetest"
)

var (
	noteInPage = regexp.MustCompile(`data-note="([\w=-]*)"`)
	formInPage = regexp.MustCompile(`name="(caddy_guard_form)" value="([\w-]+)"`)
)

// cookiesAfter is the Cookie header that a challenge page's script leaves.
func cookiesAfter(t *testing.T, page string) string {
	t.Helper()
	return challengetest.Earn(t, page) + "; " + noteInPage.FindStringSubmatch(page)[1]
}

// postOfPage is the post that a challenge page's script makes.
func postOfPage(t *testing.T, page string) ct.Option {
	t.Helper()
	match := formInPage.FindStringSubmatch(page)
	if match == nil {
		t.Fatalf("no form in %.300q", page)
	}
	return ct.Post(limitFormType, match[1]+"="+match[2])
}

// arrival is a request as the upstream saw it.
type arrival struct {
	method, uri, body string
	header            http.Header
}

// witness is an upstream that remembers its requests by path.
type witness struct {
	address string
	mu      sync.Mutex
	seen    map[string][]arrival
}

func startWitness(t *testing.T, answer http.HandlerFunc) *witness {
	u := &witness{seen: map[string][]arrival{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		u.mu.Lock()
		u.seen[r.URL.Path] = append(u.seen[r.URL.Path], arrival{r.Method, r.RequestURI, string(body), r.Header})
		u.mu.Unlock()
		answer(w, r)
	}))
	t.Cleanup(server.Close)
	u.address = server.Listener.Addr().String()
	return u
}

// only returns the one request that a path has got.
func (u *witness) only(t *testing.T, path string) arrival {
	t.Helper()
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.seen[path]) != 1 {
		t.Fatalf("%s got %d requests, want one", path, len(u.seen[path]))
	}
	return u.seen[path][0]
}

func TestAChallengeLosesNothing(t *testing.T) {
	t.Parallel()
	upstream := startWitness(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("Cache-Control", "public, max-age=60, s-maxage=600")
		w.Header().Set("Access-Control-Allow-Origin", "*")
		fmt.Fprint(w, "the content")
	})
	c := ct.Start(t, ct.Site(fmt.Sprintf(easyPuzzle, "lifetime 20s")+`
		rate_limit load 1/h {
			key none
			action challenge
		}
		rate_limit hard 3/h`, `
		rate_limit /login 1/h {
			key form:user
		}
		rate_limit /.well-known/both load hard
		handle_path /docs/* {
			ip_acl deny all {
				action challenge
			}
		}
		handle {
			ip_acl deny 203.0.113.0/24 {
				action challenge
			}
			reverse_proxy `+upstream.address+`
		}`))
	from := ct.From(suspect)
	pass, earned := earnPass(t, c, "/", from), time.Now()

	t.Run("a post", func(t *testing.T) {
		const body = "user=a&text=%FF\"></form><script>alert(1)</script>{{env `HOME`}}"
		form := asBrowser(suspect, "same-origin", "navigate", "document")
		page := c.Want(403, "/comment?a=b", append(form, ct.Post(limitFormType, body))...).Body
		if strings.Contains(page, "alert") {
			t.Error("the page has the body as text")
		}
		// Without the pass the form is held again, and not inside the first.
		page = c.Want(403, "/comment?a=b", append(form, postOfPage(t, page))...).Body
		form = append(form, ct.Header("Cookie", cookiesAfter(t, page)))
		c.Want(200, "/comment?a=b", append(form, postOfPage(t, page))...)
		if got := upstream.only(t, "/comment"); got.body != body || got.uri != "/comment?a=b" {
			t.Errorf("the upstream got %+v", got)
		}
		// A limiter before the challenge reads the form that is held, and not its wrapping.
		c.Want(400, "/login", append(form, postOfPage(t, page))...) // it was sealed for another path
		login := c.Want(403, "/login", append(asBrowser("203.0.113.200", "same-origin", "navigate", "document"), ct.Post(limitFormType, "user=b"))...).Body
		c.Want(429, "/login", append(form, postOfPage(t, login))...)
		c.Want(200, "/login", append(form, ct.Post(limitFormType, "user=a"))...)

		damaged := strings.Replace(page, `_form" value="`, `_form" value="AAAA`, 1)
		wantTexts(t, c.Want(400, "/comment", append(form, postOfPage(t, damaged))...).Body, "could not be read")
		upstream.only(t, "/comment")
	})

	t.Run("what cannot carry a pass", func(t *testing.T) {
		for _, path := range []string{"/robots.txt", "/favicon.ico", "/manifest.json", "/site.webmanifest", "/.well-known/security.txt"} {
			wantTexts(t, c.Want(200, path, from).Body, "the content")
		}
		for _, path := range []string{
			"/.well-known/../admin", "/.well-known/%2e%2e/admin", "/.well-known/..;/admin", `/.well-known/..%5Cadmin`, "/.well-known/%252e%252e/admin", "/.well-known/",
			"/admin/../robots.txt", "/robots.txt/admin", "/robots.txt;/../admin", "/admin/manifest.json", "/admin/.well-known/x", "/docs/robots.txt", "/admin?/robots.txt",
		} {
			c.Want(403, path, from, ct.Header("Sec-Fetch-Dest", "manifest"))
		}
		c.Want(403, "/robots.txt", from, ct.Post(limitFormType, "a=b"))
		c.Want(200, "/app.webmanifest?p=123", from, ct.Header("X-Original-URL", "/admin"))
		if got := upstream.only(t, "/app.webmanifest"); got.uri != "/app.webmanifest" || got.header["X-Original-Url"] != nil {
			t.Errorf("the upstream got %+v", got)
		}
		c.Want(200, "/.well-known/webfinger?p=1&resource=a", from)
		wantTexts(t, upstream.only(t, "/.well-known/webfinger").uri, "?resource=a")

		preflight := []ct.Option{ct.Method("OPTIONS"), ct.Header("Origin", "https://app.test"), ct.Header("Access-Control-Request-Method", "PUT")}
		if got := c.Want(200, "/admin", append(preflight, from)...); got.Body != "" || got.Header.Get("Access-Control-Allow-Origin") != "*" {
			t.Errorf("a preflight got %+v", got)
		}
		c.Want(403, "/admin", from, ct.Method("OPTIONS"))
		// The other limiters of a directive still judge.
		c.WantEach([]int{200, 200, 200, 429}, "/.well-known/both")
	})

	t.Run("a script is told where to earn a pass", func(t *testing.T) {
		refusal := c.Want(403, "/api", from, ct.Header("Origin", "https://app.test")).Header
		wantTexts(t, refusal.Get("Access-Control-Expose-Headers"), "X-Guard-Challenge")
		entrance := refusal.Get("X-Guard-Challenge")
		c.Want(200, "/api", from, ct.Header("Cookie", challengetest.Earn(t, c.Want(200, entrance, from, navigating).Body)))
		wantTexts(t, c.Want(200, entrance+"x", navigating).Body, "the content")
		wantTexts(t, c.Want(200, entrance, navigating, ct.Header("Host", "other.test")).Body, "the content")
	})

	t.Run("a renewed pass stays out of shared caches", func(t *testing.T) {
		if time.Since(earned) > 10*time.Second {
			pass = earnPass(t, c, "/", from)
		}
		var header http.Header
		ct.Eventually(t, "a renewal", func() bool {
			time.Sleep(100 * time.Millisecond)
			header = c.Want(200, "/style.css", from, pass).Header
			return header["Set-Cookie"] != nil
		})
		renewed, attributes, _ := strings.Cut(header.Get("Set-Cookie"), ";")
		if attributes != " Path=/; Max-Age=20; SameSite=Lax" || header.Get("Cache-Control") != "private, max-age=60" {
			t.Errorf("the header is %v", header)
		}
		c.Want(200, "/style.css", from, ct.Header("Cookie", renewed))
	})
}

func TestAFormFollowsAnErrorRoutesRedirect(t *testing.T) {
	t.Parallel()
	upstream := startWitness(t, func(http.ResponseWriter, *http.Request) {})
	c := ct.Start(t, ct.Site(fmt.Sprintf(easyPuzzle, ""), `
		ip_acl deny all {
			action challenge
		}
		error /gone 410
		handle_errors 410 {
			redir http://{hostport} 307
		}
		handle / {
			reverse_proxy `+upstream.address+`
		}`))
	form := asBrowser(suspect, "same-origin", "navigate", "document")
	page := c.Want(403, "/gone", append(form, ct.Post(limitFormType, "a=b"))...).Body
	send := func(status int, path, cookies string) http.Header {
		return c.Want(status, path, append(form, ct.Header("Cookie", cookiesAfter(t, page)+cookies), postOfPage(t, page))...).Header
	}
	permit, _, _ := strings.Cut(send(307, "/gone", "").Get("Set-Cookie"), ";")
	send(400, "/", "")
	send(200, "/", "; "+permit)
	if got := upstream.only(t, "/"); got.body != "a=b" {
		t.Errorf("the upstream got %+v", got)
	}
}

func TestARefusalSaysWhatHappened(t *testing.T) {
	t.Parallel()
	const site = `
		log
		header >Content-Security-Policy "default-src 'none'"
		ip_acl /denied deny all {
			name secret_list
		}
		ip_acl /own deny all {
			body mine
		}
		geo_acl /geo allow DE {
			message "Not in <your> country."
		}
		bot_acl /bots deny ai
		rate_limit /limit 1/10m {
			key none
		}
		rate_limit /zone {
			zone shut {
				events 0
				window 1h
			}
		}
		rate_limit /key 5/m {
			key query:id
		}
		rate_limit /.env 0/s {
			name secret_trap
			ban 2h everywhere
		}
`
	config := func(errors string) string {
		return ct.Site("geo_locator default geofeed {\nentry 192.0.2.0/24,DE\n}", site+errors)
	}
	o, from := operate(t, config("")), ct.From("198.51.100.1")
	o.Want(429, "/.env", ct.From("203.0.113.1"))
	o.Want(200, "/limit")
	o.run("ban 203.0.113.0/30 --for 1h")
	o.run("ban 203.0.113.2 --for 3d")

	wantPages := func(t *testing.T) {
		for _, c := range []struct {
			status                int
			path, client, program string
			texts                 []string
		}{
			{403, "/denied", "198.51.100.1", "", []string{"Access is not allowed"}},
			{403, "/geo", "198.51.100.1", "Not in <your> country.\n", []string{"Not in &lt;your&gt; country."}},
			{429, "/limit", "2001:db8::1", "Too Many Requests\n", []string{"Too many requests", "in 10 minutes"}},
			{429, "/zone", "198.51.100.1", "", []string{"in 1 hour"}},
			{400, "/key?id=1&id=2", "198.51.100.1", "Bad Request\n", []string{"could not be read"}},
			{403, "/", "203.0.113.1", "", []string{"Access is paused", "in 2 hours"}},
			{403, "/", "203.0.113.2", "", []string{"Access is paused", "in 3 days"}},
			{403, "/", "203.0.113.3", "", []string{"in 1 hour"}},
		} {
			page := o.Want(c.status, c.path, ct.From(c.client), navigating)
			wantTexts(t, page.Body, append(c.texts, `<html lang="en">`, ">"+c.client+"<", " UTC<")...)
			wantTexts(t, page.Header.Get("Content-Security-Policy"), "style-src 'sha256-")
			if strings.Contains(page.Body, "secret_") || page.Header.Get("Cache-Control") != "no-store" ||
				(page.Header["Retry-After"] != nil) != strings.Contains(page.Body, "try again in") {
				t.Errorf("%s got %+v", c.path, page)
			}
			id := regexp.MustCompile(`[0-9a-f-]{36}`).FindString(page.Body)
			o.WantLogs(1, `"uuid":"`+id+`"`, `"guard_policy"`)
			if got := o.Want(c.status, c.path, ct.From(c.client)).Body; got != c.program {
				t.Errorf("at %s a program got %q, want %q", c.path, got, c.program)
			}
		}
		if got := o.Want(403, "/own", from, navigating).Body; got != "mine" {
			t.Errorf("a policy's body became %q", got)
		}
	}
	wantPages(t)
	wantTexts(t, o.Want(403, "/bots", from, navigating, ct.Header("User-Agent", "GPTBot/1.2")).Body, "Access is not allowed")
	wantTexts(t, o.Want(429, "/limit", from, navigating, ct.Header("Accept-Language", "de-CH, en;q=0.5")).Body, `lang="de"`, "in 10 Minuten")
	wantTexts(t, o.Want(429, "/limit", from, navigating, ct.Post(limitFormType, "a=b")).Body, "Your form has not been sent")

	o.Reload(config("handle_errors 404 {\nrespond missing\n}"))
	t.Run("beside an unrelated handle_errors", wantPages)

	o.Reload(config("handle_errors 403 {\nrespond {guard.retry_after}\n}\nhandle_errors 429 {\nrespond 429\n}"))
	if got := o.Want(429, "/limit", from, navigating).Body; got != "" {
		t.Errorf("an error route's empty body became %q", got)
	}
	banned := o.Want(403, "/", ct.From("203.0.113.1"), navigating)
	limitWantWait(t, banned, 2*time.Hour)
	if banned.Body != banned.Header.Get("Retry-After") {
		t.Errorf("{guard.retry_after} is %q", banned.Body)
	}
}
