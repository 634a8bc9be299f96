package load

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/failsafe-go/failsafe-go/adaptivelimiter"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/testtool"
)

// A flood begins after some calm, and the figures count from settled on.
const floodBegins, floodSettled, floodEnds = 8 * time.Second, 13 * time.Second, 28 * time.Second

// defence starts a proxy before an upstream, and returns the proxy's address.
type defence struct {
	name  string
	start func(t testing.TB, upstream string) string
}

func caddyWith(directives string) func(testing.TB, string) string {
	return func(t testing.TB, upstream string) string {
		c := startInFront(t, directives, "reverse_proxy "+upstream)
		c.ExpectError("dial tcp") // an upstream that is swamped stops accepting
		return c.Address("PORT")
	}
}

var defences = []defence{
	{"Bare Caddy", caddyWith("")},
	{"`rate_limit 600/m`", caddyWith("rate_limit 600/m")},
	{"That, and `concurrent 8` with `wait 1s`", caddyWith("rate_limit 600/m\nrate_limit {\nkey none\nconcurrent 8\nwait 1s\n}")},
	{"HAProxy with that rate and `maxconn 8`", startQueueingHAProxy},
	{"failsafe-go's adaptive limiter", caddyWith("failsafe")},
	{"`load_shed`", caddyWith("load_shed")},
}

// BenchmarkOverload prints how many visitors each defence serves under each flood. The
// upstream has 8 workers of 50 ms, 40 visitors send 40 requests a second, and the flood 760.
// GUARD_CASES is a regular expression that chooses the defences.
func BenchmarkOverload(b *testing.B) {
	chosen, err := regexp.Compile(os.Getenv("GUARD_CASES"))
	must(b, err)
	table := "| Visitors served, and their p95 |"
	for _, f := range floods {
		table += " " + f.name + " |"
	}
	table += "\n|---|" + strings.Repeat("---|", len(floods))
	for i, d := range defences {
		if chosen.MatchString(d.name) {
			b.Run(fmt.Sprint("row=", i+1), func(b *testing.B) { table += "\n| " + d.name + " | " + strings.Join(d.measure(b), " | ") + " |" })
		}
	}
	fmt.Println("\n" + table)
}

// measure runs the floods side by side, each against a proxy and an upstream of its own.
func (d defence) measure(b *testing.B) []string {
	cells, addresses := make([]string, len(floods)), make([]string, len(floods))
	for i := range floods {
		addresses[i] = d.start(b, startSleepingApp(b, 8, 50*time.Millisecond).address)
	}
	var running sync.WaitGroup
	for i, f := range floods {
		running.Go(func() {
			visitors := &stream{to: floodEnds, rate: 40, client: fortyVisitors}
			sendStreams(addresses[i], time.Now(), visitors, &stream{from: floodBegins, to: floodEnds, rate: 760, client: f.clients})
			got := visitors.since(floodSettled)
			if cells[i] = fmt.Sprintf("%d%%", int(100*got.served)); got.served >= 0.01 {
				cells[i] += fmt.Sprintf(", %d ms", got.p95.Milliseconds())
			}
			b.Logf("%s, %s: %v; over the whole flood %v", d.name, f.name, got, visitors.since(floodBegins))
		})
	}
	running.Wait()
	return cells
}

func startQueueingHAProxy(t testing.TB, upstream string) string {
	files := ct.New(t)
	files.WriteFile("haproxy.cfg", files.WithPorts(`
global
	maxconn 4000
defaults
	mode http
	timeout connect 5s
	timeout client 30s
	timeout server 30s
	timeout queue 1s
listen site
	bind 127.0.0.1:$PORT
	stick-table type ipv6 size 100k expire 1m store http_req_rate(1m)
	http-request track-sc0 req.hdr_ip(X-Forwarded-For)
	http-request return status 429 if { sc_http_req_rate(0) gt 600 }
	server app `+upstream+` maxconn 8
`))
	startListening(t, files, "PORT", testtool.Find(t, "haproxy", "/usr/sbin/haproxy"), "-db", "-f", "haproxy.cfg")
	return files.Address("PORT")
}

// failsafeHandler puts failsafe-go's adaptive limiter into the Caddy that this test binary
// acts as. It has the library's defaults, and the queue that its prioritized limiter has by default.
type failsafeHandler struct {
	limiter adaptivelimiter.AdaptiveLimiter[struct{}]
}

func init() {
	caddy.RegisterModule(failsafeHandler{})
	httpcaddyfile.RegisterHandlerDirective("failsafe", func(httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		return failsafeHandler{}, nil
	})
	httpcaddyfile.RegisterDirectiveOrder("failsafe", httpcaddyfile.Before, "redir")
}

func (failsafeHandler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.failsafe", New: func() caddy.Module {
		return &failsafeHandler{adaptivelimiter.NewBuilder[struct{}]().WithQueueing(2, 3).Build()}
	}}
}

func (h failsafeHandler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	permit, err := h.limiter.AcquirePermitWithMaxWait(r.Context(), time.Second)
	if err != nil {
		w.WriteHeader(http.StatusServiceUnavailable)
		return nil
	}
	defer permit.Record()
	return next.ServeHTTP(w, r)
}
