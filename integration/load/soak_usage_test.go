package load

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

// A million customers make a call each, and their usage is exported while one more keeps calling.
func TestSoakUsageExport(t *testing.T) {
	keys := int(soak(t) * 1e6)
	for _, store := range []string{"", "store default"} {
		t.Run(strings.Fields(store + " memory")[0], func(t *testing.T) {
			definitions := "rate_limit monthly 1G/month {\nkey header:X-Customer-Id\nlabel header:X-Customer-Id\nmax_keys 11000000\n" + store + "\n}\n"
			if store != "" {
				definitions += "store default redis " + redistest.Start(t, redistest.Options{}).URL() + " {\ntimeout 30s\nmax_keys 11000000\n}"
			}
			config := ct.Site(definitions, "rate_limit monthly")
			c := ct.Start(t, config)
			empty := residentMiB(t, c, "VmRSS")
			callOnceEach(t, c, keys)
			t.Logf("with %d keys: %v", keys, vitalsOf(t, c))

			idle := latenciesDuring(t, c, func() { time.Sleep(3 * time.Second) })
			var exported string
			began := time.Now()
			busy := latenciesDuring(t, c, func() {
				var err error
				exported, _, err = c.Run("guard", "usage", "monthly", "--csv")
				must(t, err)
			})
			t.Logf("the export took %v. A request: %s during it, %s before", time.Since(began).Round(time.Millisecond), busy, idle)
			if rows, once := strings.Count(exported, "\n"), strings.Count(exported, ",1,1000000000,"); rows != keys+2 || once != keys {
				t.Errorf("the export has %d lines, of which %d have one call", rows, once)
			}
			c.Shutdown()
			c.Start(config)
			ct.Eventually(t, "all usage after a restart", func() bool {
				return strings.Contains(c.Admin("/guard/usage?policy=monthly&limit=1").Body, fmt.Sprintf(`"total":%d,`, keys+1))
			})
			exported, _, err := c.Run("guard", "usage", "monthly", "--csv")
			must(t, err)
			if once := strings.Count(exported, ",1,1000000000,"); once != keys {
				t.Errorf("after a restart %d keys have one call", once)
			}
			peak := residentMiB(t, c, "VmHWM")
			c.Admin("/debug/pprof/heap?gc=1")
			steady := empty + int(c.Metric("go_memstats_heap_alloc_bytes"))>>20
			t.Logf("a restart and an export took %d MiB at most, and %d MiB are in use after them", peak, steady)
			if peak > min(steady+150, 512) {
				t.Error("that is over 150 MiB more, or over 512 MiB")
			}
		})
	}
}

func residentMiB(t *testing.T, c *ct.Caddy, field string) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.PID()))
	must(t, err)
	kibibytes, _ := strconv.Atoi(regexp.MustCompile(field + `:\s*(\d+)`).FindStringSubmatch(string(status))[1])
	return kibibytes >> 10
}

// callOnceEach uses many connections, since each of a store's answers takes a round trip.
func callOnceEach(t *testing.T, c *ct.Caddy, keys int) {
	const connections = 32
	done := make(chan struct{}, connections)
	for first := range connections {
		p := dialPipeline(t, c.Address("PORT"))
		go func() {
			defer func() { done <- struct{}{} }()
			for i := first; i < keys; i += connections {
				p.header = fmt.Sprintf("X-Customer-Id: cus_%d\r\n", i)
				p.queue("/", "192.0.2.1")
			}
			p.finish()
		}()
	}
	for range connections {
		<-done
	}
}

// latenciesDuring sends a request every millisecond, and describes how long they took.
func latenciesDuring(t *testing.T, c *ct.Caddy, work func()) string {
	p, stop, stopped := dialPipeline(t, c.Address("PORT")), make(chan struct{}), make(chan struct{})
	p.header = "X-Customer-Id: regular\r\n"
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stop:
				return
			case <-time.After(time.Millisecond):
				p.queue("/", "192.0.2.1")
				p.send()
			}
		}
	}()
	work()
	close(stop)
	<-stopped
	slices.Sort(p.trips)
	at := func(share float64) time.Duration {
		return p.trips[int(share*float64(len(p.trips)-1))].Round(10 * time.Microsecond)
	}
	return fmt.Sprintf("median %v, 99th percentile %v, longest %v", at(0.5), at(0.99), at(1))
}
