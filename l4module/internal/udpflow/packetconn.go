package udpflow

import (
	"errors"
	"net"
	"reflect"
	"time"
)

// packetConn gives access to the unexported fields of caddy-l4's type of that
// name. Its methods cannot end a flow safely, nor tell an empty datagram from
// the end of the flow. Each field's type is checked before it is touched.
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
	fields := reflect.Indirect(reflect.ValueOf(socket))
	if fields.Kind() != reflect.Struct || !fields.CanAddr() {
		return packetConn{}, errUnknownLayout
	}
	field := func(name string) reflect.Value {
		found := fields.FieldByName(name)
		if !found.IsValid() {
			return found
		}
		return reflect.NewAt(found.Type(), found.Addr().UnsafePointer()).Elem()
	}
	queue, unread, closes, idleTimeout := field("readCh"), field("lastPacket"), field("closeCh"), field("idleTimeout")
	if queue.Kind() != reflect.Chan || unread.Kind() != reflect.Pointer ||
		!holds[chan string](closes) || !holds[time.Duration](idleTimeout) {
		return packetConn{}, errUnknownLayout
	}
	return packetConn{queue, unread, closes.Addr().Interface().(*chan string), time.Duration(idleTimeout.Int())}, nil
}

func holds[T any](field reflect.Value) bool {
	return field.IsValid() && field.Type() == reflect.TypeFor[T]()
}
