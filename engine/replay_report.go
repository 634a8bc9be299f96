package engine

import (
	"maps"
	"slices"
)

// OfflineReplay is the result of a [Rehearsal].
type OfflineReplay struct {
	ReplaySummary
	Policies []ReplayedPolicy `json:"policies"`
	Unjudged []Unjudged       `json:"unjudged"`
}

// ReplayedPolicy counts one policy's decisions in an offline replay.
type ReplayedPolicy struct {
	Policy string `json:"policy"`
	Kind   Kind   `json:"kind"`
	Off    bool   `json:"off,omitempty"`
	// Judged includes the three counts after it.
	Judged     uint64 `json:"judged"`
	WouldBlock uint64 `json:"would_block"`
	// Counted were marked by `action count`, and served.
	Counted uint64 `json:"counted"`
	// Exempt were exempt, or lacked the key.
	Exempt   uint64            `json:"exempt"`
	ByReason map[string]uint64 `json:"by_reason"`
	// AsMatcher counts the times that it chose a route, which refuses nothing.
	AsMatcher uint64 `json:"as_matcher,omitempty"`
}

// Unjudged is a policy that let requests pass for lack of something.
type Unjudged struct {
	Policy string `json:"policy"`
	Reason string `json:"reason"`
	// Requests is zero where a log does not show how many.
	Requests uint64 `json:"requests,omitempty"`
}

// Report adds up the requests so far.
func (r *Rehearsal) Report() OfflineReplay {
	report := OfflineReplay{r.tally.summary(nil), []ReplayedPolicy{}, []Unjudged{}}
	policies := r.engine.Policies()
	for _, p := range policies {
		exempts := func(other *Policy) bool { return slices.Contains(other.config.common().Exempt, p.name) }
		if !slices.Contains(p.attached[PlaneHTTP][:], true) && !slices.ContainsFunc(policies, exempts) {
			r.Skip(p, "no HTTP route uses it, and an access log has no layer4 traffic", 0)
		}
		counts := r.of(p)
		row := ReplayedPolicy{
			Policy: p.name, Kind: p.kind, Off: p.configured.mode == ModeOff, ByReason: reasonMap(&counts.byReason),
			WouldBlock: counts.results[Blocked], Counted: counts.results[Counted], Exempt: counts.results[Exempt],
		}
		for result, count := range counts.results {
			row.Judged += count
			row.AsMatcher += p.stats.total(Result(result))
		}
		row.AsMatcher -= row.Judged
		report.Policies = append(report.Policies, row)
		for _, why := range slices.Sorted(maps.Keys(counts.gaps)) {
			report.Unjudged = append(report.Unjudged, Unjudged{p.name, why, counts.gaps[why]})
		}
	}
	return report
}
