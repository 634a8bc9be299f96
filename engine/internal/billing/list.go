package billing

import (
	"cmp"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/garbage"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

const (
	// ListLife is how long a list waits to be asked for its next page.
	ListLife = 5 * time.Minute
	// mostLists bounds the memory of lists that are being read.
	mostLists = 4
	// longestStretch is how many rows a list ranks at once, in 6 MiB.
	longestStretch = 1 << 17
	// smallPage is the most lines that are no part of an export.
	smallPage = 1000
)

// Filter picks rows. Its zero value picks all.
type Filter struct {
	Period string
	Keys   []limit.Key
	// Matches may be nil. It is called without a lock.
	Matches func(limit.Key, Terms) bool
}

// List is some rows as they were at one moment, so that its pages neither repeat nor miss
// a key. The newest period comes first, and within a period the key that has used most.
//
// It holds a snapshot of the sheets and ranks one stretch of it at a time, so its memory
// does not grow with the keys. The price is a pass over the period for each stretch.
type List struct {
	ID        string
	filter    Filter
	parts     []part
	keepUntil int64

	// mu guards the rest. stretch has the rows of the part ranking, from the rank first on.
	mu      sync.Mutex
	ranking *part
	first   int
	stretch []ranked
	job     garbage.Job
}

// part is a period, and how many of its rows the filter picks.
type part struct {
	sheet
	lines int
}

type ranked struct {
	used int64
	packedRow
}

// compare goes on to the row, which starts with its key, so every node gives the same order.
func (a ranked) compare(b ranked) int {
	if a.used != b.used {
		return cmp.Compare(b.used, a.used)
	}
	return cmp.Compare(a.packedRow, b.packedRow)
}

// Line is a row of a list.
type Line struct {
	Row
	Period string
	// PeriodWindow is the window that the period is one of.
	PeriodWindow time.Duration
}

// List does not enter notes, and holds the book's lock only to copy its lists of pages.
func (b *Book) List(f Filter) *List {
	b.mu.Lock()
	sheets := b.snapshot()
	b.mu.Unlock()
	list := &List{ID: strings.ToLower(rand.Text()[:12]), filter: f}
	for _, s := range sheets {
		if f.Period != "" && f.Period != s.Name {
			continue
		}
		p := part{sheet: s}
		if f.Keys == nil && f.Matches == nil {
			p.lines = int(s.rows)
		} else {
			s.pick(f, new(ranked), func(ranked) { p.lines++ })
		}
		list.parts = append(list.parts, p)
	}
	return list
}

// pick passes on the rows that a filter picks, in no order. It may leave out those that
// rank behind a cutoff, which take may move. The zero cutoff is behind every row.
func (s *sheet) pick(f Filter, cutoff *ranked, take func(ranked)) {
	var r Row
	offer := func(packed packedRow) {
		var found bool
		r, found = packed.rowIn(r.shares)
		if found && (f.Matches == nil || f.Matches(r.Key, r.Terms)) {
			take(ranked{r.Used(), packed})
		}
	}
	for _, k := range f.Keys {
		packed, _, _ := locate(*s.pageOf(k), k)
		offer(packed)
	}
	for i := 0; f.Keys == nil && i < len(s.pages); i++ {
		if cutoff.packedRow != "" && s.leaders[i].isBehind(standing{cutoff.used, cutoff.key()}) {
			continue
		}
		for packed := range eachRow(s.pages[i]) {
			offer(packed)
		}
	}
}

// rankNext replaces the stretch by so many of the rows that follow it.
func (l *List) rankNext(size int) {
	var last, cutoff ranked
	if len(l.stretch) > 0 {
		last = l.stretch[len(l.stretch)-1]
	}
	l.first += len(l.stretch)
	rows := slices.Grow(l.stretch[:0], min(2*size, l.ranking.lines))
	keepBest := func() {
		slices.SortFunc(rows, ranked.compare)
		rows = rows[:min(size, len(rows))]
	}
	l.ranking.pick(l.filter, &cutoff, func(r ranked) {
		if last.packedRow != "" && r.compare(last) <= 0 || cutoff.packedRow != "" && r.compare(cutoff) > 0 {
			return
		}
		rows = append(rows, r)
		if len(rows) == 2*size {
			keepBest()
			cutoff = rows[size-1]
		}
	})
	keepBest()
	l.stretch = rows
}

// at returns the row of a rank. Stretches grow as a reader goes on, since most want only the first page.
func (l *List) at(p *part, rank, wanted int) packedRow {
	if l.ranking != p || rank < l.first {
		l.ranking, l.first, l.stretch = p, 0, l.stretch[:0]
	}
	for rank >= l.first+len(l.stretch) {
		l.rankNext(min(4*rank+wanted, longestStretch))
	}
	return l.stretch[rank-l.first].packedRow
}

// Len is the number of lines.
func (l *List) Len() (lines int) {
	for i := range l.parts {
		lines += l.parts[i].lines
	}
	return lines
}

// Page returns at most so many lines, from an index on. It is fastest for pages in their order.
func (l *List) Page(from, most int) []Line {
	l.mu.Lock()
	defer l.mu.Unlock()
	if most > smallPage {
		l.job.Step()
	}
	lines := make([]Line, 0, max(min(most, l.Len()-from), 0))
	for i := range l.parts {
		p := &l.parts[i]
		for ; from < p.lines && len(lines) < most; from++ {
			r, _ := l.at(p, from, most).row()
			lines = append(lines, Line{r, p.Name, p.Window})
		}
		from = max(from-p.lines, 0)
	}
	return lines
}

// Keep lets [Book.Resume] find a list for [ListLife]. The list that was kept longest ago makes room.
func (b *Book) Keep(l *List, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	l.keepUntil = now.Add(ListLife).UnixMilli()
	b.lists = append(slices.DeleteFunc(b.lists, func(other *List) bool { return other == l }), l)
	b.lists = slices.Delete(b.lists, 0, max(len(b.lists)-mostLists, 0))
}

// Resume returns a list that is kept, or nil.
func (b *Book) Resume(id string) *List {
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.IndexFunc(b.lists, func(l *List) bool { return l.ID == id }); i >= 0 {
		return b.lists[i]
	}
	return nil
}
