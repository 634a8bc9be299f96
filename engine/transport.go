package engine

import (
	"net/netip"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/geo"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limiter"
	"github.com/caddyguard/caddy-guard/engine/internal/peers"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// A transport cannot import the engine's internal packages, so it gets what it needs of
// them under these names. Each is described where it is defined.

// An event, and what a transport reads from it on demand.
type (
	Event      = verdict.Event
	Attributes = key.Attributes
	Attribute  = key.Attribute
	Several    = key.Several
)

// The kinds of attribute.
const (
	AttributeClientIP      = key.AttributeClientIP
	AttributeHost          = key.AttributeHost
	AttributeMethod        = key.AttributeMethod
	AttributePath          = key.AttributePath
	AttributeQueryString   = key.AttributeQueryString
	AttributeQuery         = key.AttributeQuery
	AttributeHeader        = key.AttributeHeader
	AttributeCookie        = key.AttributeCookie
	AttributeForm          = key.AttributeForm
	AttributeJSON          = key.AttributeJSON
	AttributeSNI           = key.AttributeSNI
	AttributeProxyTLV      = key.AttributeProxyTLV
	AttributePlaceholder   = key.AttributePlaceholder
	AttributeProxyHeader   = key.AttributeProxyHeader
	AttributeHoneypot      = key.AttributeHoneypot
	AttributeZoneKey       = key.AttributeZoneKey
	AttributeForwarding    = key.AttributeForwarding
	AttributeForwardedFor  = key.AttributeForwardedFor
	AttributeCookies       = key.AttributeCookies
	AttributeRemoteAddress = key.AttributeRemoteAddress
)

// MostKeys is the most values that [Several] may have.
const MostKeys = key.MostKeys

// The errors that [Attributes] may return. Any other error is an internal fault.
var (
	ErrBodyTooLarge       = verdict.ErrBodyTooLarge
	ErrRepeatedField      = key.ErrRepeated
	ErrUnreadableBody     = verdict.ErrUnreadableBody
	ErrNoClientHello      = verdict.ErrNoClientHello
	ErrUnknownPlaceholder = key.ErrUnknownPlaceholder
	ErrNotApplicable      = verdict.ErrNotApplicable
)

// What a gate answers.
type (
	Decision  = verdict.Decision
	Decisions = verdict.Decisions
	Result    = verdict.Result
	Reason    = verdict.Reason
	Location  = geo.Location
	Hold      = limiter.Hold
	Crossing  = limiter.Crossing
)

// The values that transports tell apart.
const (
	UsualDecisions = verdict.UsualDecisions

	PlaneHTTP, PlaneStream    = verdict.PlaneHTTP, verdict.PlaneStream
	ScopeRoute, ScopeListener = verdict.ScopeRoute, verdict.ScopeListener

	Blocked, WouldBlock, Counted = verdict.Blocked, verdict.WouldBlock, verdict.Counted
	FailOpen, Passed             = verdict.FailOpen, verdict.Passed

	ReasonStoreDown, ReasonBodyTooLarge, ReasonConcurrency = verdict.ReasonStoreDown, verdict.ReasonBodyTooLarge, verdict.ReasonConcurrency
	ReasonInternalError                                    = verdict.ReasonInternalError
	ReasonOverload                                         = verdict.ReasonOverload

	HeadersIETF = verdict.HeadersIETF
	OnCalendar  = verdict.OnCalendar

	ForwardingTrusted, ForwardingIgnored = peers.ForwardingTrusted, peers.ForwardingIgnored
)

// PlaceholderAttribute is the attribute for a placeholder, named without braces.
func PlaceholderAttribute(name string) Attribute { return key.OfPlaceholder(name) }

// ParseAddress reads an address, with or without a port, as policies see it:
// IPv4-mapped is IPv4 and the zone is dropped. Anything else gives the zero
// address.
func ParseAddress(text string) netip.Addr { return key.ParseAddress(text) }

// Now reads the clock that live events are timed by: Unix nanoseconds as of
// the start of the process, advanced monotonically.
func Now() int64 { return clock.Now() }
