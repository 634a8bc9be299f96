package integration

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/quic-go/quic-go/http3"

	"github.com/caddyguard/caddy-guard/engine/api"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/challengetest"
)

const shedInFlightMetric = "caddy_guard_load_shed_in_flight"

func shedWith(options ...string) string {
	return "load_shed {\nname app\nwait 50ms\n" + strings.Join(options, "\n") + "\n}\n"
}

func TestLoadShedThroughAnOverload(t *testing.T) {
	t.Parallel()
	var told atomic.Value
	told.Store("")
	webhook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		told.Store(told.Load().(string) + string(body))
	}))
	defer webhook.Close()
	definitions, directives := "notify "+webhook.URL, shedWith("exempt 203.0.113.200", "path /static/* none")+"header X-Reason {guard.reason} {\ndefer\n}"
	s := startShedSite(t, definitions, directives)
	s.wantCondition("app", api.ConditionEnforcing, "keeps up")
	s.run("explain "+shedRegular, "passes", "would come first")

	// What it has learned survives a reload, and so does the overload.
	s.Reload(s.app.site(definitions, directives))
	s.Want(200, "/")
	refusal := s.overload()
	if refusal.Status != 503 || refusal.Header.Get("Retry-After") != "5" || refusal.Header.Get("X-Reason") != "overload" {
		t.Errorf("the refusal is %+v", refusal)
	}
	s.Reload(s.app.site(definitions, directives))
	wantTexts(t, s.Want(503, "/", ct.From(shedFlooder), navigating).Body, "This site is busy", "in 5 seconds")

	s.wantIn("a regular", "/", ct.From(shedRegular))
	s.wantIn("a new visitor", "/", ct.From("192.0.2.1"))
	s.wantIn("an exempt neighbour of the flooder", "/", ct.From("203.0.113.200"))
	s.wantIn("a path that is left out", "/static/a.css", ct.From(shedFlooder))
	s.wantIn("a health check from the flooder's network", "/healthz", ct.From("203.0.113.10"))
	s.Want(503, "/healthz", ct.From(shedFlooder))
	grpc := s.Want(200, "/", ct.From(shedFlooder), ct.Post("application/grpc", ""))
	limitWantHeader(t, grpc, "Grpc-Status", "14")

	s.wantCondition("app", api.ConditionShedding, "overloaded")
	if load := s.policy("app").Load; load.Capacity == 0 || load.InFlight < shedPile/2 || load.Takers[0].Client != shedFlooder || load.Takers[0].Share < 0.5 {
		t.Errorf("the load is %+v", load)
	}
	s.run("status", "Shedding", "CAPACITY IN FLIGHT WAITING", shedFlooder)
	s.run("top", "SHARE", shedFlooder, "overload")
	s.run("explain "+shedFlooder, "is refused by app", "overload", "of the upstream's time")
	s.run("explain "+shedRegular, "passes", "comes first")
	s.WantMetric(1, "caddy_guard_load_shed_shedding", "policy=app")
	if s.Metric("caddy_guard_load_shed_capacity") == 0 || s.Metric("caddy_guard_load_shed_share", "clients=regular") == 0 {
		t.Error("the metrics show no capacity, or no share of regulars")
	}
	s.override("exempt", `{"target": "`+shedFlooder+`", "policy": "app", "for": "1h"}`)
	s.wantIn("the flooder, once exempt", "/", ct.From(shedFlooder))

	s.app.resume()
	ct.Eventually(t, "the webhook to hear of the end", func() bool { return strings.Contains(told.Load().(string), "keeps up again") })
	wantTexts(t, told.Load().(string), `"event":"guard_shedding"`, "load shedding has begun")
	s.WantLogs(1, "load shedding has begun", `"policy":"app"`)
	s.WantLogs(1, "load shedding has ended", `"refused":`)
	s.WantLogs(0, "no limiter has `ban`")
	s.wantCondition("app", api.ConditionEnforcing)
	s.WantMetric(0, shedInFlightMetric)
}

