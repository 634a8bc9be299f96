package engine

import (
	"slices"
	"strings"
	"testing"

	"github.com/caddyguard/caddy-guard/engine/api"
)

const keyedConfig = `{"rate_limiters": {
	"site": {"rate": "1/h", "keys": ["client_ip"]},
	"subnet": {"rate": "1/h", "keys": ["client_ip"], "ipv4_prefix": 24},
	"everyone": {"keys": [], "rate": "1/h"},
	"api": {"rate": "1/h", "keys": ["header:Authorization|cookie:session|client_ip"]},
	"login": {"rate": "1/h", "keys": ["client_ip", "form:user"], "ban": "1d"},
	"proxied": {"rate": "1/h", "keys": ["header:X-Real-Ip"]}
}}`

func TestResetClearsTheClientsOwnBucketsAndNoOthers(t *testing.T) {
	const address = "203.0.113.7"
	client := visitor{"session": "s3cret", "user": "Alice", "X-Real-Ip": address}
	for _, c := range []struct {
		request       api.ResetRequest
		cleared, note string
	}{
		{api.ResetRequest{Target: address}, "login proxied site subnet", "api counts by"},
		{api.ResetRequest{Target: address, Policy: "site"}, "site", ""},
		{api.ResetRequest{Target: address, Policy: "everyone"}, "everyone", ""},
		{api.ResetRequest{Target: address, Key: " alice", Policy: "login"}, "login", ""},
		{api.ResetRequest{Target: "s3cret"}, "api", ""},
		{api.ResetRequest{Target: "203.0.113.0/24", Policy: "subnet"}, "subnet", ""},
		{api.ResetRequest{Target: "192.0.2.1"}, "", ""},
	} {
		d := newFixture(t, keyedConfig, Host{})
		for policy := range d.gates {
			d.want("allowed blocked", policy, address, client)
		}
		result := d.reset(c.request)
		if notes := strings.Join(result.Notes, ""); strings.Join(result.Cleared, " ") != c.cleared || !strings.Contains(notes, c.note) || c.note == "" && notes != "" {
			t.Errorf("%+v: %+v, want %q cleared and the note %q", c.request, result, c.cleared, c.note)
		}
		for policy := range d.gates {
			d.want(map[bool]string{true: "allowed", false: "blocked"}[slices.Contains(result.Cleared, policy)], policy, address, client)
		}
	}
}

func TestResetTakesEveryFormThatTopShows(t *testing.T) {
	d := newFixture(t, keyedConfig, Host{})
	for _, address := range []string{"203.0.113.7", "2001:db8::7"} {
		for _, policy := range []string{"site", "subnet", "api", "login"} {
			client := visitor{"Authorization": address, "user": "alice"}
			d.want("allowed blocked", policy, address, client)
			top, _ := d.Top(policy, 0)
			row := top.Clients[slices.IndexFunc(top.Clients, func(c api.TopClient) bool { return c.Address == address })]
			d.reset(api.ResetRequest{Target: row.Client, Policy: policy})
			d.want("allowed", policy, address, client)
		}
	}
}

func TestResetLiftsAnExactBanAndPointsToAWiderOne(t *testing.T) {
	d := newFixture(t, fixtureConfig, Host{})
	exact := d.made(d.Ban(api.TargetRequest{Target: "198.51.100.9", For: anHour}))
	wide := d.made(d.Ban(api.TargetRequest{Target: "198.51.100.0/24", For: anHour}))
	if result := d.reset(api.ResetRequest{Target: "198.51.100.9"}); !slices.Equal(result.Lifted, []string{exact.ID}) || !strings.Contains(result.Notes[0], wide.ID) {
		t.Errorf("got %+v", result)
	}
	d.want("blocked", "site", "198.51.100.9", nil)
	d.reset(api.ResetRequest{Target: "198.51.100.0/24"})
	d.want("allowed", "site", "198.51.100.9", nil)

	for want, request := range map[string]api.ResetRequest{
		"spans many buckets": {Target: "198.51.100.0/24"},
		"keeps no counts":    {Target: "198.51.100.9", Policy: "office"},
		"it is missing":      {},
	} {
		if _, err := d.Reset(request); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: %v, want %q", request, err, want)
		}
	}
}
