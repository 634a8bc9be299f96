package engine

import (
	"errors"
	"net/netip"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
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
	// Waiting is called as the event begins to wait for its turn, and returns what
	// tells that its client has left. Without it, waiting is only simulated.
	Waiting func() <-chan struct{}
	// Attributes is asked only for what a policy needs. It may be nil.
	Attributes Attributes
	// Unverified means that anyone could have sent it from Client's address, as
	// over UDP. It then earns no ban that holds everywhere.
	Unverified bool
	// PassCounted means that a gate has drawn on the rate of the request's pass.
	// [Gate.Decide] sets it, and a transport carries it to the request's next gate.
	PassCounted bool
}

// Attributes reads the rest of an event on demand. It returns "" for an
// attribute that has no value.
type Attributes = key.Attributes

// Attribute is something to read from an event.
type Attribute = key.Attribute

// PlaceholderAttribute is the attribute for a placeholder, named without braces.
func PlaceholderAttribute(name string) Attribute { return key.OfPlaceholder(name) }

// Several is the error with which [Attributes] give more than one value, each of which counts.
type Several = key.Several

// MostKeys is the most values that [Several] may have.
const MostKeys = key.MostKeys

// AttributeKind says which part of an event an [Attribute] reads.
type AttributeKind = key.AttributeKind

// The kinds of attribute. The engine itself folds case and trims where a
// kind calls for it.
const (
	// AttributeClientIP is answered from [Event.Client], not by the transport.
	AttributeClientIP = key.AttributeClientIP
	// AttributeHost is the host without a port.
	AttributeHost   = key.AttributeHost
	AttributeMethod = key.AttributeMethod
	// AttributePath is the cleaned path.
	AttributePath = key.AttributePath
	// AttributeQueryString is the whole query with its "?", so never empty.
	AttributeQueryString = key.AttributeQueryString
	AttributeQuery       = key.AttributeQuery
	// AttributeHeader is the first value of the header with the canonical Name.
	AttributeHeader   = key.AttributeHeader
	AttributeCookie   = key.AttributeCookie
	AttributeForm     = key.AttributeForm
	AttributeJSON     = key.AttributeJSON
	AttributeSNI      = key.AttributeSNI
	AttributeProxyTLV = key.AttributeProxyTLV
	// AttributePlaceholder has the placeholder without braces as its Name.
	AttributePlaceholder = key.AttributePlaceholder
	// AttributeProxyHeader is AttributeHeader, but only from a trusted proxy.
	AttributeProxyHeader = key.AttributeProxyHeader
	// AttributeHoneypot has a value if a form or JSON body fills the field.
	AttributeHoneypot = key.AttributeHoneypot
	// AttributeZoneKey is the key of the [Zone] with this Name.
	AttributeZoneKey = key.AttributeZoneKey
	// AttributeForwarding is [ForwardingTrusted], [ForwardingIgnored] or empty.
	AttributeForwarding = key.AttributeForwarding
	// AttributeForwardedFor has a line for each header that names hops beyond the client,
	// with commas between them and the nearest last.
	AttributeForwardedFor = key.AttributeForwardedFor
	// AttributeCookies is every Cookie header, joined with semicolons.
	AttributeCookies = key.AttributeCookies
	// AttributeRemoteAddress is Caddy's remote address, with or without a port.
	AttributeRemoteAddress = key.AttributeRemoteAddress
)

// Errors that [Attributes] may return. Any other error is an internal fault.
var (
	ErrBodyTooLarge       = errors.New("request body is too large to inspect")
	ErrRepeatedField      = key.ErrRepeated
	ErrUnreadableBody     = errors.New("request body cannot be read")
	ErrNoClientHello      = errors.New("client sent no ClientHello in time")
	ErrUnknownPlaceholder = key.ErrUnknownPlaceholder
	// ErrNotApplicable takes the policy out of this event altogether.
	ErrNotApplicable = errors.New("policy does not apply")
)

func (ev *Event) attribute(a *Attribute) (string, error) {
	value, err := key.Read(ev.Attributes, a)
	if ev.Clock != nil && key.MayWait(a) {
		ev.Time = ev.Clock()
	}
	return value, err
}

// ParseAddress reads an address, with or without a port, as policies see it:
// IPv4-mapped is IPv4 and the zone is dropped. Anything else gives the zero
// address.
func ParseAddress(text string) netip.Addr { return key.ParseAddress(text) }

// Now reads the clock that live events are timed by: Unix nanoseconds as of
// the start of the process, advanced monotonically.
func Now() int64 { return clock.Now() }
