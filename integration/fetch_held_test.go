package integration

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/go-rod/rod"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

const sourceHeld = "caddy_guard_source_held"

// manyEntries lists 198.18.0.0, 198.18.0.1 and so on, each with the suffix.
func manyEntries(count int, suffix string) string {
	var list strings.Builder
	for i := range count {
		fmt.Fprintf(&list, "198.18.%d.%d%s\n", i/256, i%256, suffix)
	}
	return list.String()
}

func TestAnswersThatLookWrongDoNotReplaceAGoodList(t *testing.T) {
	t.Parallel()
	good := manyEntries(5000, "") + "203.0.113.0/24\n"
	answers := map[string]struct{ body, result, cause string }{
		"slash-zero":   {good + "192.0.2.0/0\n", "failed", "every public IPv4 address"},
		"two-halves":   {good + "0.0.0.0/1\n128.0.0.0/1\n", "failed", "every public IPv4 address"},
		"all-of-ipv6":  {good + "2000::/3\n", "failed", "every public IPv6 address"},
		"keyword":      {good + "all\n", "failed", "every public IPv4 address"},
		"sentence":     {"198.51.100.1 has been rate limited, try again later\n", "failed", "reads as an error"},
		"document":     {`{"status":429,"detail":"slow down","ip":"198.51.100.1"}`, "failed", "reads as an error"},
		"foreign":      {"198.51.100.1 wurde gesperrt\n", "held", "reads like a message"},
		"grown":        {good + "192.0.0.0/4\n32.0.0.0/3\n64.0.0.0/4\n", "held", "29% of all public IPv4"},
		"grown-ipv6":   {good + "2000::/7\n", "held", "of all public IPv6"},
		"shrunk":       {"198.51.100.1\n", "held", "nine tenths or more of the 5001 entries"},
		"just-a-tenth": {manyEntries(500, ""), "held", "nine tenths"},
		"cut-length":   {strings.TrimSuffix(good, "4\n"), "held", "of all public IPv4"},
		"cut-network":  {strings.TrimSuffix(good, "/24\n"), "held", "cut off inside its last entry"},

		"over-a-tenth":  {manyEntries(501, ""), "updated", ""},
		"under-a-share": {good + "8.0.0.0/5\n2a00::/8\n", "updated", ""},
		"bogons":        {good + "0.0.0.0/8\n10.0.0.0/8\n127.0.0.0/8\n224.0.0.0/3\n8000::/1\n", "updated", ""},
		"no-line-end":   {strings.TrimSpace(good), "updated", ""},
	}
	p := newPublisher(t)
	var definitions, routes string
	for name := range answers {
		definitions += fmt.Sprintf("ip_acl %s deny_url %s\nip_acl only-%[1]s allow_url %[2]s\n", name, p.publish("/"+name, good))
		routes += fmt.Sprintf("ip_acl /%s %[1]s\nip_acl /only-%[1]s only-%[1]s\n", name)
	}
	o := operate(t, ct.Site(definitions, routes))
	for name, answer := range answers {
		p.publish("/"+name, answer.body)
		wantRefresh(t, o.Caddy, name, answer.result)
		file, conditions := sourceStatus(t, o.Caddy, "/"+name)
		held := answer.result == "held"
		if !strings.Contains(file.Error, answer.cause) || file.Held != held || (conditions[name] == "SourceHeld") != held {
			t.Errorf("%s is %s, with %+v", name, conditions[name], file)
		}
		if answer.result != "updated" {
			listWant(o.Caddy, 403, "/"+name, "198.18.19.0 203.0.113.9")
			listWant(o.Caddy, 200, "/"+name, "198.51.100.1 2001:db8::1")
			listWant(o.Caddy, 200, "/only-"+name, "198.18.19.0")
			listWant(o.Caddy, 403, "/only-"+name, "198.51.100.1 2001:db8::1")
		}
	}
	for _, name := range []string{"slash-zero", "sentence"} {
		if out, _, err := o.Run("guard", "refresh", name, "--accept", "--address", o.Address("ADMIN")); err == nil || !strings.Contains(out, "failed: ") {
			t.Errorf("--accept of %s: %v\n%s", name, err, out)
		}
	}

	// With no good copy there is nothing to hold on to, so these fail the load.
	for name, cause := range map[string]string{"slash-zero": "every public", "sentence": "reads as an error", "document": "reads as an error", "cut-length": "cut off"} {
		o.WantLoadError(ct.Site("", "ip_acl deny_url "+p.URL+"/"+name+"?first"), cause, "`optional`")
	}
	// A country's list is large from the start.
	o.Reload(ct.Site("", "ip_acl allow_url "+p.URL+"/grown?first"))
	o.Want(200, "/", ct.From("198.51.100.1"))
}

