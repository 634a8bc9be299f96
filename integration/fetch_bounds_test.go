package integration

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pack "github.com/caddyguard/caddy-guard/internal/archivetest"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func TestOptionalURLsThatTrickleDelayAStartByFiveSecondsInAll(t *testing.T) {
	t.Parallel()
	var recovered atomic.Bool
	// This is fast enough to count as a working download, and lasts until the publisher recovers.
	trickle := func(w http.ResponseWriter, r *http.Request) {
		for !recovered.Load() && r.Context().Err() == nil {
			_, _ = io.WriteString(w, strings.Repeat("# more to come\n", 500))
			_ = http.NewResponseController(w).Flush()
			time.Sleep(100 * time.Millisecond)
		}
		_, _ = io.WriteString(w, "192.0.2.1\n")
	}
	p := newPublisher(t)
	var definitions string
	for name, url := range map[string]string{
		"a": p.publish("/a", "192.0.2.1\n"), "b": p.handle("/b", trickle), "c": p.handle("/c", trickle), "d": p.handle("/d", trickle), "e": p.publish("/e", "192.0.2.1\n"),
	} {
		definitions += fmt.Sprintf("ip_acl %s deny_url %s {\noptional\n}\n", name, url)
	}
	c := ct.Start(t, ct.Site(definitions, "ip_acl /a a\nip_acl /b b\nip_acl /c c\nip_acl /d d\nip_acl /e e"))
	logged := func(text string) float64 {
		seconds, _ := strconv.ParseFloat(c.Logs(text)[0].Field("ts"), 64)
		return seconds
	}
	if took := logged("serving initial configuration") - logged("admin endpoint started"); took > 9 {
		t.Errorf("the start took %.1f s", took)
	}
	c.Want(403, "/a", ct.From("192.0.2.1"))
	c.Want(200, "/b", ct.From("192.0.2.1"))
	ct.Eventually(t, "the list that found no time left", func() bool { return c.Get("/e", ct.From("192.0.2.1")).Status == 403 })
	recovered.Store(true)
	ct.Eventually(t, "the list that was given up on", func() bool { return c.Get("/b", ct.From("192.0.2.1")).Status == 403 })
}

func TestAStartFetchesTheListsOfItsSitesTogetherAndServesOnlyWithAll(t *testing.T) {
	t.Parallel()
	p, c := newPublisher(t), ct.New(t)
	var asked atomic.Int32
	var servedEarly atomic.Bool
	allAsked, address := make(chan struct{}), c.Address("PORT")
	// No list is answered before all three are asked for.
	list := func(w http.ResponseWriter, r *http.Request) {
		if asked.Add(1) == 3 {
			// The pause gives a load that does not wait the time to listen.
			time.Sleep(300 * time.Millisecond)
			if conn, err := net.Dial("tcp", address); err == nil {
				servedEarly.Store(true)
				conn.Close()
			}
			close(allAsked)
		}
		select {
		case <-allAsked:
			_, _ = io.WriteString(w, "192.0.2.1\n")
		case <-r.Context().Done():
		}
	}
	var directives string
	for _, path := range []string{"/a", "/b", "/c"} {
		directives += fmt.Sprintf("ip_acl %s deny_url %s\n", path, p.handle(path, list))
	}
	c.Start(ct.Site("", directives))
	for _, path := range []string{"/a", "/b", "/c"} {
		c.Want(403, path, ct.From("192.0.2.1"))
	}
	if servedEarly.Load() {
		t.Error("Caddy listened before it had its lists")
	}

	missing := p.handle("/missing", http.NotFound)
	config := ct.Site("", "ip_acl /d deny_url "+p.publish("/d", "192.0.2.2\n")+"\nip_acl /e deny_url "+missing)
	line := 1 + strings.Count(strings.Split(c.Render(config), missing)[0], "\n")
	_, stderr, err := ct.New(t).WriteFile("Caddyfile", c.Render(config)).Run("run", "--config", "Caddyfile")
	if err == nil || !strings.Contains(stderr, "deny_url: "+missing+": the publisher answered 404") || !strings.Contains(stderr, fmt.Sprintf("Caddyfile:%d", line)) {
		t.Errorf("a start without the list on line %d ended with %v:\n%s", line, err, stderr)
	}
}

