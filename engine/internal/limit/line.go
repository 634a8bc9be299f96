package limit

import (
	"slices"
	"sync"
	"time"
)

// Ticket is an event's claim to a place in its key's line.
type Ticket struct {
	// ID is unique among all nodes, and below 2^53.
	ID uint64
	// Patience is how much longer the event may wait.
	Patience time.Duration
	// MaxLate is how long after its turn an event is still counted as of that turn.
	// Otherwise every late timer would delay all events behind it.
	MaxLate time.Duration
	// MayJoin is false if there is no place for another waiter.
	MayJoin bool
	// DryRun changes nothing.
	DryRun bool

	// Waiting reports that the event is in line, and Remote that its Store has that line.
	Waiting, Remote bool
	// Order rises with arrival in a line. It is a time in memory as in a store, so
	// that the waiters of both keep their turns when a store fails or returns.
	Order int64
	// Due is when a rate should admit the event, on the clock of the line's home. It may be zero.
	Due int64
}

// Lines holds a limiter's waiting events in memory. The zero value is ready for use.
type Lines struct {
	shards [16]lineShard
	// OnFreed, if set, hears of a key that got a slot or a cost back.
	OnFreed func(Key)
	// OnEnded hears of the end of an event whose receipt is Pending.
	OnEnded func(lease uint64)
}

type lineShard struct {
	sync.Mutex
	lines  map[Key][]inLine
	joined int64
}

type inLine struct {
	id   uint64
	cost int64
}

// LineStore is a [Store] that also holds lines, so that all nodes wait in one.
type LineStore interface {
	Queue(now int64, c *Charge, t *Ticket) error
	Leave(c Charge, t Ticket)
}

// Queue is [Take] for one charge, in order of arrival. It is taken if there is
// room for it beside all that wait ahead. Otherwise, if it should pass within the
// ticket's patience, it is Waiting and nothing is spent: ask again after its Wait,
// or [Leave]. An event that waits has not gone over, and earns no ban.
func Queue(now int64, c *Charge, t *Ticket) {
	c.Result = Result{}
	storeFull := false
	if store, ok := c.Limiter.Store.(LineStore); ok && (t.Remote || !t.Waiting && !c.isPastWaitingInMemory(now, t)) {
		asked, ticket := *c, *t
		err := store.Queue(now, &asked, &ticket)
		if storeFull = err == nil && asked.StoreFull; err == nil && !storeFull {
			if c.Result, *t = asked.Result, ticket; c.Holding {
				c.Limiter.Slots.inFlight.Add(1)
			}
			return
		}
		t.MayJoin, t.Waiting, t.Remote, t.Due = t.MayJoin || t.Waiting, false, false, 0
		if !storeFull && !c.meetStoreError() {
			return
		}
		c.noteStandingIn(now)
	}
	c.Limiter.Lines.queue(micros(now), c, t)
	c.StoreFull = storeFull
}

// isPastWaitingInMemory reports a charge that is over in memory for longer than it may wait.
func (c *Charge) isPastWaitingInMemory(now int64, t *Ticket) bool {
	refusal, over := c.overInMemory(now)
	return over && (!t.MayJoin || refusal.Verdict == Banned || refusal.Wait > t.Patience)
}

// Leave takes a ticket that is Waiting out of its line.
func Leave(c *Charge, t *Ticket) {
	if t.Waiting && t.Remote {
		c.Limiter.Store.(LineStore).Leave(*c, *t)
	} else if t.Waiting {
		s := c.Limiter.Lines.lock(c.Key)
		defer s.Unlock()
		s.remove(c.Key, t.ID)
	}
	t.Waiting = false
}

func (l *Lines) lock(key Key) *lineShard {
	s := &l.shards[key.fingerprint()%uint64(len(l.shards))]
	s.Lock()
	return s
}

func (l *Lines) noteFreed(key Key) {
	if l != nil && l.OnFreed != nil {
		l.OnFreed(key)
	}
}

func (s *lineShard) remove(key Key, id uint64) {
	if line := slices.DeleteFunc(s.lines[key], func(w inLine) bool { return w.id == id }); len(line) > 0 {
		s.lines[key] = line
	} else {
		delete(s.lines, key)
	}
}

