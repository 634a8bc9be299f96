package integration

import (
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	pack "github.com/caddyguard/caddy-guard/internal/archivetest"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/mmdbtest"
)

func TestOneFetchServesReloadsACrashAndAnotherNode(t *testing.T) {
	t.Parallel()
	p := newPublisher(t)
	meta := p.publish("/meta", `{"hooks": ["192.0.2.0/28"], "actions": ["198.51.100.0/24"]}`)
	config := ct.Site(fmt.Sprintf("ip_acl hooks {\nallow_url %s\nselect hooks\n}", meta), fmt.Sprintf(`
		ip_acl /hooks hooks
		ip_acl /short deny_url %s {
			select hooks actions
		}
		ip_acl /ordered {
			match ordered
			deny 198.51.100.1
			allow_url %[1]s
			allow_host localhost
			select actions
		}`, meta))
	config = strings.Replace(config, "guard {", "storage file_system "+t.TempDir()+"\nguard {", 1)
	check := func(c *ct.Caddy) {
		t.Helper()
		listWant(c, 200, "/hooks", "192.0.2.1")
		listWant(c, 403, "/hooks", "198.51.100.1")
		listWant(c, 403, "/short", "192.0.2.1 198.51.100.1")
		listWant(c, 200, "/short", "203.0.113.1")
		listWant(c, 200, "/ordered", "198.51.100.2 127.0.0.1")
		listWant(c, 403, "/ordered", "198.51.100.1 192.0.2.1")
	}

	c := ct.New(t)
	if _, log, err := c.Run("validate", "--config", c.WriteConfig(config)); err != nil || strings.Contains(log, `"logger":"guard"`) {
		t.Errorf("caddy validate: %v\n%s", err, log)
	}
	p.wantRequests(t, "/meta", 0)
	check(c.Start(config))
	for range 5 {
		c.Reload(config)
	}
	c.WantLoadError(strings.Replace(config, "select hooks\n", "", 1), meta, `"hooks", "actions"`)
	p.handle("/meta", http.NotFound)
	c.Stop()
	check(c.Start(config))
	check(ct.Start(t, config))
	p.wantRequests(t, "/meta", 1)
	c.WantLogs(0, `"level":"warn"`, `"logger":"guard"`)
}

func TestBadAnswersNeverReplaceGoodData(t *testing.T) {
	t.Parallel()
	raw := func(answer string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_, _ = io.WriteString(conn, "HTTP/1.1 "+answer)
				conn.Close()
			}
		}
	}
	type badAnswer struct {
		handler http.HandlerFunc
		cause   string
	}
	answers := map[string]badAnswer{
		"status":    {raw("503 Busy\r\nContent-Length: 10\r\n\r\n192.0.2.2\n"), "503 Service Unavailable"},
		"partial":   {raw("206 Partial Content\r\nContent-Length: 10\r\n\r\n192.0.2.2\n"), "206"},
		"empty":     {serving(""), "is empty"},
		"comments":  {serving("# back soon\n"), "holds no entry"},
		"cut":       {raw("200 OK\r\nContent-Length: 99\r\n\r\n192.0.2.2\n"), "cut off"},
		"cut-chunk": {raw("200 OK\r\nTransfer-Encoding: chunked\r\n\r\na\r\n192.0.2.2\n\r\n"), "cut off"},
		"cut-line":  {raw("200 OK\r\n\r\n192.0.2.2\n192.0.2.3"), "cut off"},
		"cut-gzip":  {serving(pack.Gzip("192.0.2.2\n")[:20]), "cut short"},
		"html":      {serving("<!DOCTYPE html>\n<p>Your address is 192.0.2.2</p>"), "HTML"},
		"json":      {serving(`{"message": "rate limit exceeded"}`), "holds no address"},
		"json-none": {serving(`{"prefixes": []}`), "holds no entry"},
		"oversized": {raw("200 OK\r\nContent-Length: 999999999999\r\n\r\n"), "over the limit of 256 MiB"},
	}
	p := newPublisher(t)
	var definitions, routes string
	for name := range answers {
		definitions += fmt.Sprintf("ip_acl %s deny_url %s\n", name, p.publish("/"+name, "192.0.2.1\n"))
		routes += fmt.Sprintf("ip_acl /%s %[1]s\n", name)
	}
	config := ct.Site(definitions, routes)
	c := ct.Start(t, config)
	for name, answer := range answers {
		url := p.handle("/"+name, answer.handler)
		const tries = 2
		for range tries {
			wantRefresh(t, c, name, "failed")
		}
		c.WantMetric(tries, replaceReloads, "result=failure", "source="+url)
		if file, _ := sourceStatus(t, c, "/"+name); !strings.Contains(file.Error, answer.cause) || file.Entries != 1 || file.Timestamp.IsZero() {
			t.Errorf("%s: status is %+v, want %q", name, file, answer.cause)
		}
	}
	c.Reload(config)
	c.WantLogs(len(answers), `"level":"warn"`, "last good data keeps serving")
	c.Stop()
	c.Start(config)
	for name := range answers {
		listWant(c, 403, "/"+name, "192.0.2.1")
		listWant(c, 200, "/"+name, "192.0.2.2")
	}

	if out, _, err := c.Run("guard", "refresh", "html", "--address", c.Address("ADMIN")); err == nil || !strings.Contains(out, "failed: ") {
		t.Errorf("caddy guard refresh: %v\n%s", err, out)
	}
	p.publish("/html", "192.0.2.2\n")
	if out, _, err := c.Run("guard", "refresh", "html", "--address", c.Address("ADMIN")); err != nil || !strings.Contains(out, "updated") {
		t.Errorf("caddy guard refresh: %v\n%s", err, out)
	}
	listWant(c, 403, "/html", "192.0.2.2")
	wantRefresh(t, c, "html", "unchanged")
}

