package integration

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

// inEachHome runs a test on limiters in memory and in a store. The test's option
// puts a limiter there, and its definitions go into the guard option.
func inEachHome(t *testing.T, test func(t *testing.T, definitions, option string)) {
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		test(t, "", "")
	})
	t.Run("store", func(t *testing.T) {
		t.Parallel()
		test(t, storeAt(redistest.Start(t, redistest.Options{}).URL(), ""), "store default")
	})
}

func TestCountStatusAfter(t *testing.T) {
	t.Parallel()
	inEachHome(t, func(t *testing.T, definitions, home string) {
		backend := startLimitBackend(t)
		c := ct.Start(t, backend.site(definitions, limitOn("assets", "10/h", "count_status 404", "ban 1d", home)+
			limitOn("scan", "10/h", "count_status 404", "ban 1d", home)+
			limitFollowLeavers+limitOn("leave", "1/h", "count_status 4xx 5xx after", home)+
			limitOn("half", "1/h", "count_status 404", home)+"error /half 404\n"+
			limitOn("told", "2/h", "count_status 4xx !422 after", "policy_headers ietf", home)+
			limitOn("trial", "1/h", "count_status 404", "mode log_only", home)+
			limitOn("others", "2/h", "count_status !422", home)))

		// A client that gives up has not failed.
		for call := range int64(2) {
			leaver := limitSend(t, c, "127.0.0.1", limitRequest("/leave?hold"))
			backend.awaitCalls(t, call+1)
			leaver.Close()
			limitAwaitInFlight(t, c, "leavers", 0)
		}
		// One that closes only its own side still learns what is missing.
		half := limitSend(t, c, "127.0.0.1", limitRequest("/half"))
		if err := half.(*net.TCPConn).CloseWrite(); err != nil || limitStatus(half) != 404 {
			t.Errorf("the half-closed client got no 404 (error: %v)", err)
		}
		c.Want(429, "/half")

		assets, probes := limitBurst(t, c, 30, "/assets?hold"), limitBurst(t, c, 30, "/scan?hold&status=404")
		backend.awaitCalls(t, 2+60)
		backend.finish()
		limitWantStatuses(t, assets, 30, 200)
		limitWantStatuses(t, probes, 30, 404)
		c.WantLogs(1, "client went over its limit", `"policy":"scan"`, `"client_ip":"127.0.0.1"`)
		limitWantWait(t, c.Want(429, "/scan"), 24*time.Hour)
		c.Want(200, "/scan", ct.From("192.0.2.1"))
		for range 10 {
			c.Want(404, "/assets?status=404")
		}
		limitWantWait(t, c.Want(429, "/assets"), 24*time.Hour)

		limitWantHeader(t, c.Want(422, "/told?status=422"), "RateLimit", `"told";r=2;t=0`)
		limitWantHeader(t, c.Want(403, "/told?status=403"), "RateLimit", `"told";r=1;t=3600`)
		c.WantEach([]int{404, 429}, "/told?status=404")

		c.WantEach([]int{404, 404, 404}, "/trial?status=404")
		c.WantDecisions(2, "policy=trial", "result=would_block")

		c.WantEach([]int{422, 422, 422}, "/others?status=422")
		c.Want(500, "/others?status=500")
		limitWantLeft(t, c, 1, "/others")
		c.WantDecisions(0, "result=fail_open")
	})
}

func TestAskingForAPasswordIsNoFailedLogin(t *testing.T) {
	t.Parallel()
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("WWW-Authenticate", r.URL.Query().Get("scheme")+` realm="app"`)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	t.Cleanup(upstream.Close)
	inEachHome(t, func(t *testing.T, definitions, home string) {
		c := ct.Start(t, ct.Site(definitions, limitOn("caddy", "2/h", "count_status 401", home)+limitOn("app", "2/h", "count_status 4xx", home)+
			strings.Replace(limitUsers, "{", "/caddy {", 1)+"\nhandle /app {\nrequest_header -Authorization\nreverse_proxy "+upstream.Listener.Addr().String()+"\n}"))
		form := ct.Post(limitFormType, "password=guess")
		for range 3 {
			c.Want(401, "/caddy")
			c.Want(401, "/caddy", form)
			c.Want(200, "/caddy", limitSignIn("ann:right"))
			c.Want(401, "/app?scheme=Negotiate,+basic")
		}
		c.WantEach([]int{401, 401, 429}, "/caddy", limitSignIn("ann:wrong"))

		for i, guess := range []struct {
			scheme string
			option ct.Option
		}{{"Basic", limitSignIn("ann:wrong")}, {"Basic", form}, {"Bearer", ct.Header("X-Api-Key", "guess")}} {
			c.WantEach([]int{401, 401, 429}, "/app?scheme="+guess.scheme, guess.option, ct.From(fmt.Sprint("192.0.2.", i)))
		}
	})
}
