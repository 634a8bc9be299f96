package redisstore

import (
	"regexp"
	"testing"
)

func TestConstantsAreInlinedOnlyInCode(t *testing.T) {
	t.Parallel()
	const source = `local GET, MOST, SHAPE = 1, 2 ^ 32, '<dI4B'
local NEVER = -math.huge
-- The key's GET stays.
return call('GET', KEYS[GET]), -MOST, SHAPE, NEVER, ALMOST`
	const want = `
local NEVER = -math.huge
-- The key's GET stays.
return call('GET', KEYS[(1)]), -(2 ^ 32), ('<dI4B'), NEVER, ALMOST`
	if got := inlineConstants(source); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

// A constant that is left as a variable works, but slows every decision.
func TestTheScriptHasOnlyOneConstantLeft(t *testing.T) {
	t.Parallel()
	if left := regexp.MustCompile(`local [A-Z].*`).FindAllString(script().source, -1); len(left) != 1 {
		t.Errorf("the script still declares %q", left)
	}
}
