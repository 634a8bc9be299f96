package integration

import (
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-rod/rod/lib/proto"

	"github.com/caddyguard/caddy-guard/internal/browsertest"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/challengetest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

const chromeAgent = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"

// asBrowser is a request as a browser sends it over HTTPS.
func asBrowser(from, site, mode, destination string, more ...ct.Option) []ct.Option {
	return append([]ct.Option{
		ct.From(from), ct.Header("User-Agent", chromeAgent),
		ct.Header("Sec-Fetch-Site", site), ct.Header("Sec-Fetch-Mode", mode), ct.Header("Sec-Fetch-Dest", destination),
	}, more...)
}

func asPageLoad(from string, more ...ct.Option) []ct.Option {
	return asBrowser(from, "same-origin", "navigate", "document", more...)
}

func asFormPost(from, site string) []ct.Option {
	return asBrowser(from, site, "navigate", "document", ct.Post(limitFormType, "password=x"))
}

// guardedSite has the limiters of the manual before a backend, and a second server with no policy.
func guardedSite(backend *limitBackend, definitions, storeLine string) string {
	return backend.site("challenge {\ndifficulty 4\n}\n"+definitions, fmt.Sprintf(`
		rate_limit /.env 0/s {
			name trap
			ban 1d everywhere
		}
		rate_limit /login 5/15m {
			name login
			count_status 401 403
			ban 1h
			%[1]s
		}
		rate_limit /files/* 10/h {
			name scan
			count_status 404
			distinct path
			ban 1h everywhere
			%[1]s
		}
		rate_limit /busy 6/h {
			name busy
			ban 1h everywhere
			%[1]s
		}`, storeLine)) + ":$PORT_OTHER {\nrespond other\n}\n"
}

// inMemoryAndInAStore runs a test against [guardedSite] in both places that can hold its counts.
func inMemoryAndInAStore(t *testing.T, test func(t *testing.T, o operator, backend *limitBackend)) {
	t.Parallel()
	for _, place := range []string{"memory", "store"} {
		t.Run(place, func(t *testing.T) {
			t.Parallel()
			backend, definitions, storeLine := startLimitBackend(t), "never_ban 192.0.2.250 friends\nip_acl friends allow 192.0.2.251\n", ""
			if place == "store" {
				definitions, storeLine = definitions+storeAt(redistest.Start(t, redistest.Options{}).URL(), ""), "store default"
			}
			test(t, operate(t, guardedSite(backend, definitions, storeLine)), backend)
		})
	}
}

// missing asks for so many missing files, and returns how many requests reached the site.
func missing(o operator, name string, count int, options ...ct.Option) (reached int) {
	for n := range count {
		if o.Get(fmt.Sprintf("/files/%s%d?status=404", name, n), options...).Status == 404 {
			reached++
		}
	}
	return reached
}

func TestAPageCanBanNoVisitorAndAHeaderSavesNoScanner(t *testing.T) {
	inMemoryAndInAStore(t, func(t *testing.T, o operator, _ *limitBackend) {
		plain := func(from string, headers ...string) []ct.Option {
			options := []ct.Option{ct.From(from), ct.Header("User-Agent", chromeAgent)}
			for i := 0; i < len(headers); i += 2 {
				options = append(options, ct.Header(headers[i], headers[i+1]))
			}
			return options
		}
		for n, induced := range []func(from string) []ct.Option{
			func(from string) []ct.Option { return asBrowser(from, "cross-site", "no-cors", "image") },
			func(from string) []ct.Option { return asBrowser(from, "same-origin", "no-cors", "image") },
			func(from string) []ct.Option { return asBrowser(from, "none", "navigate", "document") },
			func(from string) []ct.Option { return asFormPost(from, "cross-site") },
			func(from string) []ct.Option { return plain(from, "Origin", "https://other.test") },
			func(from string) []ct.Option { return plain(from) },
		} {
			from := fmt.Sprint("203.0.113.", n+1)
			o.Want(429, "/.env", induced(from)...)
			// A scanner that keeps these headers gets nowhere, on any server.
			o.Want(403, "/", induced(from)...)
			o.Want(403, otherSite, induced(from)...)
			// The visitor's programs and own forms are untouched, and a page load earns a pass.
			o.Want(200, "/", ct.From(from))
			o.Want(200, "/", asFormPost(from, "same-origin")...)
			pass := ct.Header("Cookie", challengetest.Earn(t, o.Want(403, "/", asPageLoad(from)...).Body))
			o.Want(200, "/", asPageLoad(from, pass)...)
			// A host that has no page to show knows the browser all the same.
			o.Want(200, otherSite, asBrowser(from, "same-site", "cors", "font", ct.Header("Host", "assets.test"))...)
			// A scanner that drops the headers earns the full ban at its next probe, and no pass lifts that.
			o.Want(429, "/.env", ct.From(from))
			o.Want(403, "/", ct.From(from))
			o.Want(403, "/", asPageLoad(from, pass)...)
		}

		const visitor = "203.0.113.50"
		o.Want(429, "/.env", asBrowser(visitor, "cross-site", "no-cors", "image")...)
		call := asBrowser(visitor, "cross-site", "cors", "empty", ct.Header("Authorization", "Bearer t"))
		o.Want(200, "/", call...)
		if bans := o.bans("client=" + visitor).Bans; len(bans) != 1 || !bans[0].Doubtful {
			t.Errorf("the bans are %+v", bans)
		}
		o.run("bans "+visitor, "everywhere, for browsers without a pass")
		o.run("explain "+visitor, "passes", "doubtful ban")
		o.run("explain "+visitor+" --url "+o.WithPorts(otherSite)+" --header Sec-Fetch-Dest:image", "is challenged by trap")
		if listed := o.run("bans --plain"); strings.Contains(listed, visitor) || !strings.Contains(listed, "203.0.113.1\n") {
			t.Errorf("a firewall would get %q", listed)
		}
		// No browser gets such a call past the trap's answer to its preflight.
		o.Want(429, "/.env", call...)
		o.Want(403, "/", call...)
		o.run("reset " + visitor)
		o.Want(200, "/", asPageLoad(visitor)...)
	})
}

func TestAGuesserGetsFiveGuessesWhateverItSends(t *testing.T) {
	inMemoryAndInAStore(t, func(t *testing.T, o operator, backend *limitBackend) {
		const wrong, guesser, visitor = "/login?status=401", "203.0.113.1", "203.0.113.2"
		o.WantEach([]int{401, 401, 403, 403}, wrong, asFormPost(guesser, "cross-site")...)
		o.WantEach([]int{401, 401, 401, 429}, wrong, ct.From(guesser), ct.Method("POST"))
		ct.Eventually(t, "the full ban", func() bool { return len(o.bans("client="+guesser).Bans) == 2 })
		limitWantWait(t, o.Want(429, "/login", ct.From(guesser)), time.Hour)

		// However many posts another site's page sends at once, the second half is the visitor's.
		before := backend.calls.Load()
		var posts sync.WaitGroup
		for range 30 {
			posts.Go(func() { o.Get(wrong, asFormPost(visitor, "cross-site")...) })
		}
		posts.Wait()
		if guesses := backend.calls.Load() - before; guesses != 2 {
			t.Errorf("%d of the page's posts were served, want 2", guesses)
		}
		o.WantEach([]int{401, 401}, wrong, asFormPost(visitor, "same-origin")...)
		o.Want(200, "/login", asFormPost(visitor, "same-origin")...)
		o.Want(200, "/login", ct.From(visitor))
	})
}

func TestMissingPartsOfPagesAreNoScan(t *testing.T) {
	inMemoryAndInAStore(t, func(t *testing.T, o operator, _ *limitBackend) {
		const reader, syncer, scanner, victim = "203.0.113.1", "203.0.113.2", "203.0.113.3", "203.0.113.4"
		for name, c := range map[string]struct{ got, want int }{
			"previews":        {missing(o, "preview", 25, asBrowser(reader, "same-origin", "no-cors", "image")...), 25},
			"then dead links": {missing(o, "link", 10, asPageLoad(reader)...), 10},
			"deletions":       {missing(o, "gone", 120, ct.From(syncer), ct.Method("DELETE")), 120},
			"a forged image":  {missing(o, "probe", 120, asBrowser(scanner, "same-origin", "no-cors", "image")...), 100},
			"then no headers": {missing(o, "more", 20, ct.From(scanner)), 10},
			"a hostile page":  {missing(o, "frame", 30, asBrowser(victim, "none", "navigate", "document")...), 10},
		} {
			if c.got != c.want {
				t.Errorf("%s: %d reached the site, want %d", name, c.got, c.want)
			}
		}
		o.Want(200, "/", asPageLoad(reader)...)
		o.Want(200, "/files/a", ct.From(syncer))
		o.Want(403, "/", ct.From(scanner))
		o.Want(200, "/files/a", ct.From(victim))
		pass := ct.Header("Cookie", challengetest.Earn(t, o.Want(403, "/files/a", asPageLoad(victim)...).Body))
		o.Want(200, "/files/a", asPageLoad(victim, pass)...)
	})
}

func TestABrowserThatGoesOverARateGetsNoProgramBanned(t *testing.T) {
	inMemoryAndInAStore(t, func(t *testing.T, o operator, _ *limitBackend) {
		const visitor, reader, flooder = "203.0.113.1", "203.0.113.2", "203.0.113.3"
		o.WantEach([]int{200, 200, 200, 403, 403}, "/busy", asBrowser(visitor, "cross-site", "no-cors", "image")...)
		o.WantEach([]int{200, 200, 200}, "/busy", ct.From(visitor))

		// The site's own page can use up the rate, as it could without `ban`.
		o.WantEach([]int{200, 200, 200, 200, 200, 200, 429, 403}, "/busy", asBrowser(reader, "same-origin", "no-cors", "image")...)
		o.WantEach([]int{429, 429}, "/busy", ct.From(reader))
		o.Want(200, "/", ct.From(reader))

		o.WantEach([]int{200, 200, 200, 403}, "/busy", asBrowser(flooder, "cross-site", "no-cors", "image")...)
		o.WantEach([]int{200, 200, 200, 429, 403}, "/busy", ct.From(flooder))
	})
}

func TestNeverBan(t *testing.T) {
	inMemoryAndInAStore(t, func(t *testing.T, o operator, backend *limitBackend) {
		for _, friend := range []string{"192.0.2.250", "192.0.2.251"} {
			o.Want(429, "/.env", ct.From(friend))
			o.Want(429, "/.env", asPageLoad(friend)...)
			o.WantEach([]int{401, 401, 401, 401, 401}, "/login?status=401", ct.From(friend))
			limitWantWait(t, o.Want(429, "/login", ct.From(friend)), 15*time.Minute)
			o.Want(200, "/", asPageLoad(friend)...)
		}
		if bans := o.bans("").Bans; len(bans) > 0 {
			t.Errorf("friends are banned: %+v", bans)
		}
		o.Want(429, "/.env", ct.From("192.0.2.7"))
		o.Want(403, "/", ct.From("192.0.2.7"))
		o.Reload(guardedSite(backend, "never_ban 192.0.2.0/24", ""))
		o.Want(200, "/", ct.From("192.0.2.7"))
		o.run("ban 192.0.2.7 --for 1h")
		o.Want(403, "/", ct.From("192.0.2.7"))
		o.WantLoadError(guardedSite(backend, "never_ban ofice", ""), "never_ban", `no ip_acl is named "ofice"`)
		o.WantLoadError(guardedSite(backend, "never_ban 192.0.2.300", ""), "never_ban", "Caddyfile:")
	})
}

func TestAnOperatorsBanHoldsOnRoutesWithoutAPolicy(t *testing.T) {
	t.Parallel()
	o := operate(t, ct.Site("", "ip_acl /admin allow private")+":$PORT_OTHER {\nrespond other\n}\n")
	o.run("ban 203.0.113.7 --for 1h")
	for _, target := range []string{"/", otherSite} {
		o.Want(403, target, ct.From("203.0.113.7"))
		o.Want(200, target, ct.From("203.0.113.8"))
	}
	o.WantDecisions(2, "policy=operator_ban", "result=blocked")
	o.run("explain 203.0.113.7 --url "+o.WithPorts(otherSite), "is refused at every gate")
}

// hostileSites have pages that try to get their visitor banned from forge.test.
const hostileSites = `{
	guard {
		challenge {
			difficulty 4
		}
	}
	servers {
		listener_wrappers {
			proxy_protocol {
				allow 127.0.0.1/32
			}
			tls
		}
	}
}
http://forge.test:$PORT, https://forge.test:$PORT_TLS {
	rate_limit /.env 0/s {
		ban 1d everywhere
	}
	rate_limit /login 5/15m {
		count_status 401
		ban 1h everywhere
	}
	header Content-Type text/html
	@wrong {
		method POST
		not query right=*
	}
	respond @wrong 401
	respond /comment "<img src=/.env onerror='window.sent = true'>"
	respond /form "<form method=post action=/login?right=1><button id=send>Sign in</button></form>"
	respond "<p id=end>{method}"
}
http://other.test:$PORT, https://other.test:$PORT_TLS {
	header Content-Type text/html
	respond "<meta name=referrer content=no-referrer><body><p id=hostile>"
}`

func TestHostilePagesInARealBrowser(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs a browser")
	}
	t.Parallel()
	o := operate(t, hostileSites)
	ct.Eventually(t, "the certificates", func() bool { return len(o.Logs("certificate obtained successfully")) == 2 })
	browser := browsertest.Start(t, "forge.test", "other.test")
	const added = `new Promise(done => { const e = Object.assign(document.createElement(%s), %s); e.onload = e.onerror = done; document.body.append(e) })`
	attacks := map[string]string{
		"image":     fmt.Sprintf(added, `"img"`, `{src: "SITE/.env"}`),
		"frame":     fmt.Sprintf(added, `"iframe"`, `{src: "SITE/.env"}`),
		"prefetch":  fmt.Sprintf(added, `"link"`, `{rel: "prefetch", href: "SITE/.env"}`),
		"WebSocket": `new Promise(done => new WebSocket("SITE/.env".replace("http", "ws")).onclose = done)`,
		"guesses":   `Promise.allSettled(Array.from({length: 20}, () => fetch("SITE/login", {method: "POST", mode: "no-cors", body: "x"})))`,
		"comment":   "",
	}
	var cases int
	for _, origin := range []string{"http://%s:", "https://%s:"} {
		for name, attack := range attacks {
			cases++
			address, port := fmt.Sprint("203.0.113.", cases), "PORT"
			if origin == "https://%s:" {
				port = "PORT_TLS"
			}
			front := relayFrom(t, address, o.Address(port))
			site, hostile := fmt.Sprintf(origin, "forge.test")+front, fmt.Sprintf(origin, "other.test")+front
			profile := browser.MustIncognito()
			var page tab
			if attack == "" {
				page = visit(t, profile, site+"/comment", nil)
			} else {
				page = visit(t, profile, hostile, nil)
				page.await(`document.getElementById("hostile")`)
				_, err := proto.RuntimeEvaluate{Expression: strings.ReplaceAll(attack, "SITE", site) + ".then(() => window.sent = true)"}.Call(page.page)
				page.must(err)
			}
			page.await("window.sent")
			if bans := o.bans("client=" + address).Bans; len(bans) != 1 || !bans[0].Doubtful {
				t.Errorf("%s at %s: the bans are %+v", name, site, bans)
			}
			o.Want(200, "http://127.0.0.1:"+relayFrom(t, address, o.Address("PORT"))+"/login", ct.Header("Host", "forge.test"))

			page.must(page.page.Navigate(site + "/form"))
			page.await(`document.getElementById("send") && (document.getElementById("send").click(), true)`)
			page.await(arrived + `?.textContent == "POST"`)
			profile.MustClose()
		}
	}
}

// relayFrom returns a port whose connections reach a server with a PROXY header for the
// address. A browser's own address is private, and no ban that holds everywhere falls on one.
func relayFrom(t *testing.T, address, server string) (port string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	relay := func(client net.Conn) {
		defer client.Close()
		upstream, err := net.Dial("tcp", server)
		if err != nil {
			return
		}
		fmt.Fprintf(upstream, "PROXY TCP4 %s 127.0.0.1 1000 80\r\n", address)
		go func() {
			defer upstream.Close()
			_, _ = io.Copy(upstream, client)
		}()
		_, _ = io.Copy(client, upstream)
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(client)
		}
	}()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}
