package replay

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/bots"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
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
	crawlers bots.Census
	// crawler is who the current request claims to be, once met is set.
	crawler *api.Crawler
	met     bool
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
	c.crawler, c.met = nil, false
	return c.tally.requests - 1
}

// Meet counts the crawler of the current request, once however many gates it comes to.
func (c *Counts) Meet(directory *bots.Directory, ev *verdict.Event) {
	if c.met {
		return
	}
	c.crawler, c.met = directory.Identify(ev.Time, ev.Client, ev.Attributes), true
	if c.crawler != nil {
		c.crawlers.Add(ev.Time, c.crawler, 1, false)
	}
}

// Refuse counts the current request as refused.
func (c *Counts) Refuse(r Refusal) {
	r.Crawler = c.crawler
	if c.crawler != nil {
		c.crawlers.Add(0, c.crawler, 0, true)
	}
	c.tally.refuse(clientOf(r.Client, r.Prefixes), r)
}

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
	report.Crawlers = c.crawlers.Counts("", func(at int64) time.Time { return time.Unix(0, at).UTC() })
	return report
}
