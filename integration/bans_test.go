package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/caddyguard/caddy-guard/engine/api"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

const (
	banTrap   = "rate_limit trap 0/s {\nban 1h 1d 7d everywhere\n}\n"
	otherSite = "http://127.0.0.1:$PORT_OTHER/"
)

func (o operator) bans(query string) api.BanList {
	o.t.Helper()
	return askGuard[api.BanList](o, "bans?"+query)
}

// banningConfig has a second HTTP server with no policy, and a layer4 gate whose
// own policy allows everyone.
func banningConfig(definitions, directives, upstream string) string {
	return fmt.Sprintf(`{
	guard {
		%s
		ip_acl anyone allow all
	}
	servers {
		trusted_proxies static 127.0.0.1/32 198.51.100.200/32
		trusted_proxies_strict
	}
	layer4 {
		127.0.0.1:$PORT_SSH {
			route {
				proxy_protocol
				ip_acl anyone
				%s
			}
		}
	}
}
:$PORT {
	%s
	respond /missing/* 404
	respond ok
}
:$PORT_OTHER {
	header X-Site other
	respond other
}
`, definitions, upstream, directives)
}

func TestOneProbeBansEverywhere(t *testing.T) {
	t.Parallel()
	messages := make(chan string, 10)
	chat := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var message struct{ Text string }
		_ = json.NewDecoder(r.Body).Decode(&message)
		messages <- message.Text
	}))
	defer chat.Close()
	o := operator{ct.New(t), t}
	o.Env = []string{"CHAT_WEBHOOK=" + chat.URL + "/hooks/SECRET"}
	config := banningConfig(banTrap+`notify {env.CHAT_WEBHOOK}
		rate_limit brief 0/s {
			ban 1s 2h everywhere
		}
		rate_limit scan 10/m {
			count_status 404
			distinct path
			ban 1h everywhere
		}`, "rate_limit /.env* trap\nrate_limit /brief brief\nrate_limit /missing/* scan", startL4Backend(t).proxy)
	o.Start(strings.Replace(config, "{\n", "{\nlog {\nlevel debug\n}\n", 1))
	wantEverywhere := func(client string, status int, outcome l4Outcome) {
		t.Helper()
		o.Want(status, "/", ct.From(client))
		o.Want(status, otherSite, ct.From(client))
		l4To(o.Caddy, "PORT_SSH").sending(l4ProxyHeader(t, client)).want(t, outcome)
	}
	const scanner, bystander, repeater = "203.0.113.7", "203.0.113.8", "203.0.113.9"

	o.Want(429, "/.env<!channel>%1b", ct.From(scanner))
	wantEverywhere(scanner, 403, l4Reset)
	wantEverywhere(bystander, 200, l4Served)
	if header := o.Get(otherSite, ct.From(scanner)).Header; header.Get("X-Site") != "other" || header.Get("Cache-Control") != "no-store" {
		t.Errorf("the refusal's header is %v", header)
	}
	o.Want(429, "/brief", ct.From(repeater))
	o.WantLogs(1, `"msg":"client was banned"`, scanner, `"everywhere":true`)
	o.WantLogs(1, `"name":"guard_ban"`, scanner)

	// The spared are refused by the limiter itself, and nowhere else.
	for _, client := range []string{"10.1.2.3", "198.51.100.200"} {
		o.Want(429, "/.env", ct.From(client))
	}
	for _, client := range []string{bystander, "10.1.2.3", "198.51.100.200"} {
		wantEverywhere(client, 200, l4Served)
	}

	// One missing icon is one event, and different paths are a scan.
	const browser, network = "192.0.2.1", "2001:db8:0:7::"
	var icons sync.WaitGroup
	for range 30 {
		icons.Go(func() { o.Want(404, "/missing/favicon.ico", ct.From(browser)) })
	}
	icons.Wait()
	o.Want(404, "/missing/another", ct.From(browser))
	for n := range 11 {
		o.Want(map[bool]int{false: 404, true: 429}[n == 10], fmt.Sprint("/missing/", n), ct.From(fmt.Sprint(network, n+1)))
	}
	o.Want(403, otherSite, ct.From(network+"99"))

	o.awaitStatus(200, ct.From(repeater))
	o.Want(429, "/brief", ct.From(repeater))
	if second := o.bans("client=" + repeater).Bans; len(second) != 1 || second[0].Offence != 2 || second[0].LeftSeconds < 7000 {
		t.Errorf("the second ban is %+v", second)
	}

	ban := o.override("ban", `{"target": "198.18.0.0/24", "for": "1h"}`)
	o.Want(403, otherSite, ct.From("198.18.0.9"))
	o.run("bans", scanner+" trap everywhere", "1 trap 127.0.0.1/.env<!channel>\ufffd", network+"/64 scan everywhere", "over 10/m", "override "+ban.ID)
	if plain, want := o.run("bans --plain"), "198.18.0.0/24\n203.0.113.7\n203.0.113.9\n2001:db8:0:7::/64\n"; plain != want {
		t.Errorf("--plain prints %q, want %q", plain, want)
	}
	o.run("explain "+scanner, "banned_everywhere", scanner+" is banned everywhere by trap")
	o.run("explain "+scanner+" --url "+o.WithPorts(otherSite), scanner+" is banned everywhere by trap.")
	o.run("explain "+bystander, "Not judged without a URL: brief, trap")
	o.run("status", "Bans: 3 running")
	o.WantMetric(1, "caddy_guard_bans_running", "policy=trap", "mode=enforce")
	o.WantMetric(2, "caddy_guard_bans_total", "policy=brief", "mode=enforce")

	// Each emergency verb lets the client in.
	for verb, body := range map[string]string{
		"mode": `{"policy": "trap", "mode": "log_only"}`, "exempt": `{"target": "` + scanner + `", "for": "1h"}`,
	} {
		made := o.override(verb, body)
		wantEverywhere(scanner, 200, l4Served)
		o.remove(made.ID)
		o.Want(403, "/", ct.From(scanner))
	}
	askGuard[api.ResetResult](o, "reset", jsonBody(`{"target": "`+network+`5"}`))
	o.Want(404, "/missing/again", ct.From(network+"5"))

	if text := <-messages; !strings.Contains(text, "`"+scanner+"` for 1h everywhere") || strings.Contains(text, "<") {
		t.Errorf("the chat reads %q", text)
	}
	if strings.Contains(o.LogText()+o.Admin("/config/").Body, "SECRET") {
		t.Error("the webhook's URL is shown")
	}
}

