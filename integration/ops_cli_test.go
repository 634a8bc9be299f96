package integration

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/caddyguard/caddy-guard/engine/api"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func TestBlockExplainResetPass(t *testing.T) {
	t.Parallel()
	o := operator{ct.New(t), t}
	o.WriteFile("blocklist.txt", "# known scanners\n192.0.2.1\n198.51.100.0/24\n")
	o.Start(ct.Site(`
		geo_locator default geofeed {
			entry 203.0.113.0/24,US,US-TX
		}
		geo_acl markets deny DE
		ip_acl blocklist deny_file blocklist.txt
		rate_limit login 2/h {
			ban 1d
		}
		rate_limit spare 1/s`, `
		ip_acl blocklist
		geo_acl markets
		rate_limit login`))
	customer := ct.From("203.0.113.7")

	o.Want(200, "/", customer)
	o.run("explain 203.0.113.7", "203.0.113.7 passes.", "Location: US-TX US continent:NA", "login allowed rate 2/h, ban 1d by client_ip Caddyfile:", "1 left")
	o.WantEach([]int{200, 429, 429}, "/", customer)
	o.Want(403, "/", ct.From("198.51.100.9"))

	o.run("status", "login rate_limit enforce 2/h 1 of 100000 Enforcing", "spare: It is attached nowhere", "login 60m 2 0 2 0 50.0%", "blocklist.txt 2")
	o.run("top", "203.0.113.7 203.0.113.7 login 2 0 banned", "198.51.100.9 198.51.100.9 blocklist 1 0 address_denied")
	o.run("explain 203.0.113.7", "is refused by login.", "blocked (banned)", "0 left, passes in ")
	o.run("explain 198.51.100.9", "is refused by blocklist.", "deny 198.51.100.0/24", "blocklist.txt:3")
	o.run("reset 203.0.113.7 --reason ticket-4711", "Reset 203.0.113.7 in login.")
	o.WantEach([]int{200, 200, 429}, "/", customer)
	o.WantLogs(1, "client was reset", "ticket-4711")
}

func TestKeysAreShownStoredAndLoggedOnlyHashed(t *testing.T) {
	t.Parallel()
	o := operate(t, ct.Site(`
		rate_limit api 2/h {
			key header:X-Api-Key
		}`, `rate_limit api`))
	const secret = "sk-live-51Hq"
	key, from := ct.Header("X-Api-Key", secret), ct.From("203.0.113.7")
	o.WantEach([]int{200, 200, 429}, "/", key, from)

	var top api.Top
	if err := json.Unmarshal([]byte(o.run("top api --json")), &top); err != nil || len(top.Clients) != 1 {
		t.Fatalf("top is %+v, %v", top, err)
	}
	hashed := top.Clients[0].Client
	printed := o.run("explain 203.0.113.7", "Not judged without a key: api.", "--key "+hashed) +
		o.run("explain 203.0.113.7 --key "+secret, "is refused by api.", hashed) +
		o.run("reset "+hashed, "in api")
	o.WantEach([]int{200, 200, 429}, "/", key, from)
	printed += o.run("reset "+secret, "Reset "+hashed+" in api")
	o.WantEach([]int{200, 200, 429}, "/", key, from)
	printed += o.run("exempt "+secret+" --for 1h", "exempt "+hashed)
	o.WantEach([]int{200, 200, 200}, "/", key, from)
	o.run("exempt 203.0.113.7; --for 1h", "The target is not an address, so it was taken as a key.")
	o.fails("ban "+secret+" --for 1h", "not a key")

	if everything := printed + o.stored() + o.LogText(); strings.Contains(everything, secret) || !strings.Contains(o.stored(), hashed) {
		t.Errorf("want the hash and never the key:\n%s", everything)
	}
}

func TestOverrideVerbs(t *testing.T) {
	t.Parallel()
	o := operate(t, ct.Site(`
		rate_limit site 2/h
		abuse_defense shop {
			deny_user_agent oldbot
		}`, `
		abuse_defense shop
		rate_limit site`))
	customer, attacker := ct.From("203.0.113.7"), ct.From("198.51.100.9")

	o.WantEach([]int{200, 200, 429}, "/", customer)
	o.run("set site 3/h --for 2h", "set site rate 3/h, for 2h")
	o.WantEach([]int{200, 429}, "/", customer)
	o.run("mode site log_only", "until it is removed")
	o.Want(200, "/", customer)

	id := regexp.MustCompile(`remove (\w+)`).FindStringSubmatch(o.run("ban 198.51.100.0/24 --for 7d --reason \x1b[2Jstuffing"))[1]
	o.Want(403, "/", attacker)
	o.run("explain 198.51.100.9", "refused at every gate: ban 198.51.100.0/24 (override "+id+")")
	o.run("overrides", id+" ban 198.51.100.0/24 active", `\x1b[2Jstuffing`, "set site mode log_only active")
	o.run("overrides remove "+id+" --reason over", "Removed override "+id)
	o.Want(200, "/", attacker)
	o.WantLogs(1, "override is in force", id, "stuffing")
	o.WantLogs(1, "override removed", id, `"removal_reason":"over"`)

	o.run("set shop --mode enforce --deny-cidr 192.0.2.0/24,192.0.3.1 --deny-user-agent=", "no deny_user_agent")
	o.Want(403, "/", ct.From("192.0.3.1"))
	o.Want(200, "/", customer, ct.Header("User-Agent", "oldbot"))
}

