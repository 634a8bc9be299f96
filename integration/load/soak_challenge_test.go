package load

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/proto"

	"github.com/caddyguard/caddy-guard/internal/browsertest"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/challengetest"
)

const navigationHeader = "Accept: text/html\r\n"

// evaluate is empty while the page is between two documents.
func evaluate(page *rod.Page, expression string) string {
	result, err := proto.RuntimeEvaluate{Expression: expression}.Call(page)
	if err != nil || result.Result.Value.Nil() {
		return ""
	}
	return result.Result.Value.Str()
}

// Each address sends one request, half of them as a browser would.
func TestSoakCrawlerFlood(t *testing.T) {
	const stages, rate = 10, 50
	perStage := int(soak(t) * 100_000 / stages)
	var crawled, read atomic.Int64
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/crawl" {
			crawled.Add(1)
		} else {
			read.Add(1)
		}
		w.Header().Set("Content-Type", "text/html")
		_, _ = io.WriteString(w, `<link rel=icon href="data:,"><title>forge</title>`)
	}))
	defer upstream.Close()
	c := ct.Start(t, ct.Site(smallRing, fmt.Sprintf("rate_limit %d/s {\nkey none\naction challenge\n}\nhandle {\nreverse_proxy %s\n}", rate, upstream.URL)))
	page, err := browsertest.Start(t, "forge.test").Page(proto.TargetCreateTarget{})
	must(t, err)
	flood := dialPipeline(t, c.Address("PORT"))

	start := time.Now()
	var first vitals
	for stage := range stages {
		// The browser arrives in the middle of the flood, and goes on reading.
		visited := make(chan error, 1)
		go func() {
			if stage < 2 {
				visited <- nil
				return
			}
			visited <- page.Navigate(c.WithPorts(fmt.Sprint("http://forge.test:$PORT/read/", stage)))
		}()
		for n := range perStage {
			flood.header = [...]string{"", navigationHeader}[n/2%2]
			flood.queue("/crawl", nthClient(stage*perStage+n))
		}
		statuses := flood.finish()
		if must(t, <-visited); stage >= 2 {
			ct.Eventually(t, "the browser to get in", func() bool { return evaluate(page, "document.title") == "forge" })
		}
		now := vitalsOf(t, c)
		t.Logf("%6d addresses: %v; %v", (stage+1)*perStage, statuses, now)
		if stage <= 2 {
			first = now
		}
		wantNoGrowth(t, first, now, 1)
	}
	elapsed := time.Since(start)
	passed := int64(c.Metric("caddy_guard_decisions_total", "result=passed"))
	t.Logf("in %v the upstream saw %d requests of the flood and %d of the browser", elapsed.Round(time.Millisecond), crawled.Load(), read.Load())
	if most := rate * (int64(elapsed.Seconds()) + 1); crawled.Load() > most || read.Load() != passed || passed != stages-2 {
		t.Errorf("want at most %d of the flood, and the %d that passed", most, passed)
	}
}

// timeSolving notes the time from the page's last byte to the start of its reload.
const timeSolving = `addEventListener("beforeunload", () => {
	if (document.getElementById("guard-challenge")) sessionStorage.took = performance.now() - performance.getEntriesByType("navigation")[0].responseEnd;
})`

func TestSoakSolveTime(t *testing.T) {
	puzzles := int(soak(t) * 200)
	c := ct.Start(t, "http://forge.test:$PORT, https://forge.test:$PORT_TLS {\nip_acl deny all {\naction challenge\n}\nrespond ok\n}")
	c.WantLogs(1, "certificate obtained successfully")
	browser := browsertest.Start(t, "forge.test")
	for _, origin := range [][2]string{{"http", "$PORT"}, {"https", "$PORT_TLS"}} {
		for _, slowdown := range []float64{1, 4} {
			t.Run(fmt.Sprintf("%s,cpu=%vx", origin[0], slowdown), func(t *testing.T) {
				page, err := browser.Page(proto.TargetCreateTarget{})
				must(t, err)
				defer page.Close()
				_, err = page.EvalOnNewDocument(timeSolving)
				must(t, err)
				must(t, proto.EmulationSetCPUThrottlingRate{Rate: slowdown}.Call(page))
				var times []time.Duration
				for n := range puzzles {
					must(t, browser.SetCookies(nil))
					must(t, page.Navigate(c.WithPorts(fmt.Sprintf("%s://forge.test:%s/%d", origin[0], origin[1], n))))
					var took string
					ct.Eventually(t, "a solution", func() bool {
						took = evaluate(page, `document.body.innerText == "ok" ? sessionStorage.took : ""`)
						return took != ""
					})
					evaluate(page, "sessionStorage.clear()")
					parsed, err := time.ParseDuration(took + "ms")
					must(t, err)
					times = append(times, parsed.Round(time.Millisecond))
				}
				slices.Sort(times)
				t.Logf("%d puzzles: median %v, 99th percentile %v", puzzles, times[puzzles/2], times[(puzzles*99+99)/100-1])
			})
		}
	}
}

// browserHeader is that of a navigation if it accepts HTML, and otherwise as long as one.
func browserHeader(accept string) http.Header {
	return http.Header{
		"Accept": {accept}, "Accept-Language": {"en-US,en;q=0.5"}, "Accept-Encoding": {"gzip, deflate"}, "Upgrade-Insecure-Requests": {"1"},
		"User-Agent": {"Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"}, "Referer": {"https://example.com/"},
	}
}

// BenchmarkChallenge compares the pages with a plain refusal, and a pass with no
// objection, in Caddy's handler chain with no socket.
func BenchmarkChallenge(b *testing.B) {
	c := ct.New(b)
	servers := provision(b, c, `{
	storage file_system $DIR/storage
	log {
		output discard
	}
	servers {
		trusted_proxies static 127.0.0.1/32
		trusted_proxies_strict
	}
	guard {
		challenge {
			rate 1000000000/s
		}
	}
}
:$PORT {
	ip_acl deny 203.0.113.0/24
	respond ok
}
:$PORT_CHALLENGE {
	ip_acl deny 203.0.113.0/24 {
		action challenge
	}
	respond ok
}`)
	rejects, challenges := servers[c.Address("PORT")], servers[c.Address("PORT_CHALLENGE")]
	suspects := []string{"203.0.113.7"}
	request := httptest.NewRequest(http.MethodGet, "/", nil)
	request.RemoteAddr = suspects[0] + ":50000"
	request.Header = browserHeader("text/html")
	page := httptest.NewRecorder()
	challenges.ServeHTTP(page, request)
	holder := request.Header.Clone()
	holder.Set("Cookie", challengetest.Earn(b, page.Body.String()))
	interleave(b, 50, []*chainCase{
		{name: "impl=refuse", server: rejects, header: browserHeader("*/*"), clients: suspects, status: http.StatusForbidden},
		{name: "impl=page", server: rejects, header: request.Header, clients: suspects, status: http.StatusForbidden},
		{name: "impl=challenge", server: challenges, header: request.Header, clients: suspects, status: http.StatusForbidden},
		{name: "impl=pass", server: challenges, header: holder, clients: suspects, status: http.StatusOK},
		{name: "impl=allow", server: challenges, header: holder, clients: []string{"198.51.100.1"}, status: http.StatusOK},
	})
}