// Caddy loads its apps and its servers in no fixed order.
func TestABanReachesEveryServerWhereverItsLimiterIsWritten(t *testing.T) {
	t.Parallel()
	backend := startL4Backend(t)
	o := operate(t, "{}")
	inline := "rate_limit 0/s {\nban 1h everywhere\n}"
	for round := range 6 {
		client := fmt.Sprint("203.0.113.", round+1)
		if round%2 == 0 {
			o.Reload(banningConfig("", "", inline+backend.proxy))
			l4To(o.Caddy, "PORT_SSH").sending(l4ProxyHeader(t, client)).want(t, l4Reset)
		} else {
			o.Reload(banningConfig("", strings.Replace(inline, " ", " /.env ", 1), backend.proxy))
			o.Want(429, "/.env", ct.From(client))
		}
		o.Want(403, "/", ct.From(client))
		o.Want(403, otherSite, ct.From(client))
		o.Want(200, otherSite, ct.From("192.0.2.1"))
	}
}

func TestABanOnRedirectsErrorPagesAndUDP(t *testing.T) {
	t.Parallel()
	o := operate(t, fmt.Sprintf(`{
	http_port $PORT_PLAIN
	auto_https ignore_loaded_certs
	guard {
		%s
	}
	servers {
		trusted_proxies static 127.0.0.1/32
		trusted_proxies_strict
	}
	layer4 {
		udp/127.0.0.1:$PORT_UDP {
			route {
				proxy_protocol
				rate_limit trap
				echo
			}
		}
	}
}
localhost:$PORT_TLS {
	respond ok
}
:$PORT {
	rate_limit /.env trap
}
:$PORT_OTHER {
	handle_errors {
		header Cache-Control max-age=60
		respond "our page: {guard.reason}" {err.status_code}
	}
}`, banTrap))
	o.Want(429, "/.env", ct.From("203.0.113.7"))
	if page := o.Want(403, otherSite, ct.From("203.0.113.7")); page.Body != "our page: banned_everywhere" || page.Header.Get("Cache-Control") != "no-store" {
		t.Errorf("the error page is %+v", page)
	}

	// The server that Caddy makes for redirects trusts no proxy, so its client is the peer.
	const redirects = "http://127.0.0.1:$PORT_PLAIN/"
	o.override("ban", `{"target": "127.0.0.9", "for": "1h"}`)
	o.Want(403, redirects, ct.Via("127.0.0.9"))
	o.Want(308, redirects, ct.Via("127.0.0.8"))

	openL4Flow(t, o.Caddy, "PORT_UDP", "127.0.0.1").send(l4ProxyHeader(t, "203.0.113.8") + "probe")
	l4AwaitDecisions(t, o.Caddy, 1, "plane=stream", "result=blocked")
	if top := o.Admin("/guard/top").Body; !strings.Contains(top, "203.0.113.8") {
		t.Errorf("the datagram was not refused as the public client's: %s", top)
	}
	o.Want(200, "/", ct.From("203.0.113.8"))
}

