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
	"github.com/caddyguard/caddy-guard/l4module/internal/host"
)

// maxDatagram is the most that caddy-l4 reads of one datagram.
const maxDatagram = 9000

var buffers = sync.Pool{New: func() any { return new([maxDatagram]byte) }}

// Flow is the datagrams from one address and port to one listener.
type Flow struct {
	// raw reads the socket with no wrapper and no prefetched bytes.
	raw         *layer4.Connection
	conn        host.PacketConn
	idleTimeout time.Duration
	// life ends when the flow is closed, or its config is unloaded.
	life context.Context
	end  context.CancelFunc
	// alarm ends with life, or at alarmAt. It belongs to the flow's reader.
	alarm     context.Context
	alarmAt   time.Time
	stopAlarm context.CancelFunc
}

const flowVar = "guard.udp_flow"

// Adopt takes over the ending of cx's flow, whoever goes on to read it. config
// ends when the listener has stopped. Later calls return the same Flow.
func Adopt(config context.Context, cx *layer4.Connection, socket net.Conn, idleTimeout time.Duration) (*Flow, error) {
	if flow, adopted := cx.GetVar(flowVar).(*Flow); adopted {
		return flow, nil
	}
	conn, err := host.InspectFlow(socket)
	if err != nil {
		return nil, err
	}
	flow := &Flow{raw: layer4.WrapConnection(socket, nil, zap.NewNop()), conn: conn, idleTimeout: idleTimeout}
	flow.life, flow.end = context.WithCancel(config)

	// A flow announces its end more than once. Passed on, a repeat would end
	// the client's next flow, or block for good once the listener has stopped.
	listener, announced := *conn.Closes, make(chan string, 8)
	*conn.Closes = announced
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
		received: {Dir: reflect.SelectRecv, Chan: f.conn.Queue},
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

func (f *Flow) idleFromNow() time.Time { return time.Now().Add(f.idleTimeout) }

// await returns nil once a datagram can be read without blocking, and io.EOF
// when the flow has ended or idleAt has come. A zero deadline is none.
func (f *Flow) await(deadline, idleAt time.Time) error {
	until, expires := idleAt, !deadline.IsZero() && deadline.Before(idleAt)
	if expires {
		until = deadline
	}
	for f.life.Err() == nil {
		wait := f.life
		if !f.raw.HasMore() {
			wait = f.alarmBy(until)
		}
		err := f.raw.WaitForMore(wait)
		switch {
		case f.conn.HasUnread():
			return nil
		case err != nil && time.Now().Before(until): // the alarm was set for an earlier wait
		case err != nil && expires && f.life.Err() == nil:
			return os.ErrDeadlineExceeded
		default:
			f.end()
		}
	}
	return io.EOF
}

// alarmBy returns a context that ends no later than a time. It keeps one that will
// end sooner, since a new one for each datagram costs more than judging the datagram.
func (f *Flow) alarmBy(until time.Time) context.Context {
	if f.alarm != nil {
		if f.alarm.Err() == nil && !until.Before(f.alarmAt) {
			return f.alarm
		}
		f.stopAlarm()
	}
	f.alarm, f.stopAlarm = context.WithDeadline(f.life, until)
	f.alarmAt = until
	return f.alarm
}
