package shed

const (
	// A request lingers once it has taken lingerFloor, and lingerFactor times the usual.
	lingerFloor  = 3 * second
	lingerFactor = 10
	// A trusted client's upload gives up its place after slowUpload, until the rest of it has come.
	// Others keep theirs until they linger, since many upstreams set to work without the body.
	slowUpload = 100 * millisecond
	// lostAfter is when a request gives up its place even though nothing has overtaken it.
	lostAfter = 60 * second
)

// requests is a list from the oldest to the newest.
type requests struct{ oldest, newest *Request }

func (l *requests) push(r *Request) {
	r.older, r.newer = l.newest, nil
	if l.newest != nil {
		l.newest.newer = r
	} else {
		l.oldest = r
	}
	l.newest = r
}

func (l *requests) unlink(r *Request) {
	if r.older != nil {
		r.older.newer = r.newer
	} else {
		l.oldest = r.newer
	}
	if r.newer != nil {
		r.newer.older = r.older
	} else {
		l.newest = r.older
	}
	r.older, r.newer = nil, nil
}

// flight is the requests that take a place.
type flight struct {
	requests
	count, uploading int
	byRank           [ranks]int
	healthChecks     int
	// started counts all that have ever been timed.
	started int64
}

// load leaves out the uploads, which last as long as their clients like.
func (f *flight) load() int { return f.count - f.uploading }

// atOrAbove counts the requests of a rank and of the better ones.
func (f *flight) atOrAbove(worst rank) (count int) {
	for _, n := range f.byRank[:worst+1] {
		count += n
	}
	return count
}

func (f *flight) add(r *Request) {
	if r.placed {
		f.push(r)
		f.tally(r, 1)
	}
}

func (f *flight) remove(r *Request) {
	if r.placed {
		f.unlink(r)
		f.tally(r, -1)
	}
}

func (f *flight) tally(r *Request, change int) {
	f.count += change
	f.byRank[r.rank] += change
	if r.Uploading {
		f.uploading += change
	}
	if r.checks {
		f.healthChecks += change
	}
}

// takeOff admits a request.
func (s *Shedder) takeOff(r *Request, now int64) {
	r.verdict, r.flying, r.placed = Admitted, true, s.episode == nil || !s.episode.isUsualPoll(r.route)
	s.routes.meet(r)
	r.stays = r.placed && !r.Trial && (s.episode != nil || s.hangUps.areMany(now))
	if s.episode == nil {
		r.rank = heavy // so that a backlog never stands in the way of a light client
	}
	s.startClock(r, now)
}

func (s *Shedder) startClock(r *Request, now int64) {
	r.began = now
	s.flight.add(r)
	r.load = s.flight.load()
	if r.Uploading {
		return
	}
	s.routes.enrol(r, s.episode == nil, now)
	if r.placed {
		s.flight.started++
		if s.episode != nil {
			s.episode.capacity.enrol(r, s.flight.count, now)
		}
	}
}

// freePlace ends all that a request holds, though the request itself may go on.
func (s *Shedder) freePlace(r *Request, now int64) {
	s.flight.remove(r)
	r.placed = false
	if r.sample != nil {
		r.sample.finish(Answer{}, now-r.began)
		r.sample = nil
	}
	if r.account != nil {
		s.episode.line.settle(r, now)
	}
}

func (e *episode) lingersAfter() int64 { return max(lingerFloor, lingerFactor*e.slow) }

// isUsualPoll reports whether a route is one of long polls, and has about as many open
// as in calm times. Such a request needs no place.
func (e *episode) isUsualPoll(own *route) bool {
	return own != nil && own.high >= e.lingersAfter() && own.flying < own.crowd+own.crowd/4+4
}

// unseatBystanders takes the places of the polls and uploads that the alarm finds open.
func (s *Shedder) unseatBystanders(now int64) {
	for r := s.flight.oldest; r != nil; {
		next := r.newer
		if r.Uploading || s.episode.isUsualPoll(r.route) {
			s.freePlace(r, now)
		}
		r = next
	}
}

// unseatLingerers takes the places of requests that later ones have long overtaken.
// They are in no queue, and long polls would fill every place.
func (s *Shedder) unseatLingerers(now int64) {
	e := s.episode
	after := max(e.lingersAfter(), int64(e.capacity.stretch*lingerFactor*float64(e.slow)))
	before := max(min(now-after, e.overtakenUpTo), now-max(lostAfter, after))
	for r := s.flight.oldest; r != nil && r.began < before; r = s.flight.oldest {
		if r.began < e.began {
			e.pile--
		} else if r.rank == heavy {
			e.capacity.costly.hear(now - r.began)
		}
		s.freePlace(r, now)
	}
}

// hangUps notices when so many clients leave early that the requests in flight
// no longer show what the upstream has to do.
type hangUps struct {
	since, manyUntil int64
	left, all        int
}

func (h *hangUps) count(hungUp bool, now int64) {
	if now-h.since > second {
		h.since, h.left, h.all = now, 0, 0
	}
	h.all++
	if !hungUp {
		return
	}
	h.left++
	if h.left >= 8 && h.left*10 >= h.all {
		h.manyUntil = now + 10*second
	}
}

func (h *hangUps) areMany(now int64) bool { return now < h.manyUntil }
