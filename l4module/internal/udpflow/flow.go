// Package udpflow refuses and filters caddy-l4's UDP flows without hanging
// their listener.
//
// One goroutine of caddy-l4 hands datagrams to all flows of a listener. It
// blocks for good when a flow that has stopped reading gets a sixth datagram
// before the news of its end is picked up. A [Flow] delivers that news itself,
// and empties the queue until it has been heard.
package udpflow

import (
	"context"
	"io"
	"net"
	"os"
	"reflect"
	"sync"
	"time"

	"github.com/mholt/caddy-l4/layer4"
	"go.uber.org/zap"

	"github.com/caddyguard/caddy-guard/l4module/internal/contain"
)

// maxDatagram is the most that caddy-l4 reads of one datagram.
const maxDatagram = 9000

var buffers = sync.Pool{New: func() any { return new([maxDatagram]byte) }}

// Flow is the datagrams from one address and port to one listener.
type Flow struct {
	// raw reads the socket with no wrapper and no prefetched bytes.
	raw  *layer4.Connection
	conn packetConn
	// life ends when the flow is closed, or its config is unloaded.
	life context.Context
	end  context.CancelFunc
}

// Is reports whether an accepted connection is a flow of datagrams.
func Is(socket net.Conn) bool {
	_, packets := socket.(net.PacketConn)
	_, unixStream := socket.(*net.UnixConn)
	return packets && !unixStream
}

const flowVar = "guard.udp_flow"

// Adopt takes over the ending of cx's flow, whoever goes on to read it. config
// ends when the listener has stopped. Later calls return the same Flow.
func Adopt(config context.Context, cx *layer4.Connection, socket net.Conn) (*Flow, error) {
	if flow, adopted := cx.GetVar(flowVar).(*Flow); adopted {
		return flow, nil
	}
	conn, err := inspect(socket)
	if err != nil {
		return nil, err
	}
	flow := &Flow{raw: layer4.WrapConnection(socket, nil, zap.NewNop()), conn: conn}
	flow.life, flow.end = context.WithCancel(config)

	// A flow announces its end more than once. Passed on, a repeat would end
	// the client's next flow, or block for good once the listener has stopped.
	listener, announced := *conn.closes, make(chan string, 8)
	*conn.closes = announced
	go func() {
		defer contain.Panic(nil)
		select {
		case <-announced:
			flow.end()
		case <-flow.life.Done():
		}
		flow.leave(config, listener)
	}()
	cx.SetVar(flowVar, flow)
	return flow, nil
}

// leave tells the listener to forget the flow, and discards datagrams until
// it has.
func (f *Flow) leave(config context.Context, listener chan<- string) {
	const stopped, received, told = 0, 1, 2
	cases := []reflect.SelectCase{
		stopped:  {Dir: reflect.SelectRecv, Chan: reflect.ValueOf(config.Done())},
		received: {Dir: reflect.SelectRecv, Chan: f.conn.queue},
		told:     {Dir: reflect.SelectSend, Chan: reflect.ValueOf(listener), Send: reflect.ValueOf(f.raw.RemoteAddr().String())},
	}
	for {
		chosen, _, open := reflect.Select(cases)
		if chosen == told {
			cases = cases[:told]
		} else if chosen == stopped || !open {
			return
		}
	}
}

// OnEnd runs release when the flow ends, or a reload takes its listener away.
func (f *Flow) OnEnd(release func()) {
	context.AfterFunc(f.life, func() {
		defer contain.Panic(nil)
		release()
	})
}

// await returns nil once a datagram can be read without blocking, and io.EOF
// when the flow has ended or idled out. A zero deadline is none.
func (f *Flow) await(deadline time.Time) error {
	if f.life.Err() != nil {
		return io.EOF
	}
	wait, expires := f.life, false
	if !f.raw.HasMore() {
		timeout := f.conn.idleTimeout
		if expires = !deadline.IsZero() && time.Until(deadline) < timeout; expires {
			timeout = time.Until(deadline)
		}
		var cancel context.CancelFunc
		wait, cancel = context.WithTimeout(f.life, timeout)
		defer cancel()
	}
	err := f.raw.WaitForMore(wait)
	switch {
	case !f.conn.unread.IsNil():
		return nil
	case err != nil && expires && f.life.Err() == nil:
		return os.ErrDeadlineExceeded
	}
	f.end()
	return io.EOF
}

// Pen holds refused flows, so that their later datagrams are discarded instead
// of each opening a flow to be judged. It bounds how many it holds.
type Pen struct{ held chan struct{} }

// NewPen returns a pen for at most capacity flows.
func NewPen(capacity int) *Pen { return &Pen{make(chan struct{}, capacity)} }

// Hold discards the flow's datagrams until it idles out or, if until is not
// zero, that time comes. It returns at once when the pen is full.
func (p *Pen) Hold(flow *Flow, until time.Time) {
	select {
	case p.held <- struct{}{}:
		defer func() { <-p.held }()
	default:
		return
	}
	for (until.IsZero() || time.Now().Before(until)) && flow.await(until) == nil {
		buffer := buffers.Get().(*[maxDatagram]byte)
		_, _ = flow.raw.Read(buffer[:]) // an empty datagram reads as io.EOF
		buffers.Put(buffer)
	}
}
