// Package notify tells a chat webhook of bans and of load shedding. It keeps one summary of fixed
// size, so a wave of bans is one message and a dead receiver costs no memory.
package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
)

// pace says when a summary is sent.
type pace struct {
	// first is how long the first ban after a calm waits for company.
	first time.Duration
	// Later bans wait until none has come for quiet, and are told between
	// shortest and longest after the last message.
	quiet, shortest, longest time.Duration
}

var usualPace = pace{first: 2 * time.Second, quiet: 5 * time.Second, shortest: 10 * time.Second, longest: time.Minute}

// due is when to send the bans that came from first to last.
func (p pace) due(first, last, sent time.Time) time.Time {
	if first.Sub(sent) >= p.longest {
		return first.Add(p.first)
	}
	return sent.Add(min(max(last.Add(p.quiet).Sub(sent), p.shortest), p.longest))
}

const postPatience = 10 * time.Second

// client follows no redirect, which would turn the POST into a GET.
var client = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// Webhook is one receiver. It has a goroutine only while it has something to
// tell, and outlives a config, so that a reload loses no message.
type Webhook struct {
	// url is a secret: only its host is ever shown.
	url  *url.URL
	log  *slog.Logger
	pace pace

	mu      sync.Mutex
	waiting summary
	changes changes
	// sent is when the last attempt ended.
	sent            time.Time
	sending, closed bool
	problem         string
}

// New checks the URL, and never quotes it. It does not connect.
func New(address string, log *slog.Logger) (*Webhook, error) {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "" {
		return nil, errors.New("it is not an http:// or https:// URL: give the address of an incoming webhook, best as {env.NAME}")
	}
	return &Webhook{url: parsed, log: log, pace: usualPace}, nil
}

// Tell adds a ban to the next message. It never waits for the receiver.
func (w *Webhook) Tell(b api.Ban) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting.add(b, time.Now())
	if !w.sending {
		w.sending = true
		go w.send()
	}
}

// Close ends the trying again. What waits is still sent once.
func (w *Webhook) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
}

// Problem says why the last message did not arrive, or is empty.
func (w *Webhook) Problem() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.problem
}

// send posts summaries as they fall due, until none waits.
func (w *Webhook) send() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.waiting.count > 0 {
		if wait := time.Until(w.pace.due(w.waiting.first, w.waiting.last, w.sent)); wait > 0 {
			w.mu.Unlock()
			time.Sleep(wait)
			w.mu.Lock()
			continue
		}
		taken := w.waiting
		w.waiting = summary{}
		w.mu.Unlock()
		err := w.post(taken.message())
		w.mu.Lock()
		w.sent = time.Now()
		if w.note(err); err != nil && !w.closed {
			// As if they came just now, or an old ban would be due again at once.
			taken.first = w.sent
			w.waiting = taken.join(w.waiting)
		}
	}
	w.sending = false
}

// note logs when messages start to fail, and when they arrive again.
func (w *Webhook) note(err error) {
	earlier := w.problem
	if w.problem = ""; err != nil {
		w.problem = fmt.Sprintf("notify cannot reach the webhook at %s, and keeps trying: %v", w.url.Host, err)
	}
	if err != nil && earlier == "" {
		w.log.Warn("notify cannot reach its webhook, and keeps trying", "host", w.url.Host, "error", err.Error())
	} else if err == nil && earlier != "" {
		w.log.Info("notify reaches its webhook again", "host", w.url.Host)
	}
}

func (w *Webhook) post(m message) error {
	body, err := json.Marshal(m)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), postPatience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url.String(), bytes.NewReader(body))
	if err != nil {
		return withoutURL(err)
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "caddy-guard")
	// ntfy shows a JSON body as it is, unless it is given a template. These headers
	// would win over a template that the operator wrote in the URL.
	if !slices.ContainsFunc([]string{"template", "tpl", "x-template"}, w.url.Query().Has) {
		request.Header.Set("X-Template", "yes")
		request.Header.Set("X-Message", "{{.text}}")
	}
	response, err := client.Do(request)
	if err != nil {
		return withoutURL(err)
	}
	// The body is left unread: it may quote the URL.
	_ = response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("it answers with status %d", response.StatusCode)
	}
	return nil
}

func withoutURL(err error) error {
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		return quoting.Err
	}
	return err
}
