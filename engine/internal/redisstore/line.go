package redisstore

import (
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// placeBytes is the size of PLACE in line.lua.
const placeBytes = 3 * numberBytes

var _ limit.LineStore = (*Store)(nil)

// Queue is [limit.Queue] in a line that all nodes share. A node's tickets lapse
// as its leases do, unless it asks about one of them meanwhile.
func (s *Store) Queue(now int64, c *limit.Charge, t *limit.Ticket) error {
	// A flood that waiting would not help stays here.
	if known := *c; !t.Waiting && s.KnownOver(now, &known) && isPastWaiting(&known, t) {
		c.Result = known.Result
		return nil
	}
	err := s.queueAtServer(now, c, t)
	if err == nil {
		return nil
	}
	if !t.DryRun {
		s.Leave(*c, *t)
	}
	if known := []limit.Charge{*c}; s.over.uphold(now, known) {
		c.Result, t.Waiting = known[0].Result, false
		return nil
	}
	return err
}

func isPastWaiting(c *limit.Charge, t *limit.Ticket) bool {
	return !t.MayJoin || c.Verdict == limit.Banned || c.Verdict == limit.OverRate && c.Wait > t.Patience
}

func (s *Store) queueAtServer(now int64, c *limit.Charge, t *limit.Ticket) error {
	if s.justStalled() {
		return errDown
	}
	d := s.newDeadline(s.settings.Timeout)
	defer d.stop()
	if _, err := s.awaitConnection(&d); err != nil {
		return s.record(d.began, err)
	}
	return s.record(d.began, s.inStep(&d, []limit.Charge{*c}, func(unchecked bool) error { return s.askLine(&d, now, c, t, unchecked) }))
}

func (s *Store) askLine(d *deadline, now int64, c *limit.Charge, t *limit.Ticket, unchecked bool) error {
	own := *c
	own.Shadow, own.Result = false, limit.Result{Receipt: limit.Receipt{Lease: newLease()}}
	r := &request{op: opQueue, charges: []limit.Charge{own}, unchecked: unchecked, replyBytes: resultBytes + placeBytes}
	r.addCharge(s, &own, c.Quota.Window > 0, c.Limiter.Concurrent > 0)
	r.keys = append(r.keys, s.namespace.lineKey(c.Limiter, c.Key))
	r.body = appendNumbers(r.body, int64(t.ID), int64(s.node), t.Patience.Microseconds(), t.Due, t.MaxLate.Microseconds())
	r.body = append(r.body, boolByte(t.MayJoin || t.Waiting), boolByte(t.DryRun))
	asked := s.over.ask(now, c)
	s.enqueue(r)
	if err := d.answer(r); err != nil {
		return err
	}

	c.Receipt = own.Receipt
	stands, place := readResult(r.reply, 0, c), r.reply[resultBytes:]
	t.Waiting, t.Remote, t.Order, t.Due = numberAt(place, 0) == 1, true, max(t.Order, numberAt(place, 1)), numberAt(place, 2)
	if !t.Waiting && !t.DryRun {
		s.over.learn(now, c, stands, asked)
	}
	if c.StoreFull && !t.DryRun {
		s.noteOverflow()
	}
	if c.Holding {
		s.keepLease(c)
	}
	return nil
}

// Leave takes a ticket out of its line. It does not wait for the server.
func (s *Store) Leave(c limit.Charge, t limit.Ticket) {
	s.enqueue(&request{op: opLeave, keys: []string{s.namespace.lineKey(c.Limiter, c.Key)}, body: appendNumbers(nil, int64(t.ID))})
}
