package integration

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

const leftBehindLine = "counts do not carry over"

// quotasIn has a monthly quota and a rolling one, in a store if it has a URL.
func quotasIn(url string) string {
	var store, option string
	if url != "" {
		store, option = storeAt(url, ""), "store default"
	}
	return ct.Site(store, limitOn("month", "20/month", option, "policy_headers legacy")+limitOn("rolling", "20/30d", "persist", option, "policy_headers legacy"))
}

// spendOne makes a request of each quota, and checks how many were left before it.
func spendOne(t *testing.T, c *ct.Caddy, left int) {
	t.Helper()
	for _, path := range []string{"/month", "/rolling"} {
		limitWantHeader(t, c.Want(200, path), "X-RateLimit-Remaining", fmt.Sprint(left-1))
	}
}

func TestAQuotaCarriesItsCountsIntoAStoreAndBack(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	alone, shared := quotasIn(""), quotasIn(server.URL())
	a, b := ct.Start(t, alone), ct.Start(t, alone)
	useQuotas(a, 8)
	useQuotas(b, 2)
	a.Reload(shared)
	spendOne(t, a, 12)
	b.Shutdown()
	spendOne(t, b.Start(shared), 9)

	a.Reload(alone)
	spendOne(t, a, 8)
	b.Shutdown()
	spendOne(t, b.Start(alone), 8)
	a.Reload(shared)
	spendOne(t, a, 7)
	b.Reload(shared)
	wantQuotasLeft(t, b, 5)
	a.WantLogs(0, leftBehindLine)
}

func TestNodesPutBackWhatAStoreHasLost(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	config := quotasIn(server.URL())
	a, b := operate(t, config), operate(t, config)
	a.ExpectError(storeDownLine)
	b.ExpectError(storeDownLine)
	awaitBack := func() {
		t.Helper()
		ct.Eventually(t, "both keys to be back", func() bool { return len(server.Keys("*}f*"))+len(server.Keys("*}w*")) == 2 })
	}
	useQuotas(a.Caddy, 5)
	useQuotas(b.Caddy, 3)

	server.Do(append([]string{"DEL"}, append(server.Keys("*}f*"), server.Keys("*}w*")...)...)...)
	spendOne(t, b.Caddy, 12)
	spendOne(t, a.Caddy, 11)

	// Only the node that knows most is left to put it back, and from its storage.
	a.Shutdown()
	b.Shutdown()
	server.Do("FLUSHALL")
	a.Start(config)
	awaitBack()
	spendOne(t, ct.Start(t, config), 10)
	spendOne(t, b.Start(config), 9)

	server.Kill()
	spendOne(t, b.Caddy, 8)
	server.Restart()
	awaitStoreState(t, a.Caddy, true)
	awaitStoreState(t, b.Caddy, true)
	spendOne(t, b.Caddy, 7)
	spendOne(t, a.Caddy, 6)

	a.run("reset 127.0.0.1")
	spendOne(t, b.Caddy, 20)
	spendOne(t, a.Caddy, 19)
	server.Do("FLUSHALL")
	wantQuotasLeft(t, a.Caddy, 18)
}

// pricedBackend holds each call with ?hold until it is finished, and says that it cost 5,000.
func pricedBackend(t *testing.T) *limitBackend {
	finished := make(chan struct{})
	b := &limitBackend{finish: sync.OnceFunc(func() { close(finished) })}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b.calls.Add(1)
		if r.URL.Query().Has("hold") {
			<-finished
		}
		w.Header().Set("Cost", "5000")
	}))
	t.Cleanup(server.Close)
	t.Cleanup(b.finish)
	b.address = server.Listener.Addr().String()
	return b
}

const usageRoute = "handle /usage {\nrate_limit tokens {\npeek\n}\nrespond {guard.remaining}\n}\nrate_limit /call tokens\n"

func tokensOf(options string) string {
	return "rate_limit tokens 1000000/month {\ncost response_header:Cost\nestimate 100\n" + options + "\n}\n"
}