// A matcher that were merely false would hand a banned client to the other route.
func TestABanHoldsAtALayer4Matcher(t *testing.T) {
	t.Parallel()
	backend := startL4Backend(t)
	o := operate(t, fmt.Sprintf(`{
	guard {
		%s
		ip_acl office allow 192.0.2.0/24
	}
	servers {
		trusted_proxies static 127.0.0.1/32
		trusted_proxies_strict
	}
	layer4 {
		127.0.0.1:$PORT_SSH {
			route {
				proxy_protocol
				subroute {
					@visitors not ip_acl office
					route @visitors {
						%s
					}
				}
			}
		}
		udp/127.0.0.1:$PORT_UDP {
			@visitors not ip_acl office
			route @visitors {
				rate_limit 100/m {
					name behind
				}
				echo
			}
		}
	}
}
:$PORT {
	rate_limit /.env trap
}`, banTrap, backend.proxy))
	o.ExpectError("the client is banned")
	o.Want(429, "/.env", ct.From("203.0.113.7"))
	o.override("ban", `{"target": "198.51.100.0/24", "for": "1h"}`)
	for client, outcome := range map[string]l4Outcome{"203.0.113.7": l4Reset, "198.51.100.7": l4Reset, "203.0.113.8": l4Served} {
		l4To(o.Caddy, "PORT_SSH").sending(l4ProxyHeader(t, client)).want(t, outcome)
	}
	backend.wantDials(t, 1)

	o.override("ban", `{"target": "127.0.0.9", "for": "1h"}`)
	openL4Flow(t, o.Caddy, "PORT_UDP", "127.0.0.9").send("probe")
	l4AwaitDecisions(t, o.Caddy, 3, "policy=office", "result=blocked", "plane=stream")
	openL4Flow(t, o.Caddy, "PORT_UDP", "127.0.0.8").send("visit")
	l4AwaitDecisions(t, o.Caddy, 1, "policy=behind", "result=allowed")
	o.WantDecisions(0, "policy=behind", "result=blocked")
}

func TestABanOnEveryHTTPVersionAndInExplain(t *testing.T) {
	t.Parallel()
	o := operate(t, fmt.Sprintf(`{
	guard {
		%s
	}
	servers 127.0.0.1:$PORT {
		trusted_proxies static 127.0.0.1/32
		trusted_proxies_strict
	}
	servers 127.0.0.1:$PORT_QUIC {
		protocols h3
		trusted_proxies static 127.0.0.1/32
		trusted_proxies_strict
	}
}
https://localhost:$PORT {
	rate_limit /.env trap
	@staff {
		path /staff
		header X-Staff *
	}
	rate_limit @staff trap
	respond {http.request.proto}
}
https://localhost:$PORT_QUIC {
	respond {http.request.proto}
}`, banTrap))
	o.WantLogs(1, "certificate obtained successfully")
	const site, quicOnly = "https://127.0.0.1:$PORT", "https://127.0.0.1:$PORT_QUIC"
	const scanner, banned, bystander = "203.0.113.7", "198.51.100.7", "203.0.113.8"
	host, versions := ct.Header("Host", "localhost"), httpVersions(t, "127.0.0.1")
	ct.Eventually(t, "the certificate to be served", func() bool {
		_, err := o.Try(site+"/", host, ct.Using(versions["HTTP/1.1"]))
		return err == nil
	})
	o.Want(429, site+"/.env", host, ct.From(scanner), ct.Using(versions["HTTP/3.0"]))
	o.override("ban", `{"target": "`+banned+`", "for": "1h"}`)

	for client, status := range map[string]int{scanner: 403, banned: 403, bystander: 200} {
		for _, transport := range versions {
			o.Want(status, site+"/", host, ct.From(client), ct.Using(transport))
		}
		o.Want(status, site+"/staff", host, ct.From(client), ct.Using(versions["HTTP/2.0"]))
		o.Want(status, quicOnly+"/", host, ct.From(client), ct.Using(httpVersions(t, "127.0.0.1")["HTTP/3.0"]))
		for _, url := range []string{"https://localhost:$PORT/", "https://localhost:$PORT/staff", "https://localhost:$PORT_QUIC/"} {
			e := o.explain(api.ExplainRequest{Address: client, URL: url})
			if refused := status == 403; (e.Result == "refused") != refused || refused && e.AnsweredBy != "" {
				t.Errorf("%s gets %d at %s, and explain says %q, answered by %q", client, status, url, e.Summary, e.AnsweredBy)
			}
		}
	}
}

