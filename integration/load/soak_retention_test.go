package load

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// Each config leaves one connection or request open, and changes one limiter.
func TestSoakConnectionsLeftOpen(t *testing.T) {
	reloads := max(int(soak(t)*45), 5)
	upstream := startGreeter(t)
	const request = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
	site := ":$PORT {\n%s\nreverse_proxy " + upstream + " {\nflush_interval -1\n}\n}\n"
	for _, tc := range []struct{ name, options, sites, sent string }{
		{"layer4 echo", "layer4 {\n127.0.0.1:$PORT {\nroute {\n%s\necho\n}\n}\n}", "", "hello"},
		{"layer4 proxy", "layer4 {\n127.0.0.1:$PORT {\nroute {\n%s\nproxy " + upstream + "\n}\n}\n}", "", "hello"},
		{"HTTP stream", "", site, request},
		{"guard listener wrapper", "servers {\nlistener_wrappers {\nguard {\n%s\n}\n}\n}", fmt.Sprintf(site, ""), request},
		{"layer4 listener wrapper", "servers {\nlistener_wrappers {\nlayer4 {\nroute {\n%s\n}\n}\n}\n}", fmt.Sprintf(site, ""), request},
	} {
		t.Run(tc.name, func(t *testing.T) {
			template := "{\n%s\n" + tc.options + "\n}\n" + tc.sites
			growthOverReloads := func(config func(generation int) string) (*ct.Caddy, float64) {
				c := ct.Start(t, config(0))
				before := vitalsOf(t, c).heap
				for generation := 1; generation <= reloads; generation++ {
					ct.Eventually(t, "a connection to be served", func() bool { return leaveOpen(t, c.Address("PORT"), tc.sent) })
					c.Reload(config(generation))
				}
				return c, vitalsOf(t, c).heap - before
			}
			_, without := growthOverReloads(func(int) string { return strings.Replace(fmt.Sprintf(template, "", ""), "guard {\n\n}", "", 1) })
			c, with := growthOverReloads(func(generation int) string {
				var limiters strings.Builder
				for i := range 298 {
					fmt.Fprintf(&limiters, "rate_limit other%d 10/s\n", i)
				}
				fmt.Fprintf(&limiters, "rate_limit slots {\nconcurrent 1000\n}\nrate_limit changed %d/s\n", 1000+generation)
				return fmt.Sprintf(template, "guard {\n"+limiters.String()+"}", "rate_limit slots changed")
			})
			t.Logf("300 limiters and %d reloads: the heap grew by %.1f MiB, and by %.1f MiB without guard", reloads, with, without)
			// Each config that stayed alive would add 3 MiB.
			if with > without+3 {
				t.Error("want at most 3 MiB more than without guard")
			}
			c.WantMetric(float64(reloads), "caddy_guard_rate_limit_in_flight", "policy=slots")
		})
	}
}

// leaveOpen reports whether the connection was served. Just after a reload the
// old server may still accept one, and close it.
func leaveOpen(t *testing.T, address, sent string) bool {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return false
	}
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(ct.Patience)))
	_, _ = io.WriteString(conn, sent)
	_, err = conn.Read(make([]byte, 512))
	return err == nil
}

// startGreeter answers with the start of an HTTP response that never ends.
func startGreeter(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = conn.Read(make([]byte, 4096))
				_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\nhello")
				_, _ = io.Copy(io.Discard, conn)
			}()
		}
	}()
	return listener.Addr().String()
}
