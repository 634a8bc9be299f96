package integration

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/caddyguard/caddy-guard/caddymodule"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// recordedSites has policies in every kind of place. No window ends during a test.
const recordedSites = `{
	guard {
		geo_locator default geofeed {
			entry 192.0.2.0/29,US
			entry 192.0.2.8/29,DE
		}
		ip_acl office allow 192.0.2.0/30
		rate_limit site 25/d
		rate_limit login 1/d {
			count_status 401
			ban 1h
		}
		rate_limit marked 1/d {
			action count
		}
	}
	servers {
		trusted_proxies static 127.0.0.1/32
		trusted_proxies_strict
		listener_wrappers {
			guard {
				rate_limit 60/d
				path /health none
			}
		}
	}
}
(logged) {
	log {
		output file $DIR/{args[0]}.log
		format {args[1]} {
			time_format {args[2]}
			duration_format {args[3]}
		}
	}
}
&(shared) {
	rate_limit 2/d
	respond ok
}
http://shop.test:$PORT {
	import logged shop json unix_seconds_float seconds
	abuse_defense {
		mode enforce
		deny_user_agent badbot
	}
	ip_acl /admin* office
	rate_limit site {
		path /health none
		path /login site login
	}
	@lab ip_acl allow 192.0.2.13
	redir @lab /lab
	redir /old /new
	handle /login {
		@post method POST
		respond @post 401
	}
	handle_path /api/* {
		rate_limit /items 3/d {
			key header:X-Api-Key|client_ip
		}
		@writes expression {method} == "POST"
		handle @writes {
			geo_acl allow US
			respond ok
		}
		handle {
			invoke shared
		}
	}
	handle /old {
		ip_acl deny all
	}
	handle {
		@outsider not ip_acl office
		route @outsider {
			rate_limit marked
			@again header X-Guard-Rate-Limited *
			rate_limit @again 1/d
		}
		respond ok
	}
}
http://blog.test:$PORT {
	import logged blog console wall_nano string
	rate_limit {
		zone posts {
			match {
				method POST
			}
			key {client_ip}
			events 3
			window 1d
		}
	}
	respond ok
}
http://shop.test:$PORT_OTHER {
	import logged other json unix_nano nano
	rate_limit 5/d {
		ipv4_prefix 30
	}
	respond ok
}`

func TestOfflineReplayGivesTheRefusalsOfEnforcing(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, recordedSites)
	random := rand.New(rand.NewPCG(3, 4))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	const requests = 1100
	var refused uint64
	for range requests {
		port, host, _ := strings.Cut(pick("$PORT shop.test", "$PORT shop.test", "$PORT shop.test", "$PORT blog.test", "$PORT_OTHER shop.test"), " ")
		answer := c.Get("http://127.0.0.1:"+port+pick("/", "/health", "/admin", "/x/../admin", "/login", "/old", "/api/items", "/api/other?a=b"),
			ct.Header("Host", c.WithPorts(host+":"+port)), ct.Method(pick("GET", "POST")), ct.From(fmt.Sprint("192.0.2.", random.IntN(14))),
			ct.Header("User-Agent", pick("a", "b", "c", "d", "e", "f", "BadBot")), ct.Header("X-Api-Key", pick("", "one", "two")))
		if answer.Status == 403 || answer.Status == 429 {
			refused++
		}
	}
	logs := map[string][]byte{"shop.log": nil, "blog.log": nil, "other.log": nil}
	ct.Eventually(t, "every request to be logged", func() bool {
		lines := 0
		for name := range logs {
			logs[name], _ = os.ReadFile(c.Path(name))
			lines += bytes.Count(logs[name], []byte("\n"))
		}
		return lines == requests
	})
	blocked, judged := map[string]uint64{}, map[string]uint64{}
	for _, series := range c.Series("caddy_guard_decisions_total") {
		name := series.Labels["policy"]
		if judged[name] += uint64(series.Value); series.Labels["result"] == "blocked" {
			blocked[name] += uint64(series.Value)
		}
	}
	c.Stop()

	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = packer.Write(logs["blog.log"])
	packer.Close()
	c.WriteFile("blog.log", packed.String())
	report := replayed[caddymodule.LogReplay](t, c, "shop.log", "blog.log", "other.log", "--config", "Caddyfile")
	if report.Requests != requests || report.WouldBlock != refused || report.Unreadable != 0 || len(report.Notes) != 0 {
		t.Errorf("enforcing refused %d of %d: %+v %+v", refused, requests, report.ReplaySummary, report.Stats)
	}
	for _, gap := range report.Unjudged {
		if gap.Policy != "login" { // the site's answer to a refused request is not known
			t.Errorf("%+v", gap)
		}
	}
	replayJudged := map[string]uint64{}
	for _, p := range report.Policies {
		replayJudged[p.Policy] = p.Judged + p.AsMatcher
		if p.AsMatcher == 0 && p.WouldBlock != blocked[p.Policy] {
			t.Errorf("%s refused %d live, and %d in the replay", p.Policy, blocked[p.Policy], p.WouldBlock)
		}
	}
	if !maps.Equal(replayJudged, judged) || blocked["login"] == 0 || blocked["posts"] == 0 {
		t.Errorf("decisions by policy:\nreplay %v\nlive   %v", replayJudged, judged)
	}
}