func TestBanRefusesAtAMatcher(t *testing.T) {
	t.Parallel()
	o := operate(t, ct.Site(`ip_acl scanners allow 198.51.100.0/24`, `
		@named ip_acl scanners
		@called expression ip_acl('scanners')
		handle /named {
			respond @named 418
		}
		handle /called {
			respond @called 418
		}`))
	o.ExpectError("evaluating expression")
	scanner := ct.From("198.51.100.9")
	o.Want(418, "/named", scanner)
	o.run("ban 198.51.100.9 --for 1h")
	o.Want(403, "/named", scanner)
	o.Want(403, "/called", scanner)
	o.Want(418, "/called", ct.From("198.51.100.10"))
}

func TestCommandErrorsAndAddressing(t *testing.T) {
	t.Parallel()
	o := operate(t, ct.Site(`rate_limit site 2/h`, `rate_limit site`))
	o.fails("stauts", `did you mean "status"?`)
	o.fails("explain", "an argument is missing", "caddy guard explain <address>")
	o.fails("set sitte 5/m", `did you mean "site"?`)
	o.fails("ban 198.51.100.0/24", "--for 1h")
	o.fails("ban 198.51.100.0/24 --for soon", "is not a duration")
	o.fails("set site 5/m --burst 0", "--burst must be at least 1")
	o.fails("overrides remove 123", "no override has the id")

	// The default address is now a port of this test on which nothing listens.
	o.Env = []string{"CADDY_ADMIN=" + o.Address("PORT_UNUSED")}
	o.fails("status", "cannot reach Caddy's admin API at "+o.Address("PORT_UNUSED"))
	o.run("status --address "+o.Address("ADMIN"), "Enforcing")
	o.WriteFile("other.Caddyfile", "{\n\tadmin "+o.Address("ADMIN")+"\n}\n")
	o.run("status --config other.Caddyfile", "Enforcing")
}

func TestAdminRoutesRefuseBadRequestsAndChangeNothing(t *testing.T) {
	t.Parallel()
	o := operate(t, ct.Site(`rate_limit site 2/h`, `rate_limit site`))
	o.ExpectError("request error")
	get := ct.Method("GET")
	for _, c := range []struct {
		path   string
		option ct.Option
		status int
		text   string
	}{
		{"statsu", get, 404, `did you mean "status"?`},
		{"ban", get, 405, "takes POST"},
		{"status?polcy=site", get, 400, `did you mean "policy"?`},
		{"status?history=yes", get, 400, "true, total, false"},
		{"top?policy=nope", get, 404, "no policy is named"},
		{"top?limit=many", get, 400, "not a number"},
		{"top?limit=-1", get, 400, "1 to 1000"},
		{"ban", jsonBody(""), 400, "must be a JSON object"},
		{"ban", jsonBody(`{"target": "192.0.2.1", "for": "1h"`), 400, "unexpected EOF"},
		{"ban", jsonBody(`{"target": "192.0.2.1", "for": "1h"} {}`), 400, "send one object"},
		{"ban", jsonBody(`{"target": "192.0.2.1", "for": "1h", "policy": "site"}`), 400, "a ban holds at every gate"},
		{"ban", jsonBody(`{"target": "192.0.2.1", "for": "1h", "host": "a.test"}`), 400, `unknown field "host"`},
		{"ban", jsonBody(`{"target": "192.0.2.1", "for": 60}`), 400, "outside the limits"},
		{"ban", jsonBody(`{"target": "` + strings.Repeat("1", 1<<20) + `"}`), 413, "1 MiB"},
		{"reset?policy=site", jsonBody(`{"target": "192.0.2.1"}`), 400, "no parameter"},
		{"set", jsonBody(`{"policy": "site", "rate": 5}`), 400, `the field "rate" cannot be a JSON number`},
		{"set", jsonBody(`{"policy": "site", "mode": "off", "rate": "5"}`), 400, "has no window"},
	} {
		response := o.Admin("/guard/"+c.path, c.option)
		var body struct{ Error string }
		if err := json.Unmarshal([]byte(response.Body), &body); err != nil || response.Status != c.status || !strings.Contains(body.Error, c.text) {
			t.Errorf("%s: %d %.200s; want %d with %q", c.path, response.Status, response.Body, c.status, c.text)
		}
	}
	if len(o.overrides()) > 0 || o.stored() != "" {
		t.Errorf("a refused request left an override: %s", o.stored())
	}

	o.Reload(":$PORT {\n\trespond ok\n}\n")
	o.fails("status", "has no guard policy")
}

func TestClientIPHiddenWarnsOnceAndClearsWhenTheProxyIsTrusted(t *testing.T) {
	t.Parallel()
	config := ct.Site(`rate_limit site 10/h`, `rate_limit site`)
	o := operate(t, strings.Replace(config, "127.0.0.1/32", "127.0.0.99/32", 1))
	visit := func() (refused int) {
		for i := range 60 {
			if o.Get("/", ct.From("203.0.113."+string(rune('1'+i%9)))).Status == 429 {
				refused++
			}
		}
		return refused
	}
	if refused := visit(); refused != 50 {
		t.Errorf("%d of 60 were refused, want 50: visitors share one bucket, and it is enforced", refused)
	}
	o.wantCondition("site", "ClientIPHidden", "127.0.0.1 with a forwarding header", "trusted_proxies")
	o.WantLogs(1, "client addresses seem hidden")

	o.Reload(config)
	o.wantFirstAnswer(200, ct.From("192.0.2.1"))
	if refused := visit(); refused != 0 {
		t.Errorf("%d were refused behind a trusted proxy", refused)
	}
	o.wantCondition("site", "Enforcing")
	if counts := o.policy("site").Counts.Hour; counts.Allowed != 71 || counts.Blocked != 50 {
		t.Errorf("counts across the reload are %+v", counts)
	}
	o.WantLogs(1, "client addresses seem hidden")
}
