package limit

import "slices"

// takeWithStores decides a group in parts: memory, then each store once. The
// parts cannot be one atomic step, so a refusal undoes the parts before it.
func takeWithStores(now int64, charges []Charge) (admitted bool) {
	// Stores are given copies, which lets the caller's charges stay on its stack.
	batch := make([]Charge, 1, len(charges))
	var o outcome
	for i := range charges {
		c := &charges[i]
		if c.Limiter.Store == nil {
			continue
		}
		if batch[0] = *c; c.enforces() && c.Limiter.Store.KnownOver(now, &batch[0]) {
			c.Result = batch[0].Result
			o.add(c)
		} else {
			c.Unjudged = true
		}
	}
	o = takeInMemory(micros(now), charges, o, false)
	for i := range charges {
		if charges[i].Unjudged && !o.refused {
			o = takeInStore(now, charges[i].Limiter.Store, charges, batch[:0], o)
		}
	}
	for i := range charges {
		if c := &charges[i]; !o.lets(c) {
			undo(now, c)
		}
	}
	return !o.refused
}

// takeInStore decides the charges that belong to one store, using batch as
// scratch space.
func takeInStore(now int64, store Store, charges, batch []Charge, o outcome) outcome {
	for i := range charges {
		if c := &charges[i]; c.Limiter.Store == store {
			c.Unjudged = false
			batch = append(batch, *c)
		}
	}
	failed := store.Take(now, batch, false) != nil
	if failed {
		batch = slices.DeleteFunc(batch, func(c Charge) bool { return c.Limiter.OnStoreError != FailLocal })
		for i := range batch {
			batch[i].Result = Result{}
		}
		for i := range charges {
			if c := &charges[i]; c.Limiter.Store == store && !c.meetStoreError() {
				o.add(c)
			}
		}
		o = takeInMemory(micros(now), batch, o, true)
	}
	for i := range charges {
		if c := &charges[i]; c.Limiter.Store == store && (!failed || c.Limiter.OnStoreError == FailLocal) {
			c.Result, batch = batch[0].Result, batch[1:]
			c.Receipt.Remote = !failed
			o.add(c)
		}
	}
	return o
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

// undo takes back what a charge got before a later part of its group refused.
func undo(now int64, c *Charge) {
	if c.Spent && c.Verdict == Within {
		c.Remaining += c.Cost
	}
	Refund(now, c)
	Release(c)
}
