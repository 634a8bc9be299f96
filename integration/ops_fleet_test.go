package integration

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

const (
	banScanner = `{"target": "198.51.100.0/24", "for": "1h"}`
	// opsPolicies has an enforcing abuse_defense to show when it fails open.
	opsPolicies = `
		rate_limit site 2/h
		abuse_defense shop {
			mode enforce
			deny_cidr 192.0.2.66
		}`
	opsDirectives = "abuse_defense shop\n\trate_limit site"
)

var fromScanner = ct.From("198.51.100.9")

func sharingSite(server *redistest.Server, definitions, directives string) string {
	return ct.Site(fmt.Sprintf("store default redis %s {\n\t\t\ttimeout 2s\n\t\t}\n\t\t%s", server.URL(), definitions), directives)
}

func TestOverridesSurviveReloadsAndRestarts(t *testing.T) {
	t.Parallel()
	config := ct.Site("", "rate_limit 2/h {\n\t\tname site\n\t}")
	o := operate(t, config)
	if _, stderr, err := o.Run("validate", "--config", "Caddyfile"); err != nil || o.stored() != "" {
		t.Fatalf("validate: %v, %s; stored %q", err, stderr, o.stored())
	}
	ban := o.override("ban", banScanner)
	o.override("set", `{"policy": "site", "rate": "4/h"}`)

	for i, change := range []func(){
		func() { o.Reload(config) },
		func() { o.WantLoadError(ct.Site("", "rate_limit nope"), "nope") },
		func() { o.Stop(); o.Start(config) },
	} {
		change()
		o.wantFirstAnswer(403, fromScanner)
		o.WantEach([]int{200, 200, 200, 200, 429}, "/", ct.From(fmt.Sprint("203.0.113.", i)))
	}

	o.remove(ban.ID)
	o.Stop()
	o.Start(config)
	o.Want(200, "/", fromScanner)

	o.override("ban", `{"target": "198.51.100.9", "for": "1s"}`)
	o.WantLogs(1, "override expired")
	o.Want(200, "/", fromScanner)
}

func TestOverridesAndResetsReachEveryNode(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	policies := "rate_limit site 2/h\n\t\trate_limit shared 3/h {\n\t\t\tstore default\n\t\t}"
	directives := "rate_limit site {\n\t\tpath /shared shared\n\t}"
	a := operate(t, sharingSite(server, policies+"\n\t\trate_limit only_a 1/s", directives))
	b := operate(t, sharingSite(server, policies, directives))
	customer := ct.From("203.0.113.7")

	ban := a.override("ban", banScanner)
	b.awaitStatus(403, fromScanner)
	b.remove(ban.ID)
	a.awaitStatus(200, fromScanner)

	b.WantEach([]int{200, 200, 429}, "/", customer)
	b.WantEach([]int{200, 200, 200, 429}, "/shared", customer)
	a.run("reset 203.0.113.7", "in shared")
	b.WantLogs(1, "client was reset")
	b.WantEach([]int{200, 200, 429}, "/", customer)
	b.WantEach([]int{200, 200, 200, 429}, "/shared", customer)

	a.override("mode", `{"policy": "only_a", "mode": "off"}`)
	b.WantLogs(1, "does not have", "only_a")
	b.wantCondition("site", "Enforcing")

	var writers sync.WaitGroup
	for n, node := range []operator{a, b} {
		writers.Go(func() {
			for i := range 10 {
				node.Admin("/guard/ban", jsonBody(fmt.Sprintf(`{"target": "192.0.%d.%d", "for": "1h"}`, n, i)))
			}
		})
	}
	writers.Wait()
	ct.Eventually(t, "both nodes to hold every override", func() bool { return len(a.overrides()) == 21 && len(b.overrides()) == 21 })

	// A node with empty storage gets them from the store.
	operate(t, sharingSite(server, policies, directives)).awaitStatus(403, ct.From("192.0.1.9"))
}

