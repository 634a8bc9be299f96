package pathmatch

import (
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/internal/urlpath"
)

func request(target string) *http.Request {
	repl := caddy.NewReplacer()
	repl.Set("Area", "/A")
	return caddyhttp.PrepareRequest(httptest.NewRequest(http.MethodGet, target, nil), repl, nil, new(caddyhttp.Server))
}

func caddys(text string) caddyhttp.MatchPath {
	matcher := caddyhttp.MatchPath{text}
	_ = matcher.Provision(caddy.Context{}) // it never fails
	return matcher
}

func TestPatternsAreCaddysOnPlainPathsAndNeverWeaker(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	text := func(pieces ...string) (text string) {
		for range random.IntN(5) {
			text += pieces[random.IntN(len(pieces))]
		}
		return text
	}
	matched := 0
	for range 60_000 {
		written := []string{"/", "/", "*", "{Area}"}[random.IntN(4)] + text("/", "/", "a", "B", "k", "É", "*", "*", "?", "[ab]", "%20", "%2F", ";")
		target := "/" + text("/", "/", "a", "A", "b", "%C3%A9", "%E2%84%AA", "%20", "%2F", "..", ";")
		patterns, r := Patterns{}.With(written), request(target)
		want, may, must := caddys(written).Match(r), patterns.MayMatch(r), patterns.MustMatch(r)
		if want && !may || must && !want || urlpath.IsPlain(r.URL) && must != want {
			t.Fatalf("%s on %s: Caddy says %t, and it may match: %t, must match: %t", written, target, want, may, must)
		}
		if alias := (urlpath.Alias{Path: r.URL.Path, Slashed: true}); patterns[0].matchesAlias(r, alias) != patterns[0].matches(r, alias.String()) {
			t.Fatalf("%s treats %s and its slash apart from %[2]s/", written, target)
		}
		if want {
			matched++
		}
	}
	if matched < 3000 {
		t.Errorf("only %d cases matched", matched)
	}
}

func TestMayAndMust(t *testing.T) {
	const never, may, must = "never", "may", "must"
	for _, c := range [][3]string{
		{"/login", "/LOGIN", must}, {"/login", "/login/", may}, {"/login/", "/login", may}, {"/login", "/login;x", may},
		{"/login", "/logins", never}, {"/login", "/login.css", never}, {"/login", "/login/x", never},
		{"/login", "/index.php/login/", may}, {"/login.php", "/login.php/x", may}, {"/login", "//x/login", may},
		{"/admin/*", "/admin", may}, {"/admin/*", "/admin/", must}, {"/admin/*", "/administrator", never},
		{"/admin/*", "/admin/x;jsessionid=1", must}, {"/admin/*", "/admin/a%2Fb//c", must}, {"/admin/*", "/admin%2Fx", may},
		{"/remote.php/dav/*", "/remote.php/dav/a%25b", must},
		{"*.png", "/admin;.png", may}, {"*.png", "/a/../b.png", must},
		{"/users/*/keys", "/users/a%2Fb/keys", may},
		{"/my%20docs/*", "/my%20docs/x", must}, {"/my%20docs/*", "/my%20docs;a/x", may},
		{"/pkg/a%2F*", "/pkg/a%2Fb", must}, {"/pkg/a%2F%*", "/pkg/a%2F..%2F..%2Fadmin", may}, {"/pkg/a%2F*", "/pkg/a/b", never},
		{"{Area}/*", "/a;x/b", may},
		{"/admin", "x:http://host/admin", may},
	} {
		patterns, r, got := Patterns{}.With(c[0]), request(c[1]), never
		if patterns.MustMatch(r) {
			got = must
		} else if patterns.MayMatch(r) {
			got = may
		}
		if got != c[2] {
			t.Errorf("%s on %s: %s, want %s", c[0], c[1], got, c[2])
		}
	}
}

func TestChoices(t *testing.T) {
	patterns := Patterns{}.With("/api/health/*", "/api/health", "/login", "/api/*")
	const other = 4
	for target, want := range map[string][]int{
		"/":                   {other},
		"/login":              {2},
		"/login/":             {2, other},
		"/api":                {3, other},
		"/api/":               {3},
		"/api/health":         {1},
		"/api/health;x":       {1, 3},
		"/api/../login":       {2, 3},
		"x:http://host/login": {0, 1, 2, 3, other},
	} {
		if got := patterns.AppendChoices(nil, request(target)); !slices.Equal(got, want) {
			t.Errorf("%s chooses %v, want %v", target, got, want)
		}
	}
}

func TestOrdinaryPathsAllocateNothing(t *testing.T) {
	patterns := Patterns{}.With("/login", "/admin/*", "*.PHP", "*/private/*", "/users/*/keys")
	for _, target := range []string{"/", "/docs/", "/Assets/App-Bx1.js?v=1", "/caf%C3%A9/a%20b", "/users/ann/keys", "/index.php/apps/files/"} {
		r := request(target)
		if allocations := testing.AllocsPerRun(100, func() {
			var buffer [4]int
			_, _, _ = patterns.MayMatch(r), patterns.MustMatch(r), patterns.AppendChoices(buffer[:0], r)
		}); allocations != 0 {
			t.Errorf("%s: %v allocations", target, allocations)
		}
	}
}

func BenchmarkMatch(b *testing.B) {
	ours, theirs := Patterns{}.With("/admin/*"), caddys("/admin/*")
	r := request("/shop/items/1234/reviews.html")
	for name, match := range map[string]func(*http.Request) bool{"impl=caddy": theirs.Match, "impl=guard": ours.MayMatch} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				match(r)
			}
		})
	}
}
