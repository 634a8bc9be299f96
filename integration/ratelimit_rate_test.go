package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func TestRateLimitRefusal(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("", limitOn("window", "4/h")+limitOn("one", "1/h")+
		limitOn("estimate", "1/h", "algorithm sliding_window")+limitOn("token", "4/h", "burst 6")+
		limitOn("log", "4/h", "algorithm sliding_log")+limitOn("paced", "1/h", "algorithm paced_window")))
	for _, tc := range []struct {
		path  string
		limit int
		wait  time.Duration
	}{
		{"/window", 4, time.Hour}, {"/one", 1, time.Hour}, {"/estimate", 1, 2 * time.Hour},
		{"/token", 6, 15 * time.Minute}, {"/log", 4, time.Hour}, {"/paced", 1, time.Hour},
	} {
		limitWantLeft(t, c, tc.limit, tc.path)
		// Refused requests are not added, so they do not lengthen the wait.
		c.WantEach([]int{429, 429, 429}, tc.path)
		refusal := c.Want(429, tc.path)
		limitWantWait(t, refusal, tc.wait)
		limitWantHeader(t, refusal, "Cache-Control", "no-store")
		limitWantHeader(t, refusal, "RateLimit")
		if refusal.Body != "Too Many Requests\n" {
			t.Errorf("%s: body %q", tc.path, refusal.Body)
		}
	}
	for _, name := range []string{"Retry-After", "RateLimit", "X-RateLimit-Limit", "Content-Length", "Transfer-Encoding", "Connection"} {
		c.WantLoadError(ct.Site("", limitOn("a", "1/h", "header "+name+" 1")), name, "remove")
	}
}

func TestRateLimitClientThatWaitsPasses(t *testing.T) {
	t.Parallel()
	algorithms := []string{"unwritten", "sliding_window", "token_bucket", "sliding_log"}
	directives := limitOn(algorithms[0], "3/s")
	for _, algorithm := range algorithms[1:] {
		directives += limitOn(algorithm, "3/s", "algorithm "+algorithm)
	}
	c := ct.Start(t, ct.Site("", directives))
	var longest time.Duration
	for _, algorithm := range algorithms {
		var refusal ct.Response
		ct.Eventually(t, "a refusal", func() bool {
			refusal = c.Get("/" + algorithm)
			return refusal.Status == 429
		})
		wait, err := time.ParseDuration(refusal.Header.Get("Retry-After") + "s")
		if err != nil || wait < time.Second || wait > 2*time.Second {
			t.Fatalf("%s: Retry-After %v, %v", algorithm, wait, err)
		}
		longest = max(longest, wait)
	}
	time.Sleep(longest)
	for _, algorithm := range algorithms {
		c.Want(200, "/"+algorithm)
	}
	ct.Eventually(t, "idle buckets to be reclaimed", func() bool { return c.Metric(limitKeysMetric) == 0 })
}

func TestRateLimitActionCount(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, startLimitBackend(t).site(`
		rate_limit soft 2/h {
			action count
		}
		rate_limit softer 3/h {
			action count
		}
		rate_limit trial 2/h {
			mode log_only
		}
		rate_limit hard 4/h`, "rate_limit soft softer trial hard"))
	forged := ct.Header("X-Guard-Rate-Limited", "forged")
	for _, want := range [][]string{nil, nil, {"soft"}, {"soft, softer"}} {
		limitWantHeader(t, c.Want(200, "/", forged), "Seen-Limited", want...)
	}
	c.Want(429, "/")
	c.WantDecisions(3, "policy=soft", "result=counted")
	c.WantDecisions(3, "policy=trial", "result=would_block")
	c.WantDecisions(1, "policy=hard", "result=blocked")
}

func TestRateLimitFullTable(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("", limitOn("pass", "2/h", "max_keys 2", "max_keys_action allow")+
		limitOn("reject", "2/h", "max_keys 2", "max_keys_action reject")+
		limitOn("evict", "2/h", "max_keys 2", "max_keys_action evict")))
	limited, light, newcomer := ct.From("192.0.2.1"), ct.From("192.0.2.2"), ct.From("192.0.2.3")
	for _, tc := range []struct {
		policy   string
		statuses []int
		full     float64
	}{{"pass", []int{200, 200, 200}, 3}, {"reject", []int{429, 429, 429}, 3}, {"evict", []int{200, 200, 429}, 1}} {
		path := "/" + tc.policy
		limitWantLeft(t, c, 2, path, limited)
		c.Want(200, path, light)
		c.WantEach(tc.statuses, path, newcomer)
		c.Want(429, path, limited)
		c.WantDecisions(tc.full, "policy="+tc.policy, "result=full")
		c.WantMetric(2, limitKeysMetric, "policy="+tc.policy)
	}
	limitWantHeader(t, c.Want(429, "/reject", newcomer), "Retry-After", "3600")
}

