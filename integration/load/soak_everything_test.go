package load

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/dnstest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

// The limits of [everythingSite]. Its tables and its ring are small, and its bans
// short, so that each is full or turning over within the first cycles.
const (
	clientLimit     = 20
	clientWindow    = 4 * time.Second
	scanLimit       = 5
	banTime         = 5 * time.Second
	forgeLimit      = 10 // a second
	connectionLimit = 10
	tableKeys       = 2000
	guessLimit      = 5 // in a clientWindow
)

// everythingSite takes the publisher's URL, the store's, a number for each generation,
// a DNS server and CrowdSec's URL. $PORT is behind a proxy on 127.0.0.1, and also takes other peers.
var everythingSite = fmt.Sprintf(`{
	servers {
		trusted_proxies static 127.0.0.1/32
		trusted_proxies_strict
		listener_wrappers {
			guard {
				drop_banned
				rate_limit connections
			}
		}
	}
	guard {
		recent_requests 256KiB
		notify %%[1]s/notify
		store default redis %%[2]s {
			max_keys %[1]d0
		}
		crowdsec %%[5]s key
		challenge {
			difficulty 8
		}
		ip_acl blocklist deny_file blocklist.txt {
			reload_interval 1s
		}
		ip_acl published deny_url %%[1]s/list {
			refresh 1s
		}
		geo_locator default mmdb countries.mmdb
		bot_acl search allow search
		crawlers {
			ranges all off
			ranges gptbot %%[1]s/list
			resolvers %%[4]s
		}
		rate_limit connections {
			unit connections
			concurrent %[2]d
			exempt 127.0.0.1
		}
		rate_limit trap 0/s {
			ban %[3]v everywhere
			forget 1s
		}
		rate_limit scan %[4]d/m {
			count_status 404
			distinct path
			ban %[3]v everywhere
			forget 1s
			max_keys %[1]d
		}
		rate_limit pages %[5]d/%[6]v {
			max_keys %[1]d
		}
		rate_limit hourly %[5]d/h {
			max_keys %[1]d
		}
		rate_limit api %[5]d/%[6]v {
			store default
			on_store_error local
			max_keys %[1]d
		}
		rate_limit forge %[7]d/s {
			key none
			action challenge
		}
		# Each reload leaves this table behind, and it is kept until its counts run out.
		rate_limit generation 1000%%[3]d/%[6]v {
			max_keys %[1]d
		}
	}
}
:$PORT {
	ip_acl blocklist published
	geo_acl deny DE
	bot_acl deny ai impostor
	bot_acl /indexed search
	rate_limit scan generation
	rate_limit /.env trap
	rate_limit /page pages
	rate_limit /hourly hourly
	rate_limit /api api
	rate_limit /forge forge
	@shop host shop.test
	ban_scanners @shop {
		ban %[3]v
	}
	protect_login /login {
		user form:email
		posts %[5]d/%[6]v
		user_posts %[5]d/%[6]v
		user_failures %[8]d/%[6]v
	}
	# By address, its regulars would take many cycles to fill their table. TestSoakRegulars fills it.
	load_shed {
		key path
	}
	respond /missing/* 404
	@right query right=1
	redir @right / 302
	respond /login 401
	respond ok
}
`, tableKeys, connectionLimit, banTime, scanLimit, clientLimit, clientWindow, forgeLimit, guessLimit)

// publisher serves a list that has one entry for good and one for its version.
// It receives the webhook too.
type publisher struct {
	version, told atomic.Int64
	broken        atomic.Bool
}

const alwaysPublished = "203.0.113.2"

func publishedEntry(version int64) string { return fmt.Sprintf("3fff:%x::1", version) }

func (p *publisher) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.URL.Path == "/notify":
		p.told.Add(1)
	case p.broken.Load():
		_, _ = io.WriteString(w, "<html>Down for maintenance</html>")
	default:
		fmt.Fprintf(w, "%s\n%s\n", alwaysPublished, publishedEntry(p.version.Load()))
	}
}

// everything is the server's side of the soak, and what happens to it.
type everything struct {
	*crowd
	store        *redistest.Server
	publisher    publisher
	publisherURL string
	dns          *dnstest.Server
	crowdSec     localAPI
	crowdSecURL  string
}

