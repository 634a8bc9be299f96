package limittest

import (
	"sort"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// model gives the answers that package limit should. It never forgets a key
// and finds each wait by trying the future. Times are in microseconds.
type model struct {
	algorithms map[*limit.Limiter]limit.Algorithm
	keys       map[modelKey]*keyState
}

type modelKey struct {
	limiter *limit.Limiter
	key     limit.Key
}

type keyState struct {
	counter     counter
	overUntil   int64
	banned      bool
	crossed     bool
	held        int64
	heldCrossed bool
}

func newModel() *model {
	return &model{algorithms: map[*limit.Limiter]limit.Algorithm{}, keys: map[modelKey]*keyState{}}
}

func (m *model) state(c *limit.Charge) *keyState {
	k := modelKey{c.Limiter, c.Key}
	if m.keys[k] == nil {
		m.keys[k] = &keyState{counter: newCounter(m.algorithms[c.Limiter])}
	}
	return m.keys[k]
}

func (m *model) size(c *limit.Charge) int64 {
	if m.algorithms[c.Limiter] == limit.TokenBucket && c.Quota.Events > 0 && c.Quota.Burst > 0 {
		return c.Quota.Burst
	}
	return c.Quota.Events
}

func (m *model) take(now int64, charges []limit.Charge) (admitted bool) {
	admitted, shadowsPass := true, true
	for i := range charges {
		c := &charges[i]
		cost, slots := c.Cost, int64(1)
		for _, earlier := range charges[:i] {
			if m.state(&earlier) == m.state(c) {
				cost, slots = cost+earlier.Cost, slots+1
			}
		}
		m.judge(now, m.state(c), c, cost, slots)
		if c.Verdict != limit.Within && !c.Limiter.CountOnly {
			admitted, shadowsPass = admitted && c.Shadow, false
		}
	}
	for i := range charges {
		c, s := &charges[i], m.state(&charges[i])
		if admitted && (shadowsPass || !c.Shadow) {
			if m.size(c) > 0 && c.Limiter.Spending != limit.Deferred {
				s.counter = s.counter.spend(c.Cost, m.size(c))
				c.Spent, c.Receipt.At = true, now
			}
			if c.Limiter.Concurrent > 0 {
				s.held++
				c.Holding = true
			}
		}
		s.noteBan()
		m.report(now, s, c)
	}
	return admitted
}

// spend counts an event that was admitted as Deferred.
func (m *model) spend(now int64, c limit.Charge) limit.Charge {
	s := m.state(&c)
	c.Result = limit.Result{}
	if s.judgeRate(now, &c, c.Cost, m.size(&c)); m.size(&c) > 0 {
		s.counter, c.Spent = s.counter.spend(c.Cost, m.size(&c)), true
	}
	s.noteBan()
	m.report(now, s, &c)
	return c
}

// correct settles an estimate, and returns what was spent beyond it.
func (m *model) correct(now int64, c limit.Charge, actual int64) (excess limit.Charge) {
	if c.Cost = actual - c.Cost; c.Cost > 0 {
		return m.spend(now, c)
	}
	if c.Cost = -c.Cost; c.Cost > 0 {
		m.refund(now, &c)
	}
	return excess
}

func (s *keyState) noteBan() {
	if paced, ok := s.counter.(pacedCounter); ok && s.banned {
		s.counter = paced.banned()
	}
}

func (m *model) peek(now int64, c *limit.Charge) {
	s := *m.state(c)
	m.judge(now, &s, c, c.Cost, 1)
	m.report(now, &s, c)
}

func (m *model) judge(now int64, s *keyState, c *limit.Charge, cost, slots int64) {
	c.Result = limit.Result{}
	if c.Quota.Window > 0 {
		s.judgeRate(now, c, cost, m.size(c))
	}
	if c.Limiter.Concurrent == 0 || c.Verdict != limit.Within {
		return
	}
	if s.held == 0 {
		s.heldCrossed = false
	}
	if s.held+slots > c.Limiter.Concurrent {
		c.Verdict, c.Wait = limit.OverConcurrency, limit.ShortWait
		c.Crossed, s.heldCrossed = !s.heldCrossed, true
	} else if 2*s.held <= c.Limiter.Concurrent {
		s.heldCrossed = false
	}
}

func (s *keyState) judgeRate(now int64, c *limit.Charge, cost, size int64) {
	s.counter = s.counter.at(now)
	if idle(s.counter) && s.overUntil <= now {
		s.crossed = false
	}
	window := c.Quota.Window.Microseconds()
	s.counter = s.counter.adopt(c.Quota.Events, window)
	wait := window
	if f, ok := s.counter.(fixedCounter); ok {
		wait = f.period.End - now
	}
	if cost <= size {
		wait = s.waitFor(now, cost, size)
	}
	switch {
	case s.banned && s.overUntil > now:
		c.Verdict = limit.Banned
	case wait == 0:
		s.banned, s.overUntil = false, 0
		s.crossed = s.crossed && 2*ceil(s.counter.used()) > size
		return
	case c.Limiter.Ban > 0 && !c.Limiter.CountOnly:
		c.Verdict, s.banned, s.overUntil = limit.OverRate, true, now+c.Limiter.Ban.Microseconds()
	default:
		c.Verdict, s.banned, s.overUntil = limit.OverRate, false, now+wait
	}
	c.Wait = time.Duration(max(wait, s.overUntil-now)) * time.Microsecond
	c.Crossed, s.crossed = !s.crossed, true
}

// waitFor returns the shortest wait after which there is room for a cost.
func (s *keyState) waitFor(now, cost, size int64) int64 {
	fits := func(wait int) bool {
		return s.counter.at(now+int64(wait)).used().Cmp(whole(size-cost)) <= 0
	}
	longEnough := 0
	for !fits(longEnough) {
		longEnough = 64*longEnough + 1
	}
	return int64(sort.Search(longEnough, fits))
}

func (m *model) report(now int64, s *keyState, c *limit.Charge) {
	c.Reset = c.Wait
	if c.Quota.Window == 0 || s.banned {
		return
	}
	size := m.size(c)
	c.Remaining = max(size-ceil(s.counter.used()), 0)
	if c.Limiter.Buckets.Algorithm() == limit.FixedWindow {
		c.Excess = max(ceil(s.counter.used())-size, 0)
	}
	if f, ok := s.counter.(fixedCounter); ok && c.Verdict == limit.Within {
		c.Reset = time.Duration(f.period.End-now) * time.Microsecond
	} else if c.Verdict == limit.Within && c.Remaining < size {
		c.Reset = time.Duration(s.waitFor(now, c.Remaining+1, size)) * time.Microsecond
	}
}

func (m *model) refund(now int64, c *limit.Charge) {
	if !c.Spent {
		return
	}
	c.Spent = false
	s := m.state(c)
	if f, ok := s.counter.at(now).(fixedCounter); ok {
		s.counter = f.adopt(0, c.Quota.Window.Microseconds()).refund(c.Receipt.At, c.Cost, 0).adopt(0, c.Quota.Window.Microseconds())
	} else {
		s.counter = s.counter.at(now).refund(c.Receipt.At, c.Cost, c.Quota.Events)
	}
	if ceil(s.counter.used())+c.Cost <= m.size(c) {
		s.banned, s.overUntil = false, 0
	}
}

func (m *model) release(c *limit.Charge) {
	if c.Holding {
		c.Holding = false
		m.state(c).held--
	}
}

// reset reports whether the key had counts or a ban that still mattered.
func (m *model) reset(now int64, c *limit.Charge) bool {
	s := m.state(c)
	mattered := s.counter.at(now).used().Sign() > 0 || s.overUntil > now
	*s = keyState{counter: newCounter(m.algorithms[c.Limiter]), held: s.held, heldCrossed: s.heldCrossed}
	return mattered
}
