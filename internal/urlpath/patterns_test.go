package urlpath

import "testing"

func TestPatternsThatExcludeEachOther(t *testing.T) {
	for _, c := range []struct {
		a, b string
		want bool
	}{
		{"/api/*", "/login", true}, {"/api/*", "/api", true}, {"/a", "/a/*", true}, {"/a", "/b", true}, {"/a/*/c", "/b/*", true},
		{"/api/*", "/API/login", false}, {"/api/*", "/*", false}, {"/api/*", "*.php", false}, {"/a", "/a*", false}, {"/a", "/a", false},
		{"/{vars.prefix}/*", "/login", false}, {"/a%2fb/*", "/a/b/c", false}, {"/a//b", "/a/b", false},
	} {
		if ExcludeEachOther(c.a, c.b) != c.want || ExcludeEachOther(c.b, c.a) != c.want {
			t.Errorf("%s and %s: want %v", c.a, c.b, c.want)
		}
	}
}
