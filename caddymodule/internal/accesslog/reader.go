package accesslog

import (
	"errors"
	"fmt"
	"io"
	"time"
)

const (
	// A request is logged when it ends, so records wait in a queue of this size
	// for those that began before them.
	maxWaiting      = 50_000
	maxWaitingBytes = 48 << 20
	batchBytes      = 128 << 10
	// batchesAhead keeps the caller busy while the reader waits for a core.
	batchesAhead = 16
	maxExamples  = 5
)

// Log is one input.
type Log struct {
	Name   string
	Reader io.Reader
}

// Options say how the server was told to write its log. Each is optional.
type Options struct {
	// TimeKeys may stand in place of "ts".
	TimeKeys []string
	// TimeLayouts are tried before Caddy's named formats.
	TimeLayouts []string
	// Zone is that of times that name none. The default is UTC.
	Zone *time.Location
	// DurationUnit is the unit of durations that are whole numbers.
	DurationUnit time.Duration
}

// Stats describe the lines that have been read.
type Stats struct {
	// Lines counts those that are not blank.
	Lines uint64 `json:"lines"`
	// Other lines are well-formed, but not about a served request.
	Other      uint64 `json:"other_lines"`
	Unreadable uint64 `json:"unreadable_lines"`
	// Examples are the first few unreadable lines, as "log:line: cause".
	Examples []string `json:"unreadable_examples"`
	// OutOfOrder requests came too late to be put in their place, and were
	// given the time of the request before them.
	OutOfOrder uint64 `json:"out_of_order"`
}

// Reader merges logs by time, in bounded memory.
type Reader struct {
	Stats
	options Options
	logs    []*source
	damage  []string
	// wholeSeconds counts the requests whose time has no fraction.
	requests, wholeSeconds uint64
}

// source is a log that is being read.
type source struct {
	name  string
	clock clock
	// pending is the rest of the last chunk.
	pending []parsedLine
	chunks  chan chunk
	// These belong to the goroutine that reads ahead, until chunks is closed.
	lines *lineReader
	end   error
}

// NewReader reads the start of each log to learn how it is packed.
func NewReader(logs []Log, options Options) (*Reader, error) {
	r := &Reader{Stats: Stats{Examples: []string{}}, options: options}
	for _, log := range logs {
		text, err := decode(log.Reader)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", log.Name, err)
		}
		r.logs = append(r.logs, &source{name: log.Name, lines: newLineReader(text)})
	}
	return r, nil
}

// Each calls use for the requests of all logs, with times that never go back.
// It reads ahead on other goroutines, so the Stats are for when it has returned.
func (r *Reader) Each(use func(*Record)) {
	batches := make(chan []*Record, batchesAhead)
	go func() {
		defer close(batches)
		var batch []*Record
		var size int
		r.inOrder(func(record *Record) {
			batch = append(batch, record)
			if size += record.size; size >= batchBytes {
				batches <- batch
				batch, size = make([]*Record, 0, len(batch)), 0
			}
		})
		batches <- batch
	}()
	for batch := range batches {
		for _, record := range batch {
			use(record)
		}
	}
}

func (r *Reader) inOrder(use func(*Record)) {
	var waiting queue
	var waitingBytes int
	var latest int64
	release := func() {
		record := waiting.take().record
		waitingBytes -= record.size
		if record.Start < latest {
			r.OutOfOrder++
		}
		latest = max(latest, record.Start)
		record.Start = latest
		use(record)
	}
	r.asLogged(func(record *Record) {
		waiting.put(record.Start, record, nil)
		for waitingBytes += record.size; waiting.len() > maxWaiting || waitingBytes > maxWaitingBytes; {
			release()
		}
	})
	for waiting.len() > 0 {
		release()
	}
}

// asLogged interleaves the logs by the times of their lines.
func (r *Reader) asLogged(use func(*Record)) {
	var heads queue
	advance := func(log *source) {
		if record := r.next(log); record != nil {
			heads.put(record.logged, record, log)
		}
	}
	for _, log := range r.logs {
		log.start(parser{&r.options}, len(r.logs))
	}
	for _, log := range r.logs {
		advance(log)
	}
	for heads.len() > 0 {
		head := heads.take()
		use(head.record)
		advance(head.log)
	}
}

// next returns a log's next request, or nil at its end.
func (r *Reader) next(log *source) *Record {
	for line := log.nextLine(); line != nil; line = log.nextLine() {
		record, err := line.record, line.err
		if err == nil && record.logged == 0 {
			err = log.clock.date(record, line.times, &r.options)
		}
		r.Lines++
		switch {
		case err == nil:
			if r.requests++; record.wholeSecond {
				r.wholeSeconds++
			}
			return record
		case errors.Is(err, errOther):
			r.Other++
		default:
			if r.Unreadable++; len(r.Examples) < maxExamples {
				r.Examples = append(r.Examples, fmt.Sprintf("%s:%d: %v", log.name, line.number, err))
			}
		}
	}
	if !errors.Is(log.end, io.EOF) {
		r.damage = append(r.damage, fmt.Sprintf("%s is damaged or cut off, and was read only to line %d: %v.", log.name, log.lines.number, log.end))
	}
	return nil
}

// Notes say, in sentences, what was lost or assumed in reading.
func (r *Reader) Notes() []string {
	notes := r.damage
	if r.OutOfOrder > 0 {
		notes = append(notes, fmt.Sprintf("Some requests were too far out of order, and were judged later than they came (requests: %d). "+
			"Name each log file by itself rather than joining them.", r.OutOfOrder))
	}
	if r.wholeSeconds > r.requests/2 {
		notes = append(notes, "The log has whole seconds only, so the requests of one second arrive at once. Short windows and small bursts refuse more than they would live.")
	}
	for _, log := range r.logs {
		if clock := log.clock; clock.guessed && clock.unit != time.Second {
			notes = append(notes, fmt.Sprintf("The durations in %s have no unit, and were taken as %s. Set duration_format in this config's log to say.",
				log.name, map[time.Duration]string{time.Millisecond: "milliseconds", time.Nanosecond: "nanoseconds"}[clock.unit]))
		}
	}
	return notes
}
