package caddymodule

import (
	"context"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/internal/socket"
)

// connectionLimits applies `unit connections` to a server's TCP connections.
// It uses the server's hooks, so that connections stay unwrapped.
type connectionLimits struct {
	gates   []*engine.Gate
	mayWait bool

	mu   sync.Mutex
	open map[net.Conn]*judgedConnection
}

type judgedConnectionKey struct{}

// judgedConnection is one connection's verdict and the slots that it holds.
type judgedConnection struct {
	judged   chan struct{}
	refused  bool
	holds    []*engine.Hold
	hijacked atomic.Bool
	released sync.Once
}

func limitConnections(server *caddyhttp.Server, gates []*engine.Gate) *connectionLimits {
	limits := &connectionLimits{
		gates:   gates,
		mayWait: slices.ContainsFunc(gates, (*engine.Gate).MayWait),
		open:    map[net.Conn]*judgedConnection{},
	}
	server.RegisterConnContext(limits.accepted)
	server.RegisterConnState(limits.stateChanged)
	return limits
}

// accepted runs in the server's accept loop, which must never wait.
func (c *connectionLimits) accepted(ctx context.Context, conn net.Conn) context.Context {
	judged := &judgedConnection{judged: make(chan struct{})}
	c.mu.Lock()
	c.open[conn] = judged
	c.mu.Unlock()
	if c.mayWait || socket.AwaitsProxyHeader(conn) {
		go c.judge(conn, judged)
	} else {
		c.judge(conn, judged)
	}
	return context.WithValue(ctx, judgedConnectionKey{}, judged)
}

func (c *connectionLimits) judge(conn net.Conn, judged *judgedConnection) {
	defer close(judged.judged)
	event := engine.Event{Client: socket.Address(conn.RemoteAddr())}
	event.Time = engine.Now() // after any wait for a PROXY header
	for _, gate := range c.gates {
		var buffer [engine.UsualDecisions]engine.Decision
		decisions, hold := gate.Decide(&event, buffer[:])
		judged.holds = append(judged.holds, hold)
		if judged.refused = decisions.Refusal() != nil; judged.refused {
			socket.Reset(conn)
			return
		}
	}
}

func (c *connectionLimits) stateChanged(conn net.Conn, state http.ConnState) {
	if state != http.StateClosed && state != http.StateHijacked {
		return
	}
	c.mu.Lock()
	judged := c.open[conn]
	delete(c.open, conn)
	c.mu.Unlock()
	switch {
	case judged == nil:
	case state == http.StateHijacked:
		// The server will not report the close. The handler that took the
		// connection returns when it is done with it.
		judged.hijacked.Store(true)
	default:
		judged.release()
	}
}

// judgedConnectionOf is nil on HTTP/3, which has no TCP connection.
func judgedConnectionOf(r *http.Request) *judgedConnection {
	judged, _ := r.Context().Value(judgedConnectionKey{}).(*judgedConnection)
	return judged
}

// admitted waits for the verdict, which the first request can outrun.
func (j *judgedConnection) admitted() bool {
	<-j.judged
	return !j.refused
}

func (j *judgedConnection) requestDone() {
	if j.hijacked.Load() {
		j.release()
	}
}

func (j *judgedConnection) release() {
	<-j.judged
	j.released.Do(func() {
		for _, hold := range j.holds {
			hold.Release()
		}
	})
}