func TestLoadShedInLogOnlyHoldsNothingBack(t *testing.T) {
	t.Parallel()
	s := startShedSite(t, "", shedWith("mode log_only"))
	s.pileUp()
	ct.Eventually(t, "a request that would be shed", func() bool {
		s.wantIn("the flooder", "/", ct.From(shedFlooder))
		return s.policy("app").WouldRefuse["overload"] > 0
	})
	s.wantCondition("app", api.ConditionShedding, "log_only")
	s.WantDecisions(0, "result=blocked")
	s.override("mode", `{"policy": "app", "mode": "enforce"}`)
	s.Want(503, "/", ct.From(shedFlooder))
}

func TestLoadShedSharesByCustomer(t *testing.T) {
	t.Parallel()
	customer := func(name string) ct.Option { return ct.Header("X-Customer", name) }
	s := startShedSite(t, "load_shed app {\nkey header:X-Customer\nwait 50ms\nstatus 429\n}", "load_shed app", customer("ann"))
	if refusal := s.overload(customer("greedy")); refusal.Status != 429 {
		t.Errorf("status %d", refusal.Status)
	}
	s.Want(429, "/", customer("greedy"), ct.From(shedRegular))
	s.wantIn("a regular customer at the flooder's address", "/", customer("ann"), ct.From(shedFlooder))
	s.wantIn("a request without the key", "/", ct.From(shedFlooder))
	taker := s.policy("app").Load.Takers[0].Client
	if top := s.run("top"); !strings.HasPrefix(taker, "key:") || !strings.Contains(top, taker) || strings.Contains(top, "greedy") {
		t.Errorf("the first taker is %s, and top shows:\n%s", taker, top)
	}
	s.run("explain 192.0.2.1 --key greedy", "is refused by app")
	s.run("explain 192.0.2.1 --key "+taker, "is refused by app")
	s.override("exempt", `{"target": "greedy", "for": "1h"}`)
	s.wantIn("the customer, once exempt", "/", customer("greedy"))
}

func TestLoadShedLetsInABrowserThatSolvesThePuzzle(t *testing.T) {
	t.Parallel()
	s := startShedSite(t, fmt.Sprintf(easyPuzzle, "rate 2/h"), shedWith("action challenge"))
	if refusal := s.overload(); refusal.Status != 503 || refusal.Header.Get("Retry-After") == "" {
		t.Errorf("a program got %+v", refusal)
	}
	neighbour := ct.From("203.0.113.77")
	var page ct.Response
	// The newcomers' own few places go first.
	ct.Eventually(t, "a challenge", func() bool {
		page = s.try("/", neighbour, navigating)
		return page.Status != 0
	})
	pass := ct.Header("Cookie", challengetest.Earn(t, page.Body))
	s.wantIn("the holder of a pass", "/", neighbour, navigating, pass)
	s.wantIn("the holder of a pass", "/", ct.From(shedFlooder), pass)
	s.WantDecisions(2, "result=passed")
	// A pass that is over its rate earns nothing.
	s.Want(503, "/", ct.From(shedFlooder), pass)
}

func TestLoadShedKeepsTheEndOfASlowUploadThatFindsNoPlace(t *testing.T) {
	t.Parallel()
	s := startShedSite(t, "", shedWith())
	s.app.stalled.Store(true)
	flooders, regulars := sendRaw(t, s.Caddy, "POST", shedFlooder, "flooder", "Content-Length: 2\r\n"), sendRaw(t, s.Caddy, "POST", shedRegular, "regular", "Content-Length: 2\r\n")
	fmt.Fprint(flooders, "a")
	fmt.Fprint(regulars, "a")
	ct.Eventually(t, "both uploads to begin", func() bool { return s.app.arrivals("flooder")+s.app.arrivals("regular") == 2 })
	s.overload()
	fmt.Fprint(flooders, "b")
	fmt.Fprint(regulars, "b")
	if status := limitStatus(flooders); status != 503 || s.app.count(s.app.bodies, "flooder", 0) != 0 {
		t.Errorf("the flooder's upload got status %d, or reached the app whole", status)
	}
	ct.Eventually(t, "the regular's upload to end", func() bool { return s.app.count(s.app.bodies, "regular", 0) == 1 })
	s.app.resume()
	if status := limitStatus(regulars); status != 200 {
		t.Errorf("the regular's upload got status %d", status)
	}
}

