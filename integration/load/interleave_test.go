package load

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"
)

// tally is what some requests cost.
type tally struct {
	requests    int
	took        time.Duration
	allocations uint64
}

type benchCase interface {
	fmt.Stringer
	takeTurn(b *testing.B, first, last bool) tally
}

// interleave measures GUARD_ROUNDS rounds. In each the cases take many short
// turns, because a shared machine's speed drifts by more than they differ.
// Run it with -benchtime 1x. Go appends #01 and so on to repeated names.
func interleave[Case benchCase](b *testing.B, turns int, cases []Case) {
	rounds, err := strconv.Atoi(cmp.Or(os.Getenv("GUARD_ROUNDS"), "1"))
	must(b, err)
	for range rounds {
		totals := make([]tally, len(cases))
		for turn := range turns {
			for i, c := range cases {
				t := c.takeTurn(b, turn == 0, turn == turns-1)
				totals[i] = tally{totals[i].requests + t.requests, totals[i].took + t.took, totals[i].allocations + t.allocations}
			}
		}
		for i, total := range totals {
			b.Run(cases[i].String(), func(b *testing.B) {
				b.ReportMetric(float64(total.took)/float64(total.requests), "ns/op")
				if total.allocations > 0 {
					b.ReportMetric(float64(total.allocations/uint64(total.requests)), "allocs/request")
				}
			})
		}
	}
}
