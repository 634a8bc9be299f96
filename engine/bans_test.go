package engine

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

const banning = `{"ip_acls": {"anyone": {"allow": ["all"]}}, "rate_limiters": {
	"trap":  {"rate": "0/s", "keys": ["client_ip"], "ipv4_prefix": 24, "ban": "1h", "later_bans": ["1d"], "ban_everywhere": true, "forget": "2h", "exempt": ["203.0.113.200"]},
	"login": {"rate": "2/h", "keys": ["client_ip", "header:User"], "count_status": ["401"], "ban": "2h", "ban_everywhere": true %[1]s},
	"api":   {"rate": "1/h", "keys": ["header:Key"], "ban": "1m", "max_keys": 64},
	"names": {"rate": "2/h", "keys": ["client_ip"], "distinct": "header:User" %[1]s},
	"wrong": {"rate": "2/h", "keys": ["client_ip"], "distinct": "header:User", "count_status": ["401"] %[1]s},
	"late":  {"rate": "2/h", "keys": ["client_ip"], "distinct": "header:User", "count_status": ["404"], "ban": "1h" %[1]s}
} %[2]s}`

func newBanning(t *testing.T) fixture { return newFixture(t, fmt.Sprintf(banning, "", ""), Host{}) }

// send returns "ok" or the reason of the refusal, with the hold to settle.
func (d fixture) send(policy string, ev Event) (string, *Hold) {
	decisions, hold := d.gates[policy].Decide(&ev, nil)
	if refusal := decisions.Refusal(); refusal != nil {
		return refusal.Reason.String(), hold
	}
	return "ok", hold
}

func eventFrom(address string, later time.Duration, attributes visitor) Event {
	return Event{Client: ParseAddress(address), Time: Now() + int64(later), Attributes: attributes}
}

// story sends an event for each answer, and settles each with the status.
func (d fixture) story(answers, policy string, status int, ev Event) {
	d.t.Helper()
	var got []string
	for range strings.Fields(answers) {
		answer, hold := d.send(policy, ev)
		hold.Settle(status, ev.Time)
		got = append(got, answer)
	}
	if !slices.Equal(got, strings.Fields(answers)) {
		d.t.Errorf("%s for %s %v: %v, want %s", policy, ev.Client, ev.Attributes, got, answers)
	}
}

func (d fixture) listed(r api.BanRequest) (clients []string) {
	d.t.Helper()
	list, err := d.Bans(r)
	if err != nil {
		d.t.Fatal(err)
	}
	for _, ban := range list.Bans {
		clients = append(clients, ban.Client)
	}
	return clients
}

func TestABanGrowsAndCoversItsNetwork(t *testing.T) {
	d := newBanning(t)
	for _, step := range []struct {
		at                      time.Duration
		policy, client, answers string
	}{
		{0, "trap", "203.0.113.7", "rate_limit banned_everywhere"},
		{59 * time.Minute, "anyone", "203.0.113.8", "banned_everywhere"},
		{59 * time.Minute, "anyone", "203.0.113.200", "ok"},
		{59 * time.Minute, "anyone", "203.0.114.7", "ok"},
		{61 * time.Minute, "anyone", "203.0.113.7", "ok"},
		{2 * time.Hour, "trap", "203.0.113.7", "rate_limit"},
		{25 * time.Hour, "anyone", "203.0.113.7", "banned_everywhere"},
		{29 * time.Hour, "trap", "203.0.113.7", "rate_limit"},
		{31 * time.Hour, "anyone", "203.0.113.7", "ok"},
	} {
		d.story(step.answers, step.policy, 200, eventFrom(step.client, step.at, nil))
	}
}

func TestTheSparedAreRefusedAndNotBanned(t *testing.T) {
	proxy := netip.MustParseAddr("198.51.100.1")
	d := newFixture(t, fmt.Sprintf(banning, "", ""), Host{IsProxy: func(a netip.Addr) bool { return a == proxy }})
	forged := eventFrom("192.0.2.1", 0, visitor{"User": "ann"})
	forged.Unverified = true
	for _, ev := range []Event{
		forged,
		eventFrom("172.17.0.1", 0, visitor{"User": "ann"}), eventFrom("fd00::1", 0, visitor{"User": "ann"}), eventFrom(proxy.String(), 0, visitor{"User": "ann"}),
	} {
		d.story("rate_limit rate_limit", "trap", 200, ev)
		d.story("ok ok rate_limit rate_limit", "login", 401, ev)
		d.story("ok", "anyone", 200, ev)
	}
	// What others sent in a client's name has not spent its own quota.
	d.story("ok", "login", 401, eventFrom("192.0.2.1", 0, visitor{"User": "ann"}))
	if listed := d.listed(api.BanRequest{}); listed != nil {
		t.Errorf("%v are banned", listed)
	}
	d.reset(api.ResetRequest{Target: "172.17.0.1"})
	d.story("ok", "login", 401, eventFrom("172.17.0.1", 0, visitor{"User": "ann"}))

	d.story("rate_limit", "trap", 200, eventFrom("198.51.100.9", 0, nil))
	d.story("ok", "anyone", 200, eventFrom(proxy.String(), 0, nil))
}

