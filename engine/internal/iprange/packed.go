package iprange

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// packed holds values in as few bytes each as the largest needs. Of values that
// alternate, as those of any plain set do, it holds only the first two.
type packed struct {
	bytes        []byte
	positionMask int32
	valueMask    uint32
	width        uint8
}

func pack(values []uint32) packed {
	p := packed{positionMask: -1}
	if len(values) > 2 && slices.Equal(values[2:], values[:len(values)-2]) {
		values, p.positionMask = values[:2], 1
	}
	width := (bits.Len32(slices.Max(values)) + 7) / 8
	p.bytes, p.width, p.valueMask = make([]byte, len(values)*width+4), uint8(width), 1<<(8*width)-1
	for i, v := range values {
		binary.LittleEndian.PutUint32(p.bytes[i*width:], v)
	}
	return p
}

func (p *packed) at(i int) uint32 {
	i = i & int(p.positionMask) * int(p.width)
	return binary.LittleEndian.Uint32(p.bytes[i:i+4]) & p.valueMask
}

// sparse is a growing sequence of numbers that stores only those that are not 0.
type sparse struct {
	groups  []group
	nonZero []uint64
}

const groupSize = 32

type group struct {
	present uint32 // a bit for each position
	before  uint32 // how many numbers earlier groups store
}

// set takes positions in ascending order.
func (s *sparse) set(i int, n uint64) {
	if n == 0 {
		return
	}
	for len(s.groups) <= i/groupSize {
		s.groups = append(s.groups, group{before: uint32(len(s.nonZero))})
	}
	s.groups[i/groupSize].present |= 1 << (i % groupSize)
	s.nonZero = append(doubledIfFull(s.nonZero), n)
}

func (s *sparse) at(i int) uint64 {
	number, bit := uint(i)/groupSize, uint32(1)<<(uint(i)%groupSize)
	if number >= uint(len(s.groups)) || s.groups[number].present&bit == 0 {
		return 0
	}
	g := s.groups[number]
	return s.nonZero[int(g.before)+bits.OnesCount32(g.present&(bit-1))]
}