func TestReplayShowsWhomATrapWouldBan(t *testing.T) {
	t.Parallel()
	const scanner, bystander, proxy = "203.0.113.7", "203.0.113.8", "198.51.100.200"
	var log strings.Builder
	for second, request := range [][2]string{{scanner, "/.env"}, {scanner, "/"}, {scanner, "/api"}, {bystander, "/"}, {proxy, "/.env"}, {proxy, "/api"}} {
		fmt.Fprintf(&log, `%s - - [01/Mar/2026:12:00:0%d +0000] "GET %s HTTP/1.1" 200 5 "-" "curl"`+"\n", request[0], second, request[1])
	}
	o := operator{ct.New(t).WriteFile("access.log", log.String()), t}
	config := o.WriteConfig(fmt.Sprintf(`{
	guard {
		%snotify {env.UNSET}
	}
	servers {
		trusted_proxies static %s
	}
}
example.com {
	rate_limit /.env trap
	rate_limit /api 100/m
}`, banTrap, proxy))
	var report api.OfflineReplay
	if err := json.Unmarshal([]byte(o.run("replay access.log --json --config "+config)), &report); err != nil {
		t.Fatal(err)
	}
	if report.WouldBlock != 4 || report.ByReason["banned_everywhere"] != 2 || len(report.TopClients) != 2 {
		t.Errorf("want both probes and the scanner's two later requests refused: %+v", report)
	}
	for _, p := range report.Policies {
		if p.Policy == "trap" && (p.WouldBlock != 4 || p.AsMatcher != 0) {
			t.Errorf("the trap has %+v", p)
		}
	}
}

func TestTheFail2banExample(t *testing.T) {
	t.Parallel()
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/login" {
			w.WriteHeader(http.StatusUnauthorized)
		} else if r.URL.Path != "/" {
			http.NotFound(w, r)
		}
	}))
	defer app.Close()
	// Public clients are simulated, as they would come through a proxy.
	o := operator{startL4Example(t, "fail2ban", ":2222", "127.0.0.1:$PORT_SSH", "127.0.0.1:22", startL4Backend(t).address,
		"{$SITE:http://:8080}", ":$PORT", "{$UPSTREAM:localhost:9000}", app.URL, "rate_limit ssh\n", "proxy_protocol\nrate_limit ssh\n",
		"servers {", "servers {\ntrusted_proxies static 127.0.0.1/32\ntrusted_proxies_strict"), t}
	ssh := func(client string) l4Client { return l4To(o.Caddy, "PORT_SSH").sending(l4ProxyHeader(t, client)) }

	o.Want(429, "/.git/config", ct.From("203.0.113.1"))
	o.WantEach(append(slices.Repeat([]int{401}, 10), 429, 403), "/login", ct.Method("POST"), ct.From("203.0.113.2"))
	for n := range 32 {
		o.Get(fmt.Sprint("/backup", n), ct.From("203.0.113.3"))
		o.Want(404, fmt.Sprint("/broken", n, ".png"), ct.From("192.0.2.1"), ct.Header("Sec-Fetch-Dest", "image"))
		conn, _ := ssh("203.0.113.4").open(t)
		if conn != nil {
			conn.Close()
		}
	}
	for n := 1; n <= 4; n++ {
		o.Want(403, "/", ct.From(fmt.Sprint("203.0.113.", n)))
		ssh(fmt.Sprint("203.0.113.", n)).want(t, l4Reset)
	}
	o.Want(200, "/", ct.From("192.0.2.1"))
	ssh("192.0.2.1").want(t, l4Served)

	// A peer on loopback can be banned only by an operator.
	o.override("ban", `{"target": "127.0.0.9", "for": "1h"}`)
	if response, err := o.Try("/", ct.Via("127.0.0.9")); err == nil {
		t.Errorf("drop_banned lets a banned peer get an answer: %d", response.Status)
	}
	o.Want(200, "/", ct.Via("127.0.0.8"))
}

