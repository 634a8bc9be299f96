package limit

import (
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync"
)

const (
	// groupLen entries share one word of tags.
	groupLen = 8
	eachByte = 0x0101010101010101
	// maxMoves bounds the entries that one insert displaces before it grows the shard.
	maxMoves = 200
)

// shard is a cuckoo hash table under one lock: an entry is in one of two groups
// that its fingerprint names. That works at over 90% load with no tombstones,
// and as the tags are small enough to stay cached, a lookup waits for memory
// once. Inserting or removing may move any entry.
type shard struct {
	sync.Mutex
	// tags has a byte for each entry, zero where the entry is free.
	tags    []uint64
	entries []entry
	// events counts from a random start, so that shards take turns to move the
	// [activityClock]. All that a known key needs of the shard is on this cache line.
	events uint64

	// retired is set once the keys have moved to the shards of a resized table.
	retired bool
	len     int
	order   uint64
	// share is how many keys to expect when the table is full.
	share int
	// tidyAt is where the search for idle keys goes on from, and searchAt is
	// when a long search is next worth making.
	tidyAt   int
	searchAt int64
	// logs holds the events of a SlidingLog, by fingerprint.
	logs map[uint64]*eventLog
	// changed holds the keys that [Buckets.Changes] will return.
	changed map[Key]change
	// keys has those that were saved or restored, since an entry has only a fingerprint.
	// Some may be gone or repeated. The table's listing lock guards it.
	keys   []Key
	others otherCounts
	// links, by fingerprint, and debts tie keys to a store.
	links map[uint64]link
	debts map[Key]debt
}

func tagOf(fingerprint uint64) uint64 { return max(fingerprint&0xff, 1) }

// groupsOf uses bits that chose neither the tag nor the shard.
func (s *shard) groupsOf(fingerprint uint64) (first, second int) {
	groups := uint64(len(s.tags))
	return int(fingerprint >> 8 & 0xfffff * groups >> 20), int(fingerprint >> 28 & 0xfffff * groups >> 20)
}

// zeroBytes sets the top bit of each byte of a word that is zero.
func zeroBytes(word uint64) uint64 {
	const low = 0x7f * eachByte
	return ^(word&low + low | word | low)
}

// position returns where the fingerprint's entry is, or -1.
func (s *shard) position(fingerprint uint64) int {
	if len(s.tags) == 0 {
		return -1
	}
	first, second := s.groupsOf(fingerprint)
	tag := tagOf(fingerprint) * eachByte
	// Matches in both groups share a word, so no branch has to guess the group.
	matches := zeroBytes(s.tags[first]^tag)>>1 | zeroBytes(s.tags[second]^tag)
	for ; matches != 0; matches &= matches - 1 {
		bit := bits.TrailingZeros64(matches)
		position := (first+(second-first)*(bit&1))*groupLen + bit>>3
		if s.entries[position].fingerprint == fingerprint {
			return position
		}
	}
	return -1
}

// find returns the fingerprint's entry, or nil.
func (s *shard) find(fingerprint uint64) *entry {
	if position := s.position(fingerprint); position >= 0 {
		return &s.entries[position]
	}
	return nil
}

func (s *shard) taken(position int) bool {
	return s.tags[position/groupLen]>>(position%groupLen*8)&0xff != 0
}

// after returns the next position that is taken, going round. There must be one.
func (s *shard) after(position int) int {
	for {
		if position++; position >= len(s.entries) {
			position = 0
		}
		if s.taken(position) {
			return position
		}
	}
}

func (s *shard) setTag(position int, tag uint64) {
	word, shift := &s.tags[position/groupLen], position%groupLen*8
	*word = *word&^(0xff<<shift) | tag<<shift
}

func blankEntry(fingerprint uint64) entry {
	return entry{fingerprint: fingerprint, overUntil: never}
}

// insert adds an empty entry for a fingerprint that has none.
func (s *shard) insert(fingerprint uint64) *entry {
	if s.len++; s.len*100 > len(s.entries)*97 {
		s.grow()
	}
	s.place(blankEntry(fingerprint))
	return s.find(fingerprint)
}

// place puts an entry in the emptier of its groups. If both are full it takes
// the position of another entry, which is placed in turn.
func (s *shard) place(e entry) {
	for moves := 1; ; moves++ {
		group, other := s.groupsOf(e.fingerprint)
		free, otherFree := zeroBytes(s.tags[group]), zeroBytes(s.tags[other])
		if bits.OnesCount64(otherFree) > bits.OnesCount64(free) {
			group, free = other, otherFree
		}
		position := group*groupLen + bits.TrailingZeros64(free)>>3
		if free == 0 {
			position = [2]int{group, other}[rand.N(2)]*groupLen + rand.N(groupLen)
		}
		s.setTag(position, tagOf(e.fingerprint))
		if free != 0 {
			s.entries[position] = e
			return
		}
		e, s.entries[position] = s.entries[position], e
		if moves%maxMoves == 0 {
			s.grow()
		}
	}
}

// remove deletes an entry, and shrinks a shard that is mostly free.
func (s *shard) remove(e *entry) {
	s.setTag(s.position(e.fingerprint), 0)
	s.len--
	if len(s.entries) > 8*(s.len+groupLen) {
		s.resize(2*s.len + groupLen)
	}
}

// grow doubles the shard up to the size that its share needs, and past that
// adds little, because a full table pays for whatever it does not use.
func (s *shard) grow() {
	size := len(s.entries)
	if whenFull := s.share * 100 / 93; size+groupLen <= whenFull {
		s.resize(min(2*size, whenFull))
	} else {
		s.resize(size + size/32 + groupLen)
	}
}

// resize makes room for at least size entries, and uses all that the allocator
// rounds that up to.
func (s *shard) resize(size int) {
	old := shard{tags: s.tags, entries: s.entries}
	entries := slices.Grow([]entry(nil), max((size+groupLen-1)/groupLen, 1)*groupLen)
	s.tags = make([]uint64, cap(entries)/groupLen)
	s.entries = entries[:len(s.tags)*groupLen]
	for position := range old.entries {
		if old.taken(position) {
			s.place(old.entries[position])
		}
	}
}