func TestParallelLoginsAreBannedOnlyIfTheyFail(t *testing.T) {
	for status, want := range map[int]string{200: "ok", 401: "banned_everywhere"} {
		d, ev := newBanning(t), eventFrom("203.0.113.7", 0, visitor{"User": "ann"})
		_, first := d.send("login", ev)
		_, second := d.send("login", ev)
		d.story("rate_limit rate_limit", "login", 200, ev)
		d.story("ok", "anyone", 200, ev)
		first.Settle(401, ev.Time)
		second.Settle(status, ev.Time)
		d.story(want, "anyone", 200, ev)

		// The reset finds the bucket, though its key is a hash.
		d.reset(api.ResetRequest{Target: "203.0.113.7"})
		d.story("ok", "login", 401, ev)
	}
}

func TestAFloodOfKeysOrARaisedRateEndsNoBan(t *testing.T) {
	d, abuser := newBanning(t), eventFrom("203.0.113.7", 0, visitor{"Key": "abuser"})
	d.story("ok rate_limit banned", "api", 200, abuser)
	for n := range 5000 {
		d.send("api", eventFrom("192.0.2.1", 0, visitor{"Key": fmt.Sprint(n)}))
	}
	d.made(d.Set(api.SetRequest{Policy: "api", Settings: api.Settings{Rate: "100/s"}}))
	d.story("banned", "api", 200, abuser)
	d.story("ok", "anyone", 200, abuser)

	shown := d.listed(api.BanRequest{Client: "203.0.113.7"})
	if len(shown) != 1 || !strings.HasPrefix(shown[0], "key:") || !slices.Equal(d.listed(api.BanRequest{Client: shown[0]}), shown) {
		t.Fatalf("the list has %v", shown)
	}
	if v := d.verdict("api", api.ExplainRequest{Address: "192.0.2.9", Key: shown[0]}); v.Reason != "banned" || v.WaitSeconds < 3500 {
		t.Errorf("the verdict is %+v, want a wait until the rate has room", v)
	}
	d.reset(api.ResetRequest{Target: shown[0]})
	d.story("ok", "api", 200, abuser)
}

func TestLogOnlyBansNobody(t *testing.T) {
	var told []api.Ban
	d := newFixture(t, fmt.Sprintf(banning, "", ""), Host{OnBan: func(b api.Ban, _ uint64) { told = append(told, b) }})
	trial := d.made(d.SetMode(api.ModeRequest{Policy: "trap", Mode: ModeLogOnly}))
	d.want("would_block would_block", "trap", "203.0.113.7", nil)
	d.want("allowed", "anyone", "203.0.113.7", nil)
	networks, _ := d.BannedNetworks(api.BanRequest{})
	if list, _ := d.Bans(api.BanRequest{}); len(list.Bans) != 1 || !list.Bans[0].LogOnly || slices.Collect(networks) != nil || told != nil {
		t.Errorf("the list has %+v, and %v were told of", list.Bans, told)
	}
	d.made(d.RemoveOverride(trial.ID, ""))
	d.want("allowed", "anyone", "203.0.113.7", nil)
	if d.want("blocked", "trap", "203.0.113.7", nil); len(told) != 1 || told[0].Offence != 1 {
		t.Errorf("the first real ban is %+v", told)
	}
}

func TestResetLiftsEveryBanInANetwork(t *testing.T) {
	d := newBanning(t)
	for _, client := range []string{"203.0.1.1", "203.0.2.1", "198.51.100.1", "2001:db8::1"} {
		d.want("blocked", "trap", client, nil)
	}
	d.reset(api.ResetRequest{Target: "203.0.0.0/16"})
	if left := d.listed(api.BanRequest{Policy: "trap", Everywhere: true}); len(left) != 2 {
		t.Errorf("%v are left", left)
	}
	if d.reset(api.ResetRequest{Target: "all"}); d.listed(api.BanRequest{}) != nil {
		t.Error("some are left after a reset of all")
	}
}

