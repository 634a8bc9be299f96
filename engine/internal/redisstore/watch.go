package redisstore

import "time"

const (
	// probeEvery is the pause between probes of a store that is well.
	probeEvery = time.Second
	// probeSoon is the pause while it is in doubt.
	probeSoon = 100 * time.Millisecond
	// redialAfter is the pause after a failed attempt to connect.
	redialAfter = 500 * time.Millisecond
)

// watchLocked notes that the store is in use, and starts its watcher if need be.
func (s *Store) watchLocked() {
	s.used = true
	if !s.watching {
		s.watching = true
		go s.watch()
	}
}

// watch is the store's one lasting goroutine. It connects, probes and renews
// leases until the store is closed and unused.
func (s *Store) watch() {
	for retired := false; !retired; {
		c, err := s.connect()
		if err != nil {
			s.markDown(s.settings.redact(err))
			time.Sleep(redialAfter)
			retired = s.retire()
			continue
		}
		s.markUp(c)
		retired = s.tend(c)
		c.close()
	}
}

// connect returns a connection. A store that was down must first answer
// several probes, each within the time that a request would wait.
func (s *Store) connect() (*connection, error) {
	c, err := s.dial()
	if err != nil {
		return nil, err
	}
	for passed := 0; passed < s.proofNeeded(); passed++ {
		time.Sleep(probeSoon)
		if err := c.probe(opProbe, c.probeKeys, s.settings.Timeout); err != nil {
			c.close()
			return nil, err
		}
	}
	return c, nil
}

func (s *Store) proofNeeded() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state != down {
		return 0
	}
	return s.proof
}

// tend looks after a connection until it breaks or the store retires.
func (s *Store) tend(c *connection) (retired bool) {
	var renewAt time.Duration
	pause := min(probeEvery, s.leaseLife/renewalsPerLife)
	for failed := 0; ; {
		if now := s.uptime(); failed == 0 && now >= renewAt && s.renewLeases() {
			renewAt = now + s.leaseLife/renewalsPerLife
		}
		s.tendSettlements()
		next := pause
		if failed > 0 {
			next = probeSoon
		}
		select {
		case <-c.broken:
			return false
		case <-s.wake:
			// Failing calls must not turn into a flood of probes.
			time.Sleep(probeSoon)
		case <-time.After(next):
		}
		if s.retire() {
			return true
		}
		if err := c.probe(opProbe, c.probeKeys, s.settings.Timeout); err == nil {
			failed = 0
			s.failures.Store(0)
		} else if failed++; failed >= failuresToOpen {
			s.markDown(s.settings.redact(err))
			return false
		}
	}
}

// retire ends the watch if the store is closed, holds nothing and has not been
// used since the watcher last asked.
func (s *Store) retire() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.connection.Load()
	busy := s.used || len(s.leases) > 0 || s.owesLocked() || c != nil && c.senders > 0
	s.used = false
	if busy || !s.closed {
		return false
	}
	s.watching = false
	s.connection.Store(nil)
	return true
}

// awaitConnection returns the connection, waiting for it unless the store is down.
func (s *Store) awaitConnection(d *deadline) (*connection, error) {
	for {
		if c := s.connection.Load(); c != nil {
			return c, nil
		}
		s.mu.Lock()
		s.watchLocked()
		c, state, changed := s.connection.Load(), s.state, s.changed
		s.mu.Unlock()
		switch {
		case state == down:
			return nil, errDown
		case c == nil && !d.await(changed):
			return nil, timeoutError(d.timeout)
		}
	}
}
