package redisstore

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

const (
	// defaultLeaseLife is how long a dead node's slots stay taken.
	defaultLeaseLife = 10 * time.Second
	renewalsPerLife  = 4
	// renewTogether keeps renewals from crowding out decisions.
	renewTogether = 256
	// settlesPerTimeout refunds or releases together wait one timeout at most.
	settlesPerTimeout = 10
	// slowFor is how long a store counts as slow after one late answer.
	slowFor = 10 * time.Second
)

// newLease returns a name that fits the script's doubles and is not zero.
func newLease() uint64 { return rand.Uint64N(1<<53-1) + 1 }

// keepLease has a charge's slot renewed until it is released.
func (s *Store) keepLease(c *limit.Charge) {
	key := s.namespace.slotsKey(c.Limiter, c.Key)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchLocked()
	s.leases[c.Receipt.Lease] = key
}

// renewLeases reports whether all leases were renewed.
func (s *Store) renewLeases() bool {
	s.mu.Lock()
	held := slices.Collect(maps.Keys(s.leases))
	s.mu.Unlock()
	for leases := range slices.Chunk(held, renewTogether) {
		if !s.renew(leases) {
			return false
		}
	}
	return true
}

func (s *Store) renew(leases []uint64) bool {
	d := s.newDeadline(s.patience())
	defer d.stop()
	requests := make([]*request, 0, len(leases))
	// Under one lock, or a renewal could follow its lease's release and revive it.
	s.mu.Lock()
	for _, lease := range leases {
		if key, held := s.leases[lease]; held {
			requests = append(requests, &request{op: opRenew, keys: []string{key}, body: appendNumbers(nil, int64(lease))})
		}
	}
	s.enqueueLocked(requests...)
	s.mu.Unlock()
	return !slices.ContainsFunc(requests, func(r *request) bool { return d.answer(r) != nil })
}

// Refund gives back the cost of a charge that was Spent.
func (s *Store) Refund(c limit.Charge) {
	c.Holding = false
	// A debt in memory counts at once, and is saved.
	if owed := c.Limiter.Copies && (s.Health().Down || c.Limiter.Superseded()) && c.Limiter.Buckets.RefundCopy(s.now(), &c); !owed {
		s.settle(&c)
	}
	s.Forget(c.Limiter, c.Key)
}

// Release frees the slot of a charge that is Holding.
func (s *Store) Release(c limit.Charge) {
	s.mu.Lock()
	delete(s.leases, c.Receipt.Lease)
	s.mu.Unlock()
	c.Spent = false
	s.settle(&c)
	s.over.noteRelease(c.Limiter, c.Key)
}

// settle gives back what a charge took. It waits briefly, so that the client's
// next request finds it done on any node, but not for a store that is slow or
// failing: the event may have spent its timeout on the decision. The request
// then stays queued, ahead of this node's later ones.
func (s *Store) settle(c *limit.Charge) {
	r := s.giveBack(c)
	if r == nil || s.failures.Load() > 0 || s.connection.Load() == nil || s.uptime() < time.Duration(s.slowUntil.Load()) {
		return
	}
	d := s.newDeadline(s.settings.Timeout / settlesPerTimeout)
	defer d.stop()
	d.strict = true
	if !d.await(r.done) {
		s.noteSlow()
	} else if !isBehind(r.err) {
		_ = s.record(d.began, r.err) // The breaker is all that can act on it.
	}
}

// noteSlow stops refunds and releases from waiting for a while.
func (s *Store) noteSlow() { s.slowUntil.Store(int64(s.uptime() + slowFor)) }

// giveBack queues the refund and release of what a charge took, if anything.
func (s *Store) giveBack(c *limit.Charge) *request {
	if !c.Spent && !c.Holding {
		return nil
	}
	r := &request{op: opGiveBack, replyBytes: resultBytes}
	if c.Spent {
		r = s.newSettlement(opGiveBack, *c).request(s)
	} else {
		r.addCharge(s, c, false, true)
	}
	s.enqueue(r)
	return r
}
