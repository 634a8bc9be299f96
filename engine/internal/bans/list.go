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

// pick yields the bans that wanted picks. It is given only the head of each, and the
// reading of the fleet's log that has shown it, or zero. No lock is held while the
// caller runs, so it may be slow, and may change the table.
func (t *Table) pick(wanted func(head *Ban, seenIn uint32) bool) iter.Seq[Ban] {
	return func(yield func(Ban) bool) {
		var picked []Ban
		for i := range t.shards {
			picked = t.shards[i].pick(picked[:0], wanted)
			for j := range picked {
				if !yield(picked[j]) {
					return
				}
			}
		}
	}
}

func (s *shard) pick(picked []Ban, wanted func(*Ban, uint32) bool) []Ban {
	s.RLock()
	defer s.RUnlock()
	picked = slices.Grow(picked, s.count)
	for at := range s.all() {
		picked = append(picked, Ban{})
		b, c := &picked[len(picked)-1], s.cell(at)
		var seenIn uint32
		if c.data[0]&flagSeen != 0 {
			seenIn = s.reading
		}
		if c.head(b); wanted(b, seenIn) {
			c.tail(b)
		} else {
			picked = picked[:len(picked)-1]
		}
	}
	return picked
}

func encoded(bans iter.Seq[Ban]) iter.Seq[record] {
	return func(yield func(record) bool) {
		for b := range bans {
			if !yield(b.record()) {
				return
			}
		}
	}
}

// All yields every record, those of ended bans too, in no order.
func (t *Table) All() iter.Seq[Ban] { return t.pick(func(*Ban, uint32) bool { return true }) }

// Running yields the bans that have not ended, in no order.
func (t *Table) Running(now int64) iter.Seq[Ban] {
	wall := t.Wall(now)
	return t.pick(func(b *Ban, _ uint32) bool { return b.End > wall })
}

// Count returns how many bans are running in each scope. It looks again only at
// the shards in which one has begun or ended.
func (t *Table) Count(now int64) map[Scope]int {
	wall, total := t.Wall(now), map[Scope]int{}
	for i := range t.shards {
		s := &t.shards[i]
		s.Lock()
		if s.countedUntil <= wall {
			s.running, s.countedUntil = map[Scope]int{}, math.MaxInt64
			var b Ban
			for at := range s.all() {
				c := s.cell(at)
				if c.head(&b); b.End > wall {
					s.running[b.Scope]++
					s.countedUntil = min(s.countedUntil, b.End)
				}
			}
		}
		for scope, count := range s.running {
			total[scope] += count
		}
		s.Unlock()
	}
	return total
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
func Page(all iter.Seq[Ban], after *Position, size int) (page []Ban, total, rest int) {
	// Cutting the page only when it has doubled keeps the work near one pass.
	var last *Position
	cut := func() {
		slices.SortFunc(page, func(a, b Ban) int { return a.Position().Compare(b.Position()) })
		if len(page) > size {
			page, last = page[:size], new(page[size-1].Position())
		}
	}
	for b := range all {
		if total++; after != nil && b.Position().Compare(*after) <= 0 {
			continue
		}
		if rest++; last != nil && b.Position().Compare(*last) > 0 {
			continue
		}
		if page = append(page, b); len(page) > 2*size {
			cut()
		}
	}
	cut()
	return page, total, rest - len(page)
}
