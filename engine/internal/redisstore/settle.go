package redisstore

import (
	"errors"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// A settlement corrects what the store took when it admitted an event. It waits while the
// store is down, and is sent again if its answer is lost. The server keeps a receipt of it,
// so that it counts once, and the node tears that up as soon as it has the answer.

// settleWithin is how long a settlement is tried. RECEIPT_LIFE in copies.lua outlasts it.
const settleWithin = time.Hour

type settlement struct {
	op      operation
	charge  limit.Charge
	receipt uint64
	// due is the uptime at which it is given up.
	due time.Duration
	// repeated means that an earlier request may still reach the server, so the receipt must stay.
	repeated bool
}

// settlements is a store's state of them. The store's mutex guards it.
type settlements struct {
	// failed are to be sent again, by a goroutine that runs while resending is set.
	failed    []*settlement
	resending bool
	// receipts are the keys of those that were answered.
	receipts []string
	// dropped counts those that were given up and not yet logged.
	dropped int
}

func (s *Store) newSettlement(op operation, c limit.Charge) *settlement {
	return &settlement{op: op, charge: c, receipt: newLease(), due: s.uptime() + settleWithin}
}

func (st *settlement) request(s *Store) *request {
	r := &request{op: st.op, settlement: st, replyBytes: resultBytes}
	r.addCharge(s, &st.charge, true, st.charge.Holding)
	r.keys = append(r.keys, s.namespace.receiptKey(r.keys[0], st.receipt))
	return r
}

// spend counts what an event that the store admitted turned out to cost. After an
// error, the charge's receipt says whether the store will still count it.
func (s *Store) spend(now int64, c *limit.Charge) error {
	away := s.justStalled() || s.Health().Down
	if c.Limiter.Copies && (away || c.Limiter.Superseded()) {
		return errDown // a debt in memory has no bound, and is saved
	}
	d := s.newDeadline(s.settings.Timeout)
	defer d.stop()
	r, asked := s.newSettlement(opTake, *c).request(s), s.over.ask(now, c)
	s.enqueue(r)
	d.passed = away
	err := d.answer(r)
	if err != nil {
		c.Receipt.Queued = !errors.Is(err, errCrowded)
		if away || isBehind(err) {
			return errDown
		}
		return s.record(d.began, err)
	}
	s.over.learn(now, c, readResult(r.reply, 0, c), asked)
	if c.StoreFull {
		s.noteOverflow()
	}
	return s.record(d.began, nil)
}

// conclude is for a settlement's request that has been answered or has failed.
func (s *Store) conclude(r *request) {
	st := r.settlement
	if r.err == nil && st.repeated {
		s.Forget(st.charge.Limiter, st.charge.Key)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case r.err == nil:
		s.receipts = append(s.receipts, r.keys[len(r.keys)-1])
	case len(s.failed) >= maxQueued || s.uptime() > st.due:
		s.dropped++
	default:
		st.repeated, s.failed = true, append(s.failed, st)
		if !s.resending {
			s.resending = true
			go s.resend()
		}
	}
}

// resend runs for as long as there are failed settlements.
func (s *Store) resend() {
	for {
		s.mu.Lock()
		waiting := len(s.failed)
		s.failed = slices.DeleteFunc(s.failed, func(st *settlement) bool { return s.uptime() > st.due })
		s.dropped += waiting - len(s.failed)
		if len(s.failed) == 0 {
			s.resending = false
			s.mu.Unlock()
			return
		}
		var some []*settlement
		if s.state == up {
			n := min(len(s.failed), maxBatch)
			some, s.failed = slices.Clone(s.failed[:n]), s.failed[n:]
		}
		s.mu.Unlock()
		if len(some) == 0 || !s.sendAgain(some) {
			time.Sleep(probeSoon)
		}
	}
}

// sendAgain reports whether all were answered. One that fails comes back through [Store.conclude].
func (s *Store) sendAgain(some []*settlement) bool {
	d := s.newDeadline(s.patience())
	defer d.stop()
	charges := make([]limit.Charge, len(some))
	for i, st := range some {
		charges[i] = st.charge
	}
	_ = s.mergeForRequest(&d, copiedAmong(charges)) // the server refuses a settlement that needed it
	requests := make([]*request, len(some))
	for i, st := range some {
		requests[i] = st.request(s)
	}
	s.enqueue(requests...)
	return !slices.ContainsFunc(requests, func(r *request) bool { return d.answer(r) != nil })
}

// tearUpReceiptsLocked returns the requests that delete them, to go with a batch.
func (s *Store) tearUpReceiptsLocked() []*request {
	if len(s.receipts) == 0 {
		return nil
	}
	requests := requestsFor(opReset, s.receipts)
	for _, r := range requests {
		r.done = make(chan struct{}, 1)
	}
	s.receipts = nil
	return requests
}

// tendSettlements tears up the receipts that no batch has taken along, and logs what was given up.
func (s *Store) tendSettlements() {
	s.mu.Lock()
	if requests := s.tearUpReceiptsLocked(); requests != nil {
		s.enqueueLocked(requests...)
	}
	dropped := s.dropped
	s.dropped = 0
	s.mu.Unlock()
	if dropped > 0 {
		s.log.Error("store was down for too long to be told what some requests cost, so they paid their estimate",
			"requests", dropped, "waited_at_most", settleWithin, "most_that_wait", maxQueued)
	}
}

// owesLocked reports whether settlements are waiting, so that a closed store must go on connecting.
func (s *Store) owesLocked() bool {
	return s.resending || slices.ContainsFunc(s.queue, func(r *request) bool { return r.settlement != nil && s.uptime() < r.settlement.due })
}
