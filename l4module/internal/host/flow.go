package host

import (
	"cmp"
	"errors"
	"net"
	"reflect"

	"github.com/caddyguard/caddy-guard/internal/unexported"
)

const guardingUDP = "guarding UDP"

// PacketConn gives access to the unexported fields of caddy-l4's type of that
// name, which is one UDP flow. Its methods cannot end a flow safely, nor tell
// an empty datagram from the end of the flow.
type PacketConn struct {
	// Queue is the channel of datagrams that the listener blocks on when it
	// is full, and closes when it forgets the flow.
	Queue reflect.Value
	// Closes is where Read and Close announce the end of the flow.
	Closes *chan string
	unread reflect.Value
}

// HasUnread reports whether a datagram is off the queue but not yet read.
func (c PacketConn) HasUnread() bool { return !c.unread.IsNil() }

// IsFlow reports whether an accepted connection is a flow of datagrams.
func IsFlow(socket net.Conn) bool {
	_, packets := socket.(net.PacketConn)
	_, unixStream := socket.(*net.UnixConn)
	return packets && !unixStream
}

// InspectFlow opens up a connection for which [IsFlow] holds.
func InspectFlow(socket net.Conn) (PacketConn, error) {
	queue, queueErr := unexported.Value(socket, "readCh", reflect.Chan)
	unread, unreadErr := unexported.Value(socket, "lastPacket", reflect.Pointer)
	closes, closesErr := unexported.Field[chan string](socket, "closeCh")
	err := cmp.Or(queueErr, unreadErr, closesErr)
	switch {
	case err != nil:
	case queue.Type().ChanDir()&reflect.RecvDir == 0:
		err = errors.New("a flow cannot receive from its readCh")
	case !IsFlow(socket):
		err = errors.New("a flow is no net.PacketConn")
	default:
		return PacketConn{Queue: queue, Closes: closes, unread: unread}, nil
	}
	return PacketConn{}, unexported.Layer4.Unsupported(guardingUDP, err)
}
