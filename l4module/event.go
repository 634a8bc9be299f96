package l4module

import (
	"crypto/tls"
	"net"

	"github.com/mholt/caddy-l4/layer4"
	"github.com/pires/go-proxyproto"

	"github.com/caddyguard/caddy-guard/caddymodule"
	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/internal/socket"
	"github.com/caddyguard/caddy-guard/l4module/internal/host"
)

// The placeholders in which caddy-l4 leaves the server name.
const (
	tlsServerName  = "l4.tls.server_name"
	quicServerName = "l4.quic.tls.server_name"
)

// socketOf needs no reflection for a connection that nothing has wrapped.
func socketOf(cx *layer4.Connection) net.Conn { return socket.Of(cx.Conn) }

func newEvent(cx *layer4.Connection) engine.Event {
	accepted := socketOf(cx)
	// The address tells of UDP even under a wrapper that hides its flow.
	_, overUDP := accepted.LocalAddr().(*net.UDPAddr)
	return engine.Event{
		Client: socket.Address(cx.RemoteAddr()), Peer: socket.Address(accepted.RemoteAddr()), Time: engine.Now(), Attributes: attributes{cx},
		Unverified: overUDP || host.IsFlow(accepted),
	}
}

// decide judges a connection or a flow, and leaves the outcome in its
// placeholders. The decision is nil unless it refuses.
func decide(gate *engine.Gate, cx *layer4.Connection) (*engine.Decision, *engine.Hold) {
	event := newEvent(cx)
	var buffer [1]engine.Decision
	decisions, hold := gate.Decide(&event, buffer[:])
	for i := range decisions {
		caddymodule.SetPlaceholders(cx.Replacer(), &decisions[i])
	}
	refused := decisions.Refusal()
	if refused == nil {
		return nil, hold
	}
	caddymodule.SetPlaceholders(cx.Replacer(), refused) // last, so that it stands
	return new(*refused), hold
}

// admitDatagrams returns the judge of each datagram of one flow.
func admitDatagrams(gate *engine.Gate, cx *layer4.Connection) func() bool {
	event := newEvent(cx)
	var buffer [engine.UsualDecisions]engine.Decision
	return func() bool {
		event.Time = engine.Now()
		decisions, _ := gate.Decide(&event, buffer[:]) // datagrams are never in flight
		return decisions.Refusal() == nil
	}
}

// attributes reads a connection for the engine.
type attributes struct{ cx *layer4.Connection }

// Attribute implements [engine.Attributes].
func (a attributes) Attribute(attribute *engine.Attribute) (string, error) {
	switch attribute.Kind {
	case engine.AttributeSNI:
		return a.serverName()
	case engine.AttributeRemoteAddress:
		return a.cx.RemoteAddr().String(), nil
	case engine.AttributeProxyTLV:
		return proxyTLV(a.cx, attribute.TLV), nil
	case engine.AttributePlaceholder:
		if attribute.Name == tlsServerName {
			return a.serverName()
		}
		value, known := a.cx.Replacer().GetString(attribute.Name)
		if !known {
			return "", engine.ErrUnknownPlaceholder
		}
		return value, nil
	}
	return "", nil
}

// serverName fails for a client that sent no ClientHello in time: serving that
// one without a key would let a pause dodge the limit.
func (a attributes) serverName() (string, error) {
	name, seen := serverName(a.cx)
	if !seen && helloFailed(a.cx) {
		return "", engine.ErrNoClientHello
	}
	return name, nil
}

// serverName returns the TLS server name. seen is false until a matcher or a
// handshake has read the ClientHello.
func serverName(cx *layer4.Connection) (name string, seen bool) {
	for _, placeholder := range [...]string{tlsServerName, quicServerName} {
		if name, seen = cx.Replacer().GetString(placeholder); seen {
			return name, true
		}
	}
	for layer := range socket.Layers(cx) {
		// Caddy's tls listener wrapper sets no placeholder.
		if terminated, ok := layer.(*tls.Conn); ok {
			state := terminated.ConnectionState()
			return state.ServerName, state.HandshakeComplete
		}
	}
	return "", false
}

// proxyTLV returns the first value of a type in the last PROXY header read.
func proxyTLV(conn net.Conn, tlvType uint8) string {
	for layer := range socket.Layers(conn) {
		proxied, ok := layer.(*proxyproto.Conn)
		if !ok || proxied.ProxyHeader() == nil {
			continue
		}
		tlvs, _ := proxied.ProxyHeader().TLVs() // a truncated list has no values
		for _, tlv := range tlvs {
			if uint8(tlv.Type) == tlvType {
				return string(tlv.Value)
			}
		}
		break
	}
	return ""
}
