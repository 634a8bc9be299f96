// Package billing keeps what each key of a limiter has used, period by period, and
// what the key is called. A limiter's counts cannot do that: they hold estimates, end
// with their window, and in a store cannot be listed.
//
// Each process adds only to its own share of a key's use, and a share only grows. So
// two copies merge by taking the larger of each share, and no crash, flush or repeated
// write counts anything twice. The price is that every node holds the whole book, and
// that a row has a share for each process that served the key in the period.
package billing

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// Others is the key of the row that has the use of all keys without a place.
var Others = limit.Key{Hi: math.MaxUint64, Lo: math.MaxUint64}

// mostJotted bounds a pad while nothing enters its notes in the book.
const mostJotted = 1 << 15

// Note is what one event adds to its key's row.
type Note struct {
	Period *Period
	Key    limit.Key
	Terms
	Cost int64
	// Notable keys have been here before, or were refused. A full sheet has spare places for them.
	Notable bool
}

// Book outlives a config, and is safe for concurrent use.
type Book struct {
	// pads take the notes of events, so that no event waits for the sheets.
	pads    [8]pad
	maxKeys atomic.Int64
	writer  uint64

	mu sync.Mutex
	// sheets are newest first.
	sheets            []*sheet
	unsaved, unshared backlog
	lists             []*List

	folder string
	log    *durable.Log[record]
	// hasHistory means that the storage had some of the book when it was first read.
	restored, hasHistory atomic.Bool
	adopting             sync.Once
	sharer               sharer
}

type pad struct {
	sync.Mutex
	notes map[noteKey]Note
}

type noteKey struct {
	period *Period
	key    limit.Key
}

// Jot notes an event. It is entered by the next call that reads or saves the book.
func (b *Book) Jot(n Note) {
	p, at := &b.pads[n.Key.Fingerprint()%uint64(len(b.pads))], noteKey{n.Period, n.Key}
	p.Lock()
	if p.notes == nil {
		p.notes = map[noteKey]Note{}
	}
	earlier := p.notes[at]
	n.Cost, n.Notable = n.Cost+earlier.Cost, n.Notable || earlier.Notable
	if n.Label == "" {
		n.Label = earlier.Label
	}
	p.notes[at] = n
	full := len(p.notes) >= mostJotted
	p.Unlock()
	if full {
		b.Enter(nowMilli())
	}
}

// Enter moves the notes into the sheets, and drops what is no longer kept. now is in Unix milliseconds.
func (b *Book) Enter(now int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range b.pads {
		p := &b.pads[i]
		p.Lock()
		notes := p.notes
		p.notes = nil
		p.Unlock()
		for _, n := range notes {
			b.enter(now, n)
		}
	}
	b.sheets = slices.DeleteFunc(b.sheets, func(s *sheet) bool { return s.keepUntil <= now })
	b.lists = slices.DeleteFunc(b.lists, func(l *List) bool { return l.keepUntil <= now })
}

func (b *Book) enter(now int64, n Note) {
	s := b.sheetOf(n.Period.heading)
	r, found := s.find(n.Key)
	room := b.maxKeys.Load()
	if n.Notable {
		room *= 2
	}
	if !found && s.rows >= room {
		if n.Cost == 0 {
			return
		}
		n.Key, n.Terms = Others, Terms{}
		r, _ = s.find(Others)
	}
	if n.Label == "" {
		n.Label = r.Label
	}
	change := Row{Key: n.Key, Terms: n.Terms, changed: r.changed}
	if n.Terms != r.Terms {
		change.changed = max(now, r.changed+1)
	}
	if n.Cost > 0 {
		change.shares = []share{{b.writer, min(r.shareOf(b.writer)+n.Cost, limit.MaxFixedCount)}}
	}
	if s.merge(change) {
		b.unsaved.add(s, n.Key, false)
		b.unshared.add(s, n.Key, false)
	}
}

func (b *Book) sheetOf(h heading) *sheet {
	if i := slices.IndexFunc(b.sheets, func(s *sheet) bool { return s.Name == h.Name }); i >= 0 {
		// A change of the time zone moves a period's end.
		b.sheets[i].keepUntil = max(b.sheets[i].keepUntil, h.keepUntil)
		return b.sheets[i]
	}
	s := &sheet{heading: h, pages: make([]string, 1), leaders: make([]standing, 1)}
	b.sheets = append(b.sheets, s)
	slices.SortStableFunc(b.sheets, func(x, y *sheet) int { return x.compare(y.heading) })
	return s
}

// Latest returns a key's row in the newest period that has one. It does not enter notes.
func (b *Book) Latest(k limit.Key) (latest Row, found bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range b.sheets {
		r, has := s.find(k)
		if has && !found {
			latest, found = r, true
		}
		if latest.Label == "" {
			latest.Label = r.Label
		}
	}
	return latest, found
}

// merge enters records from storage or from the fleet, and notes the changes for the other of the two.
func (b *Book) merge(now int64, records []record, news *backlog) {
	for _, rec := range records {
		h, rows, _ := rec.split() // the format has checked it
		if h.keepUntil <= now {
			continue
		}
		b.mu.Lock()
		s := b.sheetOf(h)
		for text := range eachRow(rows) {
			if r, _ := text.row(); s.merge(r) {
				news.add(s, r.Key, true)
			}
		}
		b.mu.Unlock()
	}
}

// size is the bytes of all rows.
func (b *Book) size() (bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range b.sheets {
		bytes += s.bytes
	}
	return bytes
}

// newWriter is wide enough that the processes of a period do not share one.
func newWriter() uint64 { return 1 + rand.Uint64N(1<<49-1) }

// earlierWriter has the share of what was counted before there was a book.
const earlierWriter = 0
