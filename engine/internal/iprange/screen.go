package iprange

import (
	"math"
	"math/bits"
)

// Screened returns a table with the same content that answers most addresses
// without a value from one small bitmap, for 1 or 2 more bytes a range. It
// suits large blocklists, which nearly every lookup misses.
func (t *Table) Screened() *Table {
	var screened Table
	if t.v4 != nil {
		v4 := *t.v4
		v4.screen, screened.v4 = newScreen(v4.starts.keys, &v4.values, &sparse{}), &v4
	}
	if t.v6 != nil {
		v6 := *t.v6
		v6.screen, screened.v6 = newScreen(v6.highs.keys, &v6.values, &v6.lows), &v6
	}
	return &screened
}

// screen is a Bloom filter, with one hash, of the blocks of keys in which some
// address has a value. A nil screen rules nothing out.
type screen struct {
	words                 []uint64
	blockShift, hashShift uint8
}

func (s *screen) bit(block uint64) uint64 {
	const goldenRatio = 0x9e3779b97f4a7c15
	return block * goldenRatio >> (s.hashShift & 63)
}

func (s *screen) rulesOut(key uint64) bool {
	if s == nil {
		return false
	}
	bit := s.bit(key >> (s.blockShift & 63))
	return s.words[bit/64]&(1<<(bit%64)) == 0
}

func newScreen[K uint32 | uint64](keys []K, values *packed, lows *sparse) *screen {
	const fewestKeys, bitsPerRange = 4096, 16
	if len(keys) < fewestKeys {
		return nil
	}
	lastKey := func(i int) uint64 {
		switch {
		case i+1 == len(keys):
			return uint64(^K(0))
		case lows.at(i+1) != 0:
			return uint64(keys[i+1])
		}
		return uint64(keys[i+1] - 1)
	}
	var ranges, covered float64
	for i, first := range keys {
		if values.at(i) != 0 {
			ranges++
			covered += float64(lastKey(i) - uint64(first))
		}
	}
	// Blocks a few times wider than the average range, so that most ranges set one bit.
	_, blockShift := math.Frexp(covered / ranges)
	size := bits.Len(uint(ranges)*bitsPerRange) - 1
	s := &screen{make([]uint64, 1<<size/64), uint8(min(max(blockShift+1, 1), 63)), uint8(64 - size)}
	for i, first := range keys {
		if values.at(i) == 0 {
			continue
		}
		for block, last := uint64(first)>>s.blockShift, lastKey(i)>>s.blockShift; block <= last; block++ {
			bit := s.bit(block)
			s.words[bit/64] |= 1 << (bit % 64)
		}
	}
	return s
}
