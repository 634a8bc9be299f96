package replay

import (
	"errors"
	"maps"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
)

// UnrecordedError is what attributes return, in an offline replay, for a value
// that a record does not have. Its text says why, and is one of a fixed few.
type UnrecordedError string

func (e UnrecordedError) Error() string { return string(e) }

// WhyUnrecorded says why the record lacks one of the attributes, if it does. It
// skips those that are nil.
func WhyUnrecorded(from key.Attributes, attributes ...*key.Attribute) string {
	for _, attribute := range attributes {
		if attribute == nil {
			continue
		}
		_, err := key.Read(from, attribute)
		if why, ok := errors.AsType[UnrecordedError](err); ok {
			return string(why)
		}
	}
	return ""
}

// Counts adds up an offline replay. The zero value is ready.
type Counts struct {
	tally    tally
	policies map[string]*PolicyCounts
}

// PolicyCounts is what one policy made of the requests.
type PolicyCounts struct {
	api.ReplayedPolicy
	// Gaps counts requests by why they were not judged, or not in full.
	Gaps map[string]uint64
}

// Begin counts a request, and returns how many came before it.
func (c *Counts) Begin(at int64) (earlier uint64) {
	c.tally.saw(at)
	return c.tally.requests - 1
}

// Refuse counts the current request as refused.
func (c *Counts) Refuse(r Refusal) { c.tally.refuse(clientOf(r.Client, r.Prefixes), r) }

// Of returns the counts of a policy, for the caller to add to.
func (c *Counts) Of(policy string) *PolicyCounts {
	if c.policies[policy] == nil {
		if c.policies == nil {
			c.policies = map[string]*PolicyCounts{}
		}
		c.policies[policy] = &PolicyCounts{api.ReplayedPolicy{Policy: policy, ByReason: map[string]uint64{}}, map[string]uint64{}}
	}
	return c.policies[policy]
}

// Report lists the policies by name.
func (c *Counts) Report() api.OfflineReplay {
	report := api.OfflineReplay{ReplaySummary: c.tally.summary(key.UsualPrefixes, nil), Policies: []api.ReplayedPolicy{}, Unjudged: []api.Unjudged{}}
	for _, name := range slices.Sorted(maps.Keys(c.policies)) {
		counts := c.policies[name]
		row := counts.ReplayedPolicy
		row.ByReason = copyOf(row.ByReason)
		report.Policies = append(report.Policies, row)
		for _, why := range slices.Sorted(maps.Keys(counts.Gaps)) {
			report.Unjudged = append(report.Unjudged, api.Unjudged{Policy: name, Reason: why, Requests: counts.Gaps[why]})
		}
	}
	return report
}
