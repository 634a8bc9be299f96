package shedding

import (
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/shed"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// Client is a request's transport.
type Client interface {
	// Waiting is called as the request begins to wait, and returns a channel that closes when its client has left.
	Waiting() <-chan struct{}
}

// Place is what a request holds from its arrival to the first byte of its answer. The
// transport owns the memory, sets the exported fields, and must call [Place.Done]
// whatever was decided.
type Place struct {
	Client Client
	// Outer is the request's place at an earlier directive, if it has one.
	Outer *Place
	// Uploading is set if the request has a body. [Place.Uploaded] must then follow its last byte.
	Uploading bool

	route       uint64
	healthCheck bool
	first       seat
	// turnedAway is the seat that the request could not take again after a slow upload.
	turnedAway atomic.Pointer[seat]
}

// seat is a request at one policy. A directive can name several.
type seat struct {
	shed.Request
	policy *Policy
	next   *seat
}

// SetRoute says what the request asks for, which decides the requests that it is timed against.
func (place *Place) SetRoute(method, host, path, query string) {
	place.route = shed.RouteOf(method, host, path, query)
}

// NoteHealthCheck looks for a balancer's check. It is needed only while a policy is alarmed.
func (place *Place) NoteHealthCheck(method, path, userAgent string) {
	place.healthCheck = shed.IsHealthCheck(method, path, userAgent)
}

func (place *Place) seats(yield func(*seat) bool) {
	for s := &place.first; s != nil && s.policy != nil && yield(s); {
		s = s.next
	}
}

// has keeps a request that meets one policy twice from waiting for its own place.
func (place *Place) has(shedder *shed.Shedder) bool {
	for ; place != nil; place = place.Outer {
		for s := range place.seats {
			if s.policy.Shedder == shedder {
				return true
			}
		}
	}
	return false
}

func (place *Place) add(p *Policy) *seat {
	s := &place.first
	if s.policy != nil {
		s = &seat{next: place.first.next}
		place.first.next = s
	}
	s.policy, s.Route, s.HealthCheck, s.Uploading = p, place.route, place.healthCheck, place.Uploading
	return s
}

// IsTaken reports whether any policy follows the request.
func (place *Place) IsTaken() bool { return place.first.policy != nil }

// Stays reports whether the request must go on to its first byte even if its client hangs up.
func (place *Place) Stays() bool {
	for s := range place.seats {
		if s.Stays() {
			return true
		}
	}
	return false
}

func (s *seat) await(gone <-chan struct{}) (_ shed.Verdict, left bool) {
	timer := time.NewTimer(s.policy.Wait)
	defer timer.Stop()
	select {
	case <-s.Turn():
	case <-timer.C:
	case <-gone:
		left = true
	}
	return s.policy.Shedder.EndWait(&s.Request, left, clock.Now()), left
}

// Uploaded must be called before the upstream has the end of the body, on any goroutine.
// A slow upload has given up its place, and waits for another. If it gets none, the end
// of the body must be kept back: see [Place.WasTurnedAway].
func (place *Place) Uploaded(gone <-chan struct{}) {
	for s := range place.seats {
		if s.isTurnedAway(gone) {
			place.turnedAway.Store(s)
			return
		}
	}
}

func (s *seat) isTurnedAway(gone <-chan struct{}) bool {
	defer s.policy.contain()
	outcome := s.policy.Shedder.Uploaded(&s.Request, clock.Now())
	if outcome == shed.Waiting {
		outcome, _ = s.await(gone)
	}
	return outcome == shed.Refused
}

// WasTurnedAway reports whether [Place.Uploaded] has found no place.
func (place *Place) WasTurnedAway() bool { return place.turnedAway.Load() != nil }

// RefuseUpload makes the decision on an upload, if it is this policy that turned it away.
func (p *Policy) RefuseUpload(ev *verdict.Event, place *Place, d *verdict.Decision) (refused bool) {
	s := place.turnedAway.Load()
	if s == nil || s.policy.Shedder != p.Shedder {
		return false
	}
	p.object(s.Client, s.HasPass, ev, api.ModeEnforce, d)
	return true
}

// Done frees the place, at the first byte of the answer. Further calls do nothing.
func (place *Place) Done(answer shed.Answer) {
	for s := range place.seats {
		s.done(answer)
	}
}

func (s *seat) done(answer shed.Answer) {
	defer s.policy.contain()
	s.policy.Shedder.Done(&s.Request, answer, clock.Now())
}
