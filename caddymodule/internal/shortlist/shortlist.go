// Package shortlist cuts a status down to the policies that an operator should
// look at first, so that its size does not grow with the config.
package shortlist

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
)

const (
	// faultsOnTop is small because one store that is down is a fault of hundreds
	// of policies, which must not bury the one that refuses most.
	faultsOnTop = 5
	// mostFaults and namesPerFault bound the totals.
	mostFaults    = 20
	namesPerFault = 3
)

// Request says which policies to keep. The zero value keeps all of them.
type Request struct {
	// Search has words that must all match.
	Search string
	// Order is the period whose refusals rank the policies, "1m", "15m" or "60m",
	// or else "name". The default is "15m".
	Order string
	// Limit is the most policies to keep, or zero for no limit.
	Limit int
}

// Status is a status with some of its policies, and totals over all of them.
type Status struct {
	api.Status
	Totals *Totals `json:"totals,omitempty"`
}

// Totals describe every policy, listed or not.
type Totals struct {
	Policies int `json:"policies"`
	// Matching is how many the search found, before the limit.
	Matching int `json:"matching"`
	Faulty   int `json:"faulty"`
	// Faults has the most widespread first, and those that are only Pending last.
	Faults []Fault          `json:"faults,omitempty"`
	Counts api.RecentCounts `json:"counts"`
	// Since is when the oldest of the counts began.
	Since time.Time `json:"since"`
}

// Fault is one condition and message, and the policies that report it.
type Fault struct {
	Condition api.Condition `json:"condition"`
	Message   string        `json:"message"`
	Count     int           `json:"count"`
	// Policies names the first few.
	Policies []string `json:"policies"`
}

var periods = map[string]func(*api.RecentCounts) *api.Period{
	"1m":  func(c *api.RecentCounts) *api.Period { return &c.Minute },
	"15m": func(c *api.RecentCounts) *api.Period { return &c.Quarter },
	"60m": func(c *api.RecentCounts) *api.Period { return &c.Hour },
}

// Refused counts the requests that were not served. A challenged one was not.
func Refused(p api.Period) uint64 { return p.Blocked + p.Challenged }

// Of applies a request to a whole status.
func Of(status api.Status, r Request) (Status, error) {
	if r == (Request{}) {
		return Status{Status: status}, nil
	}
	period, byRefusals := periods[cmp.Or(r.Order, "15m")]
	if !byRefusals && r.Order != "name" {
		return Status{}, fmt.Errorf("order: %.40q is not an order: use 1m, 15m, 60m or name", r.Order)
	}
	totals, words := totalsOf(status), wordsOf(r.Search)
	var found []*api.PolicyStatus
	for i := range status.Policies {
		if p := &status.Policies[i]; matches(p, words) {
			found = append(found, p)
		}
	}
	totals.Matching = len(found)

	if byRefusals {
		// A tie keeps the order of the whole status: faults, then names.
		slices.SortStableFunc(found, func(a, b *api.PolicyStatus) int {
			x, y := period(&a.Counts), period(&b.Counts)
			return cmp.Or(cmp.Compare(Refused(*y), Refused(*x)), cmp.Compare(y.WouldBlock, x.WouldBlock))
		})
		found = withFaultsOnTop(found)
	} else {
		slices.SortFunc(found, func(a, b *api.PolicyStatus) int { return cmp.Compare(a.Name, b.Name) })
	}
	status.Policies = make([]api.PolicyStatus, min(len(found), cmp.Or(r.Limit, len(found))))
	for i := range status.Policies {
		status.Policies[i] = *found[i]
	}
	return Status{status, totals}, nil
}

func withFaultsOnTop(policies []*api.PolicyStatus) []*api.PolicyStatus {
	top := slices.DeleteFunc(slices.Clone(policies), func(p *api.PolicyStatus) bool { return !p.Fault })
	slices.SortStableFunc(top, func(a, b *api.PolicyStatus) int { return graverFirst(a.Condition, b.Condition) })
	top = top[:min(len(top), faultsOnTop)]
	return slices.Concat(top, slices.DeleteFunc(policies, func(p *api.PolicyStatus) bool { return slices.Contains(top, p) }))
}

// graverFirst puts Pending last. One override can give it to every policy, and it changes nothing for requests.
func graverFirst(a, b api.Condition) int {
	rank := map[api.Condition]int{api.ConditionPending: 1}
	return rank[a] - rank[b]
}

func totalsOf(status api.Status) *Totals {
	totals := &Totals{Policies: len(status.Policies), Since: status.Time}
	faultAt := map[string]int{}
	for i := range status.Policies {
		p := &status.Policies[i]
		for _, period := range periods {
			add(period(&totals.Counts), period(&p.Counts).Counts)
		}
		if p.Since.Before(totals.Since) {
			totals.Since = p.Since
		}
		if !p.Fault {
			continue
		}
		totals.Faulty++
		if _, seen := faultAt[p.Message]; !seen {
			faultAt[p.Message] = len(totals.Faults)
			totals.Faults = append(totals.Faults, Fault{Condition: p.Condition, Message: p.Message})
		}
		fault := &totals.Faults[faultAt[p.Message]]
		if fault.Count++; fault.Count <= namesPerFault {
			fault.Policies = append(fault.Policies, p.Name)
		}
	}
	slices.SortStableFunc(totals.Faults, func(a, b Fault) int { return cmp.Or(graverFirst(a.Condition, b.Condition), b.Count-a.Count) })
	totals.Faults = totals.Faults[:min(len(totals.Faults), mostFaults)]
	return totals
}

func add(sum *api.Period, c api.Counts) {
	sum.Allowed += c.Allowed
	sum.WouldBlock += c.WouldBlock
	sum.Blocked += c.Blocked
	sum.FailOpen += c.FailOpen
	sum.Challenged += c.Challenged
	sum.Passed += c.Passed
	all := float64(max(sum.Allowed+sum.WouldBlock+sum.Blocked+sum.FailOpen+sum.Challenged+sum.Passed, 1))
	sum.BlockRate, sum.WouldBlockRate = float64(sum.Blocked)/all, float64(sum.WouldBlock)/all
}
