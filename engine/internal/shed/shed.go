// Package shed finds out how many requests an upstream can bear at once, and
// says whose turn it is when more than that ask.
//
// In calm times a [Shedder] only listens. It learns how long each route takes to
// its first byte (baseline.go), and which clients are regulars (regulars.go). When
// answers stay late while requests pile up, the alarm starts an episode (alarm.go).
// During an episode the requests in flight are held to a limit (capacity.go), and
// each free place goes to the waiter who has used least (line.go).
//
// Late answers alone cannot tell a queue from an upstream that has become slower.
// So the limit is halved now and then, to see whether the answers get faster. The
// price is a few hundredths of the upstream's work while there is a flood.
//
// Time is an argument, in nanoseconds. Nothing here sleeps or starts a goroutine.
package shed

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

const (
	millisecond = int64(time.Millisecond)
	second      = int64(time.Second)

	// lookEvery is how often the requests in flight are looked over.
	lookEvery = 20 * millisecond
)

// Verdict is what becomes of a request.
type Verdict uint8

const (
	// Admitted means that the request goes on, and [Shedder.Done] must follow.
	Admitted Verdict = iota
	// Waiting means that [Shedder.EndWait] must follow, at [Request.Turn] or sooner.
	Waiting
	// Refused means that the request is over.
	Refused
	// WouldRefuse is Admitted for a trial request that has no place.
	WouldRefuse
)

// Request is one request, from its arrival to the first byte of its answer. The
// caller owns the memory and sets the exported fields before [Shedder.Enter].
type Request struct {
	// Client is an address with its host bits cleared, or the hash of a customer.
	Client limit.Key
	// Route is from [RouteOf].
	Route uint64
	// HasPass ranks the client with the regulars.
	HasPass bool
	// HealthCheck is from [IsHealthCheck].
	HealthCheck bool
	// Uploading is set if there is a body. [Shedder.Uploaded] says when it has come.
	Uploading bool
	// Trial is set if the request must neither wait nor be refused.
	Trial bool

	verdict Verdict
	// flying is set from admission to the first byte, and placed while it also takes a place.
	flying, placed         bool
	stays, checks, inBatch bool
	rank                   rank
	// load is the requests that the upstream had when this one began, itself included.
	load int
	// began is when the upstream had the whole request, and paidUntil how far its time is charged.
	began, paidUntil int64
	// route is the request's own, if that has been met. yardstick is the one that it is timed against.
	route, yardstick *route
	account          *account
	sample           *sample
	turn             chan struct{}
	older, newer     *Request
}

// Turn is closed when a waiting request has been given a place, or has lost its spot in the line.
func (r *Request) Turn() <-chan struct{} { return r.turn }

// Stays reports whether an admitted request must go on to its first byte even if
// its client hangs up, because the upstream may be working on it still.
func (r *Request) Stays() bool { return r.stays }

// Shedder guards one upstream. It is safe for concurrent use, and outlives a config.
type Shedder struct {
	mu       sync.Mutex
	lookedAt int64
	flight   flight
	// episode is nil in calm times.
	episode  *episode
	alarmed  atomic.Bool
	routes   routes
	alarm    alarm
	regulars regulars
	hangUps  hangUps
	// woken are waiters whose Turn is closed as the lock is freed.
	woken   []*Request
	changes []Change
	// lastCapacity is the limit when shedding last began or ended.
	lastCapacity int
}

// New returns a Shedder that knows nothing yet.
func New() *Shedder { return new(Shedder) }

func (s *Shedder) unlock() {
	for _, r := range s.woken {
		close(r.turn)
	}
	s.woken = nil
	s.mu.Unlock()
}

// IsAlarmed reports whether an episode is running, and takes no lock.
func (s *Shedder) IsAlarmed() bool { return s.alarmed.Load() }

// Enter asks for a place.
func (s *Shedder) Enter(r *Request, now int64) Verdict {
	s.mu.Lock()
	defer s.unlock()
	return s.enter(r, now)
}

func (s *Shedder) enter(r *Request, now int64) Verdict {
	s.look(now)
	r.route, r.yardstick = s.routes.find(r.Route)
	if s.episode != nil {
		return s.enterLine(r, now)
	}
	s.takeOff(r, now)
	return Admitted
}

