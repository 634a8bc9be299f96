// Package suggest words the part of an error that offers a fix for a typo.
package suggest

import (
	"fmt"
	"strings"
)

// mostListed keeps an error readable in a config with many names.
const mostListed = 30

// Fix names the choice that got is probably a typo of, or lists the choices.
func Fix(got string, choices []string) string {
	if closest, ok := Closest(got, choices); ok {
		return fmt.Sprintf("did you mean %q?", closest)
	}
	if len(choices) > mostListed {
		return "use one of: " + strings.Join(choices[:mostListed], ", ") + ", ..."
	}
	return "use one of: " + strings.Join(choices, ", ")
}

// Closest returns the choice that is a few keystrokes away from got, if any.
func Closest(got string, choices []string) (string, bool) {
	best, bestDistance := "", min(len(got)/3, 2)+1
	for _, choice := range choices {
		if d := distance(strings.ToLower(got), strings.ToLower(choice)); d < bestDistance {
			best, bestDistance = choice, d
		}
	}
	return best, best != ""
}

// distance counts insertions, deletions, replacements and swaps of neighbours.
func distance(a, b string) int {
	twoBack, previous, current := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range previous {
		previous[j] = j
	}
	for i := 1; i <= len(a); i++ {
		current[0] = i
		for j := 1; j <= len(b); j++ {
			replace := previous[j-1]
			if a[i-1] != b[j-1] {
				replace++
			}
			current[j] = min(replace, previous[j]+1, current[j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				current[j] = min(current[j], twoBack[j-2]+1)
			}
		}
		twoBack, previous, current = previous, current, twoBack
	}
	return previous[len(b)]
}
