package bans

import (
	"cmp"
	"math"
	"slices"
)

const (
	// dropShare is the part of a shard that goes when the table is full. Choosing
	// it takes a look at the whole shard, which is too dear for each new ban.
	dropShare = 128
	// shardsPerSweep keeps one sweep short.
	shardsPerSweep = 8
)

// worth orders the records of a full table. The lowest go first.
type worth struct {
	class int
	end   Millis
}

const (
	classShadow = iota
	classEnded
	// classLifted outlasts classEnded, since an older copy may still hold the ban.
	classLifted
	classDoubtful
	classRunning
)

func (e *entry) worth(wall Millis) worth {
	switch {
	case e.scope.Value().Shadow:
		return worth{classShadow, e.end}
	case e.end > wall && e.scope.Value().Doubtful:
		return worth{classDoubtful, e.end}
	case e.end > wall:
		return worth{classRunning, e.end}
	case e.end == 0:
		return worth{classLifted, 0}
	}
	return worth{classEnded, e.end}
}

func (w worth) compare(other worth) int {
	return cmp.Or(cmp.Compare(w.class, other.class), cmp.Compare(w.end, other.end))
}

// makeRoom drops the records of a shard that are worth least. It drops a running
// ban only if the shard has nothing else.
func (t *Table) makeRoom(s *shard, wall Millis) {
	most := len(s.entries)/dropShare + 1
	least := make([]worth, 0, most+1)
	for _, e := range s.entries {
		for ; e != nil; e = e.next {
			if w := e.worth(wall); len(least) < most || w.compare(least[most-1]) < 0 {
				at, _ := slices.BinarySearchFunc(least, w, worth.compare)
				least = slices.Insert(least, at, w)[:min(len(least)+1, most)]
			}
		}
	}
	if len(least) == 0 {
		return
	}
	if least[0].class != classRunning {
		least = slices.DeleteFunc(least, func(w worth) bool { return w.class == classRunning })
	} else {
		t.displaced.Add(uint64(len(least)))
	}
	t.drop(s, func(e *entry) bool {
		if len(least) == 0 {
			return false
		}
		at, found := slices.BinarySearchFunc(least, e.worth(wall), worth.compare)
		if found {
			least = slices.Delete(least, at, at+1)
		}
		return found
	})
}

// drop removes the entries of a locked shard that unwanted picks.
func (t *Table) drop(s *shard, unwanted func(*entry) bool) {
	for k, first := range s.entries {
		head := first
		for link := &head; *link != nil; {
			if e := *link; unwanted(e) {
				*link = e.next
				t.size.Add(-1)
			} else {
				link = &e.next
			}
		}
		if head == nil {
			delete(s.entries, k)
		} else if head != first {
			s.entries[k] = head
		}
	}
	if s.countedUntil = 0; len(s.entries) == 0 {
		s.entries = nil // a map never gives memory back
	}
}

// sweep drops what no longer matters from the next few shards.
func (t *Table) sweep(now int64) {
	wall := t.Wall(now)
	for range shardsPerSweep {
		s := &t.shards[t.swept.Add(1)%shardCount]
		s.Lock()
		if s.sweepAt <= wall {
			s.sweepAt = math.MaxInt64
			t.drop(s, func(e *entry) bool {
				keep := e.ban().keep
				if keep > wall {
					s.sweepAt = min(s.sweepAt, keep)
				}
				return keep <= wall
			})
		}
		s.Unlock()
	}
}
