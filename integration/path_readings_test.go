package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/caddyguard/caddy-guard/caddymodule"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// guardedPaths refuses each area in another place that takes a path.
const guardedPaths = `{
	guard {
		ip_acl closed deny all
	}
	servers {
		listener_wrappers {
			guard {
				ip_acl {
					default allow
					path /wrapper/* closed
				}
			}
		}
	}
}
&(shared) {
	ip_acl /invoked/* closed
}
http://site.test:$PORT {
	ip_acl /inline/* closed
	ip_acl {
		default allow
		path /option/* closed
	}
	rate_limit {
		zone glob {
			match {
				path /zone/*
			}
			match {
				path_regexp ^/regexp/
			}
			events 0
			window 1h
		}
	}
	rate_limit /zones/* {
		zone all {
			events 0
			window 1h
		}
	}
	route {
		invoke shared
		ip_acl /nested/* closed
		respond /nested/* nested
	}
	respond ok
}
`

var guardedAreas = map[string]int{"inline": 403, "option": 403, "wrapper": 403, "invoked": 403, "nested": 403, "zone": 429, "regexp": 429, "zones": 429}

// An upstream reads each of these as a path under /AREA/, and none of the others.
var (
	spellingsInArea = []string{
		"/AREA/x", "/AREA", "/AREA;a/x", "/AREA%3Ba/x", `/AREA\x`, "/AREA/%2e%2e/y", "/AREA/../y", "/AREA//../y", "/public/..;/AREA/x",
		`/public\..\AREA/x`, "/;/AREA/x", "/AREA./x", "/AREA%20/x", "/AREA%252Fx", "/index.php/AREA/x", "//host/AREA/x",
	}
	spellingsBesideArea = []string{"/", "/AREAx/y", "/AREA.css", "/public/AREA/x", "/public;jsessionid=1/AREA/x", "/public/a%2FAREA/x", "/x?/AREA/"}
)

// statusAsSent sends a request target byte for byte, as Go's client would not.
func statusAsSent(t *testing.T, c *ct.Caddy, host, target string) int {
	conn := limitSend(t, c, "127.0.0.1", "GET "+target+" HTTP/1.1\r\nHost: "+host+"\r\nConnection: close\r\n\r\n")
	return limitStatus(conn)
}

func TestAPathAppliesIfAnyUpstreamWouldReadItSo(t *testing.T) {
	t.Parallel()
	o := operate(t, guardedPaths)
	var log strings.Builder
	var refused uint64
	for area, refusal := range guardedAreas {
		for _, spelling := range slices.Concat(spellingsInArea, spellingsBesideArea) {
			target, want := strings.ReplaceAll(spelling, "AREA", area), 200
			if slices.Contains(spellingsInArea, spelling) {
				want = refusal
				refused++
			}
			if got := statusAsSent(t, o.Caddy, "site.test", target); got != want {
				t.Errorf("%s: status %d, want %d", target, got, want)
			}
			answer := o.Admin("/guard/explain", jsonBody(fmt.Sprintf(`{"address": "192.0.2.1", "url": %q}`, o.WithPorts("http://site.test:$PORT"+target))))
			if explained := strings.Contains(answer.Body, `"refused":true`); explained != (want != 200) {
				t.Errorf("%s gets %d, and is explained as %s", target, want, answer.Body)
			}
			fmt.Fprintf(&log, "192.0.2.1 - - [14/Nov/2023:22:13:20 +0000] %q 200 2 \"-\" \"a\"\n", "GET "+target+" HTTP/1.1")
		}
	}
	if got := statusAsSent(t, o.Caddy, "site.test", "x:http://site.test/inline/x"); got != 403 {
		t.Errorf("a target that hides its path got %d", got)
	}
	o.WriteFile("access.log", log.String())
	if report := replayed[caddymodule.LogReplay](t, o.Caddy, "access.log"); report.WouldBlock != refused || len(report.Unjudged) > 0 {
		t.Errorf("the server refused %d, and the replay says %+v", refused, report)
	}
}

