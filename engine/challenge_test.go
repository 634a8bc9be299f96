package engine

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
	"github.com/caddyguard/caddy-guard/internal/challengetest"
)

// browserRequest has these headers. It is a GET unless it has :method.
type browserRequest map[string]string

func (r browserRequest) Attribute(a *Attribute) (string, error) {
	switch a.Kind {
	case AttributeMethod:
		return cmp.Or(r[":method"], "GET"), nil
	case AttributePlainPath:
		return r[":path"], nil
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
	e, err := New(Config{Challenge: Challenge{Difficulty: 4, Lifetime: Duration(time.Hour), WithoutScript: Duration(10 * time.Second)}}, Host{})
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
	puzzle, _ := s.challenger().Puzzle(s.now, s.last.Client, s.last.Attributes)
	return holding(challengetest.Cookie(challengetest.Solve(puzzle, s.challenger().Difficulty)))
}

func (s *challengedSite) challenger() *Challenger { return s.gate.engine.Challenger() }

// holding takes a Cookie or a Set-Cookie value.
func holding(cookie string) browserRequest {
	cookie, _, _ = strings.Cut(cookie, ";")
	return browserRequest{"Accept": "text/html", "Cookie": cookie}
}

// served sends a request until it is refused.
func (s *challengedSite) served(client string, request browserRequest) (count int) {
	for s.send(client, request); !s.decision.Refused && count < 1e5; s.send(client, request) {
		count++
	}
	return count
}

// newClosedSite challenges every request from the start.
func newClosedSite(t *testing.T) *challengedSite {
	s := newChallengedSite(t, RateLimit{Rate: Rate{Events: 1, Window: 30 * 24 * time.Hour}})
	s.served("192.0.2.255", assetRequest)
	return s
}

func (s *challengedSite) earn(client string) browserRequest {
	s.t.Helper()
	if got := s.send(client, pageRequest); got != verdict.Challenged {
		s.t.Fatalf("got %s, want a challenge", got)
	}
	return s.solve()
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
	for range 1200 {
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

func TestAPassRoamsAndAnAddressHasACeiling(t *testing.T) {
	s := newClosedSite(t)
	roaming := s.earn(reader)
	for i := range 1200 {
		s.want(Passed, verdict.ReasonNone, fmt.Sprintf("2001:db8:%x::1", i), roaming)
	}
	s.want(Blocked, verdict.ReasonPassRate, "192.0.2.1", roaming)

	neighbour, total := s.earn(crawler), 0
	for i := range 130 {
		total += s.served(fmt.Sprint("192.0.2.", i), s.earn(crawler))
	}
	if total != 12_000 {
		t.Errorf("130 passes of one address got %d requests, want ten passes' worth", total)
	}
	s.want(Blocked, verdict.ReasonPassRate, crawler, neighbour)
	// Elsewhere, a visitor who once shared that address earns a pass of their own.
	s.want(verdict.Challenged, verdict.ReasonUnderLoad, "203.0.113.8", neighbour)
	s.want(Passed, verdict.ReasonNone, "203.0.113.8", s.solve())
}

func TestAPassInUseIsRenewedAndKeepsItsRate(t *testing.T) {
	s := newClosedSite(t)
	first := s.earn(reader)
	renew := func(request browserRequest) string {
		return s.challenger().Renew(s.now, netip.MustParseAddr(crawler), request)
	}
	if s.wait(5 * time.Minute); renew(first) != "" || renew(pageRequest) != "" {
		t.Error("a fresh pass, or none, was renewed")
	}
	s.wait(2 * time.Minute)
	holder := holding(renew(first))
	if got := s.served(reader, first) + s.served(reader, holder); got != 1200 {
		t.Errorf("a pass and its renewal got %d requests together", got)
	}
	if renew(browserRequest{"Cookie": first["Cookie"] + "; " + holder["Cookie"]}) != "" {
		t.Error("a stale cookie has a fresh pass renewed with every request")
	}
	for range 10 {
		s.wait(59 * time.Minute)
		s.want(Passed, verdict.ReasonNone, reader, holder)
		holder = holding(renew(holder))
	}
	if renew(first) != "" || renew(browserRequest{"Cookie": holder["Cookie"], "User-Agent": "other"}) != "" {
		t.Error("an expired pass, or another browser's, was renewed")
	}
	s.wait(61 * time.Minute)
	s.want(verdict.Challenged, verdict.ReasonRateLimit, reader, holder)
}

func TestABrowserWithoutScriptWaitsForATenth(t *testing.T) {
	s, address := newClosedSite(t), netip.MustParseAddr(reader)
	_, cookie := s.challenger().SlowPass(s.now, address, pageRequest, false)
	waiter := holding(cookie)
	s.wait(6 * time.Second)
	s.want(verdict.Challenged, verdict.ReasonUnderLoad, reader, waiter)
	if left, again := s.challenger().SlowPass(s.now, address, waiter, false); again != "" || left.Round(time.Second) != 4*time.Second {
		t.Errorf("a reload leaves %v to wait, and sets %q", left, again)
	}
	s.wait(5 * time.Second)
	if got := s.served(reader, waiter); got != 120 {
		t.Errorf("it got %d requests, want 120", got)
	}
	s.want(Passed, verdict.ReasonNone, reader, browserRequest{"Cookie": waiter["Cookie"] + "; " + s.earn(reader)["Cookie"]})
	s.wait(10 * time.Minute)
	if got := s.served(reader, holding(s.challenger().Renew(s.now, address, waiter))); got != 120 {
		t.Errorf("renewed, it got %d requests, want 120", got)
	}
}

func TestAPageThatWasServedGetsItsParts(t *testing.T) {
	image := browserRequest{"Sec-Fetch-Site": "same-origin", "Sec-Fetch-Mode": "no-cors"}
	s := newChallengedSite(t, RateLimit{Rate: Rate{Events: 9, Window: time.Hour}})
	s.want(verdict.Allowed, verdict.ReasonNone, reader, pageRequest)
	for range 700 {
		if s.send(reader, image); s.decision.Refused {
			t.Fatalf("an image was refused: %s", s.decision.Reason)
		}
	}
	// Claiming to be an image helps nobody who was served no page, and a page buys no more than a pass.
	s.want(verdict.Challenged, verdict.ReasonUnderLoad, crawler, pageRequest)
	s.want(verdict.Challenged, verdict.ReasonRateLimit, crawler, image)
	s.want(verdict.Challenged, verdict.ReasonRateLimit, reader, assetRequest)
	s.want(verdict.Challenged, verdict.ReasonRateLimit, reader, browserRequest{":method": "POST", "Sec-Fetch-Site": "same-origin"})
	s.want(verdict.Challenged, verdict.ReasonUnderLoad, reader, pageRequest)
	if got := s.served(reader, image); got != 500 {
		t.Errorf("%d more images were served, want 500", got)
	}
	s.wait(61 * time.Second)
	s.want(verdict.Challenged, verdict.ReasonRateLimit, reader, image)
}

func TestWhatCannotCarryAPassHasARateByAddress(t *testing.T) {
	robots := browserRequest{":path": "/robots.txt", "Accept": "text/html"}
	preflight := browserRequest{":method": "OPTIONS", "Origin": "https://app.test", "Access-Control-Request-Method": "PUT"}
	s := newClosedSite(t)
	if got := s.served(crawler, robots); got != 120 || s.decision.Reason != verdict.ReasonPassRate || s.decision.Wait == 0 {
		t.Errorf("%d were served, and then came %+v", got, s.decision)
	}
	s.want(Blocked, verdict.ReasonPassRate, crawler, preflight)
	s.want(verdict.Exempt, verdict.ReasonRateLimit, reader, preflight)
	// An app that has shown its pass may send as many preflights as calls.
	call := s.earn(reader)
	call["Origin"] = "https://app.test"
	s.want(Passed, verdict.ReasonNone, reader, call)
	if got := s.served(reader, preflight); got != 1200 {
		t.Errorf("a holder got %d preflights", got)
	}

	// While the limiter has room, only its own rate counts.
	s = newChallengedSite(t, RateLimit{Rate: Rate{Events: 500, Window: time.Hour}})
	if got := s.served(crawler, robots); got != 500 {
		t.Errorf("%d were served within a limit of 500", got)
	}
}
