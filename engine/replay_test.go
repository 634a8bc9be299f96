package engine

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/recent"
	"github.com/caddyguard/caddy-guard/engine/internal/replay"
	"github.com/caddyguard/caddy-guard/engine/internal/tally"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

func abuseGate(t testing.TB, config AbuseDefense) (*Engine, *Gate) {
	t.Helper()
	e, err := New(Config{}, Host{})
	if err != nil {
		t.Fatal(err)
	}
	attached, err := e.Attach(AbuseDefenseDirective{Attachment{Name: "app"}, config}, Placement{})
	if err != nil {
		t.Fatal(err)
	}
	return e, attached.Gate
}

func nthClient(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})
}

func TestReplayMatchesEnforcingAndItsSuggestionRefusesNobody(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		config := AbuseDefense{Common: Common{Mode: ModeEnforce}, Rate: Rate{Events: 1 + random.Int64N(5), Window: time.Second}, Burst: 1 + random.Int64N(5)}
		_, enforcing := abuseGate(t, config)
		e, watching := abuseGate(t, AbuseDefense{})
		now, refused := int64(time.Hour), uint64(0)
		for range 2000 {
			now += int64(random.ExpFloat64() * random.ExpFloat64() * float64(50*time.Millisecond))
			ev := Event{Client: nthClient(random.IntN(1 + random.IntN(6))), Time: now}
			watching.Decide(&ev, nil)
			if decisions, _ := enforcing.Decide(&ev, nil); decisions.Refusal() != nil {
				refused++
			}
		}
		run := func(rate Rate, burst int64) api.LiveReplay {
			answer, err := e.replayAt(now, api.ReplayRequest{Policy: "app", Settings: api.Settings{Rate: rate.String(), Burst: burst}})
			if err != nil {
				t.Fatal(err)
			}
			return answer
		}
		answer := run(config.Rate, config.Burst)
		if answer.Requests != 2000 || answer.WouldBlock != refused || refused == 0 {
			t.Errorf("seed %d: enforcing refused %d, the replay %d of %d", seed, refused, answer.WouldBlock, answer.Requests)
		}
		if gentle := run(answer.Suggested.Rate, answer.Suggested.Burst); gentle.WouldBlock != 0 {
			t.Errorf("seed %d: %+v refuses %d", seed, answer.Suggested, gentle.WouldBlock)
		}
	}
}

func TestReplaySaysWhatTheRingHasLost(t *testing.T) {
	e, gate := abuseGate(t, AbuseDefense{DenyUserAgent: List{"bot"}})
	agent := &replay.Recorded{Entry: recent.Entry{UserAgent: strings.Repeat("x", 600)}}
	const requests, step = 40_000, int64(time.Millisecond)
	for i := range int64(requests) {
		gate.Decide(&Event{Client: nthClient(1), Time: (i + 1) * step, Attributes: agent}, nil)
	}
	all, _ := e.replayAt(requests*step, api.ReplayRequest{Policy: "app"})
	if !all.Truncated || all.Requests >= requests || all.SpanSeconds != float64(all.Requests-1)/1000 || len(all.Notes) != 3 {
		t.Errorf("%+v", all)
	}
	if want := (api.Peak{Client: "10.0.0.1", PerSecond: 1000, PerMinute: int64(all.Requests)}); *all.Peak != want {
		t.Errorf("peak %+v, want %+v", all.Peak, want)
	}
	if part, _ := e.replayAt(requests*step, api.ReplayRequest{Policy: "app", Last: Duration(time.Second)}); part.Truncated || part.Requests != 1001 {
		t.Errorf("%+v", part)
	}
}

func TestAbuseDefenseAllowsWithoutAllocating(t *testing.T) {
	_, gate := abuseGate(t, AbuseDefense{Rate: Rate{Events: 1_000_000, Window: time.Second}, DenyUserAgent: List{"BadBot"}, DenyCIDR: List{"192.0.2.0/24"}})
	ev := &Event{Client: nthClient(1), Attributes: &replay.Recorded{Entry: recent.Entry{UserAgent: "Mozilla/5.0 (X11; Linux x86_64)"}}}
	var buffer [UsualDecisions]Decision
	if allocations := testing.AllocsPerRun(1000, func() { gate.Decide(ev, buffer[:]) }); allocations != 0 {
		t.Errorf("%v allocations a request", allocations)
	}
}

type panickingAttributes struct{}

func (panickingAttributes) Attribute(*Attribute) (string, error) { panic("broken") }

func TestAbuseDefenseServesOnAPanic(t *testing.T) {
	e, gate := abuseGate(t, AbuseDefense{Common: Common{Mode: ModeEnforce}, RequireUserAgent: true})
	decisions, _ := gate.Decide(&Event{Client: nthClient(1), Attributes: panickingAttributes{}}, nil)
	if decisions.Refusal() != nil || !slices.Contains(e.Metrics(time.Now()).Abuse, tally.AbuseCount{Policy: "app", Result: FailOpen, Reason: verdict.ReasonInternalError, Count: 1}) {
		t.Errorf("the decisions are %+v", decisions)
	}
}
