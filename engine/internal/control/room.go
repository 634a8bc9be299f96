package control

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
)

// The room of each kind of override. All six together fit in the 16 MiB that
// every release reads.
const (
	overridesPerKind = 2000
	// A business tops up more customers in a month than an operator handles incidents.
	mostGrants   = 10_000
	bytesPerKind = 2 << 20
)

// overrideKind groups the overrides that share a room, so that a script which
// bans addresses cannot leave an operator without a way to act.
type overrideKind struct {
	verb api.Verb
	// oneAddress sets the ban of an address apart from that of a network.
	oneAddress bool
}

func kindOf(o api.Override) overrideKind {
	return overrideKind{o.Verb, o.Verb == api.VerbBan && parseNetwork(o.Target).IsSingleIP()}
}

func sizeOf(o api.Override) int {
	stored, _ := json.Marshal(o) // it has only texts, numbers and checked times
	return len(stored)
}

// makeRoom returns the ids of the overrides that must go for a new one, beside
// those that it replaces. Switching a mode, banning a network and exempting always
// work, at the cost of the overrides of their kind that end first. The rest fail.
func makeRoom(current []api.OverrideStatus, replaced []string, o api.Override) (displaced []string, err error) {
	kind, size := kindOf(o), sizeOf(o)
	var others []api.Override
	for _, other := range current {
		if kindOf(other.Override) == kind && !slices.Contains(replaced, other.ID) {
			others, size = append(others, other.Override), size+sizeOf(other.Override)
		}
	}
	switch {
	case (len(others) < overridesPerKind || kind.verb == api.VerbGrant && len(others) < mostGrants) && size <= bytesPerKind:
		return nil, nil
	case kind.verb == api.VerbGrant:
		return nil, fmt.Errorf("%w: the limit for running grants is %d, and %d MiB in all; have your authentication send larger rates to `rate_from`",
			api.ErrTooManyOverrides, mostGrants, bytesPerKind>>20)
	case kind.oneAddress:
		return nil, fmt.Errorf("%w: the limit is %d bans of single addresses; ban their networks, remove some, or move them into a deny_file",
			api.ErrTooManyOverrides, overridesPerKind)
	case kind.verb == api.VerbSet:
		return nil, fmt.Errorf("%w: the limit for `set` is %d, and %d MiB in all; remove some, or move long lists into a deny_file",
			api.ErrTooManyOverrides, overridesPerKind, bytesPerKind>>20)
	}
	end := func(o api.Override) time.Time {
		if o.Expires.IsZero() {
			return o.Created.Add(time.Duration(maxLifetime))
		}
		return o.Expires
	}
	slices.SortStableFunc(others, func(a, b api.Override) int { return end(a).Compare(end(b)) })
	// Nodes that were cut off from each other can hold more than the room together.
	// Then it is enough that the kind does not grow.
	most := max(bytesPerKind, size-sizeOf(o))
	for len(others) > 0 && (displaced == nil || size > most) {
		displaced, size, others = append(displaced, others[0].ID), size-sizeOf(others[0]), others[1:]
	}
	return displaced, nil
}
