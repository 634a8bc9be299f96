package load

import (
	"bufio"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/testtool"
)

const (
	// memoryCap is below the size of the largest file that is refused.
	memoryCap      = 1000 * mebibyte
	slowestRefusal = 10 * time.Second
	tooManyEntries = 5_000_001
)

func TestSoakLimits(t *testing.T) {
	soak(t)
	const list, feed, database = "ip_acl list deny_file large", "geo_locator default geofeed {\nfile large\n}", "geo_locator default mmdb large"
	for _, past := range []struct {
		name, definition, says string
		write                  func(t *testing.T, path string)
	}{
		{"list size", list, "256 MiB", fileOfSize(256*mebibyte + 1)},
		{"list entries", list, "5000000 entries", fileOfEntries("\n")},
		{"geofeed size", feed, "256 MiB", fileOfSize(256*mebibyte + 1)},
		{"geofeed entries", feed, "5000000 entries", fileOfEntries(",US\n")},
		{"mmdb size", database, "1 GiB", fileOfSize(1024*mebibyte + 1)},
		{"max_keys", "rate_limit wide 1/s {\nmax_keys 50000001\n}", "50000000", nil},
		{"short window", "rate_limit short 1/999ms", "1s to 31d", nil},
		{"long window", "rate_limit long 1/2678401s", "1s to 31d", nil},
		{"key attributes", "rate_limit many 1/s {\nkey client_ip host method path header:A header:B\n}", "limit of 5", nil},
	} {
		t.Run(past.name, func(t *testing.T) {
			underCap(t, func(c *ct.Caddy) {
				if past.write != nil {
					past.write(t, c.Path("large"))
				}
			}, func(c *ct.Caddy) { c.WantLoadError(ct.Site(past.definition, ""), past.says) })
		})
	}
	t.Run("admin request", func(t *testing.T) {
		underCap(t, func(*ct.Caddy) {}, func(c *ct.Caddy) {
			c.ExpectError("1 MiB")
			response := c.Admin("/guard/explain", ct.Post("application/json", "{}"+strings.Repeat(" ", mebibyte-1)))
			if response.Status != http.StatusRequestEntityTooLarge || !strings.Contains(response.Body, "1 MiB") {
				t.Errorf("got %d %s, want 413 and the limit", response.Status, response.Body)
			}
		})
	})
}

var peakResident = regexp.MustCompile(`VmHWM:\s*(\d+)`)

// underCap checks that a server with capped memory refuses quickly, and goes on
// enforcing the config that it had.
func underCap(t *testing.T, prepare, beRefused func(*ct.Caddy)) {
	prlimit := testtool.Find(t, "prlimit")
	c := ct.Start(t, ct.Site("", "rate_limit 1/h"))
	must(t, exec.Command(prlimit, "--pid", strconv.Itoa(c.PID()), fmt.Sprint("--data=", memoryCap)).Run())
	c.Want(200, "/")
	prepare(c)
	start := time.Now()
	beRefused(c)
	took := time.Since(start)
	c.Want(429, "/")

	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.PID()))
	must(t, err)
	peak, err := strconv.Atoi(string(peakResident.FindSubmatch(status)[1]))
	must(t, err)
	if t.Logf("refused in %v; resident at most %d MiB", took.Round(time.Millisecond), peak/1024); took > slowestRefusal {
		t.Errorf("want a refusal within %v", slowestRefusal)
	}
}

func fileOfSize(size int64) func(*testing.T, string) {
	return func(t *testing.T, path string) {
		must(t, os.WriteFile(path, nil, 0o600))
		must(t, os.Truncate(path, size))
	}
}

func fileOfEntries(lineEnd string) func(*testing.T, string) {
	return func(t *testing.T, path string) {
		file, err := os.Create(path)
		must(t, err)
		lines := bufio.NewWriter(file)
		for n := range tooManyEntries {
			_, _ = lines.WriteString(nthClient(n) + lineEnd) // Flush reports a failure
		}
		must(t, lines.Flush())
		must(t, file.Close())
	}
}