func TestDistinctCountsEachValueOnce(t *testing.T) {
	store := fmt.Sprintf(`, "stores": {"shared": {"type": "redis", "url": %q, "timeout": "30s"}}`, redistest.Start(t, redistest.Options{}).URL())
	for _, config := range []string{fmt.Sprintf(banning, "", ""), fmt.Sprintf(banning, `, "store": "shared"`, store)} {
		d := newFixture(t, config, Host{})
		user := func(name string) Event { return eventFrom("203.0.113.7", 0, visitor{"User": name}) }
		for policy, status := range map[string]int{"names": 200, "wrong": 401, "late": 404} {
			if policy != "names" {
				d.story("ok ok ok", policy, 200, user("cat")) // not counted, and so not known
			}
			var holds []*Hold
			for range 10 {
				answer, hold := d.send(policy, user("ann"))
				if holds = append(holds, hold); answer != "ok" {
					t.Fatalf("%s refuses parallel requests with one value", policy)
				}
			}
			for _, hold := range holds {
				hold.Settle(status, Now())
			}
			d.story("ok ok", policy, status, user(""))
			d.story("ok", policy, status, user("ann"))
			d.story("ok", policy, status, eventFrom("203.0.113.8", 0, visitor{"User": "cat"}))
			if policy == "late" {
				d.story("rate_limit banned", policy, status, user("cat"))
			} else {
				d.story("rate_limit rate_limit", policy, status, user("cat"))
			}
		}
		if len(d.stores) == 0 {
			later := func(name string) Event { return eventFrom("203.0.113.7", 3*time.Hour, visitor{"User": name}) }
			d.story("ok", "names", 200, later("ann"))
			d.story("ok", "names", 200, later("bob"))
			d.story("rate_limit", "names", 200, later("cat"))
		}
	}
}

func TestARefundOnAnotherNodeExcusesAnOffence(t *testing.T) {
	store := fmt.Sprintf(`, "stores": {"shared": {"type": "redis", "url": %q, "timeout": "30s"}}`, redistest.Start(t, redistest.Options{}).URL())
	config := fmt.Sprintf(banning, `, "store": "shared"`, store)
	a, b := newFixture(t, config, Host{}), newFixture(t, config, Host{})
	for status, want := range map[int]string{200: "ok", 401: "banned_everywhere"} {
		ev := eventFrom(fmt.Sprint("203.0.113.", status/2), 0, visitor{"User": "ann"})
		a.story("ok", "login", 401, ev)
		_, hold := a.send("login", ev)
		b.story("rate_limit", "login", 200, ev)
		hold.Settle(status, Now())
		b.policies["login"].upkeep(Now() + int64(time.Second))
		b.story(want, "anyone", 200, ev)
	}
}

func TestBansCostNothingUnlessConfiguredAndAllocateNothing(t *testing.T) {
	if plain := newFixture(t, `{"rate_limiters": {"api": {"keys": [], "rate": "1/s"}}}`, Host{}); plain.bans.rules().Keeper != nil {
		t.Error("a config with no ban has a table")
	}
	d := newBanning(t)
	d.want("blocked", "trap", "203.0.113.7", nil)
	buffer := make([]Decision, UsualDecisions)
	for _, client := range []string{"203.0.113.7", "192.0.2.1"} {
		ev := eventFrom(client, 0, nil)
		if allocations := testing.AllocsPerRun(100, func() { d.Banned(&ev); d.gates["anyone"].Decide(&ev, buffer) }); allocations != 0 {
			t.Errorf("checking %s makes %v allocations", client, allocations)
		}
	}
}

func TestTheEmergencyVerbsWorkBesideAThousandOverrides(t *testing.T) {
	var stored []api.Override
	for n := range 1000 {
		stored = append(stored, api.Override{ID: fmt.Sprint(n), Verb: "ban", Target: fmt.Sprintf("11.0.%d.%d", n/256, n%256), Expires: time.Now().Add(time.Hour)})
	}
	list, _ := json.Marshal(stored)
	d := newFixture(t, fmt.Sprintf(banning, "", ""), Host{Storage: withOverrides(fmt.Sprintf(`{"version": 1, "overrides": %s}`, list))})
	d.want("blocked", "anyone", "11.0.3.231", nil)
	d.want("blocked", "trap", "203.0.113.7", nil)
	d.made(d.Exempt(api.TargetRequest{Target: "203.0.113.7", For: Duration(time.Hour)}))
	d.made(d.SetMode(api.ModeRequest{Policy: "api", Mode: ModeOff}))
	d.made(d.Ban(api.TargetRequest{Target: "198.51.100.0/24", For: Duration(time.Hour)}))
	d.made(d.Ban(api.TargetRequest{Target: "192.0.2.1", For: Duration(time.Hour)}))
	d.want("allowed", "anyone", "203.0.113.7", nil)
	d.want("off", "api", "192.0.2.2", nil)
	d.want("blocked", "anyone", "198.51.100.7", nil)
	if count := len(d.Overrides().Overrides); count != 1004 {
		t.Errorf("there are %d overrides, want 1004", count)
	}
}

