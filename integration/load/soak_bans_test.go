package load

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

// scanner is the nth of some public addresses that are scattered, as real ones are.
func scanner(n int) string {
	scattered := uint32(n) * 2654435761 % (1 << 26)
	return netip.AddrFrom4([4]byte{byte(12 + scattered>>24), byte(scattered >> 16), byte(scattered >> 8), byte(scattered)}).String()
}

// probe sends a request for the trap from each scanner, down one connection.
func probe(t *testing.T, c *ct.Caddy, scanners int) {
	offend(t, c, scanners, func(n int) string {
		return "GET /.env HTTP/1.1\r\nHost: example.com\r\nX-Forwarded-For: " + scanner(n) + "\r\n\r\n"
	})
}

// offend sends requests down one connection, each of which must be refused.
func offend(t *testing.T, c *ct.Caddy, count int, request func(n int) string) {
	conn, err := net.Dial("tcp", c.Address("PORT"))
	must(t, err)
	defer conn.Close()
	go func() {
		out := bufio.NewWriter(conn)
		for n := range count {
			_, _ = out.WriteString(request(n))
		}
		_ = out.Flush() // the reader fails too
	}()
	in := bufio.NewReader(conn)
	for range count {
		response, err := http.ReadResponse(in, nil)
		must(t, err)
		_, _ = io.Copy(io.Discard, response.Body)
		if response.StatusCode != http.StatusTooManyRequests {
			t.Fatalf("a probe got %d", response.StatusCode)
		}
	}
}

func TestSoakBans(t *testing.T) {
	count := int(1_000_000 * soak(t))
	const trap, site = "rate_limit trap 0/s {\nban 1h everywhere\n}\n", "rate_limit /.env trap"
	alone := ct.Site(trap, site)
	shared := ct.Site(trap+"store default redis "+redistest.Start(t, redistest.Options{}).URL(), site)
	running := func(c *ct.Caddy) int { return int(c.Metric("caddy_guard_bans_running", "mode=enforce")) }
	timed := func(what string, c *ct.Caddy, work func()) {
		began := time.Now()
		work()
		t.Logf("%s: %s, and %.2f s of CPU since the process began", what, time.Since(began).Round(time.Millisecond), c.Metric("process_cpu_seconds_total"))
	}

	c := ct.New(t)
	timed("starting with no ban", c, func() { c.Start(alone) })
	empty := vitalsOf(t, c)
	timed(fmt.Sprint("earning ", count, " bans"), c, func() { probe(t, c, count) })
	c.Exit()
	var stored int64
	files, _ := filepath.Glob(c.Path("data/caddy/guard/bans/*"))
	for _, file := range files {
		info, err := os.Stat(file)
		must(t, err)
		stored += info.Size()
	}

	timed("starting with them, up to the first refusal", c, func() { c.Start(alone).Want(403, "/", ct.From(scanner(count-1))) })
	c.Want(200, "/", ct.From("203.0.113.7"))
	t.Logf("%.0f MiB more heap; %.1f MiB in %d files", vitalsOf(t, c).heap-empty.heap, float64(stored)/mebibyte, len(files))
	timed("listing a page", c, func() { c.Admin("/guard/bans") })
	timed("listing all", c, func() {
		if listed := strings.Count(c.Admin("/guard/bans?format=plain").Body, "\n"); listed != count {
			t.Errorf("%d of %d bans are listed", listed, count)
		}
	})

	c.Reload(shared)
	peer := ct.Start(t, shared)
	ct.Eventually(t, "a second node to have every ban", func() bool { return running(peer) == count })
	late := ct.New(t)
	timed("a late node's reading them from the store", late, func() {
		late.Start(shared)
		ct.Eventually(t, "a late node to have every ban", func() bool { return late.Metric("caddy_guard_ban_records") == float64(count) })
	})
	var slowest time.Duration
	for n := range 10 {
		client := ct.From(fmt.Sprint("203.0.113.", n))
		c.Want(429, "/.env", client)
		began := time.Now()
		ct.Eventually(t, "a ban to arrive", func() bool { return peer.Get("/", client).Status == 403 && late.Get("/", client).Status == 403 })
		slowest = max(slowest, time.Since(began))
	}
	if t.Logf("the slowest of 10 bans reached both other nodes in %s", slowest.Round(time.Millisecond)); slowest > 2*time.Second {
		t.Error("that is more than 2 s")
	}
}

func TestSoakBansOfInventedKeys(t *testing.T) {
	soak(t) // the table has one size, so a shorter flood would show nothing
	const others, invented, flooder = 1000, 1_100_000, "203.0.113.7"
	c := ct.Start(t, ct.Site("rate_limit trap 0/s {\nban 1h everywhere\n}\nrate_limit api 0/s {\nkey header:X-Key client_ip\nban 1d\n}",
		"rate_limit /.env trap\nrate_limit /api api\nrespond ok"))
	probe(t, c, others)
	neighbour := func(n int) string { return fmt.Sprint("198.51.100.", n) }
	for n := range 100 {
		c.Want(429, "/api", ct.From(neighbour(n)), ct.Header("X-Key", "stolen"))
	}
	offend(t, c, invented, func(n int) string {
		return fmt.Sprintf("GET /api HTTP/1.1\r\nHost: example.com\r\nX-Key: %d\r\nX-Forwarded-For: %s\r\n\r\n", n, flooder)
	})
	if c.Metric("caddy_guard_bans_displaced_total") == 0 {
		t.Fatal("the flood has not filled the table")
	}
	c.WantLogs(1, "the table of bans is full, so api")
	for n := range others {
		c.Want(403, "/", ct.From(scanner(n)))
	}
	if listed := c.Admin("/guard/bans?policy=api&client=198.51.100.0/24").Body; strings.Count(listed, `"client"`) != 100 {
		t.Errorf("of 100 bans of other addresses at that limiter, these are left: %s", listed)
	}
	c.Want(200, "/", ct.From("203.0.113.8"))
}