func TestOfflineReplayOfALogOnlyRunAppliesTheLoggedTimes(t *testing.T) {
	t.Parallel()
	c := ct.New(t)
	config := c.WriteConfig(`example.com {
		abuse_defense 2/s {
			require_user_agent
		}
		rate_limit 1/d {
			name trial
			mode log_only
			key query:coupon
			missing_key exempt
		}
	}`)
	line := func(second int, uri, agent string) string {
		return fmt.Sprintf("192.0.2.1 - - [14/Nov/2023:22:13:%02d +0000] \"GET %s HTTP/1.1\" 200 2 \"-\" \"%s\"\r\n", second, uri, agent)
	}
	log := "\ufeff" + strings.Repeat(line(1, "/", "a"), 3) + line(9, "/?coupon=x", "a") + line(3, "/?coupon=x", "a") +
		"not a log line\r\n" + line(20, "/", "-") + strings.Repeat(line(30, "/", `\x1b[2J`), 3)
	command := c.Command("guard", "replay", "-", "--config", config)
	command.Stdin = strings.NewReader(log)
	text, err := command.Output()
	for _, want := range []string{
		"9 in 29s", "4 (44.4%): rate_limit 3, missing_user_agent 1", "standard input:6: it is in neither", "example.com:abuse_defense",
		`\x1b[2J`, "only site, example.com, was assumed", "whole seconds",
	} {
		if !bytes.Contains(text, []byte(want)) {
			t.Errorf("the output lacks %q (%v):\n%s", want, err, text)
		}
	}
}

