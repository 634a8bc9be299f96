package integration

import (
	"strings"
	"testing"

	"github.com/caddyguard/caddy-guard/engine/api"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func TestExplainAllowsForDropBanned(t *testing.T) {
	t.Parallel()
	const config = `{
	servers 127.0.0.1:$PORT {
		listener_wrappers {
			guard {
				drop_banned
			}
		}
	}
	servers 127.0.0.1:$PORT_PROXIED {
		trusted_proxies static 127.0.0.0/24
		trusted_proxies_strict
		listener_wrappers {
			guard {
				drop_banned
			}
		}
	}
}
:$PORT, :$PORT_PROXIED, :$PORT_OPEN {
	respond ok
}
`
	const direct, proxied, open = "http://127.0.0.1:$PORT", "http://127.0.0.1:$PORT_PROXIED", "http://127.0.0.1:$PORT_OPEN"
	const banned, other, client = "127.0.0.9", "127.0.0.8", "203.0.113.7"
	o := operate(t, config)
	o.override("ban", `{"target": "`+banned+`", "for": "1h"}`)
	want := func(r api.ExplainRequest, result string, dropped bool) {
		t.Helper()
		e := o.explain(r)
		if said := e.Summary + strings.Join(e.Notes, " "); e.Result != result || strings.Contains(said, "drop_banned") != dropped {
			t.Errorf("%+v: %s, %q; want %s, and a word of drop_banned: %t", r, e.Result, said, result, dropped)
		}
	}
	for _, c := range []struct {
		url, address, peer string
		dropped            bool
	}{
		{direct, banned, banned, true},
		{direct, other, other, false},
		{open, banned, banned, false},
		{proxied, client, banned, true},
		{proxied, banned, other, false},
	} {
		if _, err := o.Try(c.url, ct.From(c.address), ct.Via(c.peer)); (err != nil) != c.dropped {
			t.Errorf("%+v: a real request ended with %v", c, err)
		}
		result := map[bool]string{true: "refused", false: "passes"}[c.dropped || c.address == banned]
		want(api.ExplainRequest{URL: c.url, Address: c.address, Peer: c.peer}, result, c.dropped)
	}
	want(api.ExplainRequest{URL: direct, Address: banned}, "refused", true)
	want(api.ExplainRequest{URL: proxied, Address: banned}, "refused", true)
	want(api.ExplainRequest{Address: banned}, "refused", true)
	want(api.ExplainRequest{Address: other}, "passes", false)

	// An earned ban is heeded too, and explaining it counts no refusal.
	o.Reload(strings.Replace(config, "respond ok", "rate_limit /.env 0/s {\nban 1h everywhere\n}\nrespond ok", 1))
	o.Want(429, proxied+"/.env", ct.From(client))
	want(api.ExplainRequest{URL: direct, Address: client}, "refused", true)
	want(api.ExplainRequest{URL: proxied, Address: "192.0.2.1", Peer: client}, "refused", true)
	want(api.ExplainRequest{URL: open, Address: client}, "refused", false)
	o.WantDecisions(1, "kind=rate_limit", "result=blocked")
}
