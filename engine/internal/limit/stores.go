package limit

import (
	"slices"
	"sync"
)

// takeWithStores decides a group in parts: memory, then all stores at once. The
// parts cannot be one atomic step, so a refusal undoes the other parts.
func takeWithStores(now int64, charges []Charge) (admitted bool) {
	// Stores are given copies, which lets the caller's charges stay on its stack.
	copies := make([]Charge, 1, len(charges))
	var o outcome
	for i := range charges {
		c := &charges[i]
		if c.Limiter.Store == nil {
			continue
		}
		if copies[0] = *c; c.enforces() && c.Limiter.Store.KnownOver(now, &copies[0]) {
			c.Result = copies[0].Result
			o.add(c)
		} else if c.refuseFromMemory(now) {
			o.add(c)
		} else {
			c.Unjudged = true
		}
	}
	if o = takeInMemory(micros(now), charges, o, false); !o.refused {
		var space [2]storePart
		parts := splitByStore(charges, copies[:0], space[:0])
		askStores(now, parts)
		for _, part := range parts {
			o = part.conclude(now, charges, o)
		}
	}
	for i := range charges {
		if c := &charges[i]; !o.lets(c) {
			Undo(now, c)
		}
	}
	return !o.refused
}

// storePart is the charges of a group that belong to one store.
type storePart struct {
	store   Store
	charges []Charge
	failed  bool
}

// splitByStore appends to parts, whose charges share the space of copies.
func splitByStore(charges, copies []Charge, parts []storePart) []storePart {
	for first := range charges {
		if !charges[first].Unjudged {
			continue
		}
		store, from := charges[first].Limiter.Store, len(copies)
		for i := first; i < len(charges); i++ {
			if c := &charges[i]; c.Limiter.Store == store {
				c.Unjudged = false
				copies = append(copies, *c)
			}
		}
		parts = append(parts, storePart{store: store, charges: copies[from:]})
	}
	return parts
}

func (p *storePart) ask(now int64) { p.failed = p.store.Take(now, p.charges, false) != nil }

// askStores asks several stores side by side, so that their timeouts do not add up.
func askStores(now int64, parts []storePart) {
	if len(parts) == 1 {
		parts[0].ask(now)
		return
	}
	// The goroutines get a copy, or parts would leave the stack for one store too.
	shared, panics := slices.Clone(parts), make([]any, len(parts))
	var asking sync.WaitGroup
	for i := range shared {
		asking.Go(func() {
			defer func() { panics[i] = recover() }()
			shared[i].ask(now)
		})
	}
	asking.Wait()
	for _, cause := range panics {
		if cause != nil {
			panic(cause) // only the caller's goroutine has someone to recover it
		}
	}
	copy(parts, shared)
}

// conclude gives the group's charges the store's answer, or that of OnStoreError.
// Memory judges what the store left to it, knowing the store's other verdicts.
func (p storePart) conclude(now int64, charges []Charge, o outcome) outcome {
	answers := p.charges
	// Those that memory is to judge gather at the start of the answers' space.
	local := answers[:0]
	for i := range charges {
		c := &charges[i]
		if c.Limiter.Store != p.store {
			continue
		}
		if p.failed {
			c.Receipt.Queued = answers[0].Receipt.Queued
			c.meetStoreError()
		} else if c.Result = answers[0].Result; !c.StoreFull {
			if c.Receipt.Remote = true; c.Holding {
				c.Limiter.Slots.inFlight.Add(1)
			}
			c.mirror(now)
		}
		answers = answers[1:]
		o.add(c)
		if p.leavesToMemory(c) {
			c.noteStandingIn(now)
			local = append(local, *c)
		}
	}
	if len(local) == 0 {
		return o
	}
	o = takeInMemory(micros(now), local, o, true)
	for i := range charges {
		if c := &charges[i]; c.Limiter.Store == p.store && p.leavesToMemory(c) {
			c.Result, local = local[0].Result, local[1:]
			c.StoreFull = !p.failed
		}
	}
	return o
}

func (p storePart) leavesToMemory(c *Charge) bool {
	return c.StoreFull || p.failed && c.Limiter.OnStoreError == FailLocal
}

// meetStoreError applies OnStoreError, and reports whether memory is to judge.
func (c *Charge) meetStoreError() (local bool) {
	switch c.Limiter.OnStoreError {
	case FailOpen:
		c.FailedOpen = true
	case FailClosed:
		c.refuse(StoreDown, ShortWait)
	}
	return c.Limiter.OnStoreError == FailLocal
}

// Undo takes back what a charge got before a later part of its group refused.
func Undo(now int64, c *Charge) {
	if c.Spent && c.Verdict == Within {
		c.Remaining += c.Cost
	}
	Refund(now, c)
	Release(c)
}
