package load

import (
	"fmt"
	"slices"
)

// comparison is a row of a suite's table.
type comparison struct {
	name string
	// baseline is the name of another case, or empty.
	baseline string
	work     string
}

// print writes a Markdown table, which scripts/bench.sh shows. A case is compared
// with its baseline within each round, so that the machine's drift cancels out.
func (c costs) print(unit string, rows []comparison) {
	fmt.Printf("| Case | Work | Time for a %s, µs | Baseline | Ratio | Added, µs |\n|---|---|---|---|---|---|\n", unit)
	for _, row := range rows {
		var microseconds, ratios, added []float64
		for round, cost := range c[row.name] {
			microseconds = append(microseconds, cost/1000)
			if baseline := c[row.baseline]; baseline != nil {
				ratios, added = append(ratios, cost/baseline[round]), append(added, (cost-baseline[round])/1000)
			}
		}
		fmt.Printf("| %s | %s | %s | %s | %s | %s |\n", row.name, row.work,
			medianAndRange("%.1f", microseconds), row.baseline, medianAndRange("%.3f", ratios), medianAndRange("%+.1f", added))
	}
}

func medianAndRange(format string, values []float64) string {
	n := len(values)
	if n == 0 {
		return ""
	}
	slices.Sort(values)
	return fmt.Sprintf(format+" ("+format+" to "+format+")", (values[(n-1)/2]+values[n/2])/2, values[0], values[n-1])
}