func TestLoadShedFreesThePlaceAtTheFirstByte(t *testing.T) {
	t.Parallel()
	backend := startLimitBackend(t)
	c := ct.Start(t, backend.site("load_shed app", "load_shed app\nroute /twice {\nload_shed app\n}\nabort /panic\nerror /error 410"))
	awaitInFlight := func(want float64) {
		t.Helper()
		ct.Eventually(t, fmt.Sprint(want, " in flight"), func() bool { return c.Metric(shedInFlightMetric) == want })
	}
	limitWebSocket(t, c, "/")
	stream, err := http.ReadResponse(bufio.NewReader(limitSend(t, c, "127.0.0.1", limitRequest("/?stream"))), nil)
	if err != nil {
		t.Fatal(err)
	}
	if line, err := bufio.NewReader(stream.Body).ReadString('\n'); line != "first\n" {
		t.Errorf("the stream began with %q, %v", line, err)
	}
	if _, err := c.Try("/panic"); err == nil {
		t.Error("abort sent a response")
	}
	c.Want(410, "/error")
	if body := strings.Repeat("x", 1<<20); c.Want(200, "/", ct.Post("text/plain", body)).Body != body {
		t.Error("the upload was changed")
	}
	c.WantMetric(0, shedInFlightMetric)

	// An interim response is no answer, and one policy gives a request one place.
	calls := backend.calls.Load()
	leaver := limitSend(t, c, "127.0.0.1", limitRequest("/twice?hints&hold"))
	backend.awaitCalls(t, calls+1)
	c.WantMetric(1, shedInFlightMetric)
	// In calm times a hang-up reaches the upstream at once.
	leaver.Close()
	awaitInFlight(0)
	c.WantDecisions(0, "result=fail_open")
}

// Each of these ends a request while the app works on.
var hangUps = map[string]func(t *testing.T, c *ct.Caddy, label string) (hangUp func()){
	"closing": func(t *testing.T, c *ct.Caddy, label string) func() {
		conn := sendRaw(t, c, "GET", shedFlooder, label, "")
		return func() { conn.Close() }
	},
	"closing before the body": func(t *testing.T, c *ct.Caddy, label string) func() {
		conn := sendRaw(t, c, "GET", shedFlooder, label, "Content-Length: 9\r\n")
		return func() { conn.Close() }
	},
	"sending a broken body": func(t *testing.T, c *ct.Caddy, label string) func() {
		conn := sendRaw(t, c, "GET", shedFlooder, label, "Transfer-Encoding: chunked\r\n")
		return func() { fmt.Fprint(conn, "no chunk\r\n") }
	},
}

func TestHangingUpFreesNoConcurrencySlot(t *testing.T) {
	t.Parallel()
	app := startStallingApp(t)
	app.stalled.Store(true)
	c := ct.Start(t, app.site("", fmt.Sprintf("rate_limit {\nname slots\nconcurrent %d\n}", len(hangUps))))
	c.ExpectError("chunk")
	for name, send := range hangUps {
		hangUp := send(t, c, name)
		ct.Eventually(t, name, func() bool { return app.arrivals(name) == 1 })
		hangUp()
	}
	for range 20 {
		time.Sleep(10 * time.Millisecond)
		c.Want(429, "/", ct.From(shedFlooder))
	}
	app.resume()
	c.Want(200, "/", ct.From(shedRegular))
	ct.Eventually(t, "a free slot", func() bool { return c.Get("/", ct.From(shedFlooder)).Status == 200 })
}

