package bans

import (
	"iter"
	"math"
	"sync"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

const (
	placeBits = 24
	tagShift  = placeBits + 1
	// usualCell is more than any cell takes that a limiter has made.
	usualCell = 128
	// maxInShard keeps the cells of a shard within the reach of a slot. A full table
	// has a sixteenth of it in each.
	maxInShard = 1 << 16
)

// slot has seven bits of a key's hash at its top, so that looking for a client who is not
// banned seldom reads a cell. Then come slotStray and the place of the cell. Zero is an empty slot.
type slot uint32

// slotStray marks a record that a search for one client could want, and would not find by its key.
const slotStray slot = 1 << placeBits

func tagOf(hash uint64) slot { return slot(max(uint8(hash>>32)>>1, 1)) << tagShift }

func (s slot) place() int { return int(s & (1<<placeBits - 1)) }

// shard is a hash table with linear probing, and a slot for each key and policy.
// Cells are only ever appended. To drop some, all the others are written anew.
type shard struct {
	sync.RWMutex
	slots []slot
	cells []byte
	texts texts
	// count is the records, and replaced the cells that no slot leads to any more.
	count, replaced int
	// reading is the reading of the fleet's log to which flagSeen refers.
	reading uint32
	// running counts the bans by scope. It is right until countedUntil.
	running      map[Scope]int
	countedUntil Millis
	// sweepAt is the earliest that a record here can be dropped.
	sweepAt Millis
}

func (s *shard) cell(at slot) cell {
	return cell{data: s.cells[at.place():], texts: s.texts.all.String()}
}

// home is where the search for a hash begins.
func (s *shard) home(hash uint64) int { return int(uint64(uint32(hash)) * uint64(len(s.slots)) >> 32) }

func (s *shard) after(i int) int {
	if i++; i < len(s.slots) {
		return i
	}
	return 0
}

// next returns the first slot from i on that is the key's, or else the empty one
// that ends the search.
func (s *shard) next(i int, k limit.Key, hash uint64) int {
	for tag := tagOf(hash); s.slots[i] != 0; i = s.after(i) {
		if at := s.slots[i]; at>>tagShift == tag>>tagShift {
			if c := s.cell(at); c.owner() == k {
				break
			}
		}
	}
	return i
}

// of yields the slots of a key, whose fingerprint is hash.
func (s *shard) of(k limit.Key, hash uint64) iter.Seq[*slot] {
	return func(yield func(*slot) bool) {
		if len(s.slots) == 0 {
			return
		}
		for i := s.next(s.home(hash), k, hash); s.slots[i] != 0 && yield(&s.slots[i]); {
			i = s.next(s.after(i), k, hash)
		}
	}
}

// all yields the slots that are in use.
func (s *shard) all() iter.Seq[slot] {
	return func(yield func(slot) bool) {
		for _, at := range s.slots {
			if at != 0 && !yield(at) {
				return
			}
		}
	}
}

// find returns the record that a ban would replace and its slot, or nil.
func (s *shard) find(b *Ban) (Ban, *slot) {
	for at := range s.of(b.Key, b.Key.Fingerprint()) {
		var held Ban
		c := s.cell(*at)
		if c.head(&held); held.Policy == b.Policy && held.Shadow == b.Shadow && held.Doubtful == b.Doubtful {
			c.tail(&held)
			return held, at
		}
	}
	return Ban{}, nil
}

// write puts a ban into a slot, or for nil into a new one. Slots may move.
func (s *shard) write(at *slot, b *Ban, seen bool) {
	var buffer [usualCell]byte
	packed := b.pack(buffer[:0], &s.texts)
	packed[0] |= flagIf(seen, flagSeen)
	s.place(at, b, packed)
}

// place is write for a ban that is packed already.
func (s *shard) place(at *slot, b *Ban, packed []byte) {
	if need := len(s.cells) + len(packed); need > cap(s.cells) {
		// Append would leave up to half of the memory unused.
		s.cells = append(make([]byte, 0, need+need/8+usualCell), s.cells...)
	}
	hash := b.Key.Fingerprint()
	written := tagOf(hash) | slot(len(s.cells))
	if b.isStray() {
		written |= slotStray
	}
	s.cells = append(s.cells, packed...)
	s.countedUntil, s.sweepAt = 0, min(s.sweepAt, b.keep)
	if at == nil {
		if s.count++; 4*s.count > 3*len(s.slots) {
			s.growIndex()
		}
		s.link(hash, written)
		return
	}
	*at = written
	if s.replaced++; s.replaced > s.count/8+8 {
		s.drop(func(slot, *Ban) bool { return false })
	}
}

func (s *shard) link(hash uint64, at slot) {
	i := s.home(hash)
	for s.slots[i] != 0 {
		i = s.after(i)
	}
	s.slots[i] = at
}

func (s *shard) growIndex() {
	old := s.slots
	s.slots = make([]slot, 2*s.count+8)
	for _, at := range old {
		if at != 0 {
			c := s.cell(at)
			s.link(c.owner().Fingerprint(), at)
		}
	}
}

// drop removes the records that unwanted picks, and the cells that were replaced.
// It returns how many it picked.
func (s *shard) drop(unwanted func(slot, *Ban) bool) (dropped int) {
	old := shard{slots: s.slots, cells: s.cells, count: s.count}
	s.texts.orphans += s.replaced
	s.slots, s.cells = make([]slot, old.count*3/2+1), make([]byte, 0, len(old.cells))
	s.count, s.replaced, s.running, s.countedUntil, s.sweepAt = 0, 0, nil, 0, math.MaxInt64
	var b Ban
	for at := range old.all() {
		c := cell{data: old.cells[at.place():], texts: s.texts.all.String()}
		c.head(&b)
		if c.tail(&b); !unwanted(at, &b) {
			s.place(nil, &b, c.data[:c.at])
		}
	}
	dropped = old.count - s.count
	if s.texts.orphans += dropped; s.texts.orphans > s.count/4 {
		s.repack()
	}
	return dropped
}

// repack gives back the memory of texts that no cell uses, and of a shard that has shrunk.
func (s *shard) repack() {
	old := shard{slots: s.slots, cells: s.cells, texts: s.texts}
	s.slots, s.cells, s.texts, s.count = nil, nil, texts{}, 0
	for at := range old.all() {
		c := old.cell(at)
		s.write(nil, new(c.ban()), c.data[0]&flagSeen != 0)
	}
}

// beginReading forgets what an earlier reading of the fleet's log has shown.
func (s *shard) beginReading(reading uint32) {
	if s.reading != reading {
		s.reading = reading
		for at := range s.all() {
			s.cells[at.place()] &^= flagSeen
		}
	}
}
