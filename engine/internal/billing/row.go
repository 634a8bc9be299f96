package billing

import (
	"cmp"
	"encoding/binary"
	"iter"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/version"
)

// Terms are what a key was called and allowed at its latest event.
type Terms struct {
	Label string
	// Plan is the value of the limiter's tier.
	Plan string
	// Events per Window is the rate, before Granted. Window is zero for "unlimited".
	Events  int64
	Window  time.Duration
	Granted int64
	// Brought means that the rate came with the event, so the config cannot tell it.
	Brought bool
}

// Row is one key in one period.
type Row struct {
	Key limit.Key
	Terms
	// changed is when the terms last did, in Unix milliseconds. The later terms win.
	changed int64
	// shares are sorted by writer.
	shares []share
}

// share is what one process has counted.
type share struct {
	writer uint64
	used   int64
}

// Used is the sum over all processes.
func (r *Row) Used() (used int64) {
	for _, s := range r.shares {
		used = min(used+s.used, limit.MaxFixedCount)
	}
	return used
}

func (r *Row) placeOf(writer uint64) (int, bool) {
	return slices.BinarySearchFunc(r.shares, writer, func(s share, writer uint64) int { return cmp.Compare(s.writer, writer) })
}

func (r *Row) shareOf(writer uint64) int64 {
	if i, found := r.placeOf(writer); found {
		return r.shares[i].used
	}
	return 0
}

// merge takes in another copy of the row, and reports whether that had news.
func (r *Row) merge(other Row) (news bool) {
	// An event without the label, at a node that has yet to hear of it, takes none away.
	if other.Label == "" {
		other.Label = r.Label
	} else if r.Label == "" {
		r.Label, news = other.Label, true
	}
	// Of terms that are equally old every node must choose the same.
	if other.changed > r.changed || other.changed == r.changed && other.Terms != r.Terms && string(other.appendTerms(nil)) > string(r.appendTerms(nil)) {
		r.Terms, r.changed, news = other.Terms, other.changed, true
	}
	for _, s := range other.shares {
		switch i, found := r.placeOf(s.writer); {
		case !found:
			r.shares, news = slices.Insert(r.shares, i, s), true
		case s.used > r.shares[i].used:
			r.shares[i], news = s, true
		}
	}
	return news
}

// packedRow is a [Row] as memory and storage have it. A change to its layout needs a new
// [version.Usage]. Numbers are unsigned varints, and each text follows its length.
//
// It has 16 bytes of key; the label; the plan; the rate's number; twice its window, and 1 more
// if the request brought the rate; what was granted; when these last changed; and then each
// process's id and what it counted.
type packedRow string

// record is a period's heading, and then some of its rows, each after its length. The
// heading is its name, its window in microseconds, and its start and when it can go in Unix milliseconds.
type record string

const keyBytes = 16

var format = &durable.Format[record]{Name: "usage", Version: version.Usage, Valid: record.isValid}

func appendText(out []byte, text string) []byte {
	return append(binary.AppendUvarint(out, uint64(len(text))), text...)
}

func appendNumbers(out []byte, numbers ...int64) []byte {
	for _, number := range numbers {
		out = binary.AppendUvarint(out, uint64(number))
	}
	return out
}

func (t *Terms) appendTerms(out []byte) []byte {
	window := t.Window.Microseconds() << 1
	if t.Brought {
		window++
	}
	return appendNumbers(appendText(appendText(out, t.Label), t.Plan), t.Events, window, t.Granted)
}

// appendTo adds the row after its length.
func (r *Row) appendTo(out []byte) []byte {
	var space [192]byte
	body := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(space[:0], r.Key.Hi), r.Key.Lo)
	body = appendNumbers(r.appendTerms(body), r.changed)
	for _, s := range r.shares {
		body = appendNumbers(body, int64(s.writer), s.used)
	}
	return append(appendNumbers(out, int64(len(body))), body...)
}

// reader takes numbers and texts from the front of a string. After a mistake it gives zeros.
type reader struct {
	rest   string
	failed bool
}

func (in *reader) number() int64 {
	number, size := binary.Uvarint([]byte(in.rest[:min(len(in.rest), binary.MaxVarintLen64)]))
	if size <= 0 || number > 1<<62 {
		in.rest, in.failed = "", true
		return 0
	}
	in.rest = in.rest[size:]
	return int64(number)
}

func (in *reader) text() (text string) {
	length := in.number()
	if length > int64(len(in.rest)) {
		in.rest, in.failed = "", true
		return ""
	}
	text, in.rest = in.rest[:length], in.rest[length:]
	return text
}

func (p packedRow) key() limit.Key {
	return limit.Key{Hi: binary.BigEndian.Uint64([]byte(p[:8])), Lo: binary.BigEndian.Uint64([]byte(p[8:keyBytes]))}
}

func (p packedRow) row() (r Row, ok bool) { return p.rowIn(nil) }

// rowIn is row for a caller that has room for the shares.
func (p packedRow) rowIn(shares []share) (r Row, ok bool) {
	if len(p) < keyBytes {
		return r, false
	}
	in := reader{rest: string(p[keyBytes:])}
	r.Key, r.Label, r.Plan, r.Events = p.key(), in.text(), in.text(), in.number()
	window := in.number()
	r.Window, r.Brought = time.Duration(window>>1)*time.Microsecond, window&1 == 1
	r.Granted, r.changed, r.shares = in.number(), in.number(), shares[:0]
	for in.rest != "" {
		r.shares = append(r.shares, share{uint64(in.number()), in.number()})
	}
	return r, !in.failed
}

// eachRow yields the rows of a page or a record. A damaged length gives an empty one.
func eachRow(rows string) iter.Seq[packedRow] {
	return func(yield func(packedRow) bool) {
		for in := (reader{rest: rows}); in.rest != ""; {
			if !yield(packedRow(in.text())) {
				return
			}
		}
	}
}

func (h heading) appendTo(out []byte) []byte {
	return appendNumbers(appendText(out, h.Name), h.Window.Microseconds(), h.start, h.keepUntil)
}

func (r record) split() (h heading, rows string, ok bool) {
	in := reader{rest: string(r)}
	// The name is copied, or a sheet would keep a whole file alive.
	h = heading{string([]byte(in.text())), time.Duration(in.number()) * time.Microsecond, in.number(), in.number()}
	return h, in.rest, !in.failed
}

func (r record) isValid() bool {
	_, rows, ok := r.split()
	var shares [8]share
	for packed := range eachRow(rows) {
		if _, valid := packed.rowIn(shares[:]); !valid {
			return false
		}
	}
	return ok
}
