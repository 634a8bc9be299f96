package caddymodule

import (
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/usage"
	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/internal/cost"
)

// costWatcher settles the costs that an answer reports. It does so before the
// client has the answer's end, so that its next request finds them charged.
type costWatcher struct {
	*statusWatcher
	sources []*cost.Source
	// meters has one for each source from when the status is known, and nil for those that are settled.
	meters   []*usage.Meter
	status   int
	failed   bool
	exchange usage.Exchange
	// These are noted before a proxy rewrites the request.
	asksForWebSocket, connects bool
	// body is nil for a request without one.
	body *countedBody
	// frames is set for a WebSocket. Its messages pass on another goroutine, so then mu guards the meters and the hold.
	frames *usage.Frames
	mu     sync.Mutex
}

// countedBody measures a prompt, whose length a client need not declare.
type countedBody struct {
	io.ReadCloser
	read atomic.Int64
}

func (b *countedBody) Read(into []byte) (int, error) {
	n, err := b.ReadCloser.Read(into)
	b.read.Add(int64(n))
	return n, err
}

// serveMetered is the part of [serveHolding] for a request whose cost is in its answer.
func serveMetered(watcher *statusWatcher, sources []*cost.Source, next caddyhttp.Handler) error {
	r, w := watcher.request, &costWatcher{statusWatcher: watcher, sources: sources, asksForWebSocket: asksForWebSocket(watcher.request), connects: watcher.request.Method == http.MethodConnect}
	if slices.ContainsFunc(sources, (*cost.Source).ReadsBody) {
		usage.AskForReadable(r.Header)
	}
	if r.Body != nil && r.ContentLength != 0 {
		w.body = &countedBody{ReadCloser: r.Body}
		r.Body = w.body
	}
	w.exchange.Purpose, watcher.afterSettling = cost.PurposeOf(r), w.begin
	// A proxy whose answer breaks off panics.
	ended := false
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		for i := range w.meters {
			w.settle(i, ended)
		}
	}()
	err := next.ServeHTTP(w, r)
	watcher.end(err)
	ended = err == nil && !w.failed && r.Context().Err() == nil
	return err
}

func (w *costWatcher) begin(status int) {
	w.status = status
	w.exchange.Failed = status >= http.StatusMultipleChoices && (w.request.Context().Err() == nil || w.notes.Refused)
	// Over HTTP/2 and HTTP/3 a WebSocket is a CONNECT that is answered 200.
	if w.asksForWebSocket && (status == http.StatusSwitchingProtocols || status == http.StatusOK && w.connects) {
		w.frames = new(usage.Frames)
	}
	for i, source := range w.sources {
		if w.frames != nil && source.ReadsBody() {
			w.meters = append(w.meters, usage.NewSessionMeter(source))
			continue
		}
		w.meters = append(w.meters, usage.NewMeter(source, w.Header()))
		if w.meters[i].Done() || source.LLM && w.exchange.Failed {
			w.settle(i, true)
		}
	}
}

func (w *costWatcher) settle(i int, ended bool) {
	if m := w.meters[i]; m != nil {
		w.meters[i] = nil
		w.exchange.Ended, w.exchange.Left = ended, w.failed || w.request.Context().Err() != nil
		if w.body != nil {
			w.exchange.RequestBytes = w.body.read.Load()
		}
		// Over HTTP/3 a body shows only when it is read.
		if w.exchange.RequestBytes > 0 && w.exchange.Purpose != cost.Chore {
			w.exchange.Purpose = cost.Call
		}
		w.hold.SettleCost(w.sources[i], m.Report(w.Header(), w.exchange), w.status, engine.Now())
	}
}

func (w *costWatcher) Write(data []byte) (int, error) {
	w.Tell(http.StatusOK)
	if w.frames != nil {
		return w.relay(w.ResponseWriter, data)
	}
	for i, m := range w.meters {
		if m == nil {
			continue
		}
		if m.Scan(data); m.Done() {
			w.settle(i, true)
		}
	}
	n, err := w.ResponseWriter.Write(data)
	w.failed = w.failed || err != nil
	return n, err
}

// ReadFrom keeps a file from being sent past Write.
func (w *costWatcher) ReadFrom(source io.Reader) (int64, error) {
	return io.Copy(struct{ io.Writer }{w}, source)
}
