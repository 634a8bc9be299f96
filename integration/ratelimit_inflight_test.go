package integration

import (
	"bufio"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func TestRateLimitSlotIsFreedHoweverTheRequestEnds(t *testing.T) {
	t.Parallel()
	backend := startLimitBackend(t)
	config := backend.site("", limitOn("api", "", "concurrent 2")+"abort /api/panic\nerror /api/error 410")
	c := ct.Start(t, config)

	for range 3 {
		if _, err := c.Try("/api/panic"); err == nil {
			t.Error("abort sent a response")
		}
		c.Want(410, "/api/error")
	}
	limitAwaitInFlight(t, c, "api", 0)

	socket := limitWebSocket(t, c, "/api")
	leaver := limitSend(t, c, "127.0.0.1", limitRequest("/api?stream"))
	backend.awaitCalls(t, 1)
	limitWantHeader(t, c.Want(429, "/api"), "Retry-After", "1")
	c.Want(200, "/api", ct.From("192.0.2.1"))
	leaver.Close()
	limitAwaitInFlight(t, c, "api", 1)
	socket.Close()
	limitAwaitInFlight(t, c, "api", 0)

	calls := backend.calls.Load()
	statuses := limitBurst(t, c, 20, "/api?hold")
	limitWantStatuses(t, statuses, 18, 429)
	backend.awaitCalls(t, calls+2)
	c.Reload(config)
	c.Want(429, "/api")
	backend.finish()
	limitWantStatuses(t, statuses, 2, 200)
	limitAwaitInFlight(t, c, "api", 0)
	c.Want(200, "/api")
}

func TestRateLimitParallelGuessesCannotOutrunCountStatus(t *testing.T) {
	t.Parallel()
	backend := startLimitBackend(t)
	c := ct.Start(t, backend.site("", limitOn("login", "5/15m", "count_status 401 403")))
	for range 20 {
		c.Want(200, "/login")
	}
	c.WantMetric(0, limitKeysMetric)

	statuses := limitBurst(t, c, 50, "/login?hold&status=401")
	limitWantStatuses(t, statuses, 45, 429)
	backend.finish()
	limitWantStatuses(t, statuses, 5, 401)
	c.Want(429, "/login")
	if calls := backend.calls.Load(); calls != 20+5 {
		t.Errorf("%d guesses reached the backend, want 5", calls-20)
	}
}

func TestRateLimitParallelGoodLoginsEarnNoBan(t *testing.T) {
	t.Parallel()
	backend := startLimitBackend(t)
	c := ct.Start(t, backend.site("", limitOn("login", "5/15m", "count_status 401", "ban 1h")))
	statuses := limitBurst(t, c, 6, "/login?hold")
	limitWantStatuses(t, statuses, 1, 429)
	backend.finish()
	limitWantStatuses(t, statuses, 5, 200)
	c.WantEach([]int{401, 401, 401, 401, 401, 429}, "/login?status=401")
	limitWantWait(t, c.Want(429, "/login"), time.Hour)
}

func TestRateLimitCountStatusSeesEveryOutcome(t *testing.T) {
	t.Parallel()
	backend := startLimitBackend(t)
	c := ct.Start(t, backend.site("", limitOn("class", "2/h", "count_status 4xx")+limitOn("basic", "2/h", "count_status 401")+
		limitFollowLeavers+limitOn("leave", "1/h", "count_status 401")+limitOn("live", "1/h", "count_status 401")+
		strings.Replace(limitUsers, "{", "/basic {", 1)))
	for _, status := range []int{500, 302, 404, 200, 418} {
		c.Want(status, fmt.Sprint("/class?hints&status=", status))
	}
	c.Want(429, "/class")

	right, wrong := limitSignIn("ann:right"), limitSignIn("ann:wrong")
	c.WantEach([]int{200, 200, 200}, "/basic", right)
	c.WantEach([]int{401, 401, 429}, "/basic", wrong)
	c.Want(429, "/basic", right)

	// The backend has seen the guess, so hanging up must not make it free.
	calls := backend.calls.Load()
	leaver := limitSend(t, c, "127.0.0.1", limitRequest("/leave?hold&status=401"))
	backend.awaitCalls(t, calls+1)
	leaver.Close()
	limitAwaitInFlight(t, c, "leavers", 0)
	c.Want(429, "/leave")

	// A stream and a WebSocket are refunded as they start, and keep flowing.
	limitWebSocket(t, c, "/live")
	stream, err := http.ReadResponse(bufio.NewReader(limitSend(t, c, "127.0.0.1", limitRequest("/live?stream"))), nil)
	if err != nil {
		t.Fatal(err)
	}
	if line, err := bufio.NewReader(stream.Body).ReadString('\n'); line != "first\n" {
		t.Errorf("the stream began with %q, %v", line, err)
	}
	c.Want(200, "/live")
}
