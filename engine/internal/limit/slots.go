package limit

import "sync/atomic"

// Slots counts one limiter's events in flight. A key is held only while it has
// any, and so is never evicted. Under [Evict] the table takes more than its
// maxKeys instead: the events in flight bound it, and each of those takes far
// more memory elsewhere than its key does here.
type Slots struct {
	table
	inFlight atomic.Int64
}

// NewSlots returns an empty table that holds up to maxKeys keys.
func NewSlots(maxKeys int) *Slots {
	s := new(Slots)
	s.init(maxKeys)
	return s
}

// Resize changes how many keys the table has room for. No slot is lost.
func (s *Slots) Resize(maxKeys int) { s.maxKeys.Store(int64(maxKeys)) }

// InFlight returns the number of slots held, over all keys.
func (s *Slots) InFlight() int64 { return s.inFlight.Load() }

// judgeSlot refuses a charge that is otherwise Within if its key has no slot
// left, after those that earlier charges of its group want.
func (e *entry) judgeSlot(c *Charge, wanted int64) {
	held := int64(e.count)
	switch {
	case c.Verdict != Within:
	case held+wanted >= c.Limiter.Concurrent:
		c.refuse(OverConcurrency, ShortWait)
		c.Crossed = e.cross()
	case 2*held <= c.Limiter.Concurrent:
		e.clear(crossed)
	}
}

// judge gives the key an entry, if there is room, and judges the charge.
// dropIfUnused must follow under the same lock.
func (s *Slots) judge(sh *shard, fingerprint uint64, c *Charge, wanted int64) {
	e := sh.find(fingerprint)
	if e == nil && c.Limiter.WhenFull == Evict {
		s.keys.Add(1)
		e = sh.insert(fingerprint)
	} else if e == nil && s.claim() {
		e = sh.insert(fingerprint)
	}
	if e != nil {
		e.judgeSlot(c, wanted)
	} else if c.Verdict == Within {
		c.meetFullTable(ShortWait)
	}
}

// hold takes a slot, unless judge found no room for the key.
func (s *Slots) hold(sh *shard, fingerprint uint64, c *Charge) {
	if e := sh.find(fingerprint); e != nil {
		e.count++
		s.inFlight.Add(1)
		c.Holding = true
	}
}

func (s *Slots) dropIfUnused(sh *shard, e *entry) {
	if e != nil && e.count == 0 {
		sh.remove(e)
		s.keys.Add(-1)
	}
}

func (s *Slots) peek(c *Charge) {
	fingerprint := c.Key.fingerprint()
	sh := s.shard(fingerprint)
	sh.Lock()
	defer sh.Unlock()
	if e := sh.find(fingerprint); e != nil {
		entryCopy := *e
		entryCopy.judgeSlot(c, 0)
	} else if s.full() && c.Verdict == Within && c.Limiter.WhenFull != Evict {
		c.meetFullTable(ShortWait)
	}
}

func (s *Slots) release(key Key) {
	fingerprint := key.fingerprint()
	sh := s.shard(fingerprint)
	sh.Lock()
	defer sh.Unlock()
	if e := sh.find(fingerprint); e != nil {
		e.count--
		s.inFlight.Add(-1)
		s.dropIfUnused(sh, e)
	}
}
