package billing

import (
	"cmp"
	"iter"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

const (
	// rowsPerPage is the mean at which a sheet doubles its pages.
	rowsPerPage = 16
	// recordBytes is the size at which a record takes no more rows.
	recordBytes = 32 << 10
	// mostNoted bounds a backlog. Past it, everything is written.
	mostNoted = 1 << 17
)

// sheet is the rows of one period. They are packed in pages, which a change replaces
// whole. So a million rows give the garbage collector little to do, and a copy of the
// list of pages is a snapshot that can be read without a lock.
type sheet struct {
	heading
	pages []string
	// leaders has the first of each page in a ranking, which so passes over most pages unread.
	leaders []standing
	rows    int64
	bytes   int
}

// standing is what a row is ranked by. No row is ahead of its page's leader.
type standing struct {
	used int64
	key  limit.Key
}

func (a standing) isBehind(b standing) bool {
	return cmp.Or(cmp.Compare(b.used, a.used), cmp.Compare(a.key.Hi, b.key.Hi), cmp.Compare(a.key.Lo, b.key.Lo)) > 0
}

// lead is for a row that has joined a page, or whose use has grown.
func (s *sheet) lead(index int, r *Row) {
	if own := (standing{r.Used(), r.Key}); s.leaders[index].isBehind(own) {
		s.leaders[index] = own
	}
}

func (s *sheet) indexOf(k limit.Key) int { return int(k.Fingerprint() % uint64(len(s.pages))) }

func (s *sheet) pageOf(k limit.Key) *string { return &s.pages[s.indexOf(k)] }

// locate returns a key's row, and where that lies in its page with its length. For a new key both places are the end.
func locate(page string, k limit.Key) (packed packedRow, from, to int) {
	for in := (reader{rest: page}); in.rest != ""; from = to {
		packed = packedRow(in.text())
		if to = len(page) - len(in.rest); packed.key() == k {
			return packed, from, to
		}
	}
	return "", len(page), len(page)
}

func (s *sheet) find(k limit.Key) (Row, bool) {
	packed, _, _ := locate(*s.pageOf(k), k)
	return packed.row()
}

// merge takes in a copy of a row, and reports whether that had news.
func (s *sheet) merge(other Row) bool {
	index := s.indexOf(other.Key)
	page := &s.pages[index]
	packed, from, to := locate(*page, other.Key)
	var shares [8]share
	r, found := packed.rowIn(shares[:])
	if r.Key = other.Key; !r.merge(other) && found {
		return false
	}
	var space [256]byte
	next := (*page)[:from] + string(r.appendTo(space[:0])) + (*page)[to:]
	s.bytes += len(next) - len(*page)
	*page = next
	s.lead(index, &r)
	if !found {
		s.rows++
	}
	if s.rows > rowsPerPage*int64(len(s.pages)) {
		s.grow()
	}
	return true
}

func (s *sheet) grow() {
	half := len(s.pages)
	s.pages, s.leaders = slices.Concat(s.pages, make([]string, half)), make([]standing, 2*half)
	var stay, move []byte
	var r Row
	for i := range half {
		stay, move = stay[:0], move[:0]
		for packed := range eachRow(s.pages[i]) {
			r, _ = packed.rowIn(r.shares)
			index := s.indexOf(r.Key)
			s.lead(index, &r)
			if index == i {
				stay = appendText(stay, string(packed))
			} else {
				move = appendText(move, string(packed))
			}
		}
		s.pages[i], s.pages[half+i] = string(stay), string(move)
	}
}

// snapshot copies the sheets. The caller holds the lock.
func (b *Book) snapshot() []sheet {
	copies := make([]sheet, len(b.sheets))
	for i, s := range b.sheets {
		copies[i] = *s
		copies[i].pages, copies[i].leaders = slices.Clone(s.pages), slices.Clone(s.leaders)
	}
	return copies
}

// records yields rows, each after its length, under the sheet's heading.
func (h heading) records(rows []string, yield func(record) bool) bool {
	out := h.appendTo(nil)
	empty := len(out)
	for i, some := range rows {
		if out = append(out, some...); len(out) >= recordBytes || i == len(rows)-1 && len(out) > empty {
			if !yield(record(out)) {
				return false
			}
			out = out[:empty]
		}
	}
	return true
}

// everything yields the whole book.
func (b *Book) everything(yield func(record) bool) {
	b.mu.Lock()
	sheets := b.snapshot()
	b.mu.Unlock()
	for _, s := range sheets {
		if !s.records(s.pages, yield) {
			return
		}
	}
}

// backlog is the rows that storage, or the fleet, has yet to get. The book's lock guards it.
type backlog struct {
	// rows says of each whether more than this process's share has changed.
	rows  map[*sheet]map[limit.Key]bool
	noted int
	all   bool
}

func (l *backlog) add(s *sheet, k limit.Key, whole bool) {
	if l.all || l.noted == mostNoted {
		*l = backlog{all: true}
		return
	}
	if l.rows == nil {
		l.rows = map[*sheet]map[limit.Key]bool{}
	}
	if l.rows[s] == nil {
		l.rows[s] = map[limit.Key]bool{}
	}
	earlier, noted := l.rows[s][k]
	if l.rows[s][k] = whole || earlier; !noted {
		l.noted++
	}
}

// take empties a backlog, and returns its records. A caller that cannot deliver them calls putBack.
func (b *Book) take(l *backlog) (records iter.Seq[record], putBack func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	taken := *l
	*l = backlog{}
	putBack = func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		l.all = l.all || taken.all
		for s, keys := range taken.rows {
			for k, whole := range keys {
				l.add(s, k, whole)
			}
		}
	}
	if taken.all {
		return b.everything, putBack
	}
	var changed []record
	for s, keys := range taken.rows {
		rows := make([]string, 0, len(keys))
		for k, whole := range keys {
			r, _ := s.find(k)
			if !whole {
				r.shares = slices.DeleteFunc(r.shares, func(other share) bool { return other.writer != b.writer })
			}
			rows = append(rows, string(r.appendTo(nil)))
		}
		s.records(rows, func(r record) bool { changed = append(changed, r); return true })
	}
	return slices.Values(changed), putBack
}

// owe puts the whole book in a backlog.
func (b *Book) owe(l *backlog) {
	b.mu.Lock()
	defer b.mu.Unlock()
	*l = backlog{all: true}
}
