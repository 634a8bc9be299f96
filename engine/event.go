package engine

import (
	"errors"
	"net/netip"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
)

// Plane is the kind of traffic that a gate sees.
type Plane uint8

// The planes.
const (
	PlaneHTTP Plane = iota
	PlaneStream
	planeCount
)

func (p Plane) String() string { return [...]string{"http", "stream"}[p] }

// Scope is how a policy came to apply.
type Scope uint8

// The scopes.
const (
	ScopeRoute Scope = iota
	ScopePath
	ScopeListener
	scopeCount
)

func (s Scope) String() string { return [...]string{"route", "path", "listener"}[s] }

// Event is one request, connection, flow or datagram.
type Event struct {
	// Client is the address as Caddy resolved it, and Peer that of the socket.
	// Both come from [ParseAddress] or are otherwise unmapped and without a
	// zone. Peer is needed only where `source peer` is valid.
	Client, Peer netip.Addr
	// Time is in nanoseconds: [Now] for live traffic.
	Time int64
	// Clock, if set, gives Time again after a wait for the request's body.
	// Otherwise a client could have its request counted in a window long past.
	Clock func() int64
	// Attributes is asked only for what a policy needs. It may be nil.
	Attributes Attributes
}

// Attributes reads the rest of an event on demand.
type Attributes interface {
	// Attribute returns "" for an attribute that has no value.
	Attribute(*Attribute) (string, error)
}

// Errors that [Attributes] may return. Any other error is an internal fault.
var (
	ErrBodyTooLarge       = errors.New("request body is too large to inspect")
	ErrRepeatedField      = errors.New("request body repeats a field")
	ErrUnreadableBody     = errors.New("request body cannot be read")
	ErrNoClientHello      = errors.New("client sent no ClientHello in time")
	ErrUnknownPlaceholder = errors.New("unknown placeholder")
	// ErrNotApplicable takes the policy out of this event altogether.
	ErrNotApplicable = errors.New("policy does not apply")
)

func (ev *Event) attribute(a *Attribute) (string, error) {
	if ev.Attributes == nil {
		return "", nil
	}
	value, err := ev.Attributes.Attribute(a)
	if ev.Clock != nil && a.mayWait() {
		ev.Time = ev.Clock()
	}
	return value, err
}

// ParseAddress reads an address, with or without a port, as policies see it:
// IPv4-mapped is IPv4 and the zone is dropped. Anything else gives the zero
// address.
func ParseAddress(text string) netip.Addr {
	if plain, end := iprange.LeadingAddr(text); end == len(text) {
		return plain
	}
	// Telling the forms apart first spares the allocation of an error.
	if strings.HasPrefix(text, "[") || strings.Count(text, ":") == 1 {
		withPort, _ := netip.ParseAddrPort(text)
		return iprange.Canonical(withPort.Addr())
	}
	address, _ := netip.ParseAddr(text)
	return iprange.Canonical(address)
}
