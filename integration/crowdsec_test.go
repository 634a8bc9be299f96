package integration

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddyguard/caddy-guard/engine/api"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/testtool"
)

const bouncerKey = "b0uncer-s3cret"

// localAPI is the real CrowdSec, on loopback. It has no online API, no hub and no log to read.
type localAPI struct {
	t            *testing.T
	dir, address string
	process      *exec.Cmd
}

func newLocalAPI(t *testing.T) *localAPI {
	a := &localAPI{t: t, dir: t.TempDir(), address: fmt.Sprint("127.0.0.1:", ct.FreePort(t))}
	for name, content := range map[string]string{
		"index.json": "{}", "credentials.yaml": "", "simulation.yaml": "simulation: false",
		"profiles.yaml": "name: none\nfilters: ['false']",
		"config.yaml": strings.NewReplacer("$DIR", a.dir, "$ADDRESS", a.address).Replace(`
common: {log_media: stdout, log_level: warning}
config_paths: {config_dir: $DIR, data_dir: $DIR, hub_dir: $DIR, index_path: $DIR/index.json, simulation_path: $DIR/simulation.yaml}
db_config: {type: sqlite, db_path: $DIR/crowdsec.db, use_wal: true}
api:
  client: {credentials_path: $DIR/credentials.yaml}
  server: {listen_uri: "$ADDRESS", profiles_path: $DIR/profiles.yaml, console_path: $DIR/console.yaml}
prometheus: {enabled: false}
`),
	} {
		if err := os.WriteFile(filepath.Join(a.dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	a.cscli("machines add operator --auto --force")
	a.cscli("bouncers add caddy --key " + bouncerKey)
	t.Cleanup(a.stop)
	return a
}

func (a *localAPI) command(program string, args ...string) *exec.Cmd {
	return exec.Command(testtool.Find(a.t, program), append([]string{"-c", filepath.Join(a.dir, "config.yaml")}, args...)...)
}

func (a *localAPI) cscli(command string) {
	a.t.Helper()
	if output, err := a.command("cscli", strings.Fields(command)...).CombinedOutput(); err != nil {
		a.t.Fatalf("cscli %s: %v\n%s", command, err, output)
	}
}

func (a *localAPI) start() {
	a.process = a.command("crowdsec", "-no-cs")
	if err := a.process.Start(); err != nil {
		a.t.Fatal(err)
	}
	ct.Eventually(a.t, "CrowdSec to listen", func() bool {
		conn, err := net.Dial("tcp", a.address)
		return err == nil && conn.Close() == nil
	})
}

func (a *localAPI) stop() {
	if a.process != nil {
		_ = a.process.Process.Kill()
		_ = a.process.Wait() // killed
		a.process = nil
	}
}

func TestCrowdSec(t *testing.T) {
	t.Parallel()
	lapi := newLocalAPI(t)
	o := operator{ct.New(t), t}
	o.Env = []string{"CROWDSEC_KEY=" + bouncerKey}
	config := banningConfig("crowdsec http://"+lapi.address+" {env.CROWDSEC_KEY}\nnever_ban 198.51.100.9\nchallenge {\ndifficulty 4\nrate 3/h\n}", "", startL4Backend(t).proxy)
	// A reload asks at once, which spares the test ten seconds for each change.
	reloads := 0
	ask := func(what string, arrived func() bool) {
		t.Helper()
		reloads++
		o.Reload(strings.Replace(config, "respond other", fmt.Sprint("respond other", reloads), 1))
		ct.Eventually(t, what, arrived)
	}
	gets := func(client string, status int) func() bool {
		return func() bool { return o.Get("/", ct.From(client)).Status == status }
	}
	wantEverywhere := func(client string, status int, outcome l4Outcome) {
		t.Helper()
		o.Want(status, "/", ct.From(client))
		o.Want(status, otherSite, ct.From(client))
		l4To(o.Caddy, "PORT_SSH").sending(l4ProxyHeader(t, client)).want(t, outcome)
	}
	const twice, suspect, bystander = "203.0.113.7", "203.0.113.20", "203.0.113.8"

	o.Start(config)
	o.WantLogs(1, "none of its decisions holds yet")
	wantEverywhere(twice, 200, l4Served)
	lapi.start()
	ask("the first answer", func() bool { return o.Metric("caddy_guard_crowdsec_up") == 1 })
	for _, decision := range []string{
		"--ip " + twice + " --duration 1h --reason ssh-bf", "--ip " + twice + " --duration 2h --reason http-probing",
		"--range 198.51.100.0/24", "--ip " + suspect + " --type captcha", "--scope Country --value FR",
	} {
		lapi.cscli("decisions add " + decision)
	}
	ask("the decisions", func() bool { return o.Metric("caddy_guard_crowdsec_decisions") == 5 })
	wantEverywhere(twice, 403, l4Reset)
	wantEverywhere("198.51.100.8", 403, l4Reset)
	for _, spared := range []string{bystander, "198.51.100.9", "198.51.100.200"} {
		wantEverywhere(spared, 200, l4Served)
	}
	o.WantDecisions(2, "policy=crowdsec", "plane=stream", "result=blocked")
	exemption := o.override("exempt", `{"target": "`+twice+`", "for": "1h"}`)
	wantEverywhere(twice, 200, l4Served)
	o.remove(exemption.ID)
	// unban spares the client from CrowdSec alone, and never a whole network.
	o.run("unban 198.51.100.0/24", "still hold")
	wantEverywhere("198.51.100.8", 403, l4Reset)
	o.run("unban "+twice, "Lifted 2 bans", "CrowdSec keeps its decisions")
	wantEverywhere(twice, 200, l4Served)
	if spared := o.overrides(); len(spared) != 1 || spared[0].Policy != "crowdsec" || spared[0].State != api.StateActive || len(o.bans("client="+twice).Bans) > 0 {
		t.Errorf("unban has left %+v", spared)
	}
	o.remove(o.overrides()[0].ID)

	wantEverywhere(suspect, 403, l4Served)
	wantTexts(t, o.Want(403, otherSite, ct.From(twice), navigating).Body, "Access is paused", "Please try again in")
	o.Want(200, otherSite+"robots.txt", ct.From(suspect))
	o.WantEach([]int{200, 200, 200, 429}, otherSite, ct.From(suspect), earnPass(t, o.Caddy, otherSite, ct.From(suspect)))

	shown := o.run("bans", twice+" crowdsec everywhere", "http-probing (cscli, id 2)", "ssh-bf (cscli, id 1)", suspect+" crowdsec on HTTP, without a pass") +
		o.run("status", "Bans: 4 running", "is up. Bans: 3; captchas: 1; ignored for scope Country: 1") +
		o.run("explain "+twice, "banned everywhere by CrowdSec (decision 2 from cscli, for http-probing)", "cscli decisions delete --id 2") +
		o.run("explain "+suspect+" --url "+o.WithPorts(otherSite), "is challenged by crowdsec", "a captcha on "+suspect)
	if plain := o.Admin("/guard/bans?format=plain&policy=crowdsec").Body; plain != "198.51.100.0/24\n"+twice+"\n" {
		t.Errorf("a firewall is given %q", plain)
	}

	lapi.cscli("decisions delete --id 2")
	lapi.cscli("decisions delete --id 3")
	ask("two deletions", gets("198.51.100.8", 200))
	if left := o.bans("client=" + twice).Bans; len(left) != 1 || left[0].Scenario != "ssh-bf" || left[0].Origin != "cscli" {
		t.Errorf("of two decisions, these are left: %+v", left)
	}
	wantEverywhere(twice, 403, l4Reset)

	// The stream never tells of the decisions that go with their alert.
	lapi.cscli("alerts delete --ip " + twice)
	lapi.stop()
	ask("the outage to show", func() bool { return o.Metric("caddy_guard_crowdsec_up") == 0 })
	shown += o.run("status", "is down, so its decisions run to their ends")
	wantEverywhere(twice, 403, l4Reset)
	lapi.start()
	ask("a whole copy", gets(twice, 200))

	o.Reload(strings.Replace(config, "{env.CROWDSEC_KEY}", "wrong-"+bouncerKey, 1))
	ct.Eventually(t, "the wrong key to show", func() bool {
		return strings.Contains(fmt.Sprint(askGuard[api.Status](o, "status").Bans.Problems), "it does not know the key")
	})
	o.Want(403, "/", ct.From(suspect))
	if strings.Contains(shown+o.LogText()+o.Admin("/guard/status").Body, bouncerKey) {
		t.Error("the key is shown or logged")
	}
	if saved, _ := filepath.Glob(o.Path("data/caddy/guard/bans/*")); len(saved) > 0 {
		t.Errorf("decisions are saved in %s", saved)
	}
}

func TestNothingWaitsForCrowdSec(t *testing.T) {
	t.Parallel()
	asked := make(chan bool, 10)
	hanging := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		asked <- true
		<-r.Context().Done()
	}))
	defer hanging.Close()
	c := ct.New(t)
	defer c.Stop()
	config := ct.Site("crowdsec "+hanging.URL+" "+bouncerKey, "respond ok")
	if _, stderr, err := c.Run("validate", "--config", c.WriteConfig(config)); err != nil || len(asked) > 0 {
		t.Fatalf("validate asked %d times: %v\n%s", len(asked), err, stderr)
	}
	c.Start(config)
	<-asked
	c.Reload(config + "\n:$PORT_OTHER {\nrespond other\n}")
	c.Want(200, otherSite)
	if len(c.Logs("is down")) > 0 {
		t.Error("the start or the reload has waited for the answer")
	}
	for line, text := range map[string]string{
		hanging.URL: "write `crowdsec <url> <key>`", bouncerKey + " " + hanging.URL: "not an http:// or https:// URL", hanging.URL + " {env.UNSET}": "{env.UNSET} is empty",
	} {
		if err := c.Load(ct.Site("crowdsec "+line, "respond ok")); err == nil || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), bouncerKey) {
			t.Errorf("crowdsec %s: %v", line, err)
		}
	}
	c.ExpectError("request error")
}