func TestOverridesOutlastAStoreThatDiesAndLosesItsData(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	config := sharingSite(server, opsPolicies, opsDirectives)
	a, b := operate(t, config), operate(t, config)
	a.ExpectError("store is down")
	b.ExpectError("store is down")
	ban := a.override("ban", banScanner)
	ct.Eventually(t, "b to save the ban", func() bool { return strings.Contains(b.stored(), ban.ID) })
	b.Stop()

	server.Kill()
	if removed := a.remove(ban.ID); !strings.Contains(removed.Message, "has not reached the store") {
		t.Errorf("the removal is not said to be pending: %+v", removed)
	}
	a.run("set site 9/h", `Pending: in force on this node, but it has not reached the store "default"`)
	a.wantCondition("site", "Pending")
	a.run("status", "down", "Warning: overrides cannot reach the store")
	a.Want(200, "/", fromScanner)
	a.Stop()

	// b comes back first, and fills the empty store with the ban that a removed.
	server.Restart()
	b.Start(config)
	b.Want(403, "/", fromScanner)
	ct.Eventually(t, "b to fill the store", func() bool { return len(server.Keys("*shared*")) == 1 })
	a.Start(config)
	a.Want(200, "/", fromScanner)
	b.awaitStatus(200, fromScanner)
	a.awaitCondition("site", "Enforcing")
	if rate := b.policy("site").Effective.Rate; rate != "9/h" {
		t.Errorf("b has the rate %s, want the one set during the outage", rate)
	}

	server.Do("FLUSHALL")
	ct.Eventually(t, "the nodes to fill the store again", func() bool { return len(server.Keys("*shared*")) == 1 })
}

func TestUnreadableOverridesAreReportedAndNeverOverwritten(t *testing.T) {
	t.Parallel()
	const newer = `{"version": 2, "rules": []}`
	o := operator{ct.New(t), t}
	o.WriteFile(overridesFile, newer)
	o.Start(ct.Site(opsPolicies, opsDirectives))

	o.wantCondition("shop", "InvalidPolicy", "version 2", o.Path(overridesFile), "still apply")
	o.Want(403, "/", ct.From("192.0.2.66"))
	ban := o.override("ban", banScanner)
	o.Want(403, "/", fromScanner)
	if ban.State != "pending" || o.stored() != newer {
		t.Errorf("the ban is %s and the file holds %s", ban.State, o.stored())
	}

	if err := os.Remove(o.Path(overridesFile)); err != nil {
		t.Fatal(err)
	}
	o.awaitCondition("shop", "Enforcing")
	ct.Eventually(t, "the ban to be saved", func() bool { return strings.Contains(o.stored(), ban.ID) })
}

func TestDamagedOverridesSwitchNothingOff(t *testing.T) {
	t.Parallel()
	o := operator{ct.New(t), t}
	o.WriteFile(overridesFile, "")
	o.Start(ct.Site(opsPolicies, opsDirectives))
	o.wantCondition("shop", "InvalidPolicy", "corrupt")
	o.Want(403, "/", ct.From("192.0.2.66"))
	o.WantEach([]int{200, 200, 429}, "/", ct.From("192.0.2.67"))

	// Damage under a running process costs it neither its config nor its overrides.
	o.WriteFile(overridesFile, `{"version": 1}`)
	o.awaitCondition("shop", "Enforcing")
	o.override("ban", banScanner)
	o.WriteFile(overridesFile, o.stored()[:40])
	o.awaitCondition("shop", "InvalidPolicy")
	o.Want(403, "/", ct.From("192.0.2.66"))
	o.Want(403, "/", fromScanner)
	o.Want(200, "/", ct.From("192.0.2.68"))
	o.WantMetric(0, "caddy_http_abuse_requests_total", "result=fail_open")
}

func TestInvalidStoredOverrideIsReportedAndIgnored(t *testing.T) {
	t.Parallel()
	const invalid = `{"id":"aa","verb":"set","policy":"shop","rate":"fast","created":"2026-01-01T00:00:00Z"}`
	o := operator{ct.New(t), t}
	o.ExpectError("stored override is invalid")
	o.WriteFile(overridesFile, `{"version": 1, "overrides": [`+invalid+`]}`)
	o.Start(ct.Site(opsPolicies, opsDirectives))

	o.wantCondition("shop", "InvalidPolicy", `rate "fast"`, "overrides remove aa")
	o.wantCondition("site", "Enforcing")
	o.Want(403, "/", ct.From("192.0.2.66"))
	o.override("ban", banScanner)
	o.wantTexts(o.stored(), invalid)

	o.remove("aa")
	o.wantCondition("shop", "Enforcing")
}

func TestTwoProcessesShareOneStorage(t *testing.T) {
	t.Parallel()
	config := ct.Site(opsPolicies, opsDirectives)
	a, b := operate(t, config), operator{ct.New(t), t}
	b.Env = []string{"XDG_DATA_HOME=" + a.Path("data")}
	b.Start(config)

	first := a.override("ban", banScanner)
	second := b.override("ban", `{"target": "192.0.2.1", "for": "1h"}`)
	a.wantTexts(a.stored(), first.ID, second.ID)
	b.Want(403, "/", fromScanner)
	b.remove(first.ID)
	a.awaitStatus(200, fromScanner)
	a.Want(403, "/", ct.From("192.0.2.1"))
}