// Nodes that were cut off from each other can hold more together than one accepts.
func TestTheEmergencyVerbsWorkPastTheirRoom(t *testing.T) {
	var stored []api.Override
	for n := range 2100 {
		address, expires := fmt.Sprintf("%d.%d.0", n/256, n%256), time.Now().Add(time.Hour)
		stored = append(stored,
			api.Override{ID: fmt.Sprint("b", n), Verb: "ban", Target: "11." + address + "/24", Expires: expires},
			api.Override{ID: fmt.Sprint("e", n), Verb: "exempt", Target: "12." + address, Expires: expires},
			api.Override{ID: fmt.Sprint("m", n), Verb: "mode", Policy: fmt.Sprint("elsewhere", n), Settings: api.Settings{Mode: ModeOff}})
	}
	list, _ := json.Marshal(stored)
	d := newFixture(t, fmt.Sprintf(banning, "", ""), Host{Storage: withOverrides(fmt.Sprintf(`{"version": 1, "overrides": %s}`, list))})
	d.want("blocked", "trap", "203.0.113.7", nil)
	for _, made := range []api.OverrideStatus{
		d.made(d.Exempt(api.TargetRequest{Target: "203.0.113.7", For: Duration(time.Hour)})),
		d.made(d.SetMode(api.ModeRequest{Policy: "api", Mode: ModeOff})),
		d.made(d.Ban(api.TargetRequest{Target: "198.51.100.0/24", For: Duration(time.Hour)})),
	} {
		if len(made.Replaced) != 1 {
			t.Errorf("%s took the place of %d overrides, want 1", made.Verb, len(made.Replaced))
		}
	}
	d.want("allowed", "anyone", "203.0.113.7", nil)
	d.want("off", "api", "192.0.2.2", nil)
	d.want("blocked", "anyone", "198.51.100.7", nil)
}

func TestALargeTableIsPagedLikeASmallOne(t *testing.T) {
	t.Parallel()
	const banned, exempt = 100_100, 50
	d := newFixture(t, `{"rate_limiters": {"trap": {"rate": "0/s", "keys": ["client_ip"], "ban": "1h"}}}`, Host{})
	nth := func(n int) netip.Addr { return netip.AddrFrom4([4]byte{100, byte(n >> 16), byte(n >> 8), byte(n)}) }
	began := Now() - banned*int64(time.Millisecond)
	for n := range banned {
		d.send("trap", Event{Client: nth(n), Time: began + int64(n)*int64(time.Millisecond)})
	}
	d.made(d.Exempt(api.TargetRequest{Target: nth(banned-exempt).String() + "-" + nth(banned-1).String(), For: Duration(time.Hour)}))
	d.made(d.Ban(api.TargetRequest{Target: "192.0.2.1", For: Duration(time.Hour)}))
	var request api.BanRequest
	for range 3 {
		quick, err := d.Bans(request)
		// A list of some clients judges every ban.
		judged, otherErr := d.Bans(api.BanRequest{Client: "0.0.0.0/0", After: request.After})
		if err != nil || otherErr != nil || quick.Next != judged.Next || len(quick.Bans) != 100 ||
			!slices.EqualFunc(quick.Bans, judged.Bans, func(a, b api.Ban) bool { return a.Client == b.Client }) {
			t.Fatalf("after %q the pages differ (%v, %v)", request.After, err, otherErr)
		}
		if quick.Total != banned+1 || judged.Total != banned+1-exempt {
			t.Errorf("the totals are %d and %d", quick.Total, judged.Total)
		}
		request.After = quick.Next
	}
}

func TestABanIsListedWhileItHoldsForAnyone(t *testing.T) {
	d := newBanning(t)
	d.story("rate_limit", "trap", 200, eventFrom("203.0.113.7", 0, nil))
	d.story("ok rate_limit", "api", 200, eventFrom("203.0.113.200", 0, visitor{"Key": "shared"}))
	d.made(d.Exempt(api.TargetRequest{Target: "203.0.113.7-203.0.113.200", For: Duration(time.Hour)}))
	d.story("banned_everywhere", "anyone", 200, eventFrom("203.0.113.1", 0, nil))
	d.story("banned", "api", 200, eventFrom("192.0.2.1", 0, visitor{"Key": "shared"}))
	// A firewall would shut out the client that was let in.
	networks, _ := d.BannedNetworks(api.BanRequest{})
	if listed := d.listed(api.BanRequest{}); len(listed) != 2 || slices.Collect(networks) != nil {
		t.Errorf("%v are listed, and %v are for a firewall", listed, slices.Collect(networks))
	}
	d.made(d.Exempt(api.TargetRequest{Target: "203.0.113.0/24", For: Duration(time.Hour)}))
	if listed := d.listed(api.BanRequest{Policy: "trap"}); listed != nil {
		t.Errorf("%v is listed, though all of it is exempt", listed)
	}
}
