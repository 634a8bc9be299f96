package limit

// Take puts one event to a group of limiters, all or nothing, and fills in
// each charge's [Result].
//
// The event is admitted if every charge that is neither Shadow nor CountOnly is
// Within. If it is not, nobody spends or holds. If it is, Shadow charges spend
// only if all of them that could refuse are Within too. Either way, only a
// limiter that is itself over starts its ban.
//
// A group in memory is decided in one atomic step and, up to 16 charges,
// without allocating. Take keeps no reference to charges.
func Take(now int64, charges []Charge) (admitted bool) {
	stored := false
	for i := range charges {
		charges[i].Result = Result{}
		stored = stored || charges[i].Limiter.Store != nil
	}
	if stored {
		return takeWithStores(now, charges)
	}
	now = micros(now)
	if len(charges) == 1 {
		c := &charges[0]
		if b := c.Limiter.Buckets; c.rated() && !c.capped() && b.isPlain() && b.takeTracked(now, c) {
			return c.Verdict == Within || !c.enforces()
		}
	}
	return !takeInMemory(now, charges, outcome{}, false).refused
}

// TakeIfRefused is [Take] for an event that the charges refuse, and reports
// whether they did. Otherwise it spends and holds nothing. It lets a caller turn
// an event away before it has found out the keys of the rest of the group.
func TakeIfRefused(now int64, charges []Charge) (refused bool) {
	for i := range charges {
		if c := &charges[i]; c.enforces() && wouldRefuse(now, *c) {
			if !Take(now, charges) {
				return true
			}
			// Room was made meanwhile.
			for j := range charges {
				Undo(now, &charges[j])
			}
			return false
		}
	}
	return false
}

func wouldRefuse(now int64, c Charge) bool {
	if store := c.Limiter.Store; store != nil && store.KnownOver(now, new(c)) {
		return true
	}
	_ = Peek(now, &c) // the verdict is then that of OnStoreError
	return c.Verdict != Within
}

// Peek gives the answer that [Take] would give to the charge alone, and changes
// nothing. Remaining is what is left now. If the store does not answer, Peek
// returns its error beside the answer of OnStoreError.
func Peek(now int64, c *Charge) error {
	c.Result = Result{}
	var err error
	if store := c.Limiter.Store; store != nil {
		batch := []Charge{*c}
		if err = store.Take(now, batch, true); err == nil {
			if c.Result = batch[0].Result; !c.StoreFull {
				if refusal, over := c.overInMemory(now); over && c.Verdict == Within {
					c.Result = refusal
				}
				return nil
			}
		} else if !c.meetStoreError() {
			return err
		}
	}
	c.peekInMemory(micros(now))
	return err
}

func (c *Charge) peekInMemory(now int64) {
	if c.rated() {
		c.Limiter.Buckets.peek(now, c)
	}
	if c.capped() {
		c.Limiter.Slots.peek(c)
	}
}

// Defers reports whether a charge of a group that was taken would have spent, were
// it not [Deferred].
func Defers(group []Charge, c *Charge) bool {
	if c.Limiter.Spending != Deferred || !c.rated() || c.FailedOpen {
		return false
	}
	var o outcome
	for i := range group {
		o.add(&group[i])
	}
	return o.lets(c)
}

// Spend counts the event of a charge that was admitted as [Deferred], and returns
// what the limiter made of it. The charge keeps its slot.
func Spend(now int64, c *Charge) Charge {
	overdue := *c.Limiter
	overdue.Spending, overdue.Concurrent, overdue.Settles = Overdue, 0, c.Receipt.Remote
	if overdue.Copies {
		// What a quota has served is owed, whatever becomes of new events.
		overdue.OnStoreError = FailLocal
		if !overdue.Settles {
			overdue.Store = nil
		}
	}
	group := [1]Charge{{Limiter: &overdue, Key: c.Key, Quota: c.Quota, Cost: c.Cost, Shadow: c.Shadow}}
	Take(now, group[:])
	return group[0]
}

// Refund gives back the cost of a charge that is Spent, to the window or log
// record that it was counted in. It lifts a ban that began since, if the key
// now has room for the same event. A second call does nothing.
func Refund(now int64, c *Charge) {
	if !c.Spent {
		return
	}
	if c.Receipt.Remote {
		c.Limiter.Store.Refund(*c)
		c.refundMirror(now)
	} else {
		c.Limiter.Buckets.refund(micros(now), c)
	}
	c.Spent = false
	c.Limiter.Lines.noteFreed(c.Key)
}

// Release frees the slot of a charge that is Holding. A second call does nothing.
func Release(c *Charge) {
	if !c.Holding {
		return
	}
	if c.Receipt.Pending {
		c.Limiter.Lines.OnEnded(c.Receipt.Lease)
	} else if c.Receipt.Remote {
		c.Limiter.Slots.inFlight.Add(-1)
		c.Limiter.Store.Release(*c)
	} else {
		c.Limiter.Slots.release(c.Key)
	}
	c.Holding = false
	c.Limiter.Lines.noteFreed(c.Key)
}

// Reset forgets a key's counts and ban, in memory and in the limiter's Store,
// and reports whether either had any. Events in flight keep their slots.
func Reset(l *Limiter, k Key) (found bool, err error) {
	if l.Store != nil {
		found, err = l.Store.Reset(l, k)
	}
	if l.Buckets != nil && l.Buckets.reset(k) {
		found = true
	}
	return found, err
}