func TestRateLimitQuotaHeaders(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, startLimitBackend(t).site(`
		rate_limit hourly 2/h {
			algorithm sliding_log
			policy_headers ietf
		}
		rate_limit daily 24/d {
			burst 24
			policy_headers ietf
		}
		rate_limit outer 100/h {
			policy_headers legacy
		}
		rate_limit inner 3/h {
			algorithm sliding_log
			policy_headers legacy
		}`, `
		rate_limit /ietf hourly daily
		route /legacy {
			rate_limit outer
			rate_limit inner
		}`))
	policies := []string{`"hourly";q=2;w=3600`, `"daily";q=24;w=86400`}
	first := c.Want(200, "/ietf")
	limitWantHeader(t, first, "RateLimit-Policy", policies...)
	limitWantHeader(t, first, "RateLimit", `"hourly";r=1;t=3600`, `"daily";r=23;t=3600`)
	limitWantHeader(t, c.Want(200, "/ietf?hints"), "RateLimit-Policy", policies...)
	refusal := c.Want(429, "/ietf")
	limitWantHeader(t, refusal, "RateLimit-Policy", policies...)
	if got := refusal.Header.Values("RateLimit"); len(got) != 2 ||
		got[0] != `"hourly";r=0;t=`+refusal.Header.Get("Retry-After") || !strings.HasPrefix(got[1], `"daily";r=22;`) {
		t.Errorf("RateLimit on a refusal is %q", got)
	}

	first = c.Want(200, "/legacy")
	limitWantHeader(t, first, "X-RateLimit-Limit", "3")
	limitWantHeader(t, first, "X-RateLimit-Remaining", "2")
	limitWantHeader(t, first, "X-RateLimit-Reset", "3600")
	limitWantHeader(t, c.Want(200, "/legacy?own"), "X-RateLimit-Limit", "777")
	c.Want(200, "/legacy")
	refusal = c.Want(429, "/legacy")
	limitWantHeader(t, refusal, "X-RateLimit-Remaining", "0")
	limitWantHeader(t, refusal, "X-RateLimit-Reset", refusal.Header.Get("Retry-After"))
}

func TestRateLimitQuotaHeadersShowTheRefund(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, startLimitBackend(t).site("", limitOn("ai", "30/d", "cost 10", "count_status 2xx", "policy_headers legacy")))
	for _, tc := range []struct {
		status int
		left   string
	}{{500, "30"}, {200, "20"}, {500, "20"}, {200, "10"}} {
		limitWantHeader(t, c.Want(tc.status, fmt.Sprint("/ai?status=", tc.status)), "X-RateLimit-Remaining", tc.left)
	}
}

func TestRateLimitWarnsOfALimitThatTheLogCannotReach(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("", limitOn("large", "5000000/d", "algorithm sliding_log")+limitOn("estimate", "5000000/d")+
		limitOn("plans", "5/d", "algorithm sliding_log", "tier header:Plan {", "pro 5000000/d", "}")+
		limitOn("priced", "5000000/d", "algorithm sliding_log", "cost 2")+"rate_limit {\nzone all {\nevents 5000000\nwindow 24h\n}\n}"))
	for policy, want := range map[string]int{"large": 1, "plans": 1, "all": 1, "estimate": 0, "priced": 0} {
		c.WantLogs(want, "more than an exact log remembers", `"policy":"`+policy+`"`)
	}
}

func TestRateLimitGroupIsAllOrNothing(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site(`
		rate_limit user 2/h {
			key header:User
			algorithm sliding_log
		}
		rate_limit tenant 5/d {
			key none
			algorithm sliding_log
		}`, "rate_limit user tenant"))
	flooder := ct.Header("User", "flooder")
	limitWantLeft(t, c, 2, "/", flooder)
	for range 20 {
		limitWantWait(t, c.Want(429, "/", flooder), time.Hour)
	}
	limitWantLeft(t, c, 2, "/", ct.Header("User", "second"))
	limitWantLeft(t, c, 1, "/", ct.Header("User", "third"))
	limitWantWait(t, c.Want(429, "/", flooder), 24*time.Hour)
}

