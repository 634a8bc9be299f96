package limit

import "slices"

// outcome is what a group's verdicts add up to.
type outcome struct {
	refused bool
	// shadowRefused is set if the group would be refused, were its Shadow
	// charges enforcing.
	shadowRefused bool
}

func (o *outcome) add(c *Charge) {
	if c.Verdict != Within && !c.Limiter.alwaysCounts() {
		o.shadowRefused = true
		o.refused = o.refused || !c.Shadow
	}
}

// lets reports whether the charge may spend and hold.
func (o outcome) lets(c *Charge) bool {
	return !o.refused && (!c.Shadow || !o.shadowRefused)
}

// usualGroup is the largest group that is decided without allocating.
const usualGroup = 16

// member is where one charge's state is. A shard is nil if it has no part.
type member struct {
	fingerprint    uint64
	buckets, slots *shard
	bucketsFull    bool
}

// takeInMemory decides charges in one atomic step, as part of a group whose
// verdicts so far add up to o. It passes over charges that have a Store, unless
// they have fallen back to memory.
func takeInMemory(now int64, charges []Charge, o outcome, fallback bool) outcome {
	var space [usualGroup]member
	var lockSpace [2 * usualGroup]*shard
	members, locks := lockMembers(charges, fallback, space[:0], lockSpace[:0])
	for slices.ContainsFunc(locks, func(s *shard) bool { return s.retired }) {
		unlock(locks)
		members, locks = lockMembers(charges, fallback, space[:0], lockSpace[:0])
	}
	defer unlock(locks)
	for i := range members {
		judgeMember(now, charges[:i+1], members[:i+1])
		o.add(&charges[i])
	}
	for i := range members {
		members[i].settle(now, &charges[i], o.lets(&charges[i]))
	}
	for i := range members {
		members[i].leave(now, charges[i].Limiter)
	}
	return o
}

// lockMembers finds and locks the shards of the charges.
func lockMembers(charges []Charge, fallback bool, members []member, locks []*shard) ([]member, []*shard) {
	for i := range charges {
		c := &charges[i]
		m := member{fingerprint: c.Key.fingerprint()}
		if c.Limiter.Store == nil || fallback {
			if c.rated() {
				m.buckets = c.Limiter.Buckets.shard(m.fingerprint)
			}
			if c.capped() {
				m.slots = c.Limiter.Slots.shard(m.fingerprint)
			}
		}
		members, locks = append(members, m), addLock(addLock(locks, m.buckets), m.slots)
	}
	for _, s := range locks {
		s.Lock()
	}
	return members, locks
}

func unlock(locks []*shard) {
	for _, s := range locks {
		s.Unlock()
	}
}

// addLock adds a shard to a set that is kept in locking order.
func addLock(locks []*shard, s *shard) []*shard {
	if s == nil {
		return locks
	}
	for i, other := range locks {
		if other == s {
			return locks
		}
		if other.order > s.order {
			locks[i], s = s, other
		}
	}
	return append(locks, s)
}

// judgeMember judges the last of the charges. Earlier ones on the same bucket
// add to its cost, and on the same slots to the slots it needs.
func judgeMember(now int64, charges []Charge, members []member) {
	last := len(members) - 1
	c, m := &charges[last], &members[last]
	cost, slotsWanted := c.Cost, int64(0)
	for i, earlier := range members[:last] {
		if earlier.fingerprint != m.fingerprint {
			continue
		}
		if earlier.buckets == m.buckets {
			cost += charges[i].Cost
		}
		if earlier.slots == m.slots {
			slotsWanted++
		}
	}
	if m.buckets != nil {
		c.Limiter.Buckets.judge(now, m.buckets, m.fingerprint, c, cost)
		m.bucketsFull = c.Full
	}
	if m.slots != nil {
		c.Limiter.Slots.judge(m.slots, m.fingerprint, c, slotsWanted)
	}
}

func (m *member) settle(now int64, c *Charge, spend bool) {
	if m.buckets != nil {
		c.Limiter.Buckets.settle(now, m.buckets, m.fingerprint, c, spend, m.bucketsFull)
	}
	if m.slots != nil && spend {
		c.Limiter.Slots.hold(m.slots, m.fingerprint, c)
	}
}

// leave drops the entries that were made for an event which did not use them.
func (m *member) leave(now int64, l *Limiter) {
	if m.buckets != nil {
		l.Buckets.unpin(now, m.buckets, m.fingerprint)
	}
	if m.slots != nil {
		l.Slots.dropIfUnused(m.slots, m.slots.find(m.fingerprint))
	}
}
