package load

import (
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/netnstest"
)

// In each cycle a wave of bans comes and runs out, CrowdSec's decisions change and the config
// is reloaded. In every other, the table is flushed. The kernel must have just what holds.
func TestSoakNFTables(t *testing.T) {
	const warmCycles, scanners, banTime, heapSlack = 2, 5000, 8 * time.Second, 1.5
	cycles := max(int(soak(t)*20), warmCycles+2)
	if !netnstest.Enter(t) {
		return
	}
	var crowdSec localAPI
	server := httptest.NewServer(&crowdSec)
	defer server.Close()
	config := func(cycle int) string {
		return ct.Site(fmt.Sprintf("%s\nnftables\ncrowdsec %s key\nrate_limit trap 0/s {\nban %v everywhere\nforget 1s\n}", smallRing, server.URL, banTime),
			fmt.Sprint("rate_limit /.env trap\nheader Cycle ", cycle))
	}
	c := ct.Start(t, config(0))
	site := c.Address("PORT")
	// CrowdSec's networks are in 2a02::/16, and the scanners' in 2a03::/16.
	awaitKernel := func(wave int64, wantScanners int) {
		ct.Eventually(t, fmt.Sprintf("the kernel to have wave %d and %d scanners", wave, wantScanners), func() bool {
			if !ct.Reaches(t, "203.0.113.1", site) {
				t.Fatal("a bystander's packets were dropped")
			}
			rules := netnstest.Run(t, "nft", "list", "ruleset")
			return strings.Count(rules, "2a02:") == decisionsPerWave && strings.Contains(rules, decidedIn(wave, 1)) && strings.Count(rules, "2a03:") == wantScanners
		})
	}

	var warm vitals
	for cycle := 1; cycle <= cycles && !t.Failed(); cycle++ {
		wave, peer := crowdSec.wave.Add(1), fmt.Sprint("198.51.100.", cycle)
		c.Reload(config(cycle))
		awaitKernel(wave, 0)
		offend(t, c, scanners, func(n int) string {
			return fmt.Sprintf("GET /.env HTTP/1.1\r\nHost: example.com\r\nX-Forwarded-For: 2a03:%x:%x::1\r\n\r\n", n, cycle)
		})
		c.Want(429, "/.env", ct.Via(peer))
		banned := time.Now()
		if cycle%2 == 0 {
			netnstest.Run(t, "nft", "flush", "ruleset")
		}
		ct.AwaitReach(t, false, peer, site)
		arrived := time.Since(banned)
		awaitKernel(wave, scanners)
		ct.AwaitReach(t, false, alwaysDecided, site)

		time.Sleep(time.Until(banned.Add(banTime)))
		ct.AwaitReach(t, true, peer, site)
		if late := time.Since(banned) - banTime; arrived > 2*time.Second || late > 2*time.Second {
			t.Errorf("a ban reached the kernel after %v, and left it %v late", arrived, late)
		}
		c.Want(200, "/", ct.Via(peer))
		awaitKernel(wave, 0)
		now := vitalsOf(t, c)
		t.Logf("cycle %2d: %v, %.0f ban records; the peer was dropped after %v", cycle, now, c.Metric("caddy_guard_ban_records"), arrived.Round(time.Millisecond))
		if cycle <= warmCycles {
			warm = now
		}
		wantNoGrowth(t, warm, now, heapSlack)
	}
	c.WantMetric(1, "caddy_guard_nftables_up")
	c.Exit()
	if tables := netnstest.Run(t, "nft", "list", "tables"); tables != "" {
		t.Errorf("after a clean stop, there are:\n%s", tables)
	}
}