func TestHangingUpFreesNoPlace(t *testing.T) {
	t.Parallel()
	s := startShedSite(t, "", shedWith())
	s.overload()
	conn := sendRaw(t, s.Caddy, "GET", shedRegular, "leaver", "")
	ct.Eventually(t, "the request to arrive", func() bool { return s.app.arrivals("leaver") == 1 })
	before := s.Metric(shedInFlightMetric)
	conn.Close()
	time.Sleep(200 * time.Millisecond)
	if after := s.Metric(shedInFlightMetric); after < before {
		t.Errorf("%v in flight before the hang-up, and %v after", before, after)
	}
	s.app.resume()
	ct.Eventually(t, "every place to be free", func() bool { return s.Metric(shedInFlightMetric) == 0 })
}

func TestLoadShedConfig(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("", "load_shed\nrate_limit 1/h"))
	// It runs last, so it never meets a request that another policy refuses.
	c.WantEach([]int{200, 429}, "/")
	c.WantDecisions(1, "kind=load_shed")
	for directive, text := range map[string]string{
		"load_shed 8":                        "finds the upstream's capacity by itself",
		"load_shed 600/m":                    "finds the upstream's capacity by itself",
		"load_shed undefined":                "undefined",
		shedWith("key none"):                 "no clients to share between",
		shedWith("key sni"):                  "HTTP cannot read sni",
		shedWith("key nonsense"):             "nonsense",
		shedWith("action drop"):              "reject",
		shedWith("concurrent 8"):             "it belongs in rate_limit",
		shedWith("header Retry-After 1"):     "worked out",
		"load_shed {\nwait 1h\n}":            "wait",
		"load_shed {\npath /a undefined\n}":  "undefined",
		"load_shed {\nrefuse_as postgres\n}": "layer4",
	} {
		c.WantLoadError(ct.Site("", directive), text, "Caddyfile:")
	}
	c.Reload(`{"apps": {"guard": {"load_sheds": {"app": {"key": "header:X-Customer", "wait": "2s", "action": "challenge"}}},
		"http": {"servers": {"s": {"listen": ["127.0.0.1:$PORT"], "routes": [{"handle": [
			{"handler": "load_shed"}, {"handler": "load_shed", "policies": ["app"]}, {"handler": "static_response", "status_code": 204}]}]}}}}}`)
	c.Want(204, "/")
	c.WantDecisions(1, "policy=app")
	operator{c, t}.fails("set app 5/s", "load_shed has no rate")
}

// HTTP/2 and HTTP/3 tell of a body's end otherwise, and HTTP/3 gives even a GET a body of unknown length.
func TestLoadShedOverEachProtocol(t *testing.T) {
	t.Parallel()
	trusting := func() *tls.Config { return &tls.Config{InsecureSkipVerify: true} }
	for name, transport := range map[string]http.RoundTripper{
		"h2": &http.Transport{TLSClientConfig: trusting(), ForceAttemptHTTP2: true},
		"h3": &http3.Transport{TLSClientConfig: trusting()},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &shedSite{app: startStallingApp(t), url: "https://127.0.0.1:$PORT"}
			s.operator = operate(t, strings.Replace(s.app.site("", shedWith()), ":$PORT {", s.url+" {", 1))
			ct.Eventually(t, "a certificate", func() bool {
				_, err := s.Try(s.url, ct.Using(transport))
				return err == nil
			})
			s.learn(ct.Using(transport))
			if refusal := s.overload(ct.Using(transport)); refusal.Status != 503 {
				t.Errorf("status %d", refusal.Status)
			}
			label, _ := s.send("/", ct.Using(transport), ct.From(shedRegular), ct.Post("text/plain", "whole"))
			ct.Eventually(t, "a regular's upload", func() bool { return s.app.count(s.app.bodies, label, 0) == 1 })
		})
	}
}

func dashboardShowsAnOverload(t *testing.T, browser *rod.Browser) {
	s := startShedSite(t, "", shedWith())
	link, _ := startDashboard(t, s.Caddy)
	b := openTab(t, browser, link)
	b.click(`#policies a[href="#policy=app"]`)
	b.see("#summary", "capacity never reached")
	s.overload()
	b.see("#summary", "Shedding", "in flight", "waiting", shedFlooder)
	b.seeNo("#summary", "never reached")
}