func TestOfflineReplaySaysWhatItCannotJudgeAndTouchesNothing(t *testing.T) {
	t.Parallel()
	c := ct.New(t)
	store, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	config := c.WriteConfig(`{
		guard {
			store default redis redis://` + store.Addr().String() + ` {
				password {env.NOT_SET_HERE}
			}
			rate_limit fleet 1/d {
				store default
			}
			rate_limit token 1/d {
				key header:Authorization
			}
			rate_limit body 1/d {
				key form:user
				missing_key exempt
			}
			rate_limit mapped 1/d {
				key {plan}
			}
			rate_limit slots {
				concurrent 1
			}
			rate_limit user 1/d {
				key {http.auth.user.id}
			}
			ip_acl by_cookie deny all
			ip_acl anonymous deny all
			ip_acl after_files deny all
			ip_acl after_auth deny all
			ip_acl on_errors deny all
			ip_acl unused deny all
		}
		layer4 {
			127.0.0.1:$PORT {
				route {
					rate_limit 1/d
					echo
				}
			}
		}
	}
	a.test {
		log {
			output file $DIR/written.log
		}
		@cookie header Cookie *admin*
		@anonymous not header Authorization *
		ip_acl @cookie by_cookie
		ip_acl @anonymous anonymous
		abuse_defense {
			name trap
			honeypot website
		}
		map {host} {plan} {
			default free
		}
		rate_limit token body mapped slots
		handle /files {
			route {
				try_files {path} /index.html
				ip_acl /index.html after_files
			}
		}
		handle /auth {
			route {
				forward_auth ` + store.Addr().String() + ` {
					uri /check
				}
				ip_acl after_auth
			}
		}
		handle /user {
			route {
				basic_auth {
					ann not-a-hash
				}
				rate_limit user
			}
		}
		handle_errors {
			ip_acl on_errors
		}
	}
	b.test {
		rate_limit fleet
	}`)
	entry := func(host, method, uri, user string, status int) string {
		return fmt.Sprintf(`{"ts":1700000000.5,"request":{"client_ip":"192.0.2.1","method":%q,"host":%q,"uri":%q,"tls":{},`+
			`"headers":{"Authorization":["REDACTED"],"Cookie":["REDACTED"]}},"user_id":%q,"status":%d}`+"\n", method, host, uri, user, status)
	}
	c.WriteFile("access.log", entry("a.test", "POST", "/", "", 200)+entry("a.test", "GET", "/files", "", 200)+entry("a.test", "GET", "/auth", "", 200)+
		entry("a.test", "GET", "/user", "", 401)+strings.Repeat(entry("a.test", "GET", "/user", "ann", 200), 2)+
		strings.Repeat(entry("b.test", "GET", "/", "", 200), 2))
	report := replayed[caddymodule.LogReplay](t, c, "access.log", "--config", config)

	want := map[string]string{
		"token": "6 the Authorization header is redacted", "body": "1 request bodies", "mapped": "6 the placeholder {plan}",
		"slots": "6 `concurrent`", "by_cookie": "6 the Cookie header is redacted", "trap": "1 its honeypot",
		"after_files": "1 a rewrite before it", "on_errors": "0 it is inside handle_errors",
		"unused": "0 no HTTP route",
	}
	for _, gap := range report.Unjudged {
		if got := fmt.Sprint(gap.Requests, " ", gap.Reason); want[gap.Policy] == "" || !strings.HasPrefix(got, want[gap.Policy]) {
			t.Errorf("%s: %q, want %q", gap.Policy, got, want[gap.Policy])
		}
		delete(want, gap.Policy)
	}
	if len(want) > 0 || report.WouldBlock != 3 || !strings.Contains(fmt.Sprint(report.Notes), "layer4 app were not replayed") {
		t.Errorf("not reported: %v\n%+v", want, report)
	}

	c.WriteFile("nginx.log", `192.0.2.1 - - [14/Nov/2023:22:13:20 +0000] "GET / HTTP/1.1" 200 2 "-" "a"`+"\n")
	c.WriteFile("nginx.log.1", `192.0.2.1 - - [14/Nov/2023:22:13:10 +0000] "GET / HTTP/1.1" 200 2 "-" "a"`+"\n")
	if hostless := replayed[caddymodule.LogReplay](t, c, "nginx.log*", "--config", config); hostless.WouldBlock != 0 ||
		!strings.Contains(fmt.Sprint(hostless.Unjudged), "fleet the log has no host: give it with --host 2") {
		t.Errorf("%+v", hostless)
	}
	if hosted := replayed[caddymodule.LogReplay](t, c, "nginx.log*", "--config", config, "--host", "b.test"); hosted.WouldBlock != 1 {
		t.Errorf("%+v", hosted)
	}

	var names []string
	files, _ := os.ReadDir(c.Dir)
	for _, file := range files {
		names = append(names, file.Name())
	}
	if !slices.Equal(names, []string{"Caddyfile", "access.log", "nginx.log", "nginx.log.1"}) {
		t.Errorf("the directory holds %v", names)
	}
	// The first connection that the store sees is this one.
	probe, err := net.Dial("tcp", store.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer probe.Close()
	first, err := store.Accept()
	if err != nil || first.RemoteAddr().String() != probe.LocalAddr().String() {
		t.Fatalf("the replay connected: %v", err)
	}
	for _, open := range []io.Closer{first, store} {
		open.Close()
	}
}

func TestOfflineReplayRefusesBadInput(t *testing.T) {
	t.Parallel()
	c := ct.New(t)
	c.WriteFile("empty.log", "\n").WriteFile("words.log", "hello\n").WriteFile("process.log", `{"ts":1700000000,"msg":"started"}`)
	wantReplayError(t, c, "add --config", "words.log")
	c.WriteFile("plain.json", `{"apps":{"http":{"servers":{"a":{"listen":[":80"]}}}}}`)
	c.WriteFile("wrong.caddyfile", ":80 {\n\trate_limit nobody\n}\n").WriteFile("Caddyfile", ":80 {\n\trate_limit 1/s\n}\n")
	for text, args := range map[string][]string{
		"words.log:1: it is in neither": {"words.log"},
		"no line is an access log":      {"process.log"},
		"the logs have no lines":        {"empty.log"},
		"open missing.log":              {"missing.log"},
		"is a directory":                {"."},
		"named twice":                   {"words.log", "./words.log"},
		"add the policies to try":       {"words.log", "--config", "plain.json"},
		"at wrong.caddyfile:2":          {"words.log", "--config", "wrong.caddyfile"},
	} {
		wantReplayError(t, c, text, args...)
	}
}

func TestOfflineReplayGoesPastForwardAuth(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, `{
		servers {
			trusted_proxies static 127.0.0.1/32
		}
	}
	:$PORT {
		log {
			output file $DIR/access.log
		}
		log_append X-User {header.X-User}
		route {
			request_header -X-User
			forward_auth 127.0.0.1:$PORT_AUTH {
				uri /check
				copy_headers X-User X-Team
			}
			rate_limit 2/d {
				name user
				key header:X-User
			}
			rate_limit 9/d {
				name team
				key header:X-Team
			}
			rate_limit 9/d {
				name address
			}
			respond ok
		}
	}
	:$PORT_AUTH {
		@anonymous not header Authorization *
		respond @anonymous 401
		header X-User {header.Authorization}
	}`)
	c.WantEach([]int{401, 401, 401}, "/")
	c.WantEach([]int{200, 200, 429}, "/", ct.Header("Authorization", "ann"))
	c.WantEach([]int{200}, "/", ct.Header("Authorization", "bob"), ct.Header("X-User", "ann"))
	var log []byte
	ct.Eventually(t, "every request to be logged", func() bool {
		log, _ = os.ReadFile(c.Path("access.log"))
		return bytes.Count(log, []byte("\n")) == 7
	})
	report := replayed[caddymodule.LogReplay](t, c, "access.log", "--config", "Caddyfile")
	got := fmt.Sprint(report.WouldBlock)
	for _, p := range report.Policies {
		got += fmt.Sprint(", ", p.Policy, " ", p.Judged)
	}
	if got != "1, address 3, team 0, user 4" || len(report.Unjudged) != 1 || !strings.Contains(report.Unjudged[0].Reason, "add `log_append X-Team {header.X-Team}`") {
		t.Errorf("refused and judged: %s\n%+v", got, report.Unjudged)
	}
}

