package cli

import (
	"fmt"
	"io"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/api"
)

// showLoads has a line for each load_shed, and then who takes the time of the overloaded upstreams.
func showLoads(w io.Writer, policies []api.PolicyStatus) {
	policies = slices.DeleteFunc(slices.Clone(policies), func(p api.PolicyStatus) bool { return p.Load == nil })
	if len(policies) == 0 {
		return
	}
	fmt.Fprintln(w)
	table := newTable(w, "POLICY", "CAPACITY", "IN FLIGHT", "WAITING")
	var takers []api.Taker
	for _, p := range policies {
		capacity := fmt.Sprint(p.Load.Capacity)
		if p.Load.Capacity == 0 {
			capacity = "never reached"
		}
		table.row(p.Name, capacity, fmt.Sprint(p.Load.InFlight), fmt.Sprint(p.Load.Waiting))
		takers = append(takers, p.Load.Takers[:min(len(p.Load.Takers), 5)]...)
	}
	table.flush()
	showTakers(w, takers)
}

func showTakers(w io.Writer, takers []api.Taker) {
	if len(takers) == 0 {
		return
	}
	fmt.Fprintln(w)
	table := newTable(w, "TAKES THE UPSTREAM", "POLICY", "SHARE", "IN FLIGHT", "WAITING")
	for _, t := range takers {
		table.row(t.Client, t.Policy, fmt.Sprintf("%.1f%%", 100*t.Share), fmt.Sprint(t.InFlight), fmt.Sprint(t.Waiting))
	}
	table.flush()
}
