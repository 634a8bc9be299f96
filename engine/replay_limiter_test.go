package engine

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/limiter"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
	"github.com/caddyguard/caddy-guard/internal/cost"
)

// serve puts a request to the limiter "api", and answers it at once.
func (d fixture) serve(ev Event, status int) (refused bool) {
	decisions, hold := d.gates["api"].Decide(&ev, nil)
	hold.Settle(status, ev.Time)
	for _, source := range hold.CostSources() {
		hold.SettleCost(source, cost.Report{Cost: int64(status / 200), Found: true, Whole: true}, status, ev.Time)
	}
	hold.Release()
	return decisions.Refusal() != nil
}

func TestReplayOfALimiterMatchesEnforcingTheDraft(t *testing.T) {
	for _, options := range []string{
		`"keys": ["header:Token"]`,
		`"keys": ["header:Token"], "missing_key": "shared", "algorithm": "sliding_log"`,
		`"keys": ["client_ip"], "ipv4_prefix": 31, "algorithm": "sliding_window"`,
		`"keys": ["header:Token|client_ip"], "algorithm": "token_bucket", "cost": 2`,
		`"keys": [], "exempt": ["10.0.0.1"]`,
		`"keys": ["client_ip"], "tier": {"attribute": "header:Plan", "rates": {"pro": "9/s", "same": "500/s", "all": "unlimited"}}`,
		`"keys": ["client_ip"], "count_status": ["401"]`,
		`"keys": ["client_ip"], "count_status": ["404"], "distinct": "header:Page", "ban": "2s"`,
		`"keys": ["client_ip"], "ban": "3s"`,
		`"keys": ["client_ip"], "algorithm": "fixed_window"`,
		`"keys": ["client_ip"], "cost_from": ["response_header:X-Cost"], "estimate": 1`,
		`"keys": ["client_ip"], "algorithm": "token_bucket", "wait": "500ms"`,
	} {
		config := func(rate, mode string) string {
			return fmt.Sprintf(`{"rate_limiters": {"api": {"keys": [], "rate": %q, "mode": %q, %s}}}`, rate, mode, options)
		}
		const draft = "3/s"
		enforcing, watching := newFixture(t, config(draft, "enforce"), Host{}), newFixture(t, config("500/s", "log_only"), Host{})
		for _, d := range []fixture{enforcing, watching} {
			if err := d.policies["api"].limiter.AttachAt(limiter.Price{}, true); err != nil {
				t.Fatal(err)
			}
		}
		random := rand.New(rand.NewPCG(1, 2))
		pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
		now, refused := Now(), uint64(0)
		const requests = 3000
		for range requests {
			now += int64(random.ExpFloat64() * float64(20*time.Millisecond))
			ev := Event{Client: nthClient(random.IntN(4)), Time: now, Attributes: visitor{
				"Token": pick("a", "a", "b", ""), "Plan": pick("", "", "", "pro", "same", "all"), "Page": fmt.Sprint(random.IntN(9)),
			}}
			status := []int{200, 401, 404}[random.IntN(3)]
			if watching.serve(ev, status); enforcing.serve(ev, status) {
				refused++
			}
		}
		run := func(settings api.Settings) api.LiveReplay {
			answer, err := watching.replayAt(now, api.ReplayRequest{Policy: "api", Settings: settings})
			if err != nil {
				t.Fatal(err)
			}
			return answer
		}
		answer := run(api.Settings{Rate: draft})
		if answer.Requests != requests || answer.WouldBlock != refused || refused == 0 {
			t.Errorf("%s: enforcing refused %d, the replay %d of %d", options, refused, answer.WouldBlock, answer.Requests)
		}
		// A tier's own rate goes on refusing, and its requests fill the buckets.
		if gentle := run(api.Settings{Rate: answer.Suggested.Rate.String(), Burst: answer.Suggested.Burst}); gentle.WouldBlock != 0 && !strings.Contains(options, "tier") {
			t.Errorf("%s: %+v refuses %d", options, answer.Suggested, gentle.WouldBlock)
		}
	}
}

func TestReplayKeepsSlotsForAsLongAsTheRequestsTook(t *testing.T) {
	d := newFixture(t, `{"rate_limiters": {"api": {"keys": [], "rate": "9/h", "concurrent": 1, "mode": "log_only"}}}`, Host{})
	decide := func() *Hold {
		_, hold := d.gates["api"].Decide(&Event{Client: nthClient(1), Time: Now()}, nil)
		return hold
	}
	slow := decide()
	decide().Release()
	slow.Release()
	decide().Release()
	if answer, err := d.Replay(api.ReplayRequest{Policy: "api"}); err != nil || answer.Requests != 3 || answer.WouldBlock != 1 || answer.ByReason["concurrency"] != 1 {
		t.Errorf("%+v, %v", answer, err)
	}
}

// sendSlowRequests sends requests that each take a second, and counts those that are refused.
func (d fixture) sendSlowRequests(apart time.Duration) uint64 {
	var requests sync.WaitGroup
	var refused atomic.Uint64
	for i := range 40 {
		requests.Go(func() {
			ev := Event{Client: nthClient(i % 3), Time: Now(), Waiting: func() <-chan struct{} { return nil }}
			decisions, hold := d.gates["api"].Decide(&ev, nil)
			if decisions.Refusal() != nil {
				refused.Add(1)
				return
			}
			time.Sleep(time.Second)
			hold.Release()
		})
		time.Sleep(apart)
	}
	requests.Wait()
	time.Sleep(time.Minute)
	return refused.Load()
}

