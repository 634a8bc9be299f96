// Package verdict has what goes into a policy and what comes out: an [Event], and a
// [Decision] with its [Result] and [Reason]. It knows no policy's rules, so every
// kind of policy can import it.
package verdict

import (
	"errors"
	"net/netip"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
)

// Plane is the kind of traffic that a gate sees.
type Plane uint8

// The planes.
const (
	PlaneHTTP Plane = iota
	PlaneStream
	PlaneCount
)

func (p Plane) String() string { return [...]string{"http", "stream"}[p] }

// Scope is how a policy came to apply.
type Scope uint8

// The scopes.
const (
	ScopeRoute Scope = iota
	ScopePath
	ScopeListener
	ScopeCount
)

func (s Scope) String() string { return [...]string{"route", "path", "listener"}[s] }

// Event is one request, connection, flow or datagram.
type Event struct {
	// Client is the address as Caddy resolved it, and Peer that of the socket.
	// Both are unmapped and without a zone. Peer is needed only where `source peer` is valid.
	Client, Peer netip.Addr
	// Time is in nanoseconds, for live traffic on the clock of package clock.
	Time int64
	// Clock, if set, gives Time again after a wait for the request's body.
	// Otherwise a client could have its request counted in a window long past.
	Clock func() int64
	// Waiting is called as the event begins to wait, and returns a channel that
	// closes when its client has left. Without it, waiting is only simulated.
	Waiting func() <-chan struct{}
	// Attributes is asked only for what a policy needs. It may be nil.
	Attributes key.Attributes
	// Unverified means that anyone could have sent the event from Client's address,
	// as over UDP. It then earns no ban that holds everywhere.
	Unverified bool
	// PassCounted means that a gate has drawn on the rate of the request's pass.
	// A transport carries it to the request's next gate.
	PassCounted bool
	// NotBanned means that Client has just been found under no ban that holds everywhere.
	NotBanned bool
}

// Errors that [Event.Attributes] may return. Any other error is an internal fault.
var (
	ErrBodyTooLarge   = errors.New("request body is too large to inspect")
	ErrUnreadableBody = errors.New("request body cannot be read")
	ErrNoClientHello  = errors.New("client sent no ClientHello in time")
	// ErrNotApplicable takes the policy out of this event altogether.
	ErrNotApplicable = errors.New("policy does not apply")
)

// Read returns an attribute of the event, and moves Time past any wait for it.
func (ev *Event) Read(a *key.Attribute) (string, error) {
	value, err := key.Read(ev.Attributes, a)
	if key.MayWait(a) {
		ev.Retime()
	}
	return value, err
}

// Retime reads the clock again, after a wait whose length the client chose.
func (ev *Event) Retime() {
	if ev.Clock != nil {
		ev.Time = ev.Clock()
	}
}

// Address is the client's, or the peer's for an event that has no other.
func (ev *Event) Address() netip.Addr {
	if ev.Client.IsValid() {
		return ev.Client
	}
	return ev.Peer
}