func TestOfflineReplayNamesWhoRefusedAndCanFailABuild(t *testing.T) {
	t.Parallel()
	config := "a.test {\nrate_limit 1/m {\nname busy\nipv6_prefix 128\n}\n}\n"
	for i := range 200 {
		config += fmt.Sprintf("idle%d.test {\nrate_limit 1/m\n}\n", i)
	}
	var log string
	for _, host := range []int{1, 1, 2, 2, 3} {
		log += fmt.Sprintf(`a.test 2001:db8::%d - - [01/Mar/2026:03:00:00 +0000] "GET /a HTTP/1.1" 200 10`+"\n", host)
	}
	o := operator{ct.New(t).WriteFile("Caddyfile", config).WriteFile("a.log", log), t}
	output := o.run("replay a.log --fail-over 40", "2 (40%)", "busy rate_limit 5 0 2", "200 policies refused nothing", "2001:db8::1 1 busy", "2001:db8::2 1 busy")
	if strings.Contains(output, "idle") {
		t.Errorf("idle policies are listed:\n%s", output)
	}
	o.run("replay a.log --all", "idle199.test")
	if stdout, stderr, err := o.Run("guard", "replay", "a.log", "--fail-over", "39.9%"); err == nil || !strings.Contains(stdout, "busy") || !strings.Contains(stderr, "2 of 5 requests") {
		t.Errorf("%v\n%s%s", err, stdout, stderr)
	}
	// A draft that met no request must not pass.
	o.WriteFile("Caddyfile", "a.test {\nrate_limit /other 1/m\n}\n")
	if _, stderr, err := o.Run("guard", "replay", "a.log", "--fail-over", "5"); err == nil || !strings.Contains(stderr, "no request was judged") {
		t.Errorf("%v\n%s", err, stderr)
	}
}

// One request stands for each line in turn, and a line's headers are read only as they are needed.
func TestOfflineReplayKeepsNothingOfOneRequestForTheNext(t *testing.T) {
	t.Parallel()
	c := ct.New(t).WriteFile("Caddyfile", `a.test {
		@user path_regexp user ^/users/(\w+)
		route {
			rewrite @user /moved
			rate_limit 1/d {
				name captured
				key {re.user.1}
				missing_key exempt
			}
			rate_limit 1/d {
				name original
				key {http.request.orig_uri.path} header:X-One header:X-Two header:X-Three
				missing_key exempt
			}
		}
		@marked header X-Guard-Rate-Limited *
		ip_acl @marked deny all {
			name forged
		}
	}`)
	line := func(uri, headers string) string {
		return fmt.Sprintf(`{"ts":1700000000.5,"request":{"client_ip":"192.0.2.1","method":"GET","host":"a.test","uri":%q,"tls":{},"headers":{%s}},"status":200}`+"\n", uri, headers)
	}
	const three = `"X-Three":["3"],"x-two":["2"],"X-One":["1"]`
	c.WriteFile("access.log", line("/users/ann", three)+line("/", "")+line("/users/bob", three)+line("/", `"X-Guard-Rate-Limited":["forged"]`)+
		line("/users/ann", "")+line("/", three)+line("/", "")+line("/", three))
	var got string
	for _, p := range replayed[caddymodule.LogReplay](t, c, "access.log", "--config", "Caddyfile").Policies {
		got += fmt.Sprint(p.Policy, " ", p.WouldBlock, "; ")
	}
	if got != "captured 1; forged 0; original 1; " {
		t.Errorf("refused: %s", got)
	}
}
