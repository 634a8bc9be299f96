package limit

import "sync"

// chunkLen entries fill one of the allocator's size classes exactly.
const chunkLen = 16

const minIndexLen = 8

// shard is a hash table under one lock. Entries are packed at positions 0 to
// len-1, in small chunks, so growth copies none and a scan meets no gaps.
type shard struct {
	sync.Mutex
	// index is open-addressed with linear probing.
	index  []link
	chunks []*[chunkLen]entry
	len    int

	order uint64
	// share is how many keys to expect when the table is full.
	share int
	// tidyAt and evictAt are where the next scans go on from.
	tidyAt, evictAt int
	// logs holds the events of a SlidingLog, by fingerprint.
	logs map[uint64]*eventLog
	// The padding gives each shard whole cache lines.
	_ [24]byte
}

// link is a fingerprint's low 16 bits above its entry's position plus one;
// zero is a free place. Those bits also choose the link's home in the index,
// so the index can be rebuilt without reading an entry.
type link uint32

func newLink(fingerprint uint64, position int) link {
	return link(fingerprint)<<16 | link(position+1)
}

func (l link) position() int       { return int(l&0xffff) - 1 }
func (l link) home(places int) int { return int(l>>16) * places >> 16 }

func (s *shard) at(position int) *entry {
	return &s.chunks[uint(position)/chunkLen][uint(position)%chunkLen]
}

func (s *shard) next(place int) int {
	if place++; place == len(s.index) {
		return 0
	}
	return place
}

// find returns the fingerprint's entry, or nil.
func (s *shard) find(fingerprint uint64) *entry {
	if s.len == 0 {
		return nil
	}
	want := link(fingerprint) << 16
	for place := want.home(len(s.index)); ; place = s.next(place) {
		l := s.index[place]
		if l == 0 {
			return nil
		}
		if l^want <= 0xffff {
			if e := s.at(l.position()); e.fingerprint == fingerprint {
				return e
			}
		}
	}
}

// insert adds an empty entry for a fingerprint that has none.
func (s *shard) insert(fingerprint uint64) *entry {
	if crowded(s.len+1, len(s.index)) {
		s.reindex(s.len + 1)
	}
	if s.len == len(s.chunks)*chunkLen {
		s.chunks = append(s.chunks, new([chunkLen]entry))
	}
	s.addLink(newLink(fingerprint, s.len))
	e := s.at(s.len)
	*e = blankEntry(fingerprint)
	s.len++
	return e
}

func blankEntry(fingerprint uint64) entry {
	return entry{fingerprint: fingerprint, overUntil: never}
}

// remove deletes an entry by moving the last one into its position.
func (s *shard) remove(e *entry) {
	place := s.placeOf(e)
	position := s.index[place].position()
	s.removeLink(place)
	s.len--
	if last := s.at(s.len); last != e {
		s.index[s.placeOf(last)] = newLink(last.fingerprint, position)
		*e = *last
	}
	// One spare chunk stays, so that a key which comes and goes allocates nothing.
	if spare := len(s.chunks) - 1; spare*chunkLen >= s.len+chunkLen {
		s.chunks[spare] = nil
		s.chunks = s.chunks[:spare]
	}
	if len(s.index) > 8*(s.len+minIndexLen) {
		s.reindex(s.len)
	}
}

func (s *shard) placeOf(e *entry) int {
	want := link(e.fingerprint) << 16
	place := want.home(len(s.index))
	for s.index[place]^want > 0xffff || s.at(s.index[place].position()) != e {
		place = s.next(place)
	}
	return place
}

func (s *shard) addLink(l link) {
	place := l.home(len(s.index))
	for s.index[place] != 0 {
		place = s.next(place)
	}
	s.index[place] = l
}

// removeLink frees a place and moves back the links that probed past it.
func (s *shard) removeLink(hole int) {
	distance := func(from, to int) int {
		if to < from {
			to += len(s.index)
		}
		return to - from
	}
	for place := s.next(hole); s.index[place] != 0; place = s.next(place) {
		if l := s.index[place]; distance(l.home(len(s.index)), place) >= distance(hole, place) {
			s.index[hole], hole = l, place
		}
	}
	s.index[hole] = 0
}

func crowded(keys, places int) bool { return keys*5 > places*4 }

// reindex sizes the index for a number of keys, with room to double. It stops
// short of that where a full table would pay for room it cannot use.
func (s *shard) reindex(keys int) {
	places := max(keys*5/2, minIndexLen)
	if whenFull := s.share*29/20 + minIndexLen; !crowded(keys, whenFull) {
		places = min(places, whenFull)
	}
	old := s.index
	s.index = make([]link, places)
	for _, l := range old {
		if l != 0 {
			s.addLink(l)
		}
	}
}