func TestLogOnlyAndReplayRefuseWhatWaitingForASlotDoes(t *testing.T) {
	for _, c := range []struct {
		options string
		apart   time.Duration
		refused uint64
	}{
		{`"wait": "1m"`, time.Millisecond, 0},
		{`"wait": "2500ms"`, time.Millisecond, 34},
		{`"wait": "2500ms"`, 317 * time.Millisecond, 10},
		{`"wait": "1m", "max_waiting": 6`, time.Millisecond, 33},
	} {
		for _, mode := range []string{"enforce", "log_only"} {
			synctest.Test(t, func(t *testing.T) {
				d := newFixture(t, fmt.Sprintf(`{"rate_limiters": {"api": {"keys": [], "concurrent": 2, "mode": %q, %s}}}`, mode, c.options), Host{})
				refused, stats := d.sendSlowRequests(c.apart), d.policies["api"].tally
				if mode == "log_only" {
					refused = stats.Total(WouldBlock)
				}
				answer, err := d.Replay(api.ReplayRequest{Policy: "api"})
				if refused != c.refused || stats.Total(verdict.Allowed) != 40-refused || answer.WouldBlock != refused || err != nil {
					t.Errorf("%+v in %s: %d allowed, %d refused, and %d in the replay (error: %v)", c, mode, stats.Total(verdict.Allowed), refused, answer.WouldBlock, err)
				}
				if held := d.policies["api"].limiter.Level(Now()).InFlight; held != 0 {
					t.Errorf("%+v in %s: %d slots are still held", c, mode, held)
				}
			})
		}
	}
}

func TestSetAcceptsWhatAReplaySuggests(t *testing.T) {
	for options, note := range map[string]string{
		`"rate": "100/month"`:           "less than the window of a month,",
		`"rate": "100/h"`:               "less than the window of 1h,",
		`"rate": "100/m", "burst": 100`: "less than a minute",
	} {
		d := newFixture(t, `{"rate_limiters": {"api": {"keys": [], "mode": "log_only", `+options+`}}}`, Host{})
		// No request comes to the gate that charges most.
		if price, _ := limiter.ParsePrice(50, 0, nil); d.policies["api"].limiter.AttachAt(price, true) != nil {
			t.Fatalf("%s: a cost of 50 is refused", options)
		}
		_, slow := d.gates["api"].Decide(&Event{Client: nthClient(1), Time: Now()}, nil)
		d.serve(Event{Client: nthClient(1), Time: Now()}, 200)
		slow.Release()
		answer, err := d.Replay(api.ReplayRequest{Policy: "api"})
		if err != nil || !strings.Contains(strings.Join(answer.Notes, " "), note) {
			t.Fatalf("%s: %q, %v", options, answer.Notes, err)
		}
		d.made(d.Set(api.SetRequest{Policy: "api", Settings: api.Settings{Rate: answer.Suggested.Rate.String(), Burst: answer.Suggested.Burst}}))
	}
}

func TestRecentRequestsHaveOneBoundAndAQuietPolicyKeepsItsOwn(t *testing.T) {
	d := newFixture(t, `{"recent_requests": "64KiB", "rate_limiters": {"api": {"keys": [], "rate": "9/h"}, "quiet": {"keys": [], "rate": "9/h"}}}`, Host{})
	d.want("allowed allowed", "quiet", "192.0.2.1", nil)
	for i := range 10_000 {
		d.serve(Event{Client: nthClient(i), Time: Now()}, 200)
	}
	busy, _ := d.Replay(api.ReplayRequest{Policy: "api"})
	if !busy.Truncated || busy.Requests < 1000 || busy.Requests > 2000 || busy.CoveredSeconds >= busy.LastSeconds {
		t.Errorf("the busy policy: %+v", busy)
	}
	if quiet, _ := d.Replay(api.ReplayRequest{Policy: "quiet", Settings: api.Settings{Rate: "1/h"}}); quiet.Truncated || quiet.Requests != 2 || quiet.WouldBlock != 1 {
		t.Errorf("the quiet policy: %+v", quiet)
	}

	off := newFixture(t, `{"recent_requests": "off", "rate_limiters": {"api": {"keys": [], "rate": "9/h"}}, "ip_acls": {"office": {}}}`, Host{})
	for policy, want := range map[string]string{"api": "recent_requests is off", "office": "only a rate_limit and an abuse_defense do"} {
		if _, err := off.Replay(api.ReplayRequest{Policy: policy}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", policy, err, want)
		}
	}
	if _, err := New(Config{RecentRequests: 1000}, Host{}); err == nil || !strings.Contains(err.Error(), "use 64KiB to 1.0GiB") {
		t.Errorf("a ring of 1000 bytes: %v", err)
	}
}

func BenchmarkDecideWithRecentRequests(b *testing.B) {
	for _, size := range []string{"off", "16MiB"} {
		b.Run("impl="+size, func(b *testing.B) {
			d := newFixture(b, `{"recent_requests": "`+size+`", "rate_limiters": {"api": {"rate": "1000000/s", "keys": ["client_ip"]}}}`, Host{})
			gate, buffer := d.gates["api"], make([]Decision, UsualDecisions)
			for i := 0; b.Loop(); i++ {
				gate.Decide(&Event{Client: nthClient(i % 100_000), Time: Now()}, buffer)
			}
		})
	}
}
