// Package refusal ends a refused stream connection: with a reset, with an
// orderly close, or with an error in the client's own protocol.
package refusal

import (
	"io"
	"net"
	"time"
)

const (
	// deadline is all the time that a refused client gets.
	deadline = 2 * time.Second
	// readLimit is all that is read from a refused client. It fits the
	// largest startup packet that PostgreSQL accepts.
	readLimit = 16 << 10
)

// Conn is a connection to refuse.
type Conn struct {
	// Stream carries the client's protocol, above any TLS or PROXY header.
	Stream net.Conn
	// Socket is the accepted connection below every wrapper.
	Socket net.Conn
}

// Reset makes the coming close of the socket a TCP reset.
func (c Conn) Reset() {
	if tcp, ok := c.Socket.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // fails only on a socket that is already closed
	}
}

// endOutput sends the end of the stream: TLS's close_notify, then the FIN.
func (c Conn) endOutput() {
	for _, layer := range [...]net.Conn{c.Stream, c.Socket} {
		if half, ok := layer.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
	}
}

// Door sees refused clients out, and bounds how many it waits for at once.
// Its callers close the socket afterwards.
type Door struct {
	waiting chan struct{}
	timeout time.Duration
}

// NewDoor returns a door that waits for at most capacity clients at once.
func NewDoor(capacity int) *Door {
	return &Door{waiting: make(chan struct{}, capacity), timeout: deadline}
}

// Close ends the connection in order, with no data.
func (d *Door) Close(c Conn) {
	if !d.seeOut(c, func(io.Reader, io.Writer) error { return nil }) {
		_ = c.Socket.SetDeadline(time.Now().Add(d.timeout))
		c.endOutput()
	}
}

// Explain tells the client why it is refused, then closes in order. When the
// door is crowded it resets the connection instead.
func (d *Door) Explain(c Conn, protocol Protocol, notice Notice) {
	converse := func(in io.Reader, out io.Writer) error { return conversations[protocol](in, out, notice) }
	if !d.seeOut(c, converse) {
		c.Reset()
	}
}

// seeOut holds the conversation and waits for the client to hang up, because
// closing over unread bytes sends a reset, which can overtake the message. It
// reports false, having done nothing, when the door is crowded.
func (d *Door) seeOut(c Conn, converse func(io.Reader, io.Writer) error) bool {
	select {
	case d.waiting <- struct{}{}:
		defer func() { <-d.waiting }()
	default:
		return false
	}
	_ = c.Socket.SetDeadline(time.Now().Add(d.timeout))
	in := &io.LimitedReader{R: c.Stream, N: readLimit}
	_ = converse(in, c.Stream) // a client that breaks off gets the same close
	c.endOutput()
	in.R = c.Socket
	_, _ = io.Copy(io.Discard, in)
	return true
}