// sharingStorage returns the config with a storage of its own, and that folder.
func sharingStorage(t *testing.T, config string) (shared, folder string) {
	folder = t.TempDir()
	return strings.Replace(config, "guard {", "storage file_system "+folder+"\nguard {", 1), folder
}

// storedSource is a file of the one URL that a storage has a copy of.
func storedSource(t *testing.T, storage, name string) string {
	paths, _ := filepath.Glob(filepath.Join(storage, "guard/sources/*", name))
	if len(paths) != 1 {
		t.Fatalf("the storage has %q", paths)
	}
	return paths[0]
}

// backdateSource sets every time in the stored state of that URL to so long ago.
func backdateSource(t *testing.T, storage string, ago time.Duration) {
	path := storedSource(t, storage, "state.json")
	state, _ := os.ReadFile(path)
	then := `"` + time.Now().Add(-ago).Format(time.RFC3339) + `"`
	if err := os.WriteFile(path, regexp.MustCompile(`"\d{4}-\d\d-\d\dT[^"]*"`).ReplaceAll(state, []byte(then)), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestAHoldOutlastsReloadsAndRestartsAndOneNodeEndsItForAll(t *testing.T) {
	t.Parallel()
	p := newPublisher(t)
	url := p.publish("/list", manyEntries(50, ""))
	config, _ := sharingStorage(t, ct.Site("ip_acl drop deny_url "+url+"\nip_acl other deny_url "+p.publish("/other", "192.0.2.1\n"), "ip_acl drop other"))
	a := operate(t, config)
	b := operate(t, config)
	wantHeld := func(o operator) {
		t.Helper()
		o.wantCondition("drop", "SourceHeld", url, "nine tenths", "caddy guard refresh --accept")
		o.wantCondition("other", "Enforcing")
		o.WantMetric(1, sourceHeld)
		listWant(o.Caddy, 403, "/", "198.18.0.49")
	}
	a.WantMetric(0, sourceHeld)

	p.publish("/list", manyEntries(5, ""))
	if out, _, err := a.Run("guard", "refresh", "drop", "--address", a.Address("ADMIN")); err == nil || !strings.Contains(out, "held: ") {
		t.Errorf("caddy guard refresh: %v\n%s", err, out)
	}
	wantHeld(a)
	a.run("status --address "+a.Address("ADMIN"), "SourceHeld", "serving the last good data: the new answer is held")
	p.publish("/list", manyEntries(4, ""))
	wantRefresh(t, b.Caddy, "drop", "held")
	wantRefresh(t, a.Caddy, "drop", "held")
	requests := len(p.requestsFor("/list"))
	a.Reload(config)
	wantHeld(a)
	a.Reload(strings.Replace(config, url, url+" {\nskip_bad_lines\n}", 1))
	wantHeld(a)
	a.Stop()
	a.Start(config)
	wantHeld(a)
	wantHeld(b)
	a.WantLogs(1, `"level":"warn"`, `"logger":"guard"`)
	b.WantLogs(1, `"level":"warn"`, "SourceHeld")

	a.run("refresh --accept --address "+a.Address("ADMIN"), "updated")
	b.awaitCondition("drop", "Enforcing")
	a.Stop()
	a.Start(config)
	for _, o := range []operator{a, b} {
		o.wantCondition("drop", "Enforcing")
		o.WantMetric(0, sourceHeld)
		listWant(o.Caddy, 403, "/", "198.18.0.3")
		listWant(o.Caddy, 200, "/", "198.18.0.49")
	}
	p.wantRequests(t, "/list", requests+1)
	p.wantRequests(t, "/other", 1)
}

func TestAGeofeedThatStaysShrunkForADayIsAccepted(t *testing.T) {
	t.Parallel()
	p := newPublisher(t)
	config, storage := sharingStorage(t, ct.Site("geo_locator default geofeed {\nfile "+p.publish("/feed", manyEntries(60, ",US"))+"\n}\ngeo_acl banned deny US", "geo_acl banned"))
	o := operate(t, config)
	for _, answer := range [][2]string{
		{"0.0.0.0/0,US\n", "failed"}, {"Slow down\n198.51.100.1\n", "failed"}, {manyEntries(60, ",US") + "192.0.0.0/3,US\n", "held"}, {manyEntries(2, ",US"), "held"},
	} {
		p.publish("/feed", answer[0])
		wantRefresh(t, o.Caddy, "default", answer[1])
		listWant(o.Caddy, 403, "/", "198.18.0.59")
		listWant(o.Caddy, 200, "/", "198.51.100.1")
	}
	o.wantCondition("banned", "SourceHeld", "or wait until")

	o.Stop()
	backdateSource(t, storage, 25*time.Hour)
	o.Start(config)
	o.awaitCondition("banned", "Enforcing")
	listWant(o.Caddy, 403, "/", "198.18.0.1")
	listWant(o.Caddy, 200, "/", "198.18.0.59")
}

// Earlier releases stored any answer that parsed.
func TestAStoredCopyOfAWholeFamilyIsFetchedAgainAndAnyOtherOpens(t *testing.T) {
	t.Parallel()
	p := newPublisher(t)
	config, storage := sharingStorage(t, ct.Site("", "ip_acl deny_url "+p.publish("/list", "192.0.2.1\n")))
	c := ct.Start(t, config)
	for _, stored := range []struct{ body, refused, served string }{
		{"198.51.100.1 has been rate limited\n", "198.51.100.1", "192.0.2.1"},
		{"192.0.2.0/0\n", "192.0.2.1", "198.51.100.1"},
	} {
		c.Stop()
		now := time.Now().Format(time.RFC3339)
		head := fmt.Sprintf(`{"version":1,"sha256":"%x","confirmed":%q,"tried":%[2]q}`, sha256.Sum256([]byte(stored.body)), now)
		for name, content := range map[string]string{"copy": head + "\n" + stored.body, "state.json": head} {
			if err := os.WriteFile(storedSource(t, storage, name), []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		c.Start(config)
		listWant(c, 403, "/", stored.refused)
		listWant(c, 200, "/", stored.served)
	}
	p.wantRequests(t, "/list", 2)
}

func TestAFetchedDenyListSparesPrivateAddressesAndTrustedProxies(t *testing.T) {
	t.Parallel()
	p := newPublisher(t)
	// It is large enough for the lists that name it to share one table.
	url := p.publish("/list", manyEntries(2000, "")+"10.0.0.0/8\n127.0.0.0/8\nfc00::/7\n203.0.113.0/24\n")
	site := func(proxies string) string {
		return fmt.Sprintf(`{
			guard {
				ip_acl cdn {
					allow private 203.0.113.7
					deny_url %s
				}
			}
			servers {
				trusted_proxies %s
				listener_wrappers {
					proxy_protocol {
						allow 127.0.0.1/32
					}
				}
			}
		}
		:$PORT {
			ip_acl /short deny_url %[1]s
			ip_acl /own {
				deny_url %[1]s
				deny 10.0.0.2
				deny_file deny.txt
				default allow
			}
			ip_acl /ordered {
				match ordered
				deny_url %[1]s
				allow 10.0.0.1 203.0.113.0/24
			}
			respond {client_ip}
		}`, url, proxies)
	}
	o := operator{ct.New(t).WriteFile("deny.txt", "203.0.113.6\n"), t}
	o.Start(site("static 203.0.113.6/31"))
	want := func(status int, path, peers string) {
		t.Helper()
		for peer := range strings.FieldsSeq(peers) {
			o.Want(status, path+"?peer="+peer, connectingFrom(t, peer))
		}
	}
	for path, peers := range map[string][2]string{
		"/short":   {"127.0.0.1 10.0.0.1 10.0.0.2 fd00::1 203.0.113.6 203.0.113.7 192.0.2.1", "203.0.113.8 198.18.0.1"},
		"/own":     {"10.0.0.1 203.0.113.7 192.0.2.1", "10.0.0.2 203.0.113.6 203.0.113.8"},
		"/ordered": {"10.0.0.1 203.0.113.7", "10.0.0.2 203.0.113.8 192.0.2.1"},
	} {
		want(200, path, peers[0])
		want(403, path, peers[1])
	}
	o.Want(403, "/short", connectingFrom(t, "203.0.113.7"), ct.From("198.18.0.1"))
	o.run(o.WithPorts("explain 10.0.0.1 --url http://127.0.0.1:$PORT/ordered --address 127.0.0.1:$ADMIN"), "allow 10.0.0.1")
	o.WantLogs(0, "covers private addresses")

	o.Reload(site("ip_acl cdn"))
	want(200, "/short", "203.0.113.7")
	want(403, "/short", "203.0.113.8")
	if client := o.Get("/", connectingFrom(t, "10.0.0.1"), ct.From("192.0.2.1")).Body; client != "192.0.2.1" {
		t.Errorf("through a private proxy that the download lists, the client is %s", client)
	}
	// To trust every address does not switch the list off.
	o.Reload(site("static 0.0.0.0/0"))
	want(403, "/short", "203.0.113.8")
}

// connectingFrom sends the request on a new connection, whose PROXY header names the peer.
func connectingFrom(t *testing.T, peer string) ct.Option {
	header := l4ProxyHeader(t, peer)
	return ct.Using(&http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			_, err = io.WriteString(conn, header)
		}
		return conn, err
	}})
}

func TestAListByURLGoesStaleWithoutMaxAgeAndAFileDoesNot(t *testing.T) {
	t.Parallel()
	p := newPublisher(t)
	url := p.publish("/list", "192.0.2.1\n")
	config, storage := sharingStorage(t, ct.Site("", "ip_acl deny_url "+url+" {\ndeny_file deny.txt\n}"))
	c := ct.New(t).WriteFile("deny.txt", "192.0.2.2\n").Start(config)
	c.WantMetric(0, "caddy_guard_source_stale")
	c.Stop()
	backdateSource(t, storage, 49*time.Hour)
	if err := os.Chtimes(c.Path("deny.txt"), time.Time{}, time.Now().AddDate(-1, 0, 0)); err != nil {
		t.Fatal(err)
	}
	p.handle("/list", http.NotFound)
	c.Start(config)
	c.WantMetric(1, "caddy_guard_source_stale", "source="+url)
	c.WantMetric(0, "caddy_guard_source_stale", "source=deny.txt")
	listWant(c, 403, "/", "192.0.2.1")
}

func TestAFileThatIsCutInsideAPrefixLengthIsRefused(t *testing.T) {
	t.Parallel()
	config := ct.Site("", "ip_acl deny_file deny.txt")
	c := ct.New(t).WriteFile("deny.txt", "192.0.2.1\n203.0.113.0/24").Start(config)
	c.WriteFile("deny.txt", "192.0.2.1\n203.0.113.0/2").WantLoadError(config, "deny.txt", "cut off inside its last entry")
	listWant(c, 403, "/", "203.0.113.9")
	listWant(c, 200, "/", "198.51.100.1")
}

func dashboardShowsAHeldAnswer(t *testing.T, browser *rod.Browser) {
	p := newPublisher(t)
	c := ct.Start(t, ct.Site("ip_acl drop deny_url "+p.publish("/list", manyEntries(50, "")), "ip_acl drop"))
	p.publish("/list", manyEntries(1, ""))
	wantRefresh(t, c, "", "held")
	link, _ := startDashboard(t, c)
	b := openTab(t, browser, link)
	b.see("#policies", "SourceHeld")
	b.see("#health", "50 entries", "Update held", "caddy guard refresh --accept")
}
