package limit

// rate is a [Quota] in the units of the arithmetic.
type rate struct {
	events, window int64
	// size is the most that can be in use at once.
	size int64
	// limiter is nil for a rate that no charge has brought.
	limiter *Limiter
}

func (r rate) keepsWindows() bool { return r.limiter != nil && r.limiter.KeepsWindows }

func (a Algorithm) rate(c *Charge) rate {
	q := &c.Quota
	r := rate{events: q.Events, window: max(int64(q.Window)/1000, 1), size: q.Events, limiter: c.Limiter}
	if a == TokenBucket && q.Events > 0 && q.Burst > 0 {
		r.size = q.Burst
	}
	return r
}

// bucket is one key's counts under any algorithm. It is valid while its shard
// is locked and no entry is inserted or removed.
type bucket struct {
	*entry
	log *eventLog
	// beside may be nil for a key that has no other counts and gets none.
	beside    *otherCounts
	algorithm Algorithm
}

// advance moves the bucket to now, adopts the rate and returns what is in use.
func (b bucket) advance(now int64, r rate) (used int64) {
	if r.keepsWindows() {
		if b.algorithm == SlidingLog {
			return b.logAdvanceKeeping(now, r)
		}
		b.switchWindow(now, r)
	}
	switch b.algorithm {
	case SlidingWindow:
		return b.windowAdvance(now, r.window)
	case TokenBucket:
		return b.tokenForgive(b.tokenAdvance(now, r.events, r.window), r)
	case PacedWindow:
		return b.pacedAdvance(now, r.events, r.window)
	case FixedWindow:
		return b.fixedAdvance(now, r)
	default:
		b.log.expire(now, min(b.window(), r.window))
		b.setWindow(r.window)
		return b.log.used()
	}
}

// fallsTo returns when what is in use, now above target, first reaches it.
func (b bucket) fallsTo(now, target int64, r rate) int64 {
	switch b.algorithm {
	case SlidingWindow:
		return b.windowFallsTo(target)
	case TokenBucket:
		return b.tokenFallsTo(target)
	case PacedWindow:
		return b.pacedFallsTo(target, r.events)
	case FixedWindow:
		return b.fixedPeriod(now, r).End
	default:
		return b.log.fallsTo(target, r.window)
	}
}

// idle reports whether forgetting the key would change no answer.
func (b bucket) idle(now int64) (idle bool) {
	if b.overUntil > now {
		return false
	}
	switch b.algorithm {
	case SlidingWindow, PacedWindow:
		idle = b.windowEmpty(now)
	case TokenBucket:
		idle = b.tokenEmpty(now)
	case FixedWindow:
		idle = b.fixedEmpty(now)
	default:
		return b.log.empty(now, b.window())
	}
	return idle && (b.isAlone() || b.othersEmpty(now))
}

// judge gives the charge its verdict on a cost and returns what is in use. It
// spends nothing, but a key that is over starts its ban whatever its group does.
func (b bucket) judge(now int64, c *Charge, r rate, cost int64) (used int64) {
	if b.has(crossed) && b.idle(now) {
		b.clear(crossed)
	}
	used = b.advance(now, r)
	if used+cost > r.size || r.size == 0 || b.overUntil > now {
		if b.judgeOver(now, c, r, cost, used) {
			return used
		}
	}
	b.pardon()
	if 2*used <= r.size {
		b.clear(crossed)
	}
	return used
}

// judgeOver refuses the charge if the key is banned or has no room.
func (b bucket) judgeOver(now int64, c *Charge, r rate, cost, used int64) (over bool) {
	passesAt := now
	switch {
	case cost > r.size || r.size == 0:
		passesAt += b.untilNextWindow(now, r)
	case used+cost > r.size:
		passesAt = b.fallsTo(now, r.size-cost, r)
	}
	ban := int64(c.Limiter.Ban) / 1000
	bans := ban > 0 && !c.Limiter.CountOnly
	verdict := OverRate
	switch {
	case bans && b.has(banned) && b.overUntil > now:
		verdict = Banned
	case passesAt == now:
		return false
	case bans:
		b.set(banned)
		b.clear(late)
		b.overUntil = now + ban
	default:
		b.clear(banned)
		b.overUntil = passesAt
	}
	c.refuse(verdict, duration(max(passesAt, b.overUntil)-now))
	c.Crossed = b.cross()
	return true
}

// untilNextWindow is the wait of an event that no quota has room for.
func (b bucket) untilNextWindow(now int64, r rate) int64 {
	if b.algorithm == FixedWindow {
		return b.fixedPeriod(now, r).End - now
	}
	return r.window
}

// spend adds the charge's cost and returns what is then in use.
func (b bucket) spend(now int64, c *Charge, r rate, used int64) int64 {
	if c.Cost == 0 || r.size == 0 {
		return used
	}
	c.Spent, c.Receipt.At = true, max(now, b.start)
	if r.keepsWindows() {
		if b.algorithm == SlidingLog {
			c.Receipt.At = b.log.spend(now, c.Cost, int64(b.extra))
			return b.logAdvanceKeeping(now, r)
		}
		b.spendInOthers(now, c.Cost)
	}
	switch b.algorithm {
	case SlidingWindow:
		return used + b.windowSpend(c.Cost)
	case FixedWindow:
		c.Receipt.At = b.fixedTime(now)
		return b.fixedSpend(now, c.Cost, r)
	case TokenBucket:
		return b.tokenForgive(used+b.tokenSpend(c.Cost, used, r.size), r)
	case PacedWindow:
		return b.pacedSpend(now, c.Cost, used, r.events)
	default:
		c.Receipt.At = b.log.spend(now, c.Cost, r.size)
		return b.log.used()
	}
}

// report fills in what is left of the quota, and when there will be more.
func (b bucket) report(now int64, c *Charge, r rate, used int64) {
	if b.has(banned) {
		return
	}
	c.Remaining = max(r.size-used, 0)
	if b.algorithm == FixedWindow {
		c.Excess = max(used-r.size, 0)
	}
	if c.Verdict == Within && (used > 0 || b.algorithm == FixedWindow) {
		c.Reset = duration(b.fallsTo(now, min(used, r.size)-1, r) - now)
	}
}

// ownRate is the rate that the bucket was last judged by. A paced window does not
// keep its events, so they are taken from a charge; with none, a token bucket keeps its own.
func (b bucket) ownRate(c *Charge) rate {
	if b.algorithm == PacedWindow {
		return rate{events: c.Quota.Events, window: b.window()}
	}
	return rate{window: b.window()}
}

// refund takes back a charge that was spent. The event was admitted, so any
// ban began after it, and is lifted if the same event would now pass.
func (b bucket) refund(now int64, c *Charge) {
	own := b.ownRate(c)
	if b.algorithm == FixedWindow || c.Limiter.KeepsWindows {
		own = b.algorithm.rate(c)
	}
	b.advance(now, own)
	if b.takeBack(now, c); c.Limiter.KeepsWindows {
		b.refundInOthers(now, c)
	}
	if b.advance(now, own)+c.Cost <= b.algorithm.rate(c).size {
		b.pardon()
	}
}

func (b bucket) takeBack(now int64, c *Charge) {
	switch b.algorithm {
	case SlidingWindow:
		b.windowRefund(c.Receipt.At, c.Cost)
	case TokenBucket:
		b.tokenRefund(c.Cost)
	case PacedWindow:
		b.pacedRefund(c.Receipt.At, c.Cost)
	case FixedWindow:
		b.fixedRefund(now, c.Receipt.At, c.Cost)
	default:
		b.log.refund(c.Receipt.At, c.Cost)
	}
}
