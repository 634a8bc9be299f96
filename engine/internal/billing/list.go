package billing

import (
	"cmp"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

const (
	// ListLife is how long a list waits to be asked for its next page.
	ListLife = 5 * time.Minute
	// mostLists bounds the memory of lists that are being read.
	mostLists = 4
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
type List struct {
	ID        string
	parts     []part
	keepUntil int64
}

type part struct {
	heading
	rows []ranked
}

type ranked struct {
	used int64
	packedRow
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
	list := &List{ID: strings.ToLower(rand.Text()[:12])}
	for _, s := range sheets {
		if f.Period == "" || f.Period == s.Name {
			list.parts = append(list.parts, part{s.heading, s.rank(f)})
		}
	}
	return list
}

func (s *sheet) rank(f Filter) (rows []ranked) {
	var r Row
	add := func(packed packedRow) {
		var found bool
		if r, found = packed.rowIn(r.shares); found && (f.Matches == nil || f.Matches(r.Key, r.Terms)) {
			rows = append(rows, ranked{r.Used(), packed})
		}
	}
	for _, k := range f.Keys {
		packed, _, _ := locate(*s.pageOf(k), k)
		add(packed)
	}
	if f.Keys == nil && f.Matches == nil {
		rows = make([]ranked, 0, s.rows)
	}
	for i := 0; f.Keys == nil && i < len(s.pages); i++ {
		for packed := range eachRow(s.pages[i]) {
			add(packed)
		}
	}
	// A row starts with its key, so every node gives the same order.
	slices.SortFunc(rows, func(a, b ranked) int {
		if a.used != b.used {
			return cmp.Compare(b.used, a.used)
		}
		return cmp.Compare(a.packedRow, b.packedRow)
	})
	return rows
}

// Len is the number of lines.
func (l *List) Len() (lines int) {
	for _, p := range l.parts {
		lines += len(p.rows)
	}
	return lines
}

// Page returns at most so many lines, from an index on.
func (l *List) Page(from, most int) (lines []Line) {
	for _, p := range l.parts {
		for ; from < len(p.rows) && len(lines) < most; from++ {
			r, _ := p.rows[from].row()
			lines = append(lines, Line{r, p.Name, p.Window})
		}
		from = max(from-len(p.rows), 0)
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