func TestAPathExemptsOnlyIfEveryUpstreamWouldReadItSo(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, `{
		servers 127.0.0.1:$PORT_WRAPPER {
			listener_wrappers {
				guard {
					ip_acl deny all
					path /public/* none
					path *.png none
				}
			}
		}
	}
	:$PORT {
		ip_acl deny all {
			path /public/* none
			path *.png none
		}
	}
	:$PORT_WRAPPER {
		respond ok
	}
	:$PORT_ZONE {
		rate_limit {
			zone rest {
				match {
					not path /public/* *.png
				}
				events 0
				window 1h
			}
		}
	}`)
	for port, refusal := range map[string]int{"$PORT": 403, "$PORT_WRAPPER": 403, "$PORT_ZONE": 429} {
		for _, path := range []string{"/public/", "/public/x", "/public/x;jsessionid=1", "/public/a%2Fb", "/public/a/../b", "/public//x", "/a.png", "/public/../a.png"} {
			c.Want(200, "http://127.0.0.1:"+port+path)
		}
		for _, path := range []string{"/public", "/public/..;/admin", "/public/..%5Cadmin", "/admin/../public/x", "/admin/%2e%2e/public/x", "/public%2Fx", "/admin;.png", "/admin%00.png"} {
			c.Want(refusal, "http://127.0.0.1:"+port+path)
		}
	}
}

func TestSpellingsOfAPathShareItsLimitAndSpendOnce(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("rate_limit site 6/h\nrate_limit login 3/h\nrate_limit roomy 100/h", `
		rate_limit /signin 3/h
		rate_limit site {
			path /login site login
			path /static/* roomy
			path /signin* none
		}`))
	for _, area := range []string{"/signin", "/login"} {
		for i, spelling := range []string{"", "/", ";x", ";y/"} {
			c.Want([]int{200, 200, 200, 429}[i], area+spelling)
		}
	}
	limitWantLeft(t, c, 3, "/")
	c.Want(200, "/static/app.js")
	c.Want(429, "/static/..;/page")
}

func TestOnlyOurDirectivesPathIsWidened(t *testing.T) {
	t.Parallel()
	o := operate(t, ct.Site("", `
		@named path /named/*
		ip_acl @named deny all
		rate_limit 100/h
		rate_limit /app* 1/h
		rate_limit /app/* 1/m
		respond /app/* app
		error /broken* 500
		handle_errors 500 {
			ip_acl /broken/* deny all {
				body closed
			}
		}
		intercept /caught* {
			handle_response {
				ip_acl /caught/* deny all {
					body closed
				}
			}
		}`))
	o.Want(403, "/named/x")
	o.Want(200, "/named;a/x")
	o.Want(403, "/broken;a/x")
	o.Want(403, "/caught;a/x")
	if body := o.Want(200, "/app;a/x").Body; body != "ok" {
		t.Errorf("the handler beside the limiter answered %q", body)
	}
	// The longest path judges first, and each policy has the name that its counts are stored under.
	o.Want(429, "/app;a/x")
	o.WantDecisions(1, o.WithPorts("policy=:$PORT:/app/*:rate_limit:per-m"), "result=blocked")
	o.WantDecisions(1, o.WithPorts("policy=:$PORT:/app*:rate_limit:per-h"))
	o.WantLogs(0, "so Caddy matches it")

	o.Reload(`{"apps": {"http": {"servers": {"s": {"listen": ["127.0.0.1:$PORT"], "routes": [
		{"match": [{"path": ["/own/*"]}], "handle": [{"handler": "ip_acl", "deny": ["all"]}, {"handler": "rate_limit", "rate": "1/h", "keys": ["client_ip"]}]},
		{"match": [{"path": ["/shared/*"]}], "handle": [{"handler": "ip_acl", "default": "allow", "origin": {"matcher": "/shared/*"}}, {"handler": "static_response", "status_code": 204}]}]}}}}}`)
	o.Want(403, "/own;a/x")
	o.Want(200, "/shared;a/x")
	o.WantLogs(1, "the path /shared/*", "adapt the Caddyfile again")
	o.run("status", o.WithPorts("127.0.0.1:$PORT:/own/*:ip_acl"), o.WithPorts("127.0.0.1:$PORT:/own/*:rate_limit:per-h"))
}

func TestAZonesHostIgnoresATrailingDot(t *testing.T) {
	t.Parallel()
	o := operate(t, ct.Site("", `rate_limit {
		zone closed {
			match {
				host a.test *.b.test c.test. c.test
			}
			events 0
			window 1h
		}
	}`))
	for host, status := range map[string]int{"a.test": 429, "A.test.": 429, "a.test.:80": 429, "x.b.test.": 429, "c.test": 429, "d.test.": 200} {
		o.Want(status, "/", ct.Header("Host", host))
	}
	o.run(o.WithPorts("explain 192.0.2.1 --url http://a.test.:$PORT/"), "refused by closed")
	o.WriteFile("access.log", combinedLine(o.WithPorts("a.test.:$PORT"), "192.0.2.1"))
	if report := replayed[caddymodule.LogReplay](t, o.Caddy, "access.log"); report.WouldBlock != 1 {
		t.Errorf("%+v", report)
	}
}