// EndWait gives the verdict on a waiting request: Refused, unless it has its place
// by now. left says that its client went away, which is no refusal to report.
func (s *Shedder) EndWait(r *Request, left bool, now int64) Verdict {
	s.mu.Lock()
	defer s.unlock()
	return s.endWait(r, left, now)
}

func (s *Shedder) endWait(r *Request, left bool, now int64) Verdict {
	s.look(now)
	if r.verdict == Waiting {
		s.episode.line.remove(r)
		r.verdict = Refused
		if !left {
			s.countRefusal(now)
		}
	}
	return r.verdict
}

// Uploaded says that the whole body has come, and must be called before the upstream has
// the last of it. The upstream is timed from then, so that a client cannot make it look slow.
// A slow upload has given up its place, and asks for one again.
func (s *Shedder) Uploaded(r *Request, now int64) Verdict {
	s.mu.Lock()
	defer s.unlock()
	return s.uploaded(r, now)
}

func (s *Shedder) uploaded(r *Request, now int64) Verdict {
	switch {
	case !r.flying || !r.Uploading:
	case r.placed:
		s.flight.remove(r)
		r.Uploading = false
		s.startClock(r, now)
	default:
		s.routes.leave(r, Answer{}, 0, 0, now)
		r.flying, r.Uploading, r.checks, r.turn = false, false, false, nil
		return s.enter(r, now)
	}
	return Admitted
}

// Answer is how an admitted request ended.
type Answer struct {
	// Status is zero if none came.
	Status int
	// HungUp is set if the client left before the first byte.
	HungUp bool
	// Local is set if Caddy made the answer by itself, as it does for a file.
	Local bool
}

func (a Answer) isSuccess() bool { return a.Status > 0 && a.Status < 400 }

// Done frees the request's place. Call it at the first byte of the answer, or at the
// end of a request that had none. Further calls do nothing.
func (s *Shedder) Done(r *Request, answer Answer, now int64) {
	s.mu.Lock()
	defer s.unlock()
	s.done(r, answer, now)
}

func (s *Shedder) done(r *Request, answer Answer, now int64) {
	if r.verdict == Waiting { // the upstream has answered before the end of the body
		s.episode.line.remove(r)
		r.verdict = Admitted
		s.wake(r)
	}
	if !r.flying {
		return
	}
	s.hangUps.count(answer.HungUp, now)
	var lesson int64
	if !r.Uploading {
		lesson = s.learn(r, answer, now)
	}
	s.routes.leave(r, answer, lesson, s.flight.load(), now)
	r.flying = false
	s.freePlace(r, now)
	s.look(now)
	if s.episode != nil {
		s.fillPlaces(now)
	}
}

// learn takes what an answer says about the upstream and about the client. It returns
// what the request would have taken with no queue, or zero if that is not known.
func (s *Shedder) learn(r *Request, answer Answer, now int64) (lesson int64) {
	took := max(now-r.began, 1)
	if answer.isSuccess() && !answer.Local {
		r.route.becomeProxied()
		r.yardstick.becomeProxied()
	}
	evidence := answer
	if !r.yardstick.isTaughtBy(answer) {
		evidence.Status = 0
	}
	heard := s.alarm.hear(r, evidence, took, now)
	if r.sample != nil {
		r.sample.finish(evidence, took)
		r.sample = nil
	}
	if s.episode != nil {
		return s.learnInEpisode(r, answer, heard, took, now)
	}
	if !answer.isSuccess() {
		return 0
	}
	s.regulars.note(r.Client, min(took, r.yardstick.cost()), now)
	return took
}

// Tick does what is due when no request comes or goes, and returns the beginnings
// and ends of shedding since its last call. Call it about once a second.
func (s *Shedder) Tick(now int64) []Change {
	s.mu.Lock()
	defer s.unlock()
	s.look(now)
	changes := s.changes
	s.changes = nil
	return changes
}

func (s *Shedder) look(now int64) {
	if now-s.lookedAt < lookEvery {
		return
	}
	s.lookedAt = now
	s.routes.sweep(now)
	if s.episode != nil {
		s.runEpisode(now)
	} else if accused, rings := s.alarm.check(&s.flight, now); rings {
		s.beginEpisode(accused, now)
	}
}
