package integration

import (
	"fmt"
	"strings"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

// keySpelling is a request without the first segment of its path, which names the limiter.
type keySpelling struct {
	suffix  string
	options []ct.Option
}

func spelledIn(header string, values ...string) (s keySpelling) {
	for _, value := range values {
		s.options = append(s.options, ct.Header(header, value))
	}
	return s
}

func spelledAt(suffix string) keySpelling { return keySpelling{suffix: suffix} }

func zoneOn(name, key string, events int) string {
	return fmt.Sprintf("rate_limit /%s* {\nzone %[1]s {\nkey %s\nevents %d\nwindow 1h\n}\n}\n", name, key, events)
}

func TestAKeyHasNoOtherSpelling(t *testing.T) {
	t.Parallel()
	auth := func(values ...string) keySpelling { return spelledIn("Authorization", values...) }
	proxy := func(value string) keySpelling { return spelledIn("Proxy-Authorization", value) }
	cookie := func(values ...string) keySpelling { return spelledIn("Cookie", values...) }
	host := func(value string) keySpelling { return spelledIn("Host", value) }
	at := spelledAt
	cases := []struct {
		// keys are tried in a limiter, and those that are placeholders in a zone too.
		keys         string
		usual, other keySpelling
		same         []keySpelling
		ambiguous    []keySpelling
	}{
		{"header:Authorization {header.authorization}", auth("Bearer t"), auth("Bearer T"),
			[]keySpelling{auth("bearer t"), auth("BEARER t"), auth("Bearer  t"), auth("Bearer t 1"), auth("Bearer t", "bearer t")},
			[]keySpelling{auth("Bearer x", "Bearer t"), auth("Bearer t", "Bearer x"), auth("", "Bearer t")}},
		{"header:Proxy-Authorization {header.Proxy-Authorization}", proxy("Basic YW5uOg=="), proxy("Basic Ym9iOg=="),
			[]keySpelling{proxy("basic YW5uOg"), proxy("Basic YW5uOh==")}, nil},
		{"query:key {query.key}", at("?key=real"), at("?key=Real&keys=a&keys=b"),
			[]keySpelling{at("?key=real&key=%72eal"), at("?KEY=real"), at("?key[]=real")},
			[]keySpelling{at("?key=x&key=real"), at("?key=real&key=x"), at("?key=&key=real"), at("?key=x&Key=real")}},
		{"cookie:id {cookie.id}", cookie("id=real"), cookie("id=new; id=stale"),
			[]keySpelling{cookie("id=a; id=real"), cookie("id=real; id=b"), cookie("id=c", "id=real", "id=d"), cookie("id=; id=real"), cookie("ID=e; id=%72eal")},
			[]keySpelling{cookie("id=1; id=2; id=3; id=4; id=5; id=6; id=7; id=8; id=real")}},
		{"host {host} {hostport} {labels.1}", host("a.test"), host("b.test"), []keySpelling{host("A.test"), host("a.test.")}, nil},
		{"method {method}", at(""), keySpelling{options: []ct.Option{ct.Method("PUT")}}, []keySpelling{{options: []ct.Option{ct.Method("get")}}}, nil},
		{"path {path} {orig_path} {uri} {orig_uri} {%path} {path.1} {file} {file.base}", at("/login"), at("/logout"),
			[]keySpelling{at("/LOGIN"), at("/login;1"), at("//x/../%6cogin"), at("%5Clogin"), at("/login;%2f..%2f1"), at("/2;%2f..%2flogin")}, nil},
		{"path {path} {uri} {path.1}", at("/login"), at("/logout/"), []keySpelling{at("/login/")}, nil},
	}
	var directives string
	limiters := make([][]string, len(cases))
	for i, tc := range cases {
		for j, key := range strings.Fields(tc.keys) {
			name := fmt.Sprintf("k%d-%d-", i, j)
			directives += limitOn(name+"native", "1/h", "key "+key)
			limiters[i] = append(limiters[i], name+"native")
			if key[0] == '{' {
				directives += zoneOn(name+"zone", key, 1)
				limiters[i] = append(limiters[i], name+"zone")
			}
		}
	}
	c := ct.Start(t, ct.Site("", directives))
	for i, tc := range cases {
		for _, name := range limiters[i] {
			want := func(status int, spellings ...keySpelling) {
				for j, s := range spellings {
					if got := c.Get("/"+name+s.suffix, s.options...).Status; got != status {
						t.Errorf("%s of %q, spelling %d %s: status %d, want %d", name, tc.keys, j, s.suffix, got, status)
					}
				}
			}
			want(200, tc.usual)
			want(429, tc.same...)
			want(400, tc.ambiguous...)
			want(200, tc.other)
		}
	}
}

func TestACookieThatComesTwiceCountsForEachValue(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, redistest.Options{})
	o := operate(t, startLimitBackend(t).site(`
		store default redis `+redis.URL()+`
		rate_limit session 3/h {
			key cookie:id
			policy_headers ietf
		}
		rate_limit address 5/h`, `
		rate_limit /group session address`+"\n"+
		limitOn("stored", "2/h", "key cookie:id", "store default")+
		limitOn("failures", "2/h", "key cookie:id", "count_status 401", "concurrent 1")+
		limitOn("hidden", "2/h", "key header:X-Key|cookie:id")+
		limitOn("distinct", "2/h", "distinct cookie:id")))
	cookies := func(text string) ct.Option { return ct.Header("Cookie", text) }

	// A visitor spends once from each limiter, and is told of the value that has least left.
	o.Want(200, "/group", cookies("id=b"))
	if quota := o.Want(200, "/group", cookies("id=a; id=b")).Header.Values("RateLimit"); len(quota) != 1 || !strings.Contains(quota[0], "r=1;") {
		t.Errorf("the quota is %q", quota)
	}
	o.WantDecisions(2, "policy=session")
	limitWantLeft(t, o.Caddy, 1, "/group", cookies("id=b; id=a"))
	o.run(o.WithPorts("explain 127.0.0.1 --url http://localhost:$PORT/group --header Cookie:id=decoy;id=b"), "refused by session")
	limitWantLeft(t, o.Caddy, 1, "/group", cookies("id=a"))
	limitWantLeft(t, o.Caddy, 1, "/group", cookies("id=c"))

	for i, status := range []int{200, 200, 429} {
		decoy := fmt.Sprint("id=decoy", i)
		o.Want(status, "/stored", cookies(decoy+"; id=real"))
		o.Want(status, "/hidden", cookies(decoy+"; id=real"), ct.Header("X-Key", "k"))
		o.Want(status, "/distinct", cookies("id=known; "+decoy))
	}
	o.WantEach([]int{200, 200, 200}, "/failures", cookies("id=a; id=real"))
	o.WantEach([]int{401, 401, 429}, "/failures?status=401", cookies("id=a; id=real"))
	o.Want(429, "/failures", cookies("id=real"))
}

