package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/caddyguard/caddy-guard/engine/api"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// replayed runs `caddy guard replay --json`.
func replayed[Report any](t *testing.T, c *ct.Caddy, args ...string) (report Report) {
	t.Helper()
	stdout, stderr, err := c.Run(append([]string{"guard", "replay", "--json"}, args...)...)
	if err == nil {
		err = json.Unmarshal([]byte(stdout), &report)
	}
	if err != nil {
		t.Fatalf("replay %q: %v\n%s%s", args, err, stdout, stderr)
	}
	return report
}

func wantReplayError(t *testing.T, c *ct.Caddy, text string, args ...string) {
	t.Helper()
	stdout, stderr, err := c.Run(append([]string{"guard", "replay"}, args...)...)
	if err == nil || stdout != "" || !strings.Contains(stderr, text) {
		t.Errorf("replay %q: want a failure with %q, got %v\n%s%s", args, text, err, stdout, stderr)
	}
}

func TestLiveReplayGivesTheRefusalsOfEnforcing(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site(`
		abuse_defense watching {
			exempt 192.0.2.0
		}
		abuse_defense enforcing {
			mode enforce
			exempt 192.0.2.0
			rate 1/d
			burst 12
			deny_cidr 192.0.2.4/31
			deny_user_agent BadBot
			require_user_agent
		}`, `
		route {
			abuse_defense watching
			abuse_defense enforcing {
				path /never-asked none
			}
		}`))
	random := rand.New(rand.NewPCG(1, 2))
	refusals := map[string]uint64{}
	for range 300 {
		client := fmt.Sprintf("192.0.2.%d", random.IntN(8))
		address := client
		if random.IntN(5) == 0 {
			client, address = "2001:db8::/64", fmt.Sprintf("2001:db8::%x", 1+random.IntN(1000))
		}
		agent := []string{"Firefox", "Safari", "Chrome", "a badbot/2", ""}[random.IntN(5)]
		if c.Get("/page?token=secret", ct.From(address), ct.Header("User-Agent", agent)).Status != 200 {
			refusals[client]++
		}
	}

	draft := []string{
		"--policy", "watching", "--rate", "1/d", "--burst", "12", "--deny-cidr", "192.0.2.4/31", "--deny-user-agent", "BadBot", "--require-user-agent",
	}
	report := replayed[api.LiveReplay](t, c, draft...)
	if report.Requests != 300 || report.Clients != 9 || report.Truncated || report.SpanSeconds >= report.LastSeconds {
		t.Errorf("%+v", report)
	}
	for _, reason := range []string{"rate_limit", "deny_cidr", "deny_user_agent", "missing_user_agent"} {
		if report.ByReason[reason] == 0 {
			t.Errorf("nothing was refused for %s", reason)
		}
		c.WantMetric(float64(report.ByReason[reason]), "caddy_http_abuse_requests_total", "policy=enforcing", "result=blocked", "reason="+reason)
	}
	top := map[string]uint64{}
	for _, client := range report.TopClients {
		if top[client.Client] = client.WouldBlock; client.Path != "/page" || client.Host != "127.0.0.1" || client.Method != http.MethodGet {
			t.Errorf("%+v", client)
		}
	}
	if !maps.Equal(top, refusals) {
		t.Errorf("the replay refused %v, and enforcing %v", top, refusals)
	}
	// Without a draft, a policy replays its own settings.
	if own := replayed[api.LiveReplay](t, c, "--policy", "enforcing"); !maps.Equal(own.ByReason, report.ByReason) {
		t.Errorf("got %v, want %v", own.ByReason, report.ByReason)
	}
	suggested := replayed[api.LiveReplay](t, c, "--policy", "watching").Suggested
	if gentle := replayed[api.LiveReplay](t, c,
		"--policy", "watching", "--rate", suggested.Rate.String(), "--burst", fmt.Sprint(suggested.Burst)); gentle.WouldBlock != 0 {
		t.Errorf("the suggestion %+v refuses %d requests", suggested, gentle.WouldBlock)
	}

	// The replays have changed nothing.
	c.WantMetric(300, "caddy_http_abuse_requests_total", "policy=watching")
	c.WantMetric(300, "caddy_http_abuse_requests_total", "policy=watching", "result=allowed")
	c.WantMetric(0, "caddy_guard_rate_limit_keys", "policy=watching")
}

