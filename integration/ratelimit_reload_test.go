package integration

import (
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func TestRateLimitReloadKeepsOrEmptiesBuckets(t *testing.T) {
	t.Parallel()
	changes := map[string]struct {
		rate, options string
		left          int
	}{
		"same":      {"3/h", "", 1},
		"spelled":   {"3/60m", "max_keys 100000\nipv6_prefix 64", 1},
		"others":    {"3/h", "policy_headers ietf\nban 1h\nconcurrent 5\nmax_keys_action evict\nbody no", 1},
		"rate":      {"4/h", "", 4},
		"algorithm": {"3/h", "algorithm sliding_log", 3},
		"burst":     {"3/h", "burst 5", 5},
		"key":       {"3/h", "key client_ip host", 3},
		"prefix":    {"3/h", "ipv4_prefix 24", 3},
		"max":       {"3/h", "max_keys 10", 1},
	}
	const unnamed = "rate_limit /inline 3/h\nrate_limit /a named\nrate_limit /b named\n"
	before, after := unnamed+limitOn("removed", "3/h"), "header X-New line\n"+unnamed
	for name, change := range changes {
		before += limitOn(name, "3/h")
		after += limitOn(name, change.rate, change.options)
	}
	const named = "rate_limit named 3/h"
	c := ct.Start(t, ct.Site(named, before))
	for name := range changes {
		c.WantEach([]int{200, 200}, "/"+name)
	}
	for _, path := range []string{"/inline", "/inline", "/a", "/b", "/removed"} {
		c.Want(200, path)
	}

	c.Reload(ct.Site(named, after))
	for name, change := range changes {
		limitWantLeft(t, c, change.left, "/"+name)
	}
	limitWantLeft(t, c, 1, "/inline")
	limitWantLeft(t, c, 1, "/a")
	if series := c.Series(limitKeysMetric, "policy=removed"); len(series) != 0 {
		t.Errorf("a removed limiter still has %v", series)
	}
	c.Reload(ct.Site(named, before))
	limitWantLeft(t, c, 2, "/removed")
}

func TestRateLimitFailedReloadChangesNothing(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("", limitOn("kept", "3/h")+limitOn("changed", "3/h")+limitOn("dropped", "3/h")))
	paths := []string{"/kept", "/changed", "/dropped"}
	for _, path := range paths {
		c.Want(200, path)
	}
	c.WantLoadError(ct.Site("", limitOn("kept", "3/h", "status 503", "cost 2", "ban 24h")+limitOn("changed", "9/h")+
		"route {\nip_acl deny_file missing.txt\n}"), "missing.txt")
	for _, path := range paths {
		limitWantLeft(t, c, 2, path)
		limitWantWait(t, c.Want(429, path), time.Hour)
	}
	c.WantDecisions(9, "result=allowed")
}

func TestRateLimitIsExactThroughReloads(t *testing.T) {
	t.Parallel()
	const clients, reloads, perReload, limit = 64, 50, 64, 2000
	config := ct.Site("", limitOn("api", "2000/d", "key none"))
	c := ct.Start(t, config)
	var admitted, lost atomic.Int64
	// The load is paced by the reloads, so that the limit is reached among them.
	turns := make(chan struct{}, perReload)
	fresh := ct.Using(&http.Transport{DisableKeepAlives: true})
	var wg sync.WaitGroup
	for range clients {
		wg.Go(func() {
			for range turns {
				if response, err := c.Try("/api", fresh); err != nil {
					lost.Add(1)
				} else if response.Status == 200 {
					admitted.Add(1)
				}
			}
		})
	}
	for range reloads {
		for range perReload {
			turns <- struct{}{}
		}
		c.Reload(config)
	}
	close(turns)
	wg.Wait()
	// A closing server drops some connections before it reads their request.
	for c.Get("/api").Status == 200 {
		admitted.Add(1)
	}
	if admitted.Load() != limit {
		t.Errorf("admitted %d requests, want %d (%d connections were dropped)", admitted.Load(), limit, lost.Load())
	}
	c.WantDecisions(limit, "result=allowed")
}

func TestRateLimitBanOutlastsWindowAndReload(t *testing.T) {
	t.Parallel()
	site := func(options ...string) string {
		return ct.Site("", limitOn("api", "2/s", append(options, "burst 2")...))
	}
	c := ct.Start(t, site("ban 1h"))
	ct.Eventually(t, "a refusal", func() bool { return c.Get("/api").Status == 429 })
	c.Reload(site("ban 1h", "body {guard.reason}"))
	time.Sleep(time.Second / 2) // a token is back
	refusal := c.Want(429, "/api")
	if limitWantWait(t, refusal, time.Hour); refusal.Body != "banned" {
		t.Errorf("the reason is %q", refusal.Body)
	}
	c.Want(200, "/api", ct.From("192.0.2.1"))
	c.Reload(site())
	c.Want(200, "/api")
}