func TestOptionalSourcesLoadWithoutDataAndKeepTrying(t *testing.T) {
	t.Parallel()
	p := newPublisher(t)
	config := ct.Site(fmt.Sprintf(`
		ip_acl friends allow_url %s/list {
			optional
			refresh 1s
		}
		ip_acl foes deny_url %[1]s/list {
			optional
		}
		geo_locator default geofeed {
			file %[1]s/feed
			optional
		}
		geo_acl markets {
			allow US-TX
			unknown deny
		}`, p.URL), "ip_acl /friends friends\nip_acl /foes foes\ngeo_acl /markets markets")
	c := ct.Start(t, config)
	c.WantLoadError(strings.Replace(config, "optional", "", 1), "Caddyfile:", p.URL, "404", "`optional`")
	want := func(condition string, friends, foes, markets int) {
		t.Helper()
		if file, got := sourceStatus(t, c, "/list"); fmt.Sprint(got) != fmt.Sprintf("map[foes:%s friends:%[1]s markets:%[1]s]", condition) {
			t.Errorf("conditions %v and %+v, want %s", got, file, condition)
		}
		listWant(c, friends, "/friends", "192.0.2.1")
		listWant(c, foes, "/foes", "192.0.2.1")
		listWant(c, markets, "/markets", "192.0.2.1")
	}
	want("SourceMissing", 403, 200, 403)
	c.WantLogs(2, `"level":"warn"`, "do not apply until")

	p.publish("/list", "192.0.2.1")
	p.publish("/feed", "192.0.2.0/24,US,TX")
	refreshNow(t, c, "default")
	ct.Eventually(t, "the list to come by itself", func() bool {
		file, _ := sourceStatus(t, c, "/list")
		return !file.Missing
	})
	want("Enforcing", 200, 403, 200)
}

