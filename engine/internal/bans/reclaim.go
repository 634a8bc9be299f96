package bans

import (
	"cmp"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

const (
	// dropShare is the part of a shard that goes when the table is full. Choosing
	// it takes a look at the whole shard, which is too dear for each new ban.
	dropShare = 32
	// shardsPerSweep keeps one sweep short.
	shardsPerSweep = 8
)

// class orders the records of one share. The lowest go first.
type class uint8

const (
	classShadow class = iota
	classEnded
	// classLifted outlasts classEnded, since an older copy may still hold the ban.
	classLifted
	classDoubtful
	classRunning
)

func (b *Ban) class(wall Millis) class {
	switch {
	case b.Shadow:
		return classShadow
	case b.End > wall && b.Doubtful:
		return classDoubtful
	case b.End > wall:
		return classRunning
	case b.End == 0:
		return classLifted
	}
	return classEnded
}

// candidate is a record that a full table may drop.
type candidate struct {
	policy string
	// address is where the record was earned from, with IPv6 by its /64.
	address limit.Key
	end     Millis
	at      slot
	// siblings is how many records of the share were earned from that address.
	siblings int32
	class    class
}

func (c *candidate) limiter() string   { return c.policy }
func (c *candidate) client() limit.Key { return c.address }
func (c *candidate) isShadow() bool    { return c.class == classShadow }
func (c *candidate) network() limit.Key {
	return limit.Key{Hi: c.address.Hi &^ 0xffff, Lo: c.address.Lo}
}

// sizes counts the candidates of each group.
func sizes[G comparable](all []candidate, groupOf func(*candidate) G) (sizes map[G]int32, largest G) {
	sizes = make(map[G]int32, len(all))
	var most int32
	for i := range all {
		group := groupOf(&all[i])
		size := sizes[group] + 1
		if sizes[group] = size; size > most {
			largest, most = group, size
		}
	}
	return sizes, largest
}

// only moves the candidates of a group to the front, and returns them.
func only[G comparable](all []candidate, groupOf func(*candidate) G, group G) []candidate {
	count := 0
	for i := range all {
		if groupOf(&all[i]) == group {
			all[count], all[i] = all[i], all[count]
			count++
		}
	}
	return all[:count]
}

// crowd narrows the candidates to their largest group, if that has more than least.
func crowd[G comparable](all []candidate, groupOf func(*candidate) G, least int) []candidate {
	if sizes, largest := sizes(all, groupOf); int(sizes[largest]) > least {
		return only(all, groupOf, largest)
	}
	return all
}

// largestShare returns the records that must make room. They are those of log_only,
// which refuse nobody, or else those of the limiter that has most. If a /48 or an
// address has more than batch of those, they are only its own.
func largestShare(all []candidate, batch int) []candidate {
	if shadows := only(all, (*candidate).isShadow, true); len(shadows) > 0 {
		all = shadows
	}
	// A client that spreads its flood over many limiters can have more than any of them.
	limiters, largest := sizes(all, (*candidate).limiter)
	if len(limiters) > 1 {
		all = crowd(crowd(all, (*candidate).network, int(limiters[largest])), (*candidate).limiter, 0)
	}
	return crowd(crowd(all, (*candidate).network, batch), (*candidate).client, batch)
}

// makeRoom drops some records of a shard, which is a fair sample of the table. They
// all come from one share, and are running bans only if that share has nothing else.
func (t *Table) makeRoom(s *shard, wall Millis) {
	if s.count == 0 {
		return
	}
	all := make([]candidate, 0, s.count)
	for at := range s.all() {
		b := s.cell(at).ban()
		all = append(all, candidate{policy: b.Policy, address: key.UsualPrefixes.OfAddress(b.Client), end: b.End, at: at, class: b.class(wall)})
	}
	batch := s.count/dropShare + 1
	share := largestShare(all, batch)
	siblings, _ := sizes(share, (*candidate).client)
	for i := range share {
		share[i].siblings = siblings[share[i].address]
	}
	slices.SortFunc(share, func(a, b candidate) int {
		if a.class != b.class {
			return int(a.class) - int(b.class)
		}
		return cmp.Or(int(b.siblings-a.siblings), cmp.Compare(a.end, b.end))
	})
	unwanted := map[slot]bool{}
	for _, c := range share[:min(batch, len(share))] {
		if c.class == classRunning && share[0].class != classRunning {
			break
		}
		unwanted[c.at] = true
	}
	if share[0].class == classRunning {
		t.crowded.Store(new(strings.Clone(share[0].policy)))
		t.displaced.Add(uint64(len(unwanted)))
	}
	t.size.Add(-int64(s.drop(func(at slot, b *Ban) bool {
		if unwanted[at] && b.Everywhere && b.End > wall {
			t.noteChange(b)
		}
		return unwanted[at]
	})))
}

// sweep drops what no longer matters from the next few shards.
func (t *Table) sweep(now int64) {
	wall := t.Wall(now)
	for range shardsPerSweep {
		s := &t.shards[t.swept.Add(1)%shardCount]
		s.Lock()
		if s.sweepAt <= wall {
			t.size.Add(-int64(s.drop(func(_ slot, b *Ban) bool { return b.keep <= wall })))
		}
		s.Unlock()
	}
}
