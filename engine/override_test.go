package engine

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/internal/storagetest"
)

const (
	fixtureConfig = `{
		"ip_acls": {"office": {"allow": ["203.0.113.0/24"], "exempt": ["198.51.100.9"]}},
		"rate_limiters": {
			"site": {"rate": "2/h", "keys": ["client_ip"]},
			"heavy": {"rate": "9/h", "cost": 5, "keys": ["client_ip"]}
		},
		"abuse_defenses": {"shop": {"deny_cidr": ["192.0.2.66"]}}
	}`
	anHour = Duration(time.Hour)
)

func TestBanBeatsEveryModeAndExemptLiftsOnlyLimits(t *testing.T) {
	d := newFixture(t, fixtureConfig, Host{})
	d.made(d.Set(api.SetRequest{Policy: "shop", Settings: api.Settings{Mode: ModeEnforce, Rate: "1/h"}}))
	d.made(d.Exempt(api.TargetRequest{Target: "all", For: anHour}))
	d.want("exempt exempt exempt", "site", "192.0.2.1", nil)
	d.want("exempt exempt", "shop", "192.0.2.1", nil)
	d.want("blocked", "shop", "192.0.2.66", nil)
	d.want("blocked", "office", "192.0.2.1", nil)

	d.made(d.SetMode(api.ModeRequest{Policy: "site", Mode: ModeOff}))
	ban := d.made(d.Ban(api.TargetRequest{Target: "::ffff:198.51.100.9", For: anHour}))
	for policy := range d.gates {
		d.want("blocked", policy, "198.51.100.9", nil)
	}
	if again := d.made(d.Ban(api.TargetRequest{Target: "198.51.100.9/32", For: Duration(time.Minute)})); !slices.Equal(again.Replaced, []string{ban.ID}) {
		t.Errorf("a second ban of the address replaced %v", again.Replaced)
	}
}

func TestSettingsAreLayersThatExpireAndCanBeUndone(t *testing.T) {
	d := newFixture(t, fixtureConfig, Host{})
	wantSettings := func(want string) {
		t.Helper()
		p := d.policies["shop"]
		if got := p.rules.settings(p.tuning.Load()).Summary(); !strings.HasPrefix(got, want) {
			t.Errorf("the settings are %q, want %q", got, want)
		}
	}
	first := d.made(d.Set(api.SetRequest{Policy: "shop", Settings: api.Settings{Rate: "5/s"}}))
	draft := d.made(d.Set(api.SetRequest{Policy: "shop", Settings: api.Settings{Mode: ModeEnforce, Rate: "10/s", DenyCIDR: List{}}}))
	brief := d.made(d.Set(api.SetRequest{Policy: "shop", Settings: api.Settings{Rate: "99/s", Burst: 7}, For: anHour}))
	off := d.made(d.SetMode(api.ModeRequest{Policy: "shop", Mode: ModeOff}))
	if !slices.Equal(draft.Replaced, []string{first.ID}) || brief.Replaced != nil || off.Replaced != nil {
		t.Errorf("they replaced %v, %v and %v", draft.Replaced, brief.Replaced, off.Replaced)
	}
	wantSettings("mode off, rate 99/s, burst 7, no deny_cidr")
	d.made(d.RemoveOverride(off.ID, ""))
	wantSettings("mode enforce, rate 99/s, burst 7")
	d.control.Advance(brief.Expires)
	wantSettings("mode enforce, rate 10/s, burst 10, no deny_cidr")
	d.made(d.RemoveOverride(draft.ID, ""))
	wantSettings("mode log_only, rate 0/s, deny_cidr 192.0.2.66")
}

