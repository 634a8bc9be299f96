// Package conninfo reads facts about a layer4 connection from under the
// wrappers that earlier handlers and listeners put around it.
package conninfo

import (
	"crypto/tls"
	"iter"
	"net"
	"net/netip"
	"reflect"

	"github.com/mholt/caddy-l4/layer4"
	"github.com/pires/go-proxyproto"
)

// layers yields conn and each connection under it, the socket last.
func layers(conn net.Conn) iter.Seq[net.Conn] {
	return func(yield func(net.Conn) bool) {
		for conn != nil && yield(conn) {
			conn = under(conn)
		}
	}
}

func under(conn net.Conn) net.Conn {
	switch wrapper := conn.(type) {
	case *net.TCPConn:
		return nil
	case *layer4.Connection:
		return wrapper.Conn
	case *proxyproto.Conn:
		return wrapper.Raw()
	case interface{ NetConn() net.Conn }:
		return wrapper.NetConn()
	}
	// The wrappers of throttle, tee and http_redirect only embed a net.Conn.
	if wrapper := reflect.Indirect(reflect.ValueOf(conn)); wrapper.Kind() == reflect.Struct {
		if field := wrapper.FieldByName("Conn"); field.IsValid() {
			embedded, _ := reflect.TypeAssert[net.Conn](field)
			return embedded
		}
	}
	return nil
}

// Socket returns the connection as it was accepted.
func Socket(conn net.Conn) net.Conn {
	for layer := range layers(conn) {
		conn = layer
	}
	return conn
}

// RemoteIP returns the address of conn's other end, unmapped and without a
// zone. It is invalid on a Unix socket.
func RemoteIP(conn net.Conn) netip.Addr {
	addr, ok := conn.RemoteAddr().(interface{ AddrPort() netip.AddrPort })
	if !ok {
		return netip.Addr{}
	}
	return addr.AddrPort().Addr().Unmap().WithZone("")
}

// ProxyTLV returns the first value of a type in the last PROXY header read.
func ProxyTLV(conn net.Conn, tlvType byte) string {
	for layer := range layers(conn) {
		proxied, ok := layer.(*proxyproto.Conn)
		if !ok || proxied.ProxyHeader() == nil {
			continue
		}
		tlvs, _ := proxied.ProxyHeader().TLVs() // a truncated list has no values
		for _, tlv := range tlvs {
			if byte(tlv.Type) == tlvType {
				return string(tlv.Value)
			}
		}
		break
	}
	return ""
}

// ServerName returns the TLS server name. seen is false until a matcher or a
// handshake has read the ClientHello.
func ServerName(cx *layer4.Connection) (name string, seen bool) {
	for _, placeholder := range [...]string{"l4.tls.server_name", "l4.quic.tls.server_name"} {
		if name, seen = cx.Replacer().GetString(placeholder); seen {
			return name, true
		}
	}
	for layer := range layers(cx) {
		if terminated, ok := layer.(*tls.Conn); ok {
			state := terminated.ConnectionState()
			return state.ServerName, state.HandshakeComplete
		}
	}
	return "", false
}
