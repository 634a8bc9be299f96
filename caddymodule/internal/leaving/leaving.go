// Package leaving lets an HTTP/1 server notice that a client has left while its
// request waits. Go cancels a request only when a read fails or once its body has
// been read, and a client's close queues behind all that it has sent. So the body
// is read ahead, within a budget that all requests share.
package leaving

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/budget"
	"github.com/caddyguard/caddy-guard/internal/socket"
)

const (
	// Each request may read ownBytes ahead, and takes more from sharedBytes.
	ownBytes, sharedBytes = 64 << 10, 64 << 20
	// Memory is taken in parts that grow from the smallest to the largest.
	smallestPart, largestPart = 4 << 10, 64 << 10
	// pollEvery is how late a close is noticed on a socket that is not being read.
	pollEvery = 25 * time.Millisecond
)

// shared is the memory that bodies read ahead into, beyond their own.
var shared = budget.Budget{Size: sharedBytes}

type connectionKey struct{}

// NoteConnection is a hook for [http.Server.ConnContext], without which [Watch] has no socket.
func NoteConnection(ctx context.Context, conn net.Conn) context.Context {
	if ctx.Value(connectionKey{}) != nil {
		return ctx
	}
	return context.WithValue(ctx, connectionKey{}, conn)
}

// Body gives what was read ahead, and then the rest or the failure.
type Body struct {
	io.ReadCloser
	request *http.Request
	conn    net.Conn
	stopped chan struct{}
	reading sync.WaitGroup
	loan    budget.Loan

	mu      sync.Mutex
	began   bool
	ahead   net.Buffers
	failure error
}

// Watch sees to it that the request's context ends if its client leaves. It returns
// nil if Go does that by itself. Otherwise [Body.Resume] and [Body.Finish] must follow.
func Watch(r *http.Request, client netip.Addr) *Body {
	if r.ProtoMajor != 1 || r.ContentLength == 0 {
		return nil
	}
	b := &Body{ReadCloser: r.Body, request: r, stopped: make(chan struct{}), loan: budget.LoanFor(client)}
	b.conn, _ = r.Context().Value(connectionKey{}).(net.Conn)
	expects := r.Header["Expect"] != nil
	b.reading.Go(func() {
		// Reading sends 100 Continue, so a client that holds its body back is only watched.
		if !expects || b.await(func(found socket.Arrival) bool { return found != socket.Nothing }) {
			b.fill()
		}
	})
	return b
}

// Resume gives the request its body back. It does not wait for a read that is
// pending, since a client that pauses must not miss its turn for that.
func (b *Body) Resume() {
	b.mu.Lock()
	defer b.mu.Unlock()
	close(b.stopped)
	if b.request.Body = b; b.began {
		// The client has had its 100 Continue, and an upstream would send another.
		b.request.Header.Del("Expect")
	}
}

// Finish must be called before the handler returns.
func (b *Body) Finish() {
	b.reading.Wait()
	shared.TakeBack(&b.loan)
}

// await polls the socket until it has what is wanted, or the waiting is over.
func (b *Body) await(wanted func(socket.Arrival) bool) (found bool) {
	for !wanted(socket.Poll(b.conn)) {
		select {
		case <-b.stopped:
			return false
		case <-time.After(pollEvery):
		}
	}
	return true
}

// mayRead reports whether the request still waits, and has not met the end of its body.
func (b *Body) mayRead() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	select {
	case <-b.stopped:
		return false
	default:
		b.began = true
		return b.failure == nil
	}
}

func (b *Body) fill() {
	var room []byte
	for total := 0; b.mayRead(); {
		isNew := len(room) == 0
		if isNew {
			size := min(max(total, smallestPart), largestPart)
			if total >= ownBytes && !shared.Lend(&b.loan, int64(size)) {
				b.discardIfLeft()
				return
			}
			room = make([]byte, size)
		}
		n, err := b.ReadCloser.Read(room)
		b.mu.Lock()
		if last := len(b.ahead) - 1; isNew || last < 0 {
			b.ahead = append(b.ahead, room[:n])
		} else {
			b.ahead[last] = b.ahead[last][:len(b.ahead[last])+n]
		}
		b.failure, room, total = err, room[n:], total+n
		b.mu.Unlock()
	}
}

// discardIfLeft is for a body that has no more room. If the client's close gets
// through all the same, the rest is only what the socket holds.
func (b *Body) discardIfLeft() {
	if b.await(func(found socket.Arrival) bool { return found == socket.End }) {
		_, _ = io.Copy(io.Discard, b.ReadCloser) // the body is lost either way
		b.mu.Lock()
		b.failure = io.ErrUnexpectedEOF
		b.mu.Unlock()
	}
}

func (b *Body) readAhead(into []byte) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	n, _ := b.ahead.Read(into) // the only error is that it is empty
	return n
}

func (b *Body) Read(into []byte) (int, error) {
	if n := b.readAhead(into); n > 0 || len(into) == 0 {
		return n, nil
	}
	b.reading.Wait()
	if n := b.readAhead(into); n > 0 {
		return n, nil
	}
	// The memory is free now, and the answer may stream for minutes.
	if shared.TakeBack(&b.loan); b.failure != nil {
		return 0, b.failure
	}
	return b.ReadCloser.Read(into)
}
