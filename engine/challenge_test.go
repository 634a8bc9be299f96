package engine

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
	"github.com/caddyguard/caddy-guard/internal/challengetest"
)

// browserRequest is a GET with these headers.
type browserRequest map[string]string

func (r browserRequest) Attribute(a *Attribute) (string, error) {
	if a.Kind == AttributeMethod {
		return "GET", nil
	}
	return r[a.Name], nil
}

var (
	pageRequest  = browserRequest{"Accept": "text/html"}
	assetRequest = browserRequest{"Accept": "*/*"}
)

// challengedSite is one limiter that challenges, and a clock.
type challengedSite struct {
	t    *testing.T
	gate *Gate
	now  int64
	// last is the latest event, and its decision.
	last     Event
	decision Decision
}

func newChallengedSite(t *testing.T, limiter RateLimit) *challengedSite {
	e, err := New(Config{Challenge: Challenge{Difficulty: 4, Lifetime: Duration(time.Hour)}}, Host{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Close)
	limiter.Action, limiter.Keys = ActionChallenge, append(KeyList{}, limiter.Keys...)
	attached, err := e.Attach(RateLimitDirective{RateLimit: limiter}, Placement{Label: "site"})
	if err != nil {
		t.Fatal(err)
	}
	return &challengedSite{t: t, gate: attached.Gate, now: Now()}
}

func (s *challengedSite) send(client string, request browserRequest) Result {
	s.last = Event{Client: netip.MustParseAddr(client), Time: s.now, Attributes: request}
	decisions, _ := s.gate.Decide(&s.last, nil)
	s.decision = decisions[0]
	return s.decision.Result
}

func (s *challengedSite) want(result Result, reason Reason, client string, request browserRequest) {
	s.t.Helper()
	if got := s.send(client, request); got != result || s.decision.Reason != reason {
		s.t.Fatalf("got %s (%s), want %s (%s)", got, s.decision.Reason, result, reason)
	}
}

// solve answers the latest challenge.
func (s *challengedSite) solve() browserRequest {
	page, _ := s.decision.ChallengePage(&s.last)
	return browserRequest{"Accept": "text/html", "Cookie": challengetest.Earn(s.t, string(slices.Concat(page.HTML[:]...)))}
}

func (s *challengedSite) wait(d time.Duration) { s.now += int64(d) }

const crawler, reader = "203.0.113.7", "198.51.100.1"

func TestLimiterChallengesForAMinuteAfterItIsOver(t *testing.T) {
	s := newChallengedSite(t, RateLimit{Rate: Rate{Events: 2, Window: time.Second}})
	s.want(verdict.Allowed, verdict.ReasonNone, crawler, pageRequest)
	s.want(verdict.Allowed, verdict.ReasonNone, crawler, assetRequest)
	s.want(verdict.Challenged, verdict.ReasonRateLimit, crawler, assetRequest)

	s.wait(59 * time.Second)
	s.want(verdict.Challenged, verdict.ReasonUnderLoad, reader, pageRequest)
	holder := s.solve()
	for range 600 {
		s.want(Passed, verdict.ReasonNone, reader, holder)
	}
	s.want(Blocked, verdict.ReasonPassRate, reader, holder)
	// Neither the challenge nor the holder has drawn on the rate.
	s.want(verdict.Allowed, verdict.ReasonNone, crawler, assetRequest)

	s.wait(time.Second)
	s.want(verdict.Allowed, verdict.ReasonNone, crawler, pageRequest)
	s.wait(time.Hour)
	s.want(verdict.Allowed, verdict.ReasonNone, reader, holder) // the pass has expired
}

func TestFloodOfNavigationsKeepsTheChallengeUp(t *testing.T) {
	s := newChallengedSite(t, RateLimit{Rate: Rate{Events: 10, Window: time.Second}})
	served := 0
	for i := range 10 * 60 * 50 {
		if s.wait(time.Second / 50); s.send(crawler, pageRequest) == verdict.Allowed {
			served++
		}
		// The rate is left to clients that cannot solve a puzzle, such as git.
		if i > 100 && i%10 == 0 {
			s.want(verdict.Allowed, verdict.ReasonNone, reader, assetRequest)
		}
	}
	if served != 10 {
		t.Errorf("%d of the flood were served in ten minutes, want the first 10", served)
	}
	s.wait(time.Minute)
	s.want(verdict.Allowed, verdict.ReasonNone, reader, pageRequest)
}

func TestLoadIsForOneKeyAndEndsWithReset(t *testing.T) {
	s := newChallengedSite(t, RateLimit{Rate: Rate{Events: 1, Window: time.Second}, Keys: KeyList{"client_ip"}})
	s.want(verdict.Allowed, verdict.ReasonNone, crawler, pageRequest)
	s.want(verdict.Challenged, verdict.ReasonRateLimit, crawler, pageRequest)
	s.wait(10 * time.Second)
	s.want(verdict.Allowed, verdict.ReasonNone, reader, pageRequest)
	s.want(verdict.Challenged, verdict.ReasonUnderLoad, crawler, pageRequest)
	if _, err := s.gate.engine.control.Reset(api.ResetRequest{Target: crawler}); err != nil {
		t.Fatal(err)
	}
	s.want(verdict.Allowed, verdict.ReasonNone, crawler, pageRequest)
}

func TestConcurrencyAndAFullTableChallenge(t *testing.T) {
	s := newChallengedSite(t, RateLimit{Concurrent: 1})
	s.want(verdict.Allowed, verdict.ReasonNone, crawler, pageRequest)
	s.want(verdict.Challenged, ReasonConcurrency, reader, pageRequest)
	s.want(Passed, verdict.ReasonNone, reader, s.solve())

	s = newChallengedSite(t, RateLimit{Rate: Rate{Events: 5, Window: time.Hour}, Keys: KeyList{"client_ip"}, MaxKeys: 1, MaxKeysAction: "reject"})
	s.want(verdict.Allowed, verdict.ReasonNone, crawler, pageRequest)
	s.want(verdict.Full, verdict.ReasonTableFull, reader, pageRequest)
	s.want(Passed, verdict.ReasonNone, reader, s.solve())
}
