package engine

import (
	"fmt"
	"slices"
	"testing"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

// Nodes with no store named default share their buckets and not their tables.
func TestABanThatOnlyTheStoreHasIsListedAndLifted(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	config := fmt.Sprintf(`{"stores": {"shared": {"type": "redis", "url": %q, "timeout": "30s"}}, "rate_limiters": {
		"api": {"rate": "1/h", "keys": ["client_ip"], "ban": "2h", "store": "shared"}}}`, server.URL())
	a, b := newFixture(t, config, Host{}), newFixture(t, config, Host{})
	want := func(node fixture, r api.BanRequest, clients ...string) {
		t.Helper()
		if got := slices.Sorted(slices.Values(node.listed(r))); !slices.Equal(got, clients) {
			t.Errorf("%+v lists %v, want %v", r, got, clients)
		}
	}
	for _, client := range []string{"192.0.2.1", "192.0.2.2", "2001:db8::1", "192.0.2.9"} {
		a.story("ok rate_limit", "api", 200, eventFrom(client, 0, nil))
		if client != "192.0.2.9" {
			b.story("banned", "api", 200, eventFrom(client, 0, nil))
		}
	}
	b.story("ok", "api", 200, eventFrom("192.0.2.3", 0, nil))
	want(a, api.BanRequest{}, "192.0.2.1", "192.0.2.2", "192.0.2.9", "2001:db8::/64")
	want(b, api.BanRequest{}, "192.0.2.1", "192.0.2.2", "2001:db8::/64")
	want(b, api.BanRequest{Client: "192.0.2.9"}, "192.0.2.9")
	want(b, api.BanRequest{Client: "192.0.2.3"})
	want(b, api.BanRequest{Everywhere: true})

	first, _ := b.Bans(api.BanRequest{Limit: 2})
	if rest := b.listed(api.BanRequest{After: first.Next}); len(rest) != 1 || first.Bans[0].LeftSeconds < 7000 {
		t.Errorf("the first page is %+v, and the second %v", first, rest)
	}

	a.reset(api.ResetRequest{Target: "192.0.2.1"})
	want(b, api.BanRequest{}, "192.0.2.2", "2001:db8::/64")
	b.reset(api.ResetRequest{Target: "192.0.0.0/16"})
	b.story("ok", "api", 200, eventFrom("192.0.2.2", 0, nil))
	want(b, api.BanRequest{}, "2001:db8::/64")

	server.Kill()
	if list, err := b.Bans(api.BanRequest{}); err != nil || len(list.Problems) != 1 {
		t.Errorf("without the store the list is %+v, %v", list, err)
	}
}