// holdCalls starts calls that stay at the backend, and returns what finishes them.
func holdCalls(t *testing.T, c *ct.Caddy, b *limitBackend, calls int) (finish func()) {
	var clients sync.WaitGroup
	for range calls {
		clients.Go(func() {
			if response, err := c.Try("/call?hold"); err != nil || response.Status != 200 {
				t.Errorf("a call got %d, %v", response.Status, err)
			}
		})
	}
	b.awaitCalls(t, int64(calls))
	return func() { b.finish(); clients.Wait() }
}

func TestCallsThatEndWhileTheStoreIsFrozenAreChargedOnce(t *testing.T) {
	t.Parallel()
	server, b := redistest.Start(t, redistest.Options{}), pricedBackend(t)
	config := b.site("store default redis "+server.URL()+" {\ntimeout 300ms\n}\n"+tokensOf("store default"), usageRoute)
	c, other := ct.Start(t, config), ct.Start(t, b.site(storeAt(server.URL(), "")+tokensOf("store default"), usageRoute))
	c.ExpectError(storeDownLine)
	awaitStoreState(t, c, true)
	finish := holdCalls(t, c, b, 10)
	server.Freeze()
	finish()
	time.Sleep(1500 * time.Millisecond)
	awaitStoreState(t, c, false)
	server.Thaw()
	awaitStoreState(t, c, true)
	ct.Eventually(t, "50,000 to be charged", func() bool { return other.Get("/usage").Body == "950000" })
	c.Want(200, "/call")
	ct.Eventually(t, "one more call to be charged", func() bool { return other.Get("/usage").Body == "945000" })
}

func TestAChangeOfMaxKeysLosesNothing(t *testing.T) {
	t.Parallel()
	b := pricedBackend(t)
	config := func(maxKeys int) string {
		size := fmt.Sprint("max_keys ", maxKeys)
		site := b.site(tokensOf("concurrent 2\n"+size), usageRoute+limitOn("month", "600/month", size))
		return strings.Replace(site, "guard {", "storage file_system $DIR/broken\nguard {", 1)
	}
	// The storage fails throughout, so memory alone must carry the counts.
	c := ct.New(t).WriteFile("broken/guard", "a file where the folder should be")
	c.ExpectError("not being kept")
	c.ExpectError("storage")
	c.Start(config(100))
	finish := holdCalls(t, c, b, 2)

	var served atomic.Int64
	var clients sync.WaitGroup
	turns, fresh := make(chan struct{}, 50), ct.Using(&http.Transport{DisableKeepAlives: true})
	for range 8 {
		clients.Go(func() {
			for range turns {
				if response, _ := c.Try("/month", fresh); response.Status == 200 {
					served.Add(1)
				}
			}
		})
	}
	for reload := range 10 {
		for range cap(turns) {
			turns <- struct{}{}
		}
		c.Reload(config([]int{200_000, 50}[reload%2]))
	}
	close(turns)
	clients.Wait()
	limitWantLeft(t, c, 600-int(served.Load()), "/month")
	c.Want(429, "/call")
	finish()
	if left := c.Get("/usage").Body; left != "990000" {
		t.Errorf("after two calls of 5,000, %s are left", left)
	}
}

func TestBansRunOnWhenAnUnnamedLimiterIsEdited(t *testing.T) {
	t.Parallel()
	config := func(path, rate string) string {
		return ct.Site("", fmt.Sprintf("rate_limit %s %s {\nban 1h\n}", path, rate))
	}
	o := operate(t, config("/login", "5/15m"))
	limitWantLeft(t, o.Caddy, 5, "/login", trapped)
	wantBanned := func() {
		t.Helper()
		limitWantWait(t, o.Want(429, "/login", trapped), time.Hour)
		o.Want(200, "/login")
	}
	o.Reload(config("/login", "5/30m"))
	wantBanned()
	o.Shutdown()
	o.Start(config("/login", "5/20m"))
	wantBanned()
	o.Reload(config("/login*", "5/20m"))
	wantBanned()
	o.run("reset 203.0.113.9")
	o.Reload(config("/login", "5/30m"))
	o.Want(200, "/login", trapped)
}

