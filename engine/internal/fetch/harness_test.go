package fetch

import (
	"bytes"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/internal/storagetest"
)

const refresh = 6 * time.Hour

// readOnly is a storage's fault.
func readOnly(call, _ string) error {
	if call == "Store" || call == "Delete" {
		return errors.New("read-only file system")
	}
	return nil
}

// world is a publisher that answers for every host, a storage and a clock. It opens no socket.
type world struct {
	*testing.T
	storage  *storagetest.Storage
	now      time.Time
	handle   http.HandlerFunc
	requests []*http.Request
}

func newWorld(t *testing.T) *world {
	w := &world{T: t, storage: storagetest.New(storagetest.S3), now: time.Date(2026, 3, 31, 12, 0, 0, 0, time.UTC)}
	w.publish("one\n")
	return w
}

func (w *world) RoundTrip(r *http.Request) (*http.Response, error) {
	w.requests = append(w.requests, r)
	recorder := httptest.NewRecorder()
	w.handle(recorder, r)
	response := recorder.Result()
	response.Request = r
	return response, nil
}

func (w *world) publish(body string) {
	w.handle = func(out http.ResponseWriter, r *http.Request) {
		out.Header().Set("ETag", `"`+checksum([]byte(body))+`"`)
		http.ServeContent(out, r, "", time.Time{}, strings.NewReader(body))
	}
}

func (w *world) fail(status int, retryAfter string) {
	w.handle = func(out http.ResponseWriter, _ *http.Request) {
		out.Header().Set("Retry-After", retryAfter)
		out.WriteHeader(status)
	}
}

// node is one process. It refuses a body that starts with "bad", and doubts one that starts with "shrunk" or "grown".
type node struct {
	*world
	job     Job
	state   State
	serving string
}

func (w *world) node(url string, header http.Header) *node {
	w.Helper()
	request, err := URL(url, url, header)
	if err != nil {
		w.Fatal(err)
	}
	n := &node{world: w}
	n.job = Job{Request: request, Storage: durable.Open(w.storage), Network: &Network{Transport: w}, MaxBytes: 64, Refresh: refresh}
	n.job.Accept = func(body []byte, trusted bool) error {
		if word, _, _ := strings.Cut(string(body), " "); !trusted && (word == "shrunk" || word == "grown") {
			return Doubt{Reason: "it has " + word, Passes: word == "shrunk"}
		}
		if bytes.HasPrefix(body, []byte("bad")) {
			return errors.New("cannot read " + string(body))
		}
		n.serving = string(body)
		return nil
	}
	return n
}

func (n *node) start() (err error) {
	n.state, err = n.job.Start(n.Context(), n.now)
	return err
}

func (w *world) started() *node {
	w.Helper()
	n := w.node("https://lists.example/a", nil)
	if err := n.start(); err != nil {
		w.Fatal(err)
	}
	return n
}

// renew waits until the node is due, and returns how long that took.
func (n *node) renew() (waited time.Duration, err error) {
	waited = max(n.state.Due(n.job.Refresh).Sub(n.now), 0)
	n.now = n.now.Add(waited)
	n.state, err = n.job.Renew(n.Context(), n.state, n.now, false)
	return waited, err
}

func (n *node) want(serving string, requests int) {
	n.Helper()
	if n.serving != serving || len(n.requests) != requests {
		n.Fatalf("serving %q after %d requests, want %q after %d", n.serving, len(n.requests), serving, requests)
	}
}

func (w *world) wantError(err error, text string) {
	w.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		w.Fatalf("got %v, want %q", err, text)
	}
}

// wantWait allows for jitter, and for the time that the test itself takes.
func (w *world) wantWait(got, want time.Duration) {
	w.Helper()
	if got < want || got > want+want/10+10*time.Second {
		w.Fatalf("waited %v, want %v and up to a tenth more", got, want)
	}
}
