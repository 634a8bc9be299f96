package urlpath

import "strings"

// ExcludeEachOther reports whether no path can match both patterns. It goes by
// the text before the first wildcard, so it may miss a case but invents none.
func ExcludeEachOther(a, b string) bool {
	start := func(pattern string) (text string, whole bool) {
		if i := strings.IndexAny(pattern, `*?[{%\`); i >= 0 {
			return strings.ToLower(pattern[:i]), false
		}
		return strings.ToLower(pattern), true
	}
	if strings.Contains(a, "//") || strings.Contains(b, "//") {
		return false // Caddy cleans the path differently for these
	}
	aText, aWhole := start(a)
	bText, bWhole := start(b)
	return aText != bText && (aWhole || !strings.HasPrefix(bText, aText)) && (bWhole || !strings.HasPrefix(aText, bText))
}
