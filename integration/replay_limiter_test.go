package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/caddyguard/caddy-guard/engine/api"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func TestLiveReplayOfALimiterGoesByItsOwnKey(t *testing.T) {
	t.Parallel()
	const definitions = `
		rate_limit api 100/h {
			key header:Authorization
		}
		rate_limit login 100/h {
			count_status 401
		}`
	const site = "rate_limit /api api\nrate_limit /login* login\nrespond /login/wrong 401"
	o := operate(t, ct.Site(definitions, site))
	traffic := func(suffix, client string) (refused uint64) {
		send := func(path string, options ...ct.Option) {
			if o.Get(path, append(options, ct.From(client))...).Status == 429 {
				refused++
			}
		}
		for i := range 15 {
			send("/api", ct.Header("Authorization", map[bool]string{true: "s3cret-quiet", false: "s3cret-busy"}[i%5 == 0]+suffix))
			send("/login/" + map[bool]string{true: "wrong", false: "right"}[i%3 == 0])
		}
		return refused
	}
	traffic("", "192.0.2.1")
	o.Reload(ct.Site(definitions, site+"\nheader X-Reloaded yes"))

	output := o.run("replay --policy api --rate 5/h --fail-over 47", "Draft rate 5/h", "Requests 15 in", "Would block 7 (46.7%)", "Clients 2", "12 in a minute (key:",
		"Suggested --rate 30/h", "from 192.0.2.1", "Covers the last", "less than the window of 1h")
	if strings.Contains(output, "s3cret") || strings.Contains(output, "--burst") {
		t.Errorf("the report shows a key, or a burst that the limiter cannot take:\n%s", output)
	}
	if _, stderr, err := o.Run(strings.Fields("guard replay --policy api --rate 5/h --fail-over 46")...); err == nil || !strings.Contains(stderr, "7 of 15 requests") {
		t.Errorf("--fail-over passes the draft (%v): %s", err, stderr)
	}
	login := askGuard[api.LiveReplay](o, "replay", jsonBody(`{"policy": "login", "rate": "3/h"}`))

	o.override("set", `{"policy": "api", "rate": "5/h"}`)
	o.override("set", `{"policy": "login", "rate": "3/h"}`)
	if refused := traffic("-again", "192.0.2.2"); refused != 7+login.WouldBlock || login.WouldBlock == 0 || login.Peak.PerMinute != 5 {
		t.Errorf("enforcing refused %d; the replays 7 and %+v", refused, login)
	}

	o.Reload(ct.Site("recent_requests off"+definitions, site))
	o.fails("replay --policy api", "recent_requests is off")
	for size, want := range map[string]string{"lots": "is not a size", "1000": "use 64KiB to"} {
		o.WantLoadError(ct.Site(fmt.Sprint("recent_requests ", size, definitions), site), "recent_requests", want)
	}
}
