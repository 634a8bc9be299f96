package redisstore

import (
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// Take judges the charges as one group. If the server is sharded, charges with
// different keys are judged in parallel, and undone if one part refuses. If it
// does not answer, a refusal that it gave earlier stands in for the answer.
func (s *Store) Take(now int64, charges []limit.Charge, dryRun bool) error {
	if len(charges) == 1 && charges[0].Limiter.Settles {
		return s.spend(now, &charges[0])
	}
	err := s.takeFromServer(now, charges, dryRun)
	if err != nil && s.over.uphold(now, charges) {
		return nil
	}
	return err
}

func (s *Store) takeFromServer(now int64, charges []limit.Charge, dryRun bool) error {
	if s.justStalled() {
		return errDown
	}
	d := s.newDeadline(s.settings.Timeout)
	defer d.stop()
	c, err := s.awaitConnection(&d)
	if err != nil {
		return s.record(d.began, err)
	}
	return s.record(d.began, s.inStep(&d, charges, func(unchecked bool) error { return s.judge(&d, c, now, charges, dryRun, unchecked) }))
}

// judge puts the charges to the server once.
func (s *Store) judge(d *deadline, c *connection, now int64, charges []limit.Charge, dryRun, unchecked bool) (err error) {
	var seatSpace [4]seat
	var partSpace [4]*request
	seats, parts := seatSpace[:0], partSpace[:0]
	for i := range charges {
		var place seat
		place, parts = s.seat(c, &charges[i], parts, dryRun)
		if !dryRun {
			place.ticket = s.over.ask(now, &charges[i])
		}
		seats = append(seats, place)
	}
	for _, part := range parts {
		part.unchecked = unchecked
	}
	s.enqueue(parts...)

	var answeredSpace [4]*request
	answered := answeredSpace[:0]
	for _, part := range parts {
		if partErr := d.answer(part); partErr == nil {
			answered = append(answered, part)
		} else {
			err = partErr
		}
	}
	if err != nil {
		for _, part := range answered {
			s.undoLate(part)
		}
		return err
	}

	for i, place := range seats {
		charge := &charges[i]
		var stands time.Duration
		if charge.Result = (limit.Result{}); place.part != nil {
			charge.Receipt = place.part.charges[place.index].Receipt
			stands = readResult(place.part.reply, place.index, charge)
		}
		if !dryRun {
			s.over.learn(now, charge, stands, place.ticket)
		}
		if charge.StoreFull && !dryRun {
			s.noteOverflow()
		}
	}
	for _, part := range parts {
		part.recycle()
	}
	if len(parts) > 1 {
		s.undoRefused(d, charges)
	}
	for i := range charges {
		if charges[i].Holding {
			s.keepLease(&charges[i])
		}
	}
	if s.uptime()-d.began > d.timeout/2 {
		s.noteSlow()
	}
	return nil
}

// seat is where in a request a charge is. part is nil if it has no limit.
type seat struct {
	part   *request
	index  int
	ticket ticket
}

// seat adds a charge to the part of the group for its shard, or to a new part.
func (s *Store) seat(c *connection, charge *limit.Charge, parts []*request, dryRun bool) (seat, []*request) {
	rated, capped := charge.Quota.Window > 0, charge.Limiter.Concurrent > 0
	if !rated && !capped {
		return seat{}, parts
	}
	index := len(parts) - 1
	if c.sharded.Load() {
		index = slices.IndexFunc(parts, func(part *request) bool { return part.charges[0].Key == charge.Key })
	}
	if index < 0 {
		index, parts = len(parts), append(parts, spareRequests.Get().(*request))
		if parts[index].op = opTake; dryRun {
			parts[index].op = opPeek
		}
	}
	part, own := parts[index], *charge
	if own.Result = (limit.Result{}); capped {
		own.Receipt.Lease = newLease()
	}
	part.addCharge(s, &own, rated, capped)
	part.charges = append(part.charges, own)
	part.replyBytes += resultBytes
	return seat{part: part, index: len(part.charges) - 1}, parts
}

// undoLate gives back what a request took after its event was judged without it.
func (s *Store) undoLate(r *request) {
	for i := range r.charges {
		c := &r.charges[i]
		readResult(r.reply, i, c)
		if s.giveBack(c) != nil {
			// Another request may have been refused for what this one borrowed.
			s.Forget(c.Limiter, c.Key)
		}
	}
}

// undoRefused gives back what some parts of a group took although another
// refused, by the rules of [limit.Take].
func (s *Store) undoRefused(d *deadline, charges []limit.Charge) {
	var refused, shadowRefused bool
	for i := range charges {
		if c := &charges[i]; c.Verdict != limit.Within && !c.Limiter.CountOnly {
			refused, shadowRefused = refused || !c.Shadow, true
		}
	}
	if !shadowRefused {
		return
	}
	undos := make([]*request, len(charges))
	for i := range charges {
		if refused || charges[i].Shadow {
			undos[i] = s.giveBack(&charges[i])
		}
	}
	for i, undo := range undos {
		if undo == nil {
			continue
		}
		c := &charges[i]
		if c.Spent && d.answer(undo) == nil {
			var after limit.Charge
			readResult(undo.reply, 0, &after)
			if c.Remaining = after.Remaining; c.Verdict == limit.Within {
				c.Reset = after.Reset
			}
		} else if c.Holding {
			d.await(undo.done)
		}
		// Another request may have been refused for what this one borrowed.
		s.Forget(c.Limiter, c.Key)
		c.Spent, c.Holding, c.Receipt = false, false, limit.Receipt{Remote: true}
	}
}