func TestBansOutlastTheProcess(t *testing.T) {
	t.Parallel()
	count := 20_000
	if testing.Short() {
		count = 500
	}
	config := ct.Site("rate_limit trap 0/s {\nban 1h everywhere\n}\nrate_limit api 1/h {\nban 1h 1d\nkey header:Key\n}", "rate_limit /.env trap\nrate_limit /api api")
	o := operate(t, config)
	client := func(n int) ct.Option { return ct.From(fmt.Sprintf("11.0.%d.%d", n/256, n%256)) }
	var probing sync.WaitGroup
	for worker := range 4 {
		probing.Go(func() {
			for n := worker; n < count; n += 4 {
				o.Want(429, "/.env", client(n))
			}
		})
	}
	probing.Wait()
	o.WantEach([]int{200, 429}, "/api", ct.Header("Key", "secret-token"))
	config = strings.Replace(config, "1/h", "100/h", 1)
	o.Reload(config)
	o.Want(429, "/api", ct.Header("Key", "secret-token"))

	// A clean stop saves the last ban at once.
	o.Want(429, "/.env", ct.From("203.0.113.1"))
	o.Exit()
	o.Start(config)
	o.Want(403, "/", ct.From("203.0.113.1"))
	listed := map[string]bool{}
	for page := o.bans("limit=7000"); ; page = o.bans("limit=7000&after=" + page.Next) {
		for _, ban := range page.Bans {
			listed[ban.Client] = true
		}
		if page.Next == "" {
			break
		}
	}
	if plain := o.Admin("/guard/bans?format=plain").Body; len(listed) != count+2 || strings.Count(plain, "\n") != count+1 {
		t.Errorf("%d bans are listed, and %d addresses; want %d and %d", len(listed), strings.Count(plain, "\n"), count+2, count+1)
	}

	// After kill -9, what was saved in the background holds, and so does a lifting.
	saved := func() string { return fmt.Sprint(filepath.Glob(o.Path("data/caddy/guard/bans/*.bans"))) }
	for _, change := range []func(){
		func() { askGuard[api.ResetResult](o, "reset", jsonBody(`{"target": "11.0.0.0"}`)) },
		func() { o.Want(429, "/.env", ct.From("203.0.113.3")) },
	} {
		before := saved()
		change()
		ct.Eventually(t, "a save", func() bool { return saved() != before })
	}
	o.Stop()
	o.Start(config)
	o.Want(403, "/", ct.From("203.0.113.3"))
	o.Want(403, "/", client(count-1))
	o.Want(200, "/", client(0))
	o.Want(429, "/api", ct.Header("Key", "secret-token"))
}

func TestBansReachTheFleet(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, redistest.Options{})
	config := ct.Site(storeAt(redis.URL(), "")+banTrap+storedLimiter("scan 3/h", "count_status 404\ndistinct path\nban 1h everywhere"),
		"rate_limit /.env trap\nrate_limit /missing/* scan\nrespond /missing/* 404")
	fleet := []operator{operate(t, config), operate(t, config), operate(t, config)}
	everyNode := func(status int, client string) {
		t.Helper()
		for _, node := range fleet {
			node.awaitStatus(status, ct.From(client))
		}
	}
	fleet[0].Want(429, "/.env", ct.From("203.0.113.1"))
	fleet[1].Want(429, "/.env", ct.From("203.0.113.2"))
	everyNode(403, "203.0.113.1")
	everyNode(403, "203.0.113.2")
	askGuard[api.ResetResult](fleet[2], "reset", jsonBody(`{"target": "203.0.113.2"}`))
	everyNode(200, "203.0.113.2")

	for n := range 9 {
		fleet[n%3].Want(404, fmt.Sprint("/missing/", n/3), ct.From("203.0.113.3"))
	}
	fleet[0].Want(429, "/missing/fourth", ct.From("203.0.113.3"))
	everyNode(403, "203.0.113.3")

	// The store comes back empty.
	for _, node := range fleet {
		node.ExpectError(storeDownLine)
	}
	redis.Kill()
	fleet[0].Want(429, "/.env", ct.From("203.0.113.4"))
	fleet[0].Want(403, "/", ct.From("203.0.113.4"))
	everyNode(403, "203.0.113.1")
	fleet[0].awaitCondition("trap", "Pending")
	redis.Restart()
	fleet = append(fleet, operate(t, config))
	for client, status := range map[string]int{"203.0.113.1": 403, "203.0.113.2": 200, "203.0.113.3": 403, "203.0.113.4": 403, "192.0.2.1": 200} {
		everyNode(status, client)
	}
	fleet[0].awaitCondition("trap", "Enforcing")
}