func TestOverridesThatCannotWorkAreRefused(t *testing.T) {
	d := newFixture(t, fixtureConfig, Host{})
	failure := func(_ api.OverrideStatus, err error) error { return err }
	set := func(policy string, s api.Settings) error {
		return failure(d.Set(api.SetRequest{Policy: policy, Settings: s}))
	}
	for want, err := range map[string]error{
		"nothing to set":            set("site", api.Settings{}),
		"policy: it is missing":     set("", api.Settings{Rate: "1/s"}),
		"access list has no rate":   set("office", api.Settings{Rate: "1/s"}),
		"admits no one":             set("site", api.Settings{Rate: "0/s"}),
		"not of paced_window":       set("site", api.Settings{Burst: 5}),
		"options of abuse_defense":  set("site", api.Settings{DenyCIDR: List{}}),
		"more than the whole quota": set("heavy", api.Settings{Rate: "4/h"}),
		"it needs a rate":           set("shop", api.Settings{Burst: 5}),
		"would match every client":  set("shop", api.Settings{Mode: ModeEnforce, DenyUserAgent: List{" "}}),
		"deny_cidr:":                set("shop", api.Settings{DenyCIDR: List{"10.0.0.0/33"}}),
		`did you mean "log_only"`:   failure(d.SetMode(api.ModeRequest{Policy: "site", Mode: "log-only"})),
		"198.51.100.256":            failure(d.Exempt(api.TargetRequest{Target: "198.51.100.256", For: anHour})),
		"no limiter here counts":    failure(d.Exempt(api.TargetRequest{Target: "alice", For: anHour})),
		"30 hex digits":             failure(d.Exempt(api.TargetRequest{Target: "key:9b1f", For: anHour})),
		"500 bytes":                 failure(d.Ban(api.TargetRequest{Target: "192.0.2.1", For: anHour, Reason: strings.Repeat("x", 501)})),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if left := d.Overrides().Overrides; len(left) > 0 {
		t.Errorf("refused requests left %+v", left)
	}
}

func withOverrides(document string) *storagetest.Storage {
	return storagetest.New(storagetest.Plain).Put("guard/overrides.json", document)
}

func TestLoadingTouchesNoStorageAndTheFirstDecisionHasTheOverrides(t *testing.T) {
	storage := withOverrides(`{"version": 1, "overrides": [
		{"id": "a", "verb": "ban", "target": "192.0.2.1"},
		{"id": "b", "verb": "ban", "target": "192.0.2.2", "only_host": "example.com"},
		{"id": "c", "verb": "slow", "policy": "shop"}
	]}`)
	storage.SetFault(func(call, key string) error { t.Errorf("loading called %s of %s", call, key); return nil })
	d := newFixture(t, fixtureConfig, Host{Storage: storage})
	storage.SetFault(nil)
	d.want("blocked", "site", "192.0.2.1", nil)
	d.want("allowed", "site", "192.0.2.2", nil)
	d.want("would_block", "shop", "192.0.2.66", nil)
	if s := d.status("site"); s.Condition != api.ConditionInvalidPolicy || !strings.Contains(s.Message, `unknown field "only_host"`) {
		t.Errorf("site is %s: %s", s.Condition, s.Message)
	}
}

func TestAConfigWritesNothingUntilItIsCommittedAndThenExpiresOverridesOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		storage := storagetest.New(storagetest.Plain)
		storage.Fail(errors.New("no space left on device"))
		var committed atomic.Bool
		d := newFixture(t, fixtureConfig, Host{Storage: storage, Committed: committed.Load})
		d.want("allowed", "site", "192.0.2.1", nil)
		if ban := d.made(d.Ban(api.TargetRequest{Target: "192.0.2.1", For: Duration(7500 * time.Millisecond)})); ban.State != "pending" {
			t.Errorf("a ban that cannot be saved is %s", ban.State)
		}
		storage.Fail(nil)
		d.Start()
		time.Sleep(5 * time.Second)
		if got := d.status("site").Condition; got != api.ConditionPending {
			t.Errorf("before the commit the policy is %s", got)
		}

		committed.Store(true)
		time.Sleep(2499 * time.Millisecond)
		if got := d.status("site").Condition; got != api.ConditionEnforcing {
			t.Errorf("after the commit the policy is %s", got)
		}
		time.Sleep(time.Millisecond)
		synctest.Wait()
		if d.control.InForce() != nil {
			t.Error("the ban outlasted its end")
		}
	})
}

func TestOverridesAndRefusalsCostTheRequestPathNoAllocation(t *testing.T) {
	d := newFixture(t, fixtureConfig, Host{})
	d.made(d.Ban(api.TargetRequest{Target: "198.51.100.0/24", For: anHour}))
	d.made(d.Set(api.SetRequest{Policy: "site", Settings: api.Settings{Rate: "1000000/s"}}))
	for _, address := range []string{"203.0.113.7", "198.51.100.9"} {
		event, buffer := Event{Client: ParseAddress(address), Time: Now(), Attributes: visitor{}}, make([]Decision, UsualDecisions)
		if allocations := testing.AllocsPerRun(1000, func() { d.gates["site"].Decide(&event, buffer) }); allocations != 0 {
			t.Errorf("%s: %v allocations", address, allocations)
		}
	}
}

func BenchmarkDecideWithOverrides(b *testing.B) {
	for _, c := range []struct {
		name, address string
		bans          int
	}{{"allowed/none", "203.0.113.7", 0}, {"allowed/1000 bans", "203.0.113.7", 1000}, {"refused/none", "192.0.2.1", 0}} {
		b.Run(c.name, func(b *testing.B) {
			d := newFixture(b, fixtureConfig, Host{})
			for i := range c.bans {
				d.made(d.Ban(api.TargetRequest{Target: fmt.Sprintf("10.%d.%d.1", i/250, i%250), For: anHour}))
			}
			event, buffer := Event{Client: ParseAddress(c.address), Time: Now(), Attributes: visitor{}}, make([]Decision, UsualDecisions)
			gate := d.gates["office"]
			for b.Loop() {
				gate.Decide(&event, buffer)
			}
		})
	}
}