// In each cycle the lists and CrowdSec's decisions change, their servers and the store fail and return,
// and the config is reloaded twice, once in vain. All the while a [crowd] checks its own answers.
func TestSoakEverything(t *testing.T) {
	const heapSlack = 1.5
	cycles := max(int(soak(t)*40), 5)
	// After three cycles each kind of failed load has happened, and after six all that happens once a minute.
	warmCycles := min(cycles-2, 6)
	c := ct.New(t).WriteFile("damaged.txt", "192.0.2.1\n192.0.2.300\n")
	c.ExpectError("store is down")
	e := &everything{crowd: newCrowd(t, c), store: redistest.Start(t, redistest.Options{})}
	e.dns = dnstest.Start(t)
	e.dns.Both(searchEngine, "spider.yandex.com")
	lists := httptest.NewServer(&e.publisher)
	defer lists.Close()
	e.publisherURL = lists.URL
	crowdSec := httptest.NewServer(&e.crowdSec)
	defer crowdSec.Close()
	e.crowdSecURL = crowdSec.URL
	taken, err := net.Listen("tcp", c.Address("PORT_TAKEN"))
	must(t, err)
	defer taken.Close()
	replaceFiles(t, c, 0)
	c.Start(e.config(0))
	e.awaitStore(1)
	banPeer(t, c)
	e.awaitWave(0)
	e.signInAsOwner()
	ct.Eventually(t, "the search engine's proof", func() bool { return c.Get("/indexed", ct.From(searchEngine), asYandex).Status == http.StatusOK })

	var warm vitals
	start := time.Now()
	for cycle := 1; cycle <= cycles && !t.Failed(); cycle++ {
		e.during(func() { e.cycle(cycle) })
		now := vitalsOf(t, c)
		// Connections and old configs take a moment to close.
		for deadline := time.Now().Add(10 * time.Second); cycle > warmCycles && now.grewFrom(warm, heapSlack) && time.Now().Before(deadline); {
			time.Sleep(200 * time.Millisecond)
			now = vitalsOf(t, c)
		}
		t.Logf("cycle %2d, after %v: %v, %.0f ban records", cycle, time.Since(start).Round(time.Second), now, c.Metric("caddy_guard_ban_records"))
		if cycle <= warmCycles {
			warm = now
		}
		wantNoGrowth(t, warm, now, heapSlack)
	}
	e.report()
	c.WantMetric(0, "caddy_guard_rate_limit_in_flight")
	c.WantMetric(0, "caddy_guard_load_shed_in_flight")
	c.WantDecisions(0, "kind=load_shed", "result=blocked")
	c.WantDecisions(0, "result=fail_open")
	c.WantMetric(tableKeys, "caddy_guard_rate_limit_keys", "policy=hourly")
	for _, result := range []string{"challenged", "passed"} {
		if c.Metric("caddy_guard_decisions_total", "result="+result) == 0 {
			t.Errorf("no decision had the result %s", result)
		}
	}
	if e.publisher.told.Load() == 0 {
		t.Error("the webhook was told of no ban")
	}
}

func (e *everything) config(generation int) string {
	return fmt.Sprintf(everythingSite, e.publisherURL, e.store.URL(), generation, e.dns.Address, e.crowdSecURL)
}

func (e *everything) awaitStore(up float64) {
	ct.Eventually(e.t, fmt.Sprint("caddy_guard_store_up to be ", up), func() bool { return e.c.Metric("caddy_guard_store_up") == up })
}

// awaitWave waits until CrowdSec's decisions are those of one wave alone.
func (e *everything) awaitWave(wave int64) {
	ct.Eventually(e.t, fmt.Sprint("CrowdSec's wave ", wave), func() bool { return e.ask("/", ct.From(decidedIn(wave, 1))).Status == http.StatusForbidden })
	e.c.WantMetric(decisionsPerWave+1, "caddy_guard_crowdsec_decisions")
	if wave > 0 {
		e.want(http.StatusOK, "a client whose decision was deleted", "/", ct.From(decidedIn(wave-1, 1)))
	}
}

// cycle takes turns at which of its reloads falls within the stall.
func (e *everything) cycle(n int) {
	reloads := [2]func(int){e.reload, e.failToReload}

	wave := e.crowdSec.wave.Add(1)
	filed := replaceFiles(e.t, e.c, n)
	published := ct.From(publishedEntry(e.publisher.version.Add(1)))
	ct.Eventually(e.t, "both lists to change", func() bool {
		return e.c.Get("/", filed).Status == http.StatusForbidden && e.c.Get("/", published).Status == http.StatusForbidden
	})

	e.publisher.broken.Store(true)
	e.crowdSec.broken.Store(true)
	e.store.Freeze()
	e.awaitStore(0)
	time.Sleep(time.Second)
	e.reloading(func() { reloads[n%2](n) })
	time.Sleep(time.Second)
	e.store.Thaw()
	e.publisher.broken.Store(false)
	e.crowdSec.broken.Store(false)
	e.awaitStore(1)

	time.Sleep(clientWindow)
	e.reloading(func() { reloads[1-n%2](n) })
	time.Sleep(clientWindow)
	e.awaitWave(wave)
	// On a slow machine too, the hourly table fills within the first cycles.
	for e.newcomers.Load() < int64(n*tableKeys) && !e.t.Failed() {
		time.Sleep(100 * time.Millisecond)
	}
}

func (e *everything) reload(n int) { e.c.Reload(e.config(n)) }

func (e *everything) failToReload(n int) {
	broken := [...][2]string{
		{"rate_limit undefined", "undefined"},
		{"ip_acl deny_file damaged.txt", "damaged.txt:2"},
		{"rate_limit 1/s", "address already in use"},
	}[n%3]
	e.c.WantLoadError(e.config(n)+"http://:$PORT_TAKEN {\n"+broken[0]+"\n}\n", broken[1])
}