// Three seconds of the load show it: the refusals alone would use up the minute
// in the first, and every second then admits one.
func TestRateLimitSecondAndMinuteTogether(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("rate_limit second 1/s\nrate_limit minute 10/m", "rate_limit second minute"))
	start := time.Now()
	for admitted := 0; admitted < 4; time.Sleep(100 * time.Millisecond) {
		response := c.Get("/")
		if response.Status == 200 {
			admitted++
		} else if wait := response.Header.Get("Retry-After"); wait != "1" {
			t.Fatalf("after %d admissions, Retry-After is %q", admitted, wait)
		}
	}
	if took := time.Since(start); took < 3*time.Second {
		t.Errorf("admitted four requests in %v", took)
	}
}

func TestRateLimitTiersAndCosts(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("rate_limit budget 25/d", `
		rate_limit /ai/* budget {
			cost 10
		}
		rate_limit /cheap budget
		`+limitOn("priced", "7/h", "cost 3")+
		limitOn("plans", "2/h", "key header:User", "tier header:Plan {", "pro 4/h", "enterprise unlimited", "suspended 0/h", "}")+
		limitOn("partners", "1/h", "tier client_ip {", "2001:DB8:0::1 2/h", "::ffff:192.0.2.1 3/h", "}")+
		limitOn("writes", "9/h", "key method", "tier method {", "post 2/h", "}")))
	limitWantLeft(t, c, 2, "/partners", ct.From("2001:db8::1"))
	limitWantLeft(t, c, 3, "/partners", ct.From("192.0.2.1"))
	limitWantLeft(t, c, 2, "/writes", ct.Method("POST"))
	limitWantLeft(t, c, 2, "/ai/image")
	limitWantLeft(t, c, 5, "/cheap")
	limitWantLeft(t, c, 2, "/priced")

	for plan, limit := range map[string]int{"": 2, "gold": 2, "pro": 4, "suspended": 0} {
		limitWantLeft(t, c, limit, "/plans", ct.Header("User", "on-"+plan), ct.Header("Plan", plan))
	}
	// An upgrade keeps the count.
	limitWantLeft(t, c, 2, "/plans", ct.Header("User", "on-gold"), ct.Header("Plan", "pro"))
	for range 10 {
		c.Want(200, "/plans", ct.Header("User", "on-gold"), ct.Header("Plan", "enterprise"))
	}
}

func TestRateLimitReportsEachCrossingOnce(t *testing.T) {
	t.Parallel()
	const crossed = "client went over its limit"
	c := ct.Start(t, strings.Replace(ct.Site("", limitOn("api", "2/h", "key header:Token")+limitOn("flood", "1/h")), "{", "{\ndebug\n", 1))
	limitWantLeft(t, c, 2, "/api", ct.From("203.0.113.9"), ct.Header("Token", "s3cret"))
	c.WantEach([]int{429, 429, 429}, "/api", ct.From("203.0.113.9"), ct.Header("Token", "s3cret"))
	line := c.WantLogs(1, crossed)[0]
	if line.Field("level") != "warn" || line.Field("client_ip") != "203.0.113.9" || !strings.HasPrefix(line.Field("key"), "key:") {
		t.Errorf("the line is %s", line.Text)
	}
	c.WantLogs(1, `"msg":"event"`, "rate_limit_crossed", "203.0.113.9")
	if strings.Contains(c.LogText(), "s3cret") {
		t.Error("the key is in the log")
	}

	const clients = 100
	start := time.Now()
	for i := range clients {
		limitWantLeft(t, c, 1, "/flood", ct.From(fmt.Sprint("198.51.100.", i)))
	}
	if lines, most := len(c.Logs(crossed, "flood")), 10*(int(time.Since(start).Seconds())+2); lines > most {
		t.Errorf("%d lines, want at most %d", lines, most)
	}
	ct.Eventually(t, "every crossing to be logged or counted", func() bool {
		total := len(c.Logs(crossed, "flood"))
		for _, line := range c.Logs(`"level":"warn"`, "omitted", "flood") {
			var omitted int
			_, _ = fmt.Sscan(line.Field("omitted"), &omitted)
			total += omitted
		}
		return total == clients
	})
}