func (l *Lines) queue(now int64, c *Charge, t *Ticket) {
	s := l.lock(c.Key)
	defer s.Unlock()
	var ahead, aheadCost int64
	for _, w := range s.lines[c.Key] {
		if w.id == t.ID {
			break
		}
		ahead, aheadCost = ahead+1, aheadCost+w.cost
	}
	at := now
	if t.Due != 0 {
		at = min(max(t.Due, now-t.MaxLate.Microseconds()), now)
	}
	turn := c.turn(at, ahead, aheadCost)
	wait := turn.Wait - duration(now-at)
	if patient := turn.Verdict == OverRate && wait <= t.Patience || turn.Verdict == OverConcurrency && t.Patience > 0; patient && (t.Waiting || t.MayJoin) {
		if !t.Waiting && !t.DryRun {
			s.join(now, c, t)
		}
		if t.Waiting, t.Due = true, 0; turn.Verdict == OverRate {
			t.Due = at + turn.Wait.Microseconds()
		}
		c.Remaining = turn.Remaining
		c.refuse(turn.Verdict, max(wait, 0))
		return
	}
	if t.Waiting {
		s.remove(c.Key, t.ID)
		t.Waiting = false
	}
	if t.DryRun || turn.Verdict != Within {
		c.peekInMemory(at)
	}
	// An event that would fit, but for those ahead, must not be taken.
	if !t.DryRun && (turn.Verdict == Within || c.Verdict != Within) {
		group := [1]Charge{{Limiter: c.Limiter, Key: c.Key, Quota: c.Quota, Cost: c.Cost}}
		takeInMemory(at, group[:], outcome{}, true)
		c.Result = group[0].Result
	}
	if turn.Verdict != Within && !c.Spent && !c.Holding {
		if c.Verdict == Within {
			c.Verdict = turn.Verdict
		}
		c.refuse(c.Verdict, max(c.Wait, turn.Wait))
	}
}

func (s *lineShard) join(now int64, c *Charge, t *Ticket) {
	if s.lines == nil {
		s.lines = map[Key][]inLine{}
	}
	s.lines[c.Key] = append(s.lines[c.Key], inLine{t.ID, c.Cost})
	s.joined = max(s.joined+1, now)
	t.Order = s.joined
}

// turn says what keeps a charge waiting behind others, and for how long. Its
// verdict is Within if waiting is not called for, or would not help.
func (c *Charge) turn(now, ahead, aheadCost int64) Result {
	plain := *c.Limiter
	plain.Ban, plain.WhenFull = 0, Evict
	look := Charge{Limiter: &plain, Key: c.Key, Quota: c.Quota}
	if c.rated() {
		b := c.Limiter.Buckets
		r := b.algorithm.rate(c)
		if c.Cost > r.size || r.size == 0 || c.Limiter.Ban > 0 && b.bans(now, c.Key) {
			return Result{}
		}
		// Each whole quota that is wanted takes the time in which one comes back.
		quotas := max(aheadCost+c.Cost-1, 0) / r.size
		look.Cost = aheadCost + c.Cost - quotas*r.size
		b.peek(now, &look)
		const longest = int64(maxWait / 1000)
		later := longest
		if !productAtLeast(quotas*r.size, r.window, longest, r.events) {
			later = mulDivDown(quotas*r.size, r.window, r.events)
		}
		if wait := look.Wait + duration(later); wait > 0 {
			look.refuse(OverRate, wait)
			return look.Result
		}
	}
	if plain.Concurrent -= ahead; c.capped() {
		if plain.Concurrent <= 0 {
			look.refuse(OverConcurrency, ShortWait)
		} else {
			plain.Slots.peek(&look)
		}
	}
	return look.Result
}

// bans reports whether a key's ban is running.
func (b *Buckets) bans(now int64, key Key) bool {
	s := b.lock(key.fingerprint())
	defer s.Unlock()
	e := s.find(key.fingerprint())
	return e != nil && e.has(banned) && e.overUntil > b.time(now)
}
