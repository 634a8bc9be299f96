package integration

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/caddyguard/caddy-guard/engine/api"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func (o operator) explain(request api.ExplainRequest) api.Explanation {
	o.t.Helper()
	request.URL = o.WithPorts(request.URL)
	body, _ := json.Marshal(request)
	return askGuard[api.Explanation](o, "explain", jsonBody(string(body)))
}

// wayOf spells the policies that were asked, with their results.
func wayOf(e api.Explanation) string {
	var steps []string
	for _, v := range e.Policies {
		steps = append(steps, v.Policy+" "+v.Result)
	}
	return e.Result + ": " + strings.Join(steps, ", ")
}

// routeGenerator writes sites of nested routes, with a policy here and there.
type routeGenerator struct{ *rand.Rand }

func (g routeGenerator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g routeGenerator) directives(depth int) string {
	var lines []string
	for range 2 + g.IntN(3) {
		matcher := g.pick("", "", "/a*", "/a/b", "/c/*", "@post", "@pro", "@debug", "@office", "@outside", "@either")
		kinds := 11
		if depth == 2 {
			kinds = 8
		}
		switch kind := g.IntN(kinds); kind {
		case 0:
			lines = append(lines, "ip_acl "+g.pick("/a*", "/c/*", "@post", "@debug")+" "+g.pick("office", "bad"))
		case 1:
			lines = append(lines, "rate_limit "+matcher+" "+g.pick("small", "plans", "plans", "mapped", "small large", "watched", "mapped"))
		case 2:
			lines = append(lines, "rate_limit large {\npath /a/* small\npath /c/* none\n}")
		case 3:
			lines = append(lines, "geo_acl "+matcher+" markets")
		case 4:
			lines = append(lines, g.pick("rewrite /c/d /a/b", "rewrite @debug /c/d", "uri strip_prefix /a", "method @debug POST"))
		case 5:
			lines = append(lines, "request_header "+matcher+" "+g.pick("X-Plan pro", "-X-Plan", "-X-*"))
		case 6:
			lines = append(lines, g.pick("respond /c/d done", "respond @office done", "invoke /a* shared"))
		case 7:
			lines = append(lines, "abuse_defense "+matcher+" app")
		case 8:
			lines = append(lines, "handle_path "+g.pick("/a/*", "/c/*")+" {\n"+g.directives(depth+1)+"\n}")
		default:
			lines = append(lines, []string{"handle", "route"}[kind-9]+" "+matcher+" {\n"+g.directives(depth+1)+"\n}")
		}
	}
	return strings.Join(lines, "\n")
}

func (g routeGenerator) config(sites int) string {
	config := `{
		guard {
			geo_locator default geofeed {
				entry 192.0.2.0/29,US
			}
			geo_acl markets allow US {
				unknown deny
			}
			ip_acl office allow 192.0.2.0/30
			ip_acl bad deny 192.0.2.5
			rate_limit small 12/d
			rate_limit large 40/d
			rate_limit watched 1/d {
				mode log_only
			}
			rate_limit plans 1/d {
				tier header:X-Plan {
					pro 3/d
				}
			}
			rate_limit mapped 1/d {
				key {section} method
			}
			abuse_defense app {
				mode enforce
				deny_user_agent badbot
			}
		}
		servers {
			trusted_proxies static 127.0.0.1/32
			trusted_proxies_strict
			listener_wrappers {
				guard {
					ip_acl deny 192.0.2.9 {
						name edge
					}
					path /c/d none
				}
			}
		}
	}
	&(shared) {
		rate_limit small
	}
	`
	for site := range sites {
		config += fmt.Sprintf(`http://site%d.test:$PORT {
			@post method POST
			@pro header X-Plan pro
			@debug query debug=1
			@office ip_acl office
			@outside not ip_acl office
			@either expression ip_acl('bad') && {path}.startsWith('/c') || {section} == 'a'
			map {path} {section} {
				~^/a a
				default other
			}
			%s
			respond ok
			handle_errors {
				header Refused-By {guard.policy}
				respond {err.status_code}
			}
		}
		`, site, g.directives(0))
	}
	return config
}

