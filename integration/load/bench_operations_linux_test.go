package load

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/caddyguard/caddy-guard/engine/api"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/testtool"
)

const manySites = 2000

// sitesWith returns the JSON of many sites, since adapting a Caddyfile of that size is Caddy's own work.
// The directive may use a site's number.
func sitesWith(b *testing.B, c *ct.Caddy, directive string) string {
	var sites strings.Builder
	for n := range manySites {
		fmt.Fprintf(&sites, "http://site%d.example:$PORT {\n%s\nrespond VERSION\n}\n", n, strings.ReplaceAll(directive, "NUMBER", fmt.Sprint(n)))
	}
	adapted, stderr, err := c.Run("adapt", "--config", c.WriteConfig(sites.String()))
	if err != nil {
		b.Fatal(err, stderr)
	}
	return adapted
}

func reloading(b *testing.B, name, baseline, work, directive string) workCase {
	c := ct.New(b)
	config, version := sitesWith(b, c, directive), 0
	c.Start(config)
	for n := range manySites {
		c.Want(http.StatusOK, "/", ct.Header("Host", fmt.Sprintf("site%d.example", n)))
	}
	return workCase{comparison{name, baseline, work}, c.PID(), func(*testing.B) int {
		version++
		c.Reload(strings.Replace(config, "VERSION", fmt.Sprint(version), 1))
		return 1
	}}
}

// starting times a first start, and whatever is done before it.
func starting(b *testing.B, name, baseline, work, directive string, before func(*testing.B)) workCase {
	c := ct.New(b)
	config := sitesWith(b, c, directive)
	return workCase{comparison{name, baseline, work}, 0, func(b *testing.B) int {
		if before != nil {
			before(b)
		}
		// Without its storage, Caddy has no copy of a list.
		c.Env = []string{"XDG_DATA_HOME=" + b.TempDir()}
		c.Start(config).Stop()
		return 1
	}}
}

// downloadAll does what a start with a URL for each site cannot avoid: it fetches
// them with as many connections, and keeps each in a file that is flushed to the disk.
func downloadAll(b *testing.B, publisher string) {
	script := exec.Command("sh", "-c", `"$0" --silent --fail --noproxy '*' --parallel --parallel-max 6 --output '#1' "$1" && sync ./*`,
		testtool.Find(b, "curl"), fmt.Sprintf("%s/[1-%d]", publisher, manySites))
	script.Dir = b.TempDir()
	must(b, script.Run())
}

// against is the same work beside another baseline.
func (c workCase) against(baseline string) workCase {
	c.name, c.baseline = c.name+"_beside_"+baseline, baseline
	return c
}

// BenchmarkManySites reports the CPU time of a reload, and the time on the clock of a first start.
func BenchmarkManySites(b *testing.B) {
	publisher := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "192.0.2.0/24\n198.51.100.0/24\n")
	}))
	b.Cleanup(publisher.Close)
	withURLs := starting(b, "start", "start-plain", "The same with a URL each", "ip_acl deny_url "+publisher.URL+"/NUMBER", nil)
	compare(b, "load", 2, []workCase{
		reloading(b, "reload-plain", "", "A reload of 2,000 sites with a `header` each", "header X-Site NUMBER"),
		reloading(b, "reload", "reload-plain", "The same with a monthly quota each", "rate_limit 1000/month"),
		starting(b, "start-plain", "", "A start of 2,000 sites with a `header` each", "header X-Site NUMBER", nil),
		withURLs,
		starting(b, "start-curl", "", "The start with a `header` each, after curl has saved those URLs", "header X-Site NUMBER",
			func(b *testing.B) { downloadAll(b, publisher.URL) }),
		withURLs.against("start-curl"),
	})
}

// BenchmarkCommands reports the time on the clock of each command, at a million keys and a million bans.
func BenchmarkCommands(b *testing.B) {
	const million = 1_000_000
	c := ct.Start(b, ct.Site("rate_limit quota 1000/month {\nmax_keys 1100000\n}\nrate_limit trap 0/s {\nban 1d everywhere\n}", "rate_limit quota\nrate_limit /.env trap"))
	clients := make([]string, million)
	for n := range clients {
		clients[n] = scanner(n)
	}
	wantStatus(b, http.StatusOK, c.Address("PORT"), "/", clients)
	wantStatus(b, http.StatusTooManyRequests, c.Address("PORT"), "/.env", clients)
	cases := []workCase{{comparison{"version", "", "`caddy version`"}, 0, func(b *testing.B) int {
		must(b, c.Command("version").Run())
		return 1
	}}}
	for _, command := range []string{
		"status", "top", "explain " + clients[7], "bans", "bans " + clients[7], "bans --plain", "overrides", "usage quota", "unban " + clients[8],
		"replay --policy quota --rate 10/month",
		"ban 192.0.2.1 --for 1h", "exempt 192.0.2.2 --for 1h", "reset " + clients[9], "set quota 2000/month",
	} {
		args := append(append([]string{"guard"}, strings.Fields(command)...), "--address", c.Address("ADMIN"))
		cases = append(cases, workCase{comparison{strings.ReplaceAll(command, " ", "_"), "version", "`caddy guard " + command + "`"}, 0, func(b *testing.B) int {
			run := c.Command(args...)
			run.Stderr = os.Stderr
			must(b, run.Run())
			return 1
		}})
	}
	starts := func(name string) workCase {
		return cases[slices.IndexFunc(cases, func(c workCase) bool { return strings.HasPrefix(c.name, name) })]
	}
	compare(b, "command", 2, append(cases, copyingBans(b, c), starts("bans_--plain").against("file"), countingRequests(b, c, clients), starts("replay").against("awk")))
}

// countingRequests starts the program, and has awk count by client as many requests as a replay covers.
func countingRequests(b *testing.B, c *ct.Caddy, clients []string) workCase {
	answer, stderr, err := c.Run("guard", "replay", "--policy", "quota", "--json", "--address", c.Address("ADMIN"))
	if err != nil {
		b.Fatal(err, stderr)
	}
	var replayed api.LiveReplay
	must(b, json.Unmarshal([]byte(answer), &replayed))
	c.WriteFile("requests.txt", strings.Join(clients[:replayed.Requests], "\n"))
	awk := testtool.Find(b, "awk")
	return workCase{comparison{"awk", "", fmt.Sprintf("`caddy version`, and awk counting %d requests by client", replayed.Requests)}, 0, func(b *testing.B) int {
		must(b, c.Command("version").Run())
		must(b, exec.Command(awk, "++seen[$1] > 10 { refused++ } END { print refused + 0 }", c.Path("requests.txt")).Run())
		return 1
	}}
}

// copyingBans starts the program, as any command must, and has curl fetch the plain list from a file server.
func copyingBans(b *testing.B, c *ct.Caddy) workCase {
	list, stderr, err := c.Run("guard", "bans", "--plain", "--address", c.Address("ADMIN"))
	if err != nil {
		b.Fatal(err, stderr)
	}
	files := ct.New(b).WriteFile("bans.txt", list).Start(":$PORT {\nfile_server\n}")
	curl := testtool.Find(b, "curl")
	return workCase{comparison{"file", "", "`caddy version`, and curl fetching the plain list from `file_server`"}, 0, func(b *testing.B) int {
		must(b, c.Command("version").Run())
		must(b, exec.Command(curl, "--silent", "--fail", "--noproxy", "*", "http://"+files.Address("PORT")+"/bans.txt").Run())
		return 1
	}}
}
