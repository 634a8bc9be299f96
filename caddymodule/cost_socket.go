package caddymodule

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/caddyguard/caddy-guard/engine"
)

// quotaSpentFrame closes a WebSocket with the status 1008, policy violation.
const quotaSpentFrame = "\x88\x0d\x03\xf0quota spent"

var errQuotaSpent = errors.New("the WebSocket's quota is spent")

func asksForWebSocket(r *http.Request) bool {
	return strings.Contains(strings.ToLower(strings.Join(r.Header["Upgrade"], ",")), "websocket") || r.Method == http.MethodConnect
}

// Hijack hands over a connection on which a WebSocket's messages are still read.
func (w *costWatcher) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err != nil || w.frames == nil {
		return conn, buffered, err
	}
	if err := buffered.Flush(); err != nil {
		conn.Close()
		return nil, nil, err
	}
	conn = meteredConn{conn, w}
	buffered.Writer.Reset(conn)
	return conn, buffered, nil
}

type meteredConn struct {
	net.Conn
	watcher *costWatcher
}

func (c meteredConn) Write(data []byte) (int, error) { return c.watcher.relay(c.Conn, data) }

// CloseWrite passes on the upstream's half-close. The error for a connection that has none ends the tunnel.
func (c meteredConn) CloseWrite() error {
	if conn, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}

// relay sends frames on, and closes the WebSocket after the message that spends a quota.
func (w *costWatcher) relay(client io.Writer, data []byte) (int, error) {
	allowed, spent := w.scanFrames(data)
	sent, err := client.Write(data[:allowed])
	if err != nil || !spent {
		return sent, err
	}
	_, _ = io.WriteString(client, quotaSpentFrame) // the connection ends either way
	return sent, errQuotaSpent
}

func (w *costWatcher) scanFrames(data []byte) (scanned int, spent bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for scanned < len(data) && !spent {
		taken, message, ended := w.frames.Next(data[scanned:])
		scanned += taken
		for i, m := range w.meters {
			if m == nil {
				continue
			}
			m.ScanMessage(message)
			if !ended {
				continue
			}
			if soFar, reported := m.EndMessage(); reported && w.hold.ChargeSoFar(w.sources[i], soFar, engine.Now()) {
				spent = true
			}
		}
	}
	return scanned, spent
}
