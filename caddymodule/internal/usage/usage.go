// Package usage reads what a request has cost from its answer, as that passes on
// its way to the client. It holds back nothing, and its memory does not grow
// with the answer.
package usage

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyguard/caddy-guard/internal/cost"
)

// mostOfATerm keeps a sum within an integer. A limiter caps it further.
const mostOfATerm = 1e15

// Meter reads one answer. [Meter.Report] must end its use.
type Meter struct {
	source *cost.Source
	terms  []float64
	found  bool

	// write takes the body; nil means that it is not read.
	write        func([]byte)
	events       *events
	decompressor *decompressor
	// unread is what remains of Content-Length, or negative without one.
	unread      int64
	begun, done bool
	problem     string
	json        *scanner
	// session is nil unless the answer is a WebSocket's messages.
	session *session
}

type session struct {
	sum      int64
	reported bool
	// sinceReport is the bytes of the messages after the last one that had a cost.
	sinceReport int
}

// mostAfterReport is room for a notice after a session's last cost. More means that another answer had begun.
const mostAfterReport = 512

// Exchange is what the transport knows of a request once it is over.
type Exchange struct {
	Purpose cost.Purpose
	// Ended means that the answer was sent to its end, and Left that the client did not wait for that.
	Ended, Left bool
	// Failed means a status other than a success, which the client did not cause by leaving.
	Failed bool
	// RequestBytes is how much of the request's body was read.
	RequestBytes int64
}

// NewSessionMeter starts on the messages of a WebSocket. The source must read the body.
func NewSessionMeter(source *cost.Source) *Meter {
	m := &Meter{source: source, terms: make([]float64, source.Terms), session: new(session)}
	m.json = newScanner(source.Fields, m.note)
	return m
}

// ScanMessage takes the next part of a session's message.
func (m *Meter) ScanMessage(data []byte) {
	if m.session != nil {
		m.json.scan(data)
		m.session.sinceReport += len(data)
	}
}

// EndMessage returns the session's cost so far, and whether this message added to it.
func (m *Meter) EndMessage() (soFar int64, reported bool) {
	s := m.session
	if s == nil {
		return 0, false
	}
	m.json.restart()
	if reported = m.found; reported {
		s.sum, s.reported, s.sinceReport, m.found = min(s.sum+m.sum(), mostOfATerm), true, 0, false
		clear(m.terms)
	}
	return s.sum, reported
}

// NewMeter starts on an answer whose header is complete.
func NewMeter(source *cost.Source, header http.Header) *Meter {
	m := &Meter{source: source, terms: make([]float64, source.Terms), unread: -1}
	if all := m.readHeader(header); !source.ReadsBody() {
		m.done = all // the rest may be in trailers
		return m
	}
	if length, err := strconv.ParseInt(header.Get("Content-Length"), 10, 64); err == nil {
		m.unread = length
	}
	m.json = newScanner(source.Fields, m.note)
	if m.write = m.json.scan; isStream(header) {
		m.events = &events{json: m.json}
		m.write = m.events.scan
	}
	switch encoding := strings.ToLower(strings.Join(header.Values("Content-Encoding"), ", ")); {
	case decoders[encoding] != nil:
		m.decompressor = newDecompressor(decoders[encoding], m.write)
		m.write = m.decompressor.write
	case encoding != "" && encoding != "identity":
		m.write, m.problem = nil, fmt.Sprintf("the answer is in the encoding %.40q, which was not asked for", encoding)
	}
	return m
}

func isStream(header http.Header) bool {
	return strings.HasPrefix(strings.ToLower(header.Get("Content-Type")), "text/event-stream")
}

// readHeader reports whether every term is in the header or its trailers.
func (m *Meter) readHeader(header http.Header) (all bool) {
	present := make([]bool, len(m.terms))
	for _, field := range m.source.Fields {
		if field.Header == "" {
			continue
		}
		for _, value := range slices.Concat(header[field.Header], header[http.TrailerPrefix+field.Header]) {
			m.note(field.Term, strings.TrimSpace(value))
			present[field.Term] = true
		}
	}
	return !slices.Contains(present, false)
}

func (m *Meter) note(term int, text string) {
	if number, err := strconv.ParseFloat(text, 64); err == nil && number >= 0 && !math.IsInf(number, 0) {
		m.terms[term], m.found = min(number, mostOfATerm), true
	}
}

// Scan takes the next part of the body.
func (m *Meter) Scan(data []byte) {
	if m.write != nil {
		m.write(data)
		m.begun = true
		m.unread -= int64(len(data))
		m.done = m.unread == 0 || m.events != nil && m.events.ended
	}
}

// Done reports that the rest of the answer can say no more.
func (m *Meter) Done() bool { return m.done }

// sum adds up the terms, and rounds up. A model's total includes the other terms.
func (m *Meter) sum() int64 {
	var sum float64
	for i, term := range m.terms {
		if sum += term; m.source.LLM && i == 0 && term > 0 {
			break
		}
	}
	return int64(math.Ceil(sum))
}

// Report says what the answer has cost, as far as it can be told.
func (m *Meter) Report(header http.Header, x Exchange) cost.Report {
	if s := m.session; s != nil {
		return cost.Report{Cost: s.sum, Found: s.reported, Whole: s.reported && s.sinceReport <= mostAfterReport, Avoidable: true, Session: true}
	}
	if d := m.decompressor; d != nil {
		d.stop()
		if d.err != nil && !errors.Is(d.err, io.EOF) && (m.events == nil || !m.events.ended) {
			m.done, x.Ended, m.problem = false, false, "the answer cannot be decompressed: "+d.err.Error()
		}
	}
	m.readHeader(header)
	r, streamed := cost.Report{Cost: m.sum(), Found: m.found, Whole: x.Ended || m.done, Problem: m.problem}, isStream(header)
	if r.Avoidable = !x.Failed && (!r.Whole || streamed || m.problem != ""); r.Avoidable {
		r.Guess = m.guess(x.RequestBytes)
	}
	r.Broken = !r.Whole && !x.Left && m.problem == "" || m.events != nil && m.events.failed
	if m.source.LLM {
		ranNoModel := x.Failed || x.Purpose == cost.Read && !streamed && (r.Whole || !m.begun) || x.Purpose == cost.Chore && !r.Avoidable
		r.Free = x.Purpose == cost.Lookup || !r.Found && ranNoModel
		if x.Purpose == cost.Embedding && !r.Found && !r.Free && !r.Avoidable {
			r.Cost, r.Found = max(m.guess(x.RequestBytes), 1), true
		}
	}
	return r
}

// guess takes a token to be four bytes of a prompt, and an event or three bytes of a stream's
// text. An upload is no measure beyond the largest context of a model.
func (m *Meter) guess(requestBytes int64) int64 {
	const largestContext = 1_000_000
	tokens := m.sum()
	if !m.found {
		tokens = min(requestBytes/4, largestContext)
	}
	if m.events != nil {
		tokens += max(m.events.count, m.json.text/3)
	}
	return tokens
}