func TestTiersDistinctAndCommandsTakeAnySpelling(t *testing.T) {
	t.Parallel()
	o := operate(t, ct.Site("", limitOn("native", "1/h", "key header:Authorization")+zoneOn("zone", "{header.Authorization}", 1)+
		limitOn("tier", "9/h", "tier header:Authorization {", `"bearer suspended" 0/h`, "}")+
		limitOn("distinct", "1/h", "distinct {header.Authorization}")))
	auth := func(value string) ct.Option { return ct.Header("Authorization", value) }
	o.Want(429, "/tier", auth("BEARER  suspended"))
	o.Want(400, "/tier", auth("Bearer other"), auth("Bearer suspended"))
	o.Want(200, "/distinct", auth("Bearer t"))
	o.Want(200, "/distinct", auth("bearer t"))

	// These are the hashes that 8335477 stores for "Bearer t".
	for name, stored := range map[string]string{"native": "key:c25623e6620d6c2c396d7ffa74ce2c", "zone": "key:3066f4bcf19936f833e873c87a5718"} {
		limitWantLeft(t, o.Caddy, 1, "/"+name, auth("Bearer t"))
		o.run("top "+name, stored)
		if _, stderr, err := o.Run("guard", "reset", "bearer  t", "--policy", name); err != nil {
			t.Fatalf("reset: %v\n%s", err, stderr)
		}
		o.Want(200, "/"+name, auth("Bearer t"))
	}
}