// unnamedQuota is a site with a quota by a key.
func unnamedQuota(addresses, key string, options ...string) string {
	return fmt.Sprintf("%s {\nrate_limit 20/month {\nkey %s\npolicy_headers legacy\n%s\n}\nrespond ok\n}\n", addresses, key, strings.Join(options, "\n"))
}

const (
	siteA, siteB         = "http://a.test:$PORT", "http://b.test:$PORT"
	asHeader, asShortcut = "header:X-Id", "{header.X-Id}"
)

func wantLeftAt(t *testing.T, c *ct.Caddy, host string, left int) {
	t.Helper()
	limitWantHeader(t, c.Want(200, "/", ct.Header("Host", host), ct.Header("X-Id", "ann")), "X-RateLimit-Remaining", fmt.Sprint(left-1))
}

func TestAnUnnamedQuotaKeepsItsCountsThroughEditsThatMeanNothingToIt(t *testing.T) {
	t.Parallel()
	edits := []string{
		unnamedQuota(siteA, asHeader),
		unnamedQuota(siteB+", "+siteA, asHeader),
		unnamedQuota(siteB+", "+siteA, asShortcut),
		unnamedQuota(siteA, asHeader),
		unnamedQuota(siteB+", "+siteA, asShortcut),
		unnamedQuota(siteB+", "+siteA, asShortcut, "name monthly"),
		unnamedQuota(siteA, asHeader, "name monthly"),
	}
	for name, apply := range map[string]func(*ct.Caddy, string){
		"reload":  (*ct.Caddy).Reload,
		"restart": func(c *ct.Caddy, config string) { c.Shutdown(); c.Start(config) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := ct.Start(t, edits[0])
			for i, config := range edits {
				apply(c, config)
				wantLeftAt(t, c, "a.test", 20-i)
			}
			c.Shutdown()
			wantLeftAt(t, c.Start(edits[len(edits)-1]), "a.test", 20-len(edits))
			c.WantLogs(0, leftBehindLine)
		})
	}
}

func TestNoTwoLimitersInheritTheSameCounts(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, unnamedQuota(siteA, asHeader))
	wantLeftAt(t, c, "a.test", 20)
	twin := "rate_limit 20/month {\nkey header:X-Id\nname trial\nmode log_only\n}\nrate_limit"
	c.Reload(strings.Replace(unnamedQuota(siteA, asHeader), "rate_limit", twin, 1))
	wantLeftAt(t, c, "a.test", 19)
	c.Reload(unnamedQuota(siteB+", "+siteA, asHeader))
	wantLeftAt(t, c, "a.test", 18)

	apart := unnamedQuota(siteA, asHeader) + unnamedQuota(siteB, asHeader)
	c.Reload(apart)
	wantLeftAt(t, c, "a.test", 20)
	wantLeftAt(t, c, "b.test", 17)
	c.Shutdown()
	c.Start(apart)
	wantLeftAt(t, c, "a.test", 19)
	wantLeftAt(t, c, "b.test", 16)
}