func TestExplainAgreesWithRealRequestsOverGeneratedRoutes(t *testing.T) {
	t.Parallel()
	const sites, requests = 25, 500
	g := routeGenerator{rand.New(rand.NewPCG(1, 2))}
	o := operate(t, g.config(sites))
	refusers := map[string]int{}
	for range requests {
		host := fmt.Sprintf("site%d.test:%d", g.IntN(sites+1), o.Port("PORT"))
		uri := g.pick("/", "/a", "/a/b", "/a/c/d", "/c/d", "/c/a/b") + g.pick("", "", "?debug=1")
		question := api.ExplainRequest{
			Address: fmt.Sprint("192.0.2.", 1+2*g.IntN(5)), URL: "http://" + host + uri, Method: g.pick("GET", "POST"),
			Headers: map[string]string{"X-Plan": g.pick("", "pro"), "User-Agent": g.pick("curl", "curl", "a BadBot")},
		}
		explained := o.explain(question)
		options := []ct.Option{ct.From(question.Address), ct.Method(question.Method), ct.Header("Host", host)}
		for name, value := range question.Headers {
			if value != "" {
				options = append(options, ct.Header(name, value))
			}
		}
		response := o.Get(uri, options...)
		refused := response.Status != http.StatusOK
		if want := map[bool]string{true: "refused", false: "passes"}[refused]; explained.Result != want {
			t.Fatalf("%+v got %d, but explain says %s\n%+v", question, response.Status, wayOf(explained), explained)
		}
		// The listener wrapper refuses before any site's error routes.
		if by := response.Header.Get("Refused-By"); by != "" {
			if !slices.ContainsFunc(explained.Policies, func(v api.Verdict) bool { return v.Refused && v.Policy == by }) {
				t.Fatalf("%+v was refused by %s, but explain says %s", question, by, wayOf(explained))
			}
			refusers[by]++
		}
	}
	if len(refusers) < 7 {
		t.Errorf("too few policies refused for the test to mean much: %v", refusers)
	}
}

