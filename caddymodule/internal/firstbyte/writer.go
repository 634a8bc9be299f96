// Package firstbyte follows a request to the first byte of its answer, which is for how
// long an upstream surely works on it. A [Writer] notices that byte, and a [Stay] keeps
// the request going until then.
package firstbyte

import (
	"bufio"
	"io"
	"net"
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Listener hears of the final status, just before it is sent.
type Listener interface{ FirstByte(status int) }

// Writer tells its listener of an answer once. An interim response is no answer.
type Writer struct {
	caddyhttp.ResponseWriterWrapper
	listener Listener
	told     bool
}

// NewWriter returns a value, so that it can be part of its listener.
func NewWriter(w http.ResponseWriter, listener Listener) Writer {
	return Writer{ResponseWriterWrapper: caddyhttp.ResponseWriterWrapper{ResponseWriter: w}, listener: listener}
}

// Tell tells the listener, unless it has been told. It is for a handler that wrote nothing.
func (w *Writer) Tell(status int) {
	if !w.told {
		w.told = true
		w.listener.FirstByte(status)
	}
}

// HasTold reports whether the answer has begun.
func (w *Writer) HasTold() bool { return w.told }

// WriteHeader implements [http.ResponseWriter].
func (w *Writer) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		w.Tell(status)
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *Writer) Write(data []byte) (int, error) {
	w.Tell(http.StatusOK)
	return w.ResponseWriter.Write(data)
}

// ReadFrom implements [io.ReaderFrom].
func (w *Writer) ReadFrom(source io.Reader) (int64, error) {
	w.Tell(http.StatusOK)
	return w.ResponseWriterWrapper.ReadFrom(source)
}

// FlushError is what [http.ResponseController] calls to flush.
func (w *Writer) FlushError() error {
	w.Tell(http.StatusOK)
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// Hijack is for a handler that takes the connection without writing a status.
func (w *Writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.Tell(http.StatusSwitchingProtocols)
	}
	return conn, buffers, err
}