func TestSecretsReachOnlyTheirPublisher(t *testing.T) {
	t.Parallel()
	p, mirror := newPublisher(t), newPublisher(t)
	signed := mirror.publish("/file", "192.0.2.1\n") + "?signature=sig-hush"
	p.handle("/list", http.RedirectHandler(signed, http.StatusFound).ServeHTTP)
	url := strings.Replace(p.URL, "//", "//user-hush:{env.PASSWORD}@", 1) + "/list?token={env.TOKEN}"
	config := ct.Site("ip_acl keyed deny_url "+url+" {\nurl_header Key {env.KEY}\n}\nip_acl other deny_url "+p.URL+"/list?token=other-hush", "ip_acl keyed other")
	c := ct.New(t)
	c.Env = []string{"PASSWORD=password-hush", "TOKEN=token-hush", "KEY=key-hush"}
	c.Start(config).Want(403, "/", ct.From("192.0.2.1"))

	// The two lists are fetched side by side, so in either order.
	secrets := map[string]string{}
	for _, request := range p.requestsFor("/list") {
		_, password, _ := request.BasicAuth()
		secrets[request.URL.RawQuery] = password + request.Header.Get("Key")
	}
	if fmt.Sprint(secrets) != "map[token=other-hush: token=token-hush:password-hushkey-hush]" {
		t.Errorf("the publisher got the secrets %v", secrets)
	}
	if got := mirror.requestsFor("/file")[0].Header; got.Get("Key")+got.Get("Authorization")+got.Get("Referer") != "" {
		t.Errorf("the other host got %v", got)
	}

	mirror.Close()
	wantRefresh(t, c, "", "failed failed")
	p.handle("/list", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"error": "unknown key %s in %s"}`, r.Header.Get("Key"), r.URL)
	})
	shown := c.Admin("/guard/refresh", ct.Post("application/json", "{}")).Body
	for _, mistake := range []string{"ip_acl deny %s", "ip_acl deny_file %s", "ip_acl %s", "ip_acl deny_host %s", "ip_acl deny_url %s&b={typo}", "ip_acl deny_url x%s"} {
		err := c.Load(ct.Site("", fmt.Sprintf(mistake, url+"-hush")))
		if err == nil {
			t.Fatalf("%s loaded", mistake)
		}
		shown += err.Error()
	}
	shown += c.LogText() + c.Admin("/guard/status").Body + c.Admin("/metrics").Body +
		c.Admin("/guard/explain", ct.Post("application/json", `{"address": "192.0.2.1"}`)).Body
	if err := filepath.WalkDir(c.Path("data/caddy/guard/sources"), func(path string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path) // a folder has none
		shown += path + string(content)
		return err
	}); err != nil {
		t.Fatal(err)
	}
	if at := strings.Index(shown, "-hush"); at >= 0 {
		t.Errorf("a secret is shown: %s", shown[max(at-200, 0):at+5])
	}
	c.WantLoadError(ct.Site("", "ip_acl deny_url "+p.URL+"/a http://127.0.0.2:$PORT/b {\nurl_header Key a\n}"), "one publisher's key to another")
}

func TestGzippedDatabaseIsSwappedUnderTraffic(t *testing.T) {
	t.Parallel()
	edition := func(country string) string {
		return pack.Gzip(string(mmdbtest.Countries(map[string]string{"192.0.2.0/24": "US", "198.51.100.0/24": country, "2001:db8::/32": "DE"}).Bytes(t)))
	}
	p := newPublisher(t)
	c := ct.Start(t, ct.Site("geo_locator default mmdb "+p.publish("/db.mmdb.gz", edition("US")), "geo_acl allow US {\nunknown deny\n}"))
	var done atomic.Bool
	var traffic sync.WaitGroup
	traffic.Go(func() {
		for !done.Load() && !t.Failed() {
			c.Want(200, "/", ct.From("192.0.2.1"))
			c.Want(403, "/", ct.From("2001:db8::1"))
		}
	})
	defer traffic.Wait()
	defer done.Store(true)
	for i := range 6 {
		p.publish("/db.mmdb.gz", edition([]string{"JP", "US"}[i%2]))
		wantRefresh(t, c, "default", "updated")
		c.Want([]int{403, 200}[i%2], "/", ct.From("198.51.100.1"))
	}
	networks := mmdbtest.Database{Networks: map[string]mmdbtest.Record{"192.0.2.0/24": mmdbtest.ASN(64500)}}
	for _, bad := range []string{edition("JP")[:200], pack.Gzip(string(networks.Bytes(t)))} {
		p.publish("/db.mmdb.gz", bad)
		wantRefresh(t, c, "default", "failed")
	}
	c.Want(200, "/", ct.From("198.51.100.1"))
}

func TestTrustedProxiesFollowAList(t *testing.T) {
	t.Parallel()
	p := newPublisher(t)
	site := func(list string) string {
		return strings.Replace(ct.Site("ip_acl cdn "+list, "respond /ip {client_ip}"), "static 127.0.0.1/32", "ip_acl cdn", 1)
	}
	c := ct.Start(t, site("allow_url "+p.publish("/ips", "127.0.0.2\n198.51.100.0/24\n")))
	wantTrusted := func(trusted, untrusted string) {
		t.Helper()
		for peer, want := range map[string]string{trusted: "192.0.2.1", untrusted: untrusted} {
			for _, hops := range []int{1, 40} {
				chain := "203.0.113.9, 192.0.2.1" + strings.Repeat(", 198.51.100.7", hops)
				if got := c.Get("/ip", ct.Via(peer), ct.From(chain)).Body; got != want {
					t.Errorf("through %s the client is %s, want %s", peer, got, want)
				}
			}
		}
	}
	wantTrusted("127.0.0.2", "127.0.0.3")
	if _, conditions := sourceStatus(t, c, "/ips"); conditions["cdn"] != "Enforcing" {
		t.Errorf("the list is %s", conditions["cdn"])
	}
	c.WantLogs(0, `"level":"warn"`, `"logger":"guard"`)

	long := "127.0.0.3\n198.51.100.0/24\n"
	for i := range 100 {
		long += fmt.Sprintf("2001:db8:%x::1\n", i)
	}
	for _, answer := range [][2]string{{long, "updated"}, {"0.0.0.0/0\n", "failed"}, {long + "0.0.0.0/1\n", "held"}} {
		p.publish("/ips", answer[0])
		wantRefresh(t, c, "cdn", answer[1])
		wantTrusted("127.0.0.3", "127.0.0.2")
	}
	o := operator{c, t}
	o.wantCondition("cdn", "SourceHeld")
	o.run("refresh --accept", "updated")
	wantTrusted("127.0.0.3", "127.0.0.2")
	c.WantLogs(1, `"level":"warn"`, "trusted proxies stay as they were")
	c.WantLoadError(site("deny 192.0.2.1"), "Caddyfile:", `"cdn"`, "half or more")
	c.WantLoadError(strings.Replace(site("allow private"), "ip_acl cdn\n", "ip_acl cnd\n", 1), "trusted_proxies", "cnd")
}
