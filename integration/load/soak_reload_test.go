package load

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/mmdbtest"
)

// reloadedSite has one limiter that every config keeps, and one whose table each
// config must let go of. That one takes 32 KiB while it is empty.
func reloadedSite(generation int, extra string) string {
	return ct.Site(smallRing+fmt.Sprintf(`
		ip_acl blocklist {
			deny_file blocklist.txt
			default allow
			reload_interval 1s
		}
		geo_locator default mmdb countries.mmdb
		rate_limit exact 5/h {
			concurrent 100
			max_keys 1000000
		}
		rate_limit passing %d/h {
			max_keys 50000000
		}`, 1000+generation), `
		ip_acl blocklist
		geo_acl deny DE
		rate_limit exact passing
		load_shed {
			key path
		}
		`+extra)
}

// replaceFiles renames new files into place. Every version refuses 203.0.113.1
// by address and 198.51.100.1 by country, and each has one entry of its own.
func replaceFiles(t *testing.T, c *ct.Caddy, version int) (ownEntry ct.Option) {
	own := fmt.Sprintf("2001:db8:%x::1", version)
	var list strings.Builder
	fmt.Fprintln(&list, "203.0.113.1\n"+own)
	for i := range 10_000 {
		fmt.Fprintf(&list, "99.%d.%d.1\n", i/256, i%256)
	}
	database := mmdbtest.Countries(map[string]string{"198.51.100.0/24": "DE", own + "/128": "US"})
	for name, content := range map[string]string{"blocklist.txt": list.String(), "countries.mmdb": string(database.Bytes(t))} {
		c.WriteFile("next", content)
		must(t, os.Rename(c.Path("next"), c.Path(name)))
	}
	return ct.From(own)
}

func TestSoakReloads(t *testing.T) {
	reloads := int(soak(t) * 1000)
	c := ct.New(t)
	replaceFiles(t, c, 0)
	c.Start(reloadedSite(0, ""))
	// Without SO_REUSEPORT, so that a config that wants this port fails as it starts.
	taken, err := net.Listen("tcp", c.Address("PORT_TAKEN"))
	must(t, err)
	defer taken.Close()
	c.WriteFile("damaged.txt", "192.0.2.1\n192.0.2.300\n")

	traffic := reloadTraffic{t: t, c: c}
	var warm vitals
	var warmKeys float64
	for _, span := range [][2]int{{0, reloads / 10}, {reloads / 10, reloads}} {
		warm, warmKeys = vitalsOf(t, c), c.Metric("caddy_guard_rate_limit_keys")
		traffic.during(func() {
			for i := span[0] + 1; i <= span[1]; i++ {
				ownEntry := replaceFiles(t, c, i)
				switch {
				case i%5 != 0:
					c.Reload(reloadedSite(i, ""))
					traffic.want([]int{403}, ownEntry)
				case i%15 == 0:
					c.WantLoadError(reloadedSite(i, "rate_limit undefined"), "undefined")
				case i%15 == 5:
					c.WantLoadError(reloadedSite(i, "ip_acl deny_file damaged.txt"), "damaged.txt:2")
				default:
					c.WantLoadError(reloadedSite(i, "")+"http://:$PORT_TAKEN {\nrate_limit 1/s\n}\n", "address already in use")
				}
				if i%100 == 10 {
					ct.Eventually(t, "the config that stayed to read the new file", func() bool { return traffic.status(ownEntry) == 403 })
				}
			}
		})
	}
	c.Reload(reloadedSite(0, ""))
	after := vitalsOf(t, c)
	t.Logf("%d reloads; %d clients were each admitted exactly 5 times; %d requests were sent again", reloads, traffic.clients.Load(), traffic.resent.Load())
	t.Logf("after %d reloads: %v", reloads/10, warm)
	t.Logf("at the end: %v", after)
	wantNoGrowth(t, warm, after, 3+48*(c.Metric("caddy_guard_rate_limit_keys")-warmKeys)/mebibyte)
	c.WantMetric(0, "caddy_guard_rate_limit_in_flight")
}

// reloadTraffic is one new client after another, each going past its limit.
type reloadTraffic struct {
	t               *testing.T
	c               *ct.Caddy
	clients, resent atomic.Int64
}

func (r *reloadTraffic) during(work func()) {
	ctx, stop := context.WithCancel(r.t.Context())
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	for range 4 {
		workers.Go(func() {
			transport := new(http.Transport)
			defer transport.CloseIdleConnections()
			for ctx.Err() == nil && !r.t.Failed() {
				client := ct.From(nthClient(int(r.clients.Add(1))))
				r.want([]int{200, 200, 200, 200, 200, 429, 429}, client, ct.Using(transport))
				r.want([]int{403}, ct.From("203.0.113.1"), ct.Using(transport))
				r.want([]int{403}, ct.From("198.51.100.1"), ct.Using(transport))
			}
		})
	}
	work()
}

func (r *reloadTraffic) want(statuses []int, options ...ct.Option) {
	var got []int
	for range statuses {
		got = append(got, r.status(options...))
	}
	if !slices.Equal(got, statuses) {
		r.t.Errorf("statuses %v, want %v", got, statuses)
	}
}

// status sends a request again if the old server closed the connection on it.
func (r *reloadTraffic) status(options ...ct.Option) int {
	for range 10 {
		if response, err := r.c.Try("/", options...); err == nil {
			return response.Status
		}
		r.resent.Add(1)
	}
	return 0
}

func TestSoakThousandSites(t *testing.T) {
	// Among fewer sites, what the engine needs once would pass for the limiters' own.
	sites := max(int(soak(t)*1000), 1000)
	serve := func(global, directive string) *ct.Caddy {
		var config strings.Builder
		config.WriteString(global)
		for i := range sites {
			fmt.Fprintf(&config, "http://site%d.example:$PORT {\n%s\nrespond ok\n}\n", i, directive)
		}
		return ct.Start(t, config.String())
	}
	// The ring of recent requests has a bound of its own, however many sites there are.
	bare, limited := serve("", ""), serve("{\nguard {\nrecent_requests 64KiB\n}\n}\n", "rate_limit 2/h")
	without := vitalsOf(t, bare)
	check := func(state string) {
		with := vitalsOf(t, limited)
		each := (with.heap - without.heap) * 1024 / float64(sites)
		t.Logf("%d sites, %s: %v (without limiters: %v); %.1f KiB a limiter", sites, state, with, without, each)
		if each > 16 || with.goroutines > without.goroutines+16 {
			t.Error("want at most 16 KiB a limiter, and 16 goroutines for all")
		}
	}
	check("idle")
	for i := range sites {
		limited.WantEach([]int{200, 200, 429}, "/", ct.Header("Host", fmt.Sprintf("site%d.example", i)))
	}
	check("each with a client")

	const rest = 5 * time.Second
	before := cpuTime(t, limited.PID())
	time.Sleep(rest)
	busy := float64(cpuTime(t, limited.PID())-before) / float64(rest)
	if t.Logf("at rest: %.2f%% of a core", 100*busy); busy > 0.02 {
		t.Error("want at most 2% of a core at rest")
	}
}
