// Package closewatch notices that sockets have been closed. A layer4 handler
// can return long before its connection ends, when a later route or the HTTP
// server takes it, and caddy-l4 closes the socket past any wrapper.
package closewatch

import (
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/caddyguard/caddy-guard/l4module/internal/contain"
)

const (
	// interval is how late a close is noticed when nobody calls Sweep.
	interval = 50 * time.Millisecond
	// restPerSocket spaces sweeps by their length, so that they take a small
	// share of one core however many sockets are open.
	restPerSocket = time.Microsecond
)

// Watcher runs functions when sockets close. Its zero value is ready, and it
// has a timer running only while it watches something.
type Watcher struct {
	mu        sync.Mutex
	open      []watched
	ticking   bool
	restUntil time.Time
}

type watched struct {
	socket  syscall.RawConn
	onClose func()
}

// closed costs no system call: Control only takes a reference on the socket.
func (w watched) closed() bool { return w.socket.Control(func(uintptr) {}) != nil }

// OnClose runs onClose once socket is closed. If socket is not one of the
// operating system's, it runs it at once and reports false.
func (w *Watcher) OnClose(socket net.Conn, onClose func()) (watching bool) {
	var raw syscall.RawConn
	if system, ok := socket.(syscall.Conn); ok {
		raw, _ = system.SyscallConn()
	}
	if raw == nil {
		onClose()
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.open = append(w.open, watched{raw, onClose})
	if !w.ticking {
		w.ticking = true
		time.AfterFunc(interval, w.tick)
	}
	return true
}

func (w *Watcher) tick() {
	w.Sweep(time.Now())
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ticking = len(w.open) > 0; w.ticking {
		time.AfterFunc(interval, w.tick)
	} else {
		w.open = nil
	}
}

// Sweep runs the functions of the sockets that have closed, so that a client
// that hangs up and dials again at once finds its slot free.
func (w *Watcher) Sweep(now time.Time) {
	due := w.takeClosed(now)
	if len(due) == 0 {
		return
	}
	// They run side by side, as each may wait for a store. The usual lone one is spared a goroutine.
	var running sync.WaitGroup
	for _, onClose := range due[1:] {
		running.Go(func() { run(onClose) })
	}
	run(due[0])
	running.Wait()
}

func run(onClose func()) {
	defer contain.Panic(nil)
	onClose()
}

func (w *Watcher) takeClosed(now time.Time) (due []func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now.Before(w.restUntil) {
		return nil
	}
	kept := w.open[:0]
	for _, entry := range w.open {
		if entry.closed() {
			due = append(due, entry.onClose)
		} else {
			kept = append(kept, entry)
		}
	}
	clear(w.open[len(kept):])
	w.open = kept
	w.restUntil = now.Add(time.Duration(len(kept)) * restPerSocket)
	return due
}
