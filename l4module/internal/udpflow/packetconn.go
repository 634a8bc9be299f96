package udpflow

import (
	"errors"
	"net"
	"reflect"
	"time"

	"github.com/caddyguard/caddy-guard/l4module/internal/unexported"
)

// packetConn gives access to the unexported fields of caddy-l4's type of that
// name. Its methods cannot end a flow safely, nor tell an empty datagram from
// the end of the flow.
type packetConn struct {
	// queue is the channel of datagrams that the listener blocks on when it
	// is full, and closes when it forgets the flow.
	queue reflect.Value
	// unread is the datagram taken off the queue but not yet read, or nil.
	unread reflect.Value
	// closes is where Read and Close announce the end of the flow.
	closes      *chan string
	idleTimeout time.Duration
}

var errUnknownLayout = errors.New("guard cannot serve UDP with this version of caddy-l4: build with the version in caddy-guard's go.mod")

func inspect(socket net.Conn) (packetConn, error) {
	queue, unread := unexported.Value(socket, "readCh"), unexported.Value(socket, "lastPacket")
	closes, idleTimeout := unexported.Field[chan string](socket, "closeCh"), unexported.Field[time.Duration](socket, "idleTimeout")
	if queue.Kind() != reflect.Chan || unread.Kind() != reflect.Pointer || closes == nil || idleTimeout == nil {
		return packetConn{}, errUnknownLayout
	}
	return packetConn{queue, unread, closes, *idleTimeout}, nil
}
