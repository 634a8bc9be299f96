package load

import (
	"os"
	"regexp"
	"slices"
	"testing"
	"time"
)

// workCase is some work for a server. It costs that server's CPU time, or with no server the time on the clock.
type workCase struct {
	comparison
	pid int
	// do returns how many units of work it has done.
	do func(b *testing.B) int
}

func (c workCase) String() string { return c.name }

func (c workCase) takeTurn(b *testing.B, _, _ bool) tally {
	if c.pid == 0 {
		began := time.Now()
		return tally{requests: c.do(b), took: time.Since(began)}
	}
	before := cpuTime(b, c.pid)
	return tally{requests: c.do(b), took: settledCPUTime(b, c.pid) - before}
}

// compare measures the cases that GUARD_CASES chooses, with their baselines, and prints their table.
func compare(b *testing.B, unit string, turns int, cases []workCase) {
	chosen, err := regexp.Compile(os.Getenv("GUARD_CASES"))
	must(b, err)
	cases = slices.DeleteFunc(slices.Clone(cases), func(c workCase) bool {
		return !slices.ContainsFunc(cases, func(other workCase) bool {
			return chosen.MatchString(other.name) && (other.name == c.name || other.baseline == c.name)
		})
	})
	var rows []comparison
	for _, c := range cases {
		rows = append(rows, c.comparison)
	}
	interleave(b, turns, cases).print(unit, rows)
}