// residentMiB reads VmRSS or its peak, VmHWM.
func residentMiB(t *testing.T, c *ct.Caddy, field string) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.PID()))
	if err != nil {
		t.Skip("this system does not show a process's memory in /proc")
	}
	kibibytes, _ := strconv.Atoi(regexp.MustCompile(field + `:\s*(\d+)`).FindStringSubmatch(string(status))[1])
	return kibibytes >> 10
}

// repeating answers with a block so many times, and states no length.
func repeating(block string, times int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for range times {
			if _, err := io.WriteString(w, block); err != nil {
				return
			}
		}
	}
}

func TestRefusingAHugeDownloadTakesLittleMemory(t *testing.T) {
	if testing.Short() {
		t.Skip("it downloads over a gibibyte")
	}
	t.Parallel()
	block := strings.Repeat("192.0.2.2\n", 100_000)
	bomb := repeating(pack.Gzip(block), 300)
	for name, answer := range map[string]struct {
		handler http.HandlerFunc
		atOnce  int
		cause   string
	}{
		"endless": {repeating(block, 1<<30), 4, "over the limit of 256 MiB"},
		"packed":  {bomb, 1, "unpacked, the archive is over the limit"},
		"encoded": {func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			bomb(w, r)
		}, 1, "over the limit of 256 MiB"},
		"too many entries": {repeating(block, 51), 1, "over the limit of 5000000 entries"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPublisher(t)
			url, directives := p.publish("/list", "192.0.2.1\n"), ""
			for i := range answer.atOnce {
				directives += fmt.Sprintf("ip_acl /list%d deny_url %s?copy=%[1]d\n", i, url)
			}
			c := ct.Start(t, ct.Site("", directives))
			steady := residentMiB(t, c, "VmRSS")
			p.handle("/list", answer.handler)
			wantRefresh(t, c, "", strings.TrimSpace(strings.Repeat("failed ", answer.atOnce)))
			peak := residentMiB(t, c, "VmHWM")
			t.Logf("steady %d MiB, peak %d MiB", steady, peak)
			if peak-steady > 150 {
				t.Errorf("the peak is %d MiB over the steady state", peak-steady)
			}
			if file, _ := sourceStatus(t, c, "/list"); !strings.Contains(file.Error, answer.cause) {
				t.Errorf("the error is %q, want %q", file.Error, answer.cause)
			}
			c.Want(403, "/list0", ct.From("192.0.2.1"))
			c.Want(200, "/list0", ct.From("192.0.2.2"))
		})
	}
}

func TestALargeListWithNoStatedLengthIsStillTaken(t *testing.T) {
	t.Parallel()
	list := func(entry string) string {
		return strings.Repeat("# "+strings.Repeat("x", 1000)+"\n", 17_000) + entry + "\n"
	}
	p := newPublisher(t)
	urls := p.handle("/plain", repeating(list("192.0.2.1"), 1)) + " " + p.publish("/packed", pack.Gzip(list("192.0.2.2")))
	c := ct.Start(t, ct.Site("", "ip_acl deny_url "+urls))
	listWant(c, 403, "/", "192.0.2.1 192.0.2.2")
	p.wantRequests(t, "/plain", 2)

	// The size of the copy in use spares later answers the second request.
	p.handle("/plain", repeating(list("192.0.2.3"), 1))
	wantRefresh(t, c, "", "updated unchanged")
	listWant(c, 403, "/", "192.0.2.3")
	p.wantRequests(t, "/plain", 3)
}
