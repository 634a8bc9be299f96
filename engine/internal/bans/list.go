package bans

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

func encoded(bans iter.Seq[Ban]) iter.Seq[record] {
	return func(yield func(record) bool) {
		for b := range bans {
			if !yield(b.record()) {
				return
			}
		}
	}
}

// Count returns how many bans are running in each scope. It looks again only at
// the shards in which one has begun or ended.
func (t *Table) Count(now int64) map[Scope]int {
	wall, total := t.Wall(now), map[Scope]int{}
	for i := range t.shards {
		s := &t.shards[i]
		s.Lock()
		if s.countedUntil <= wall {
			s.recount(wall)
		}
		for scope, count := range s.running {
			total[scope] += count
		}
		s.Unlock()
	}
	return total
}

func (s *shard) recount(wall Millis) {
	s.running, s.countedUntil = map[Scope]int{}, math.MaxInt64
	// Neighbours mostly have one scope, so the map is written only where it changes.
	var b Ban
	var scope Scope
	var alike int
	flush := func() {
		if alike > 0 {
			s.running[scope] += alike
		}
	}
	for at := range s.all() {
		c := s.cell(at)
		if c.head(&b); b.End <= wall {
			continue
		}
		if b.Scope != scope {
			flush()
			scope, alike = b.Scope, 0
		}
		alike, s.countedUntil = alike+1, min(s.countedUntil, b.End)
	}
	flush()
}

// Network is the banned address or network. It is invalid for a hashed key.
func (b *Ban) Network() netip.Prefix {
	if key.IsHashed(b.Key) {
		return netip.Prefix{}
	}
	return Target{b.Key, b.Bits}.Network()
}

// Position is the place of a ban in a list, newest first. It stays the same
// while other bans come and go, so paging neither skips nor repeats one.
type Position struct {
	Start Millis
	Key   limit.Key
	// Name tells apart the bans of one key.
	Name string
}

// Compare is negative if p is listed before other.
func (p Position) Compare(other Position) int {
	if p.Start != other.Start {
		return cmp.Compare(other.Start, p.Start)
	}
	return cmp.Or(cmp.Compare(p.Key.Hi, other.Key.Hi), cmp.Compare(p.Key.Lo, other.Key.Lo), strings.Compare(p.Name, other.Name))
}

// String is the form that [ParsePosition] reads.
func (p Position) String() string {
	return fmt.Sprintf("%x.%x.%x.%x", p.Start, p.Key.Hi, p.Key.Lo, p.Name)
}

// ParsePosition reads what String gave.
func ParsePosition(text string) (p Position, ok bool) {
	_, err := fmt.Sscanf(text, "%x.%x.%x.%x", &p.Start, &p.Key.Hi, &p.Key.Lo, &p.Name)
	return p, err == nil && p.String() == text
}

// Position is the ban's place in a list.
func (b *Ban) Position() Position {
	if b.Doubtful {
		return Position{b.Start, b.Key, b.Policy + "?"}
	}
	return Position{b.Start, b.Key, b.Policy}
}

// Page returns up to size bans in the order of their positions, starting after
// one if it is given. total counts all bans, and rest those after the page.
func Page(all iter.Seq[*Entry], after *Position, size int) (page []Ban, total, rest int) {
	p := pager{after: after, size: size}
	for b := range all {
		if total++; p.offer(b) {
			rest++
		}
	}
	p.cut()
	return p.page, total, rest - len(p.page)
}

// Newest is the page of the running bans that are wanted. Unlike [Page] it counts
// nothing, so of most bans it reads only when they began.
func (t *Table) Newest(now int64, after *Position, size int, wanted func(*Entry) bool) []Ban {
	p := pager{after: after, size: size}
	for b := range t.walk(t.Wall(now), [shardCount]bool{}, func(c *cell) bool {
		start := c.start()
		return (p.last == nil || start >= p.last.Start) && (after == nil || start <= after.Start)
	}) {
		if wanted(b) {
			p.offer(b)
		}
	}
	p.cut()
	return p.page
}

// pager keeps the first bans of those that it is offered. Cutting the page only when
// it has doubled keeps the work near one pass.
type pager struct {
	// after and last are nil until there is a bound on that side.
	after, last *Position
	size        int
	page        []Ban
}

// offer reports whether a ban belongs on this page or a later one.
func (p *pager) offer(b *Entry) bool {
	if p.after != nil && b.Position().Compare(*p.after) <= 0 {
		return false
	}
	if p.last != nil && (b.Start < p.last.Start || b.Position().Compare(*p.last) > 0) {
		return true
	}
	if p.page = append(p.page, *b.Whole()); len(p.page) > 2*p.size {
		p.cut()
	}
	return true
}

func (p *pager) cut() {
	slices.SortFunc(p.page, func(a, b Ban) int { return a.Position().Compare(b.Position()) })
	if len(p.page) > p.size {
		p.page, p.last = p.page[:p.size], new(p.page[p.size-1].Position())
	}
}