func TestExplainAsksOnlyThePoliciesOnTheWayAndNamesWhatItLacks(t *testing.T) {
	t.Parallel()
	auth := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("explain called the upstream") }))
	defer auth.Close()
	o := operate(t, `{
		guard {
			ip_acl office allow 10.0.0.0/8
			rate_limit api 1/h {
				key header:Authorization
				tier header:X-Plan {
					pro 100/h
				}
			}
			rate_limit users 1/h {
				key {http.auth.user.id}
			}
		}
		servers {
			trusted_proxies static 127.0.0.1/32
			trusted_proxies_strict
		}
	}
	http://shop.test:$PORT {
		ip_acl /admin* office
		rate_limit /api* api
		@direct remote_ip 192.0.2.0/24
		handle /direct {
			ip_acl @direct office
		}
		route /billing {
			request_header -X-Plan
			forward_auth `+auth.Listener.Addr().String()+` {
				uri /check
				copy_headers X-Plan
			}
			rate_limit api
		}
		route /me {
			basic_auth {
				ann JDJhJDA0JA==
			}
			rate_limit users
		}
		route /old {
			rate_limit {
				zone legacy {
					match {
						method POST
					}
					key {header.X-Tenant}
					events 0
					window 1h
				}
			}
		}
		route /app* {
			root $DIR
			try_files {path} /app/index.html
			ip_acl /app/index.html office
		}
		@outside not ip_acl office
		respond /hidden* "no" 404
		abort @outside
	}
	http://blog.test:$PORT {
		respond ok
	}`)
	o.WriteFile("app.js", "")
	o.run("explain 203.0.113.7", "is refused by office, legacy.", "Give a URL", "its key was taken to be the address")
	o.run(o.WithPorts("explain 203.0.113.7 --url http://shop.test:$PORT/admin/users"), "203.0.113.7 is refused by office.", "default deny")
	if output := o.run(o.WithPorts("explain 203.0.113.7 --url http://blog.test:$PORT/admin"), "passes, and is answered by static_response"); strings.Contains(output, "office") {
		t.Errorf("the blog is explained by the shop's list:\n%s", output)
	}
	o.run(o.WithPorts("explain 10.0.0.1 --url http://shop.test:$PORT/api -X POST -H Authorization:t"), "It is unknown whether", "--header 'X-Plan: <value>'")
	o.fails("explain 10.0.0.1 --url ftp://user:secret@shop.test/", "not an HTTP URL")
	o.fails("explain 10.0.0.1 --url https://nowhere.test/", `no site has the host "nowhere.test"`)

	o.Want(200, "/api", ct.From("10.0.0.1"), ct.Header("Host", "shop.test"), ct.Header("Authorization", "t"))
	before := o.Metric("caddy_guard_decisions_total")
	const inside, outside, matcher = "10.0.0.1", "203.0.113.7", "office allowed"
	type texts = map[string]string
	for _, c := range []struct {
		path      string
		request   api.ExplainRequest
		way, says string
	}{
		{"/api", api.ExplainRequest{Address: inside}, "unknown: api unknown, " + matcher, "--header 'Authorization: <value>'"},
		{"/api", api.ExplainRequest{Address: inside, Key: "t"}, "unknown: api unknown, " + matcher, "Not judged without header:X-Plan: api."},
		{"/api", api.ExplainRequest{Address: inside, Key: "t", Headers: texts{"X-Plan": ""}}, "refused: api blocked", "is refused by api."},
		{"/api", api.ExplainRequest{Address: inside, Headers: texts{"authorization": "t", "X-Plan": "pro"}}, "passes: api allowed, " + matcher, "empty 200"},
		{"/billing", api.ExplainRequest{Address: inside, Key: "t"}, "unknown: api unknown, " + matcher, "--header 'X-Plan: <value>'"},
		{"/billing", api.ExplainRequest{Address: inside, Key: "t", Headers: texts{"X-Plan": "free"}}, "unknown: api blocked, " + matcher, "if the request gets there"},
		{"/me", api.ExplainRequest{Address: inside}, "unknown: users unknown, " + matcher, "--attribute '{http.auth.user.id}="},
		{"/me", api.ExplainRequest{Address: inside, Attributes: texts{"{http.auth.user.id}": "ann"}}, "passes: users allowed, " + matcher, ""},
		{"/direct", api.ExplainRequest{Address: outside}, "unknown: office blocked, office blocked", "--peer <address>"},
		{"/direct", api.ExplainRequest{Address: outside, Peer: "192.0.2.1"}, "refused: office blocked", ""},
		{"/old", api.ExplainRequest{Address: inside}, "passes: " + matcher, ""},
		{"/old", api.ExplainRequest{Address: inside, Method: "post"}, "unknown: legacy unknown, " + matcher, "--header 'X-Tenant: <value>'"},
		{"/old", api.ExplainRequest{Address: inside, Method: "post", Headers: texts{"X-Tenant": "acme"}}, "refused: legacy blocked", ""},
		{"/app.js", api.ExplainRequest{Address: outside}, "passes: office blocked", "answered by abort"},
		{"/hidden", api.ExplainRequest{Address: inside}, "passes: " + matcher, "answered by static_response 404"},
	} {
		c.request.URL = "http://shop.test:$PORT" + c.path
		got := o.explain(c.request)
		if wayOf(got) != c.way || !strings.Contains(fmt.Sprintf("%+v", got), c.says) {
			t.Errorf("%+v:\ngot  %s\nwant %s, and %q in\n%+v", c.request, wayOf(got), c.way, c.says, got)
		}
	}
	// Behind a load balancer the public port is not Caddy's.
	if got := o.explain(api.ExplainRequest{Address: outside, URL: "shop.test/admin"}); got.Result != "refused" || len(got.Notes) != 1 {
		t.Errorf("%+v", got)
	}
	o.WantMetric(before, "caddy_guard_decisions_total")
}
