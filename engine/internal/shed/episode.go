package shed

import (
	"math"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

const (
	// A client is a regular if it was known onsetMargin before the answers became late.
	onsetMargin = second
	// A regular floods if it asks for over twice its usual part of the upstream's time,
	// and one part in floodShare more, or sends floodRequests over thrice its usual number.
	// It then ranks with strangers for barredFor.
	floodShare, floodRequests = 16, 256
	barredFor                 = 60 * second

	// A line that has not been empty for busyAfter keeps an episode going. After
	// announceAfter it is reported as shedding, even if nothing has been refused.
	busyAfter, announceAfter = 250 * millisecond, 3 * second
	// An episode ends when it has not been busy for quietFor, or for falseAlarmFor if it never shed.
	quietFor, falseAlarmFor = 10 * second, 2 * second
)

// episode is the time from an alarm until the upstream keeps up again.
type episode struct {
	capacity capacity
	line     line
	// onset is about when the answers became late.
	began, onset int64
	// pile is the load at the alarm, less what has lingered since.
	pile int
	// workedOff is the expected cost of the requests in that pile that have been answered late since.
	workedOff int64
	// usual is the traffic before that, and passed how many requests have passed as such.
	usual, passed pace
	// slow is the slower answers' time on the route that raised the alarm.
	slow int64
	// overtakenUpTo is the latest beginning of a request that has succeeded on such a route.
	overtakenUpTo int64
	// seen has the clients that have asked, and barred until when a regular is none.
	seen   recall[struct{}]
	barred recall[int64]

	emptyAt, busyAt, refusedAt int64
	// sheddingSince is zero until the episode is reported.
	sheddingSince int64
	refused       uint64
	// tried is set while trial requests pass the limit, which then measures nothing.
	tried bool
}

func (s *Shedder) beginEpisode(accused int, now int64) {
	b := &s.alarm.bands[accused]
	e := &episode{
		capacity: capacity{stretch: 1},
		line:     line{accounts: map[accountName]*account{}, fadedAt: now},
		began:    now, onset: b.clearUpTo, overtakenUpTo: b.clearUpTo, slow: b.slow,
		usual: s.regulars.paces.usual(), emptyAt: now, busyAt: now,
	}
	s.episode = e
	s.alarmed.Store(true)
	s.unseatBystanders(now)
	s.unseatLingerers(now)
	e.pile = s.flight.load()
	// The load that was borne may have had long polls in it, so the traffic bounds the first limit too.
	borne := b.borne
	if e.usual.all > 0 {
		borne = min(borne, 2*e.usual.all*float64(e.slow)/float64(second)+1)
	}
	e.capacity = newCapacity(borne, accused, now)
	// The backlog shows who is heavy.
	for r := s.flight.oldest; r != nil; r = r.newer {
		r.account = e.line.open(s.join(r, now), r.Client)
		e.line.prepay(r, now-r.began, r.began)
	}
}

// groupOf says how a client stands, and changes nothing.
func (s *Shedder) groupOf(client limit.Key, hasPass bool, now int64) (_ group, usualShare float64) {
	e := s.episode
	isRegular, usualShare := s.regulars.standing(client, e.onset-onsetMargin, e.began)
	if until, _ := e.barred.get(client); (isRegular || hasPass) && now >= until {
		return trusted, usualShare
	}
	if _, seen := e.seen.get(client); seen || isRegular {
		return returning, 0
	}
	return newcomers, 0
}

// join returns the group of a request, and counts the request towards its client's standing.
func (s *Shedder) join(r *Request, now int64) group {
	e := s.episode
	g, usualShare := s.groupOf(r.Client, r.HasPass, now)
	if g == trusted {
		a := e.line.open(trusted, r.Client)
		a.asked += r.yardstick.cost()
		a.requests++
		if e.floods(a, usualShare, now) {
			e.barred.put(r.Client, now+barredFor)
		} else if !e.crowdsOut(a.parent.parent, r.yardstick.cost()) {
			return trusted
		}
		g = returning
	}
	e.seen.put(r.Client, struct{}{})
	return g
}

// crowdsOut reports whether the trusted leave others little room, and this network is much of that. A crawler
// can make regulars of so many addresses that none of them floods. Its further requests then rank with strangers'.
func (e *episode) crowdsOut(network *account, cost int64) bool {
	claim := func(a *account) int64 { return a.used + int64(a.waiting)*cost }
	all := claim(network.parent)
	return e.refused > 0 && 3*all > 2*e.line.used() && claim(network)*heavyShare > all
}

// floods reports whether a trusted client asks for far more than it usually does, in time or in requests.
func (e *episode) floods(a *account, usualShare float64, now int64) bool {
	whole := max(float64(e.line.used()), e.capacity.found*float64(horizon*second))
	usualRequests := usualShare * e.usual.all * min(float64(now-e.onset)/float64(second), horizon)
	return float64(a.asked) > whole*(2*usualShare+1.0/floodShare) ||
		e.usual.all > 0 && float64(a.requests) > 3*usualRequests+floodRequests
}

func (s *Shedder) enterLine(r *Request, now int64) Verdict {
	e := s.episode
	if e.isUsualPoll(r.route) {
		s.takeOff(r, now)
		return Admitted
	}
	r.account = e.line.open(s.join(r, now), r.Client)
	r.checks = r.HealthCheck && !r.Uploading && s.flight.healthChecks < 2+e.capacity.places()/16 && r.account.flying+r.account.waiting == 0
	if r.checks || e.line.waiting() == 0 && s.claimPlace(r, now) {
		s.seat(r, now)
		return Admitted
	}
	if r.Trial {
		e.tried = true
		s.countRefusal(now)
		s.seat(r, now)
		return WouldRefuse
	}
	r.verdict = Waiting
	// Once some must be refused, the latest goes first among equals, so that those who are served wait little.
	order := now
	if e.refused > 0 {
		order = -now
	}
	r.account.addWaiter(r, order)
	s.fillPlaces(now)
	if e.line.waiting() > MaxWaiting {
		s.turnAway(e.line.last(), now)
	}
	if r.verdict == Waiting {
		r.turn = make(chan struct{})
	}
	return r.verdict
}

// claimPlace reports whether there is a place for a request, which must then take it.
func (s *Shedder) claimPlace(r *Request, now int64) bool {
	e := s.episode
	rank := e.line.rankOf(r.account)
	free := s.flight.atOrAbove(rank) < e.capacity.placesFor(rank)
	if free && (rank != heavy || e.capacity.costly.allows(s.flight.byRank[heavy])) {
		return true
	}
	if e.capacity.stage == doubting && e.passAsUsual(r, now) {
		return true
	}
	e.capacity.binding = e.capacity.binding || !free
	return false
}

// passAsUsual reports whether a request is within the traffic from before the alarm, and counts it if so.
func (e *episode) passAsUsual(r *Request, now int64) bool {
	within := func(passed, perSecond float64) bool {
		due := perSecond * float64(now-e.began) / float64(second)
		return passed < 1.1*due+3*math.Sqrt(due)+1
	}
	if !within(e.passed.all, e.usual.all) {
		return false
	}
	if r.account.name.group != trusted {
		if network := r.account.parent.parent; network.used*heavyShare > e.line.used() || !within(e.passed.strangers, e.usual.strangers) {
			return false
		}
		e.passed.strangers++
	}
	e.passed.all++
	return true
}

func (s *Shedder) seat(r *Request, now int64) {
	e := s.episode
	r.route, r.yardstick = s.routes.find(r.Route) // the table may have changed while it waited
	if r.rank = e.line.rankOf(r.account); r.checks {
		r.rank = heavy
	}
	e.line.prepay(r, r.yardstick.cost(), now)
	s.takeOff(r, now)
	if !r.placed {
		s.freePlace(r, now)
	}
}

func (s *Shedder) fillPlaces(now int64) {
	e := s.episode
	for r := e.line.first(); r != nil; r = e.line.first() {
		if !s.claimPlace(r, now) {
			return
		}
		r.account.removeWaiter(r)
		s.seat(r, now)
		s.wake(r)
	}
	e.emptyAt = now
}

func (s *Shedder) wake(r *Request) {
	if r.turn != nil {
		s.woken = append(s.woken, r)
	}
}

func (s *Shedder) turnAway(r *Request, now int64) {
	s.episode.line.remove(r)
	r.verdict = Refused
	s.countRefusal(now)
	s.wake(r)
}

func (s *Shedder) countRefusal(now int64) {
	e := s.episode
	e.refused++
	e.busyAt, e.refusedAt = now, now
	s.announce(now)
}

func (s *Shedder) learnInEpisode(r *Request, answer Answer, heard hearing, took, now int64) (lesson int64) {
	e := s.episode
	telling := r.yardstick.band >= e.capacity.accused-1 && r.yardstick.isTaughtBy(answer)
	if telling && answer.isSuccess() {
		e.overtakenUpTo = max(e.overtakenUpTo, r.began)
	}
	if r.began < e.began {
		if heard == late {
			e.workedOff += r.yardstick.cost()
		}
		return 0
	}
	if r.rank == heavy && !r.checks {
		e.capacity.costly.hear(took)
	}
	if e.capacity.stage == doubting {
		// A quick answer from under the whole pile shows that the pile is no queue, unless the upstream is
		// busy with it. Node.js, for one, serves its open connections before those that it has yet to accept.
		if heard == quick && telling && 4*e.workedOff <= now-e.began && min(r.load, s.flight.load()) >= max(e.pile*3/4, smallPile) {
			s.alarm.bands[e.capacity.accused].borne = float64(r.load)
			s.endEpisode(now)
		}
		return 0
	}
	if !answer.isSuccess() {
		return 0
	}
	// The baseline must read like the older ones, whose stretch with no queue need not be 1.
	return max(int64(float64(took)/e.capacity.stretch), 1)
}

func (s *Shedder) runEpisode(now int64) {
	e := s.episode
	s.unseatLingerers(now)
	backlog := 0
	var next *Request
	for r := s.flight.oldest; r != nil; r = next {
		next = r.newer
		e.line.accrue(r, now)
		if r.began < e.began {
			backlog++
		} else if r.Uploading && r.rank == foremost && now-r.began > slowUpload {
			s.freePlace(r, now)
		}
	}
	e.capacity.draining = e.capacity.draining && backlog > e.capacity.places()
	e.line.fade(now)
	if !e.tried {
		e.capacity.adjust(&s.flight, now-e.emptyAt > busyAfter, now)
	}
	s.fillPlaces(now)
	if now-e.emptyAt > busyAfter {
		e.busyAt = now
		e.tried = false
	}
	if now-e.emptyAt > announceAfter {
		s.announce(now)
	}
	quiet := falseAlarmFor
	if e.sheddingSince != 0 {
		quiet = quietFor
	}
	if e.capacity.isUnsure() && s.flight.load() >= smallPile {
		quiet = lostAfter
	}
	if now-e.busyAt > quiet && e.line.waiting() == 0 {
		s.endEpisode(now)
	}
}

func (s *Shedder) endEpisode(now int64) {
	e := s.episode
	if e.sheddingSince != 0 {
		s.report(false)
	}
	for r := s.flight.oldest; r != nil; r = r.newer {
		s.flight.tally(r, -1)
		r.account, r.sample, r.rank, r.checks = nil, nil, heavy, false
		s.flight.tally(r, 1)
	}
	s.episode = nil
	s.alarmed.Store(false)
	for r := e.line.first(); r != nil; r = e.line.first() {
		e.line.remove(r)
		r.route, r.yardstick = s.routes.find(r.Route)
		s.takeOff(r, now)
		s.wake(r)
	}
	// Answers that are late while nobody is held back come from an upstream that has become slower.
	if e.capacity.unqueued > 1.5 || e.capacity.unqueued < 0.67 {
		s.routes.forget(e.lingersAfter())
	}
	s.alarm.reset(now)
}
