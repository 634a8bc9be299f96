package limit

// A limiter's memory stands in for a store that is down or full. Neither knows
// the other's counts, so this file keeps a key from getting a quota from each.
// A limiter with Copies needs none of it, as there each does know.

// noteStandingIn has memory's counts heeded for as long as this charge's can matter.
func (c *Charge) noteStandingIn(now int64) {
	if !c.rated() {
		return
	}
	if c.Limiter.Copies {
		c.Limiter.Buckets.link()
		return
	}
	heeded, until := &c.Limiter.Buckets.heededUntil, now+int64(2*c.Quota.Window+c.Limiter.Ban)
	for last := heeded.Load(); last < until && !heeded.CompareAndSwap(last, until); {
		last = heeded.Load()
	}
}

// stoodIn reports whether memory may hold counts that the store lacks.
func (b *Buckets) stoodIn(now int64) bool {
	until := b.heededUntil.Load()
	return until != 0 && now < until && b.Len() > 0
}

// overInMemory returns memory's refusal of a key that it counted while the store was
// down or full. The store knows nothing of those counts, and would grant a second quota.
func (c *Charge) overInMemory(now int64) (_ Result, over bool) {
	if !c.enforces() || !c.rated() || !c.Limiter.Buckets.stoodIn(now) {
		return Result{}, false
	}
	look := *c
	look.Result = Result{}
	c.Limiter.Buckets.peek(micros(now), &look)
	return look.Result, look.Verdict == OverRate || look.Verdict == Banned
}

// refuseFromMemory refuses a charge that is over in memory, which starts its ban, and
// reports whether it did.
func (c *Charge) refuseFromMemory(now int64) bool {
	if _, over := c.overInMemory(now); !over {
		return false
	}
	alone := [1]Charge{*c}
	if !takeInMemory(micros(now), alone[:], outcome{}, true).refused {
		Undo(now, &alone[0]) // a refund came between
		return false
	}
	c.Result = alone[0].Result
	return true
}

// mirror counts in memory what the store has admitted, so that memory does not start
// from zero when the store fails. The two keep windows of their own, so memory may
// refuse the charge, unless a reset that it has not heard of could be the cause.
func (c *Charge) mirror(now int64) {
	if c.Verdict != Within || c.Unjudged || !c.enforces() || c.Limiter.Copies {
		return
	}
	// Parallel events that the store did not answer may have used up the quota meanwhile.
	refusal, over := c.overInMemory(now)
	// A table that cannot evict keeps its room for the time that it is needed.
	if l := c.Limiter; !over && c.Spent && l.OnStoreError == FailLocal && l.WhenFull == Evict {
		rateOnly, heeded := *l, l.HearsResets || l.Buckets.stoodIn(now)
		rateOnly.Ban, rateOnly.Concurrent, rateOnly.CountOnly = 0, 0, !heeded
		own := [1]Charge{{Limiter: &rateOnly, Key: c.Key, Quota: c.Quota, Cost: c.Cost}}
		takeInMemory(micros(now), own[:], outcome{}, true)
		c.Receipt.Mirrored, c.Receipt.MirroredAt = own[0].Spent, own[0].Receipt.At
		refusal, over = own[0].Result, own[0].Verdict == OverRate && heeded
	}
	if over {
		c.refuse(refusal.Verdict, refusal.Wait)
		c.Remaining, c.Excess = refusal.Remaining, refusal.Excess
	}
}

func (c *Charge) refundMirror(now int64) {
	if c.Receipt.Mirrored {
		own := *c
		own.Receipt.At = c.Receipt.MirroredAt
		c.Limiter.Buckets.refund(micros(now), &own)
	}
}
