package firstbyte

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

const (
	// longestStay is how long a request goes on without its client. It ends a long poll that nobody waits for.
	longestStay = 30 * time.Second
	// brokenUploadStay is shorter, since most upstreams never answer half of an upload.
	brokenUploadStay = 3 * time.Second
	// lastWords lets a short answer end by itself. The proxy logs a warning for one that is cut off.
	lastWords = 250 * time.Millisecond
)

// A Stay hides a client's hang-up from the handlers until the answer begins. Few upstreams
// stop working when the proxy leaves, so a request that ended with its client would free a
// place that is still in use. All methods are safe on a nil Stay.
type Stay struct {
	request *http.Request
	// outer is the context that the request had.
	outer    context.Context
	cancel   context.CancelFunc
	unwatch  func() bool
	answered chan struct{}
	answer   sync.Once
}

type clientKey struct{}

// ClientContext ends when the request's client leaves, even during a stay.
func ClientContext(r *http.Request) context.Context {
	if client, staying := r.Context().Value(clientKey{}).(context.Context); staying {
		return client
	}
	return r.Context()
}

// BeginStay changes the request in place, because Caddy's placeholders refer to it. It
// returns nil if the request stays already or its client has left. [Stay.End] must follow.
func BeginStay(r *http.Request) *Stay {
	outer := r.Context()
	if outer.Value(clientKey{}) != nil || outer.Err() != nil {
		return nil
	}
	inner, cancel := context.WithCancel(context.WithValue(context.WithoutCancel(outer), clientKey{}, outer))
	s := &Stay{request: r, outer: outer, cancel: cancel, answered: make(chan struct{})}
	s.unwatch = context.AfterFunc(outer, s.outlastClient)
	*r = *r.WithContext(inner)
	if HasBody(r) {
		body := &stayingBody{ReadCloser: r.Body, stay: s, patience: brokenUploadStay}
		if r.Method == http.MethodGet || r.Method == http.MethodHead {
			body.patience = longestStay // upstreams answer these without their bodies
		}
		r.Body = body
	}
	return s
}

// HasBody is false for a tunnel, whose bytes come only after the answer.
func HasBody(r *http.Request) bool {
	return r.ContentLength != 0 && r.Body != nil && r.Method != http.MethodConnect
}

func (s *Stay) outlastClient() {
	defer s.cancel()
	select {
	case <-s.answered:
	default:
		// A deadline that another handler has set is no hang-up.
		if errors.Is(s.outer.Err(), context.Canceled) && s.awaitAnswer(longestStay) {
			time.Sleep(lastWords)
		}
	}
}

func (s *Stay) awaitAnswer(patience time.Duration) (came bool) {
	select {
	case <-s.answered:
		return true
	case <-time.After(patience):
		return false
	}
}

// FirstByte lets a hang-up end the request again.
func (s *Stay) FirstByte(int) {
	if s != nil {
		s.answer.Do(func() { close(s.answered) })
	}
}

// IsAlone reports whether the request goes on without its client.
func (s *Stay) IsAlone() bool { return s != nil && s.outer.Err() != nil }

// End gives the request its context back, for the error routes.
func (s *Stay) End() {
	if s == nil {
		return
	}
	s.unwatch()
	s.FirstByte(0)
	s.cancel()
	*s.request = *s.request.WithContext(s.outer)
}

// stayingBody keeps a body's failure back, since breaking a body off is another way to hang up.
type stayingBody struct {
	io.ReadCloser
	stay     *Stay
	patience time.Duration
}

func (b *stayingBody) Read(into []byte) (int, error) {
	n, err := b.ReadCloser.Read(into)
	if err == nil || errors.Is(err, io.EOF) {
		return n, err
	}
	// The status of a handler's error, such as that of request_body, is due at once.
	_, isHandlers := errors.AsType[caddyhttp.HandlerError](err)
	if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); !isHandlers && !isTooLarge {
		b.stay.awaitAnswer(b.patience)
		b.patience = 0
	}
	return n, err
}

// Staying returns a handler whose requests stay.
func Staying(next caddyhttp.Handler) caddyhttp.Handler {
	return caddyhttp.HandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
		stay := BeginStay(r)
		if stay == nil {
			return next.ServeHTTP(w, r)
		}
		defer stay.End()
		return next.ServeHTTP(new(NewWriter(w, stay)), r)
	})
}