func TestLiveReplayOutlivesReloadsAndShowsClientTextAsText(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("abuse_defense shop\nip_acl plain allow all", "abuse_defense shop"))
	c.WantEach([]int{200, 200, 200}, "/%1b%5b2J", ct.From("192.0.2.1"), ct.Header("User-Agent", "evil\u009b31m\u202e"))
	c.Reload(ct.Site("abuse_defense shop {\nrate 1/h\ndeny_user_agent other\n}\nip_acl plain allow all", "abuse_defense shop"))

	text, stderr, err := c.Run("guard", "replay", "--policy", "shop", "--deny-user-agent", "")
	for _, want := range []string{"rate 1/h, burst 1\n", "2 (66.7%): rate_limit 2", "192.0.2.1", `/\x1b[2J`, `evil\u009b31m\u202e`, "--rate 6/m"} {
		if !strings.Contains(text, want) {
			t.Errorf("the output lacks %q (%v):\n%s%s", want, err, text, stderr)
		}
	}
	if none := replayed[api.LiveReplay](t, c, "--policy", "shop", "--last", "1ms"); none.Requests != 0 || none.Peak != nil {
		t.Errorf("%+v", none)
	}

	for body, want := range map[string]struct {
		status int
		text   string
	}{
		`{"policy":"shop"}`:                          {200, `"would_block":2`},
		`{"policy":"shop","rate":"0/s"}`:             {200, `"would_block":0`},
		`{}`:                                         {400, "name a rate_limit or an abuse_defense"},
		`{"policy":"shp"}`:                           {404, "shp"},
		`{"policy":"plain"}`:                         {400, "replay an access log instead"},
		`{"policy":"shop","rate":"5/min"}`:           {400, "write 5/m"},
		`{"policy":"shop","deny_cidr":["10.0.0/8"]}`: {400, "deny_cidr"},
		`{"policy":"shop","deny_user_agent":[" "]}`:  {400, "every client"},
		`{"policy":"shop","burst":-1}`:               {400, "burst"},
		`{"policy":"shop","mode":"off"}`:             {400, "as if enforced"},
		`{"policy":"shop","last":"off"}`:             {400, "positive duration"},
	} {
		answer := c.Admin("/guard/replay", ct.Post("application/json", body))
		if answer.Status != want.status || !strings.Contains(answer.Body, want.text) {
			t.Errorf("%s: got %d %s", body, answer.Status, answer.Body)
		}
	}
	c.ExpectError("request error")

	// A draft is laid over the overrides in force.
	c.Admin("/guard/set", ct.Post("application/json", `{"policy":"shop","burst":2}`))
	if report := replayed[api.LiveReplay](t, c, "--policy", "shop", "--rate", "1/d"); report.WouldBlock != 1 || report.Draft.Burst != 2 {
		t.Errorf("%+v", report)
	}
	c.Admin("/guard/exempt", ct.Post("application/json", `{"target":"192.0.2.1","for":"1h"}`))
	if report := replayed[api.LiveReplay](t, c, "--policy", "shop"); report.Requests != 3 || report.WouldBlock != 0 {
		t.Errorf("%+v", report)
	}
	c.Admin("/guard/explain", ct.Post("application/json", `{"address":"192.0.2.9"}`))
	if report := replayed[api.LiveReplay](t, c, "--policy", "shop", "--deny-cidr", "192.0.2.1,::1"); report.Requests != 3 || report.WouldBlock != 3 {
		t.Errorf("%+v", report)
	}
	wantReplayError(t, c, "nothing to replay")
	wantReplayError(t, c, "--rate is for a live replay", "access.log", "--rate", "5/s")
}
