// Package socket finds the socket under a connection's wrappers.
package socket

import (
	"iter"
	"net"
	"net/netip"
	"reflect"
	"sync"

	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/internal/nat64"
)

type (
	// tlsConn is how crypto/tls shows what it wraps.
	tlsConn interface{ NetConn() net.Conn }
	// proxyConn is how go-proxyproto does.
	proxyConn interface{ Raw() net.Conn }
)

// inner returns what conn wraps, or nil. Wrappers that offer no method, as
// those of Caddy and caddy-l4, embed the connection as a field named Conn. The host
// packages try that out at load.
func inner(conn net.Conn) net.Conn {
	switch wrapper := conn.(type) {
	case *net.TCPConn:
		return nil
	case tlsConn:
		return wrapper.NetConn()
	case proxyConn:
		return wrapper.Raw()
	}
	if value := reflect.Indirect(reflect.ValueOf(conn)); value.Kind() == reflect.Struct {
		if index := connField(value.Type()); index != nil {
			wrapped, _ := reflect.TypeAssert[net.Conn](value.FieldByIndex(index))
			return wrapped
		}
	}
	return nil
}

// connFields keeps the answers of [connField], since finding a field by name is slow.
var connFields sync.Map

// connField returns the index of a struct's field Conn, or nil.
func connField(wrapper reflect.Type) []int {
	index, known := connFields.Load(wrapper)
	if !known {
		field, _ := wrapper.FieldByName("Conn")
		index, _ = connFields.LoadOrStore(wrapper, field.Index)
	}
	return index.([]int)
}

// Layers yields conn and each connection under it, the socket last.
func Layers(conn net.Conn) iter.Seq[net.Conn] {
	return func(yield func(net.Conn) bool) {
		for layer := conn; layer != nil && yield(layer); {
			layer = inner(layer)
		}
	}
}

// Of returns the innermost connection. It never reads or waits.
func Of(conn net.Conn) net.Conn {
	for layer := range Layers(conn) {
		conn = layer
	}
	return conn
}

// AwaitsProxyHeader reports whether conn.RemoteAddr may wait for the peer.
func AwaitsProxyHeader(conn net.Conn) bool {
	for layer := range Layers(conn) {
		if _, ok := layer.(proxyConn); ok {
			return true
		}
	}
	return false
}

// Peer is the address of the socket's other end, whatever a PROXY header says.
func Peer(conn net.Conn) netip.Addr { return Address(Of(conn).RemoteAddr()) }

// Address converts an address as policies see it; that of a Unix socket is zero.
func Address(address net.Addr) netip.Addr {
	switch a := address.(type) {
	case nil:
		return netip.Addr{}
	case interface{ AddrPort() netip.AddrPort }:
		return nat64.Client(a.AddrPort().Addr().Unmap().WithZone(""))
	}
	return engine.ParseAddress(address.String())
}

// Reset closes the socket so that a TCP peer sees a reset.
func Reset(conn net.Conn) {
	raw := Of(conn)
	if tcp, ok := raw.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // fails only if it is closed already
	}
	_ = raw.Close()
}

// Arrival is what [Poll] finds in a socket.
type Arrival uint8

const (
	// Unknown is for a connection whose socket cannot be asked.
	Unknown Arrival = iota
	// Nothing is waiting to be read.
	Nothing
	// Data is waiting to be read.
	Data
	// End means that the peer has closed or reset the connection, perhaps after data.
	End
)