func TestAReloadThatMayLoseAQuotaFailsAndNamesTheFix(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	withStore := func(site string) string { return "{\nguard {\n" + storeAt(server.URL(), "") + "}\n}\n" + site }
	c := ct.Start(t, withStore(unnamedQuota(":$PORT", asHeader, "store default")))
	wantLeftAt(t, c, "a.test", 20)
	name := c.WithPorts("name :$PORT:rate_limit:per-month:by-header:X-Id")

	c.WantLoadError(withStore(unnamedQuota(siteA, asHeader, "store default")), "has counts for 1 key", "add `"+name+"`", "Caddyfile:")
	c.WantLoadError(withStore(unnamedQuota(":$PORT", asShortcut, "store default")), "write `key header:X-Id`")
	wantLeftAt(t, c, "a.test", 19)
	c.Reload(withStore(unnamedQuota(siteA, asHeader, "store default", name)))
	wantLeftAt(t, c, "a.test", 18)

	// A node with no history finds what a renamed quota has carried over in the store.
	c.Reload(withStore(unnamedQuota("http://c.test:$PORT", asHeader, "store default")))
	wantLeftAt(t, c, "c.test", 20)
	renamed := withStore(unnamedQuota("http://c.test:$PORT", asHeader, "store default", "name monthly"))
	c.Reload(renamed)
	wantLeftAt(t, c, "c.test", 19)
	wantLeftAt(t, ct.Start(t, renamed), "c.test", 18)
}

func TestCountsThatCannotCarryOverAreNamedAndKeptForAnUndo(t *testing.T) {
	t.Parallel()
	config := func(key string) string {
		return ct.Site("", limitOn("month", "20/month", key)+limitOn("rolling", "20/d", key))
	}
	before, after := config(""), config("key client_ip host")
	c := ct.Start(t, before)
	useQuotas(c, 8)
	c.Want(200, "/month", trapped)
	c.Reload(after)
	c.WantLogs(1, leftBehindLine, `"policy":"month","keys":2`, "its key or prefixes changed")
	c.WantLogs(1, leftBehindLine, `"policy":"rolling","keys":1`)
	c.Reload(ct.Site("", ""))
	c.Reload(before)
	wantQuotasLeft(t, c, 12)

	c.Shutdown()
	c.Start(config("key method"))
	c.WantLogs(2, leftBehindLine, `"policy":"month","keys":2`)
	c.Reload(before)
	c.Want(429, "/month")
}

func TestOneAddressLeavesHalfOfThePlacesToWait(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("", limitOn("slow", "10/s", "key none", "burst 1", "wait 5s")))
	var stop atomic.Bool
	var flood, others sync.WaitGroup
	for range 70 {
		flood.Go(func() {
			for !stop.Load() {
				if response, _ := c.Try("/slow", trapped); response.Status != 200 {
					time.Sleep(200 * time.Millisecond)
				}
			}
		})
	}
	waiting := func() float64 { return c.Metric("caddy_guard_rate_limit_waiting") }
	ct.Eventually(t, "the flood to have its places", func() bool { return waiting() >= 20 })
	for client := range 30 {
		if time.Sleep(100 * time.Millisecond); client == 0 && waiting() > 26 {
			t.Errorf("one address has %v of 50 places", waiting())
		}
		others.Go(func() {
			if response, err := c.Try("/slow", ct.From(fmt.Sprint("192.0.2.", client+1))); response.Status != 200 {
				t.Errorf("another client got %d, %v", response.Status, err)
			}
		})
	}
	stop.Store(true)
	others.Wait()
	flood.Wait()
}

func TestAFloodTakesNoCustomersCopyAndIsReported(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	o := operate(t, ct.Site(storeAt(server.URL(), ""), limitOn("month", "20/month", "store default", "max_keys 4")))
	o.WantEach([]int{200, 200, 200}, "/month")
	for client := range 40 {
		o.Want(200, "/month", ct.From(fmt.Sprint("192.0.2.", client)))
	}
	o.wantCondition("month", "CountsNotSaved", "raise max_keys")
	// The store still limits a key that has no copy.
	limitWantLeft(t, o.Caddy, 19, "/month", ct.From("192.0.2.39"))
	server.Do("FLUSHALL")
	limitWantLeft(t, o.Caddy, 17, "/month")
}

func TestAQuotaIsPutBackOnACluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	c := ct.Start(t, quotasIn(cluster[0].URL()))
	useQuotas(c, 8)
	for _, master := range cluster {
		master.Do("FLUSHALL")
	}
	wantQuotasLeft(t, c, 12)
}
