package iprange

import (
	"math/bits"
	"runtime"
	"slices"
)

const (
	// window is how many neighbouring keys one search covers. Lookups wait on
	// memory, so a wide window behind an index that stays in cache beats a
	// narrow one behind a large index.
	window      = 32
	keysPerSlot = window / 4
	// nodeFlag marks a slot that leads to a node, not to a window.
	nodeFlag = 1 << 31
)

// A node is these words of index.nodes, followed by its slots.
const (
	baseLow  = iota // where the first slot starts
	baseHigh        // (IPv6 only)
	shape           // the last slot's number << shiftBits | log2 of a slot's width
	headerWords

	shiftBits = 6
	maxSlots  = 1 << (32 - shiftBits)
)

// index finds the last of its sorted keys that is at most a given one. A node
// cuts the span of its keys into equal slots; a slot leads to a window of keys
// or, where keys crowd, to a finer node. Clustered data therefore costs a level
// or two more, and never a long search.
type index[K uint32 | uint64] struct {
	keys  []K      // starts with 0
	nodes []uint32 // the root first; nil if one window would hold the keys
}

// find compares by arithmetic, because branches on client addresses cannot be
// predicted, and three keys at a time, so that their cache misses overlap.
// For the same reason it fetches the window's start and values before they are due.
func (x *index[K]) find(key K, values *packed) int {
	if x.nodes == nil {
		i := 0
		for n := len(x.keys); n > 1; n -= n / 2 {
			i += n / 2 * oneIf(x.keys[i+n/2] <= key)
		}
		return i
	}
	slot := uint32(nodeFlag)
	for slot >= nodeFlag {
		at := int(slot - nodeFlag)
		header := (*[headerWords]uint32)(x.nodes[at : at+headerWords])
		base := K(uint64(header[baseHigh])<<32 | uint64(header[baseLow]))
		n := (key - base) >> (header[shape] % (1 << shiftBits))
		n = min(n, K(header[shape]>>shiftBits)) & K(oneIf(key < base)-1)
		slot = x.nodes[at+headerWords+int(n)]
	}
	w := (*[window]K)(x.keys[slot : int(slot)+window])
	runtime.KeepAlive(uint32(w[1]) + values.at(int(slot)+keysPerSlot/2))
	i := 8 * (oneIf(w[8] <= key) + oneIf(w[16] <= key) + oneIf(w[24] <= key))
	i += 2 * (oneIf(w[i+2] <= key) + oneIf(w[i+4] <= key) + oneIf(w[i+6] <= key))
	return int(slot) + i + oneIf(w[i+1] <= key)
}

func oneIf(b bool) int {
	if b {
		return 1
	}
	return 0
}

func newIndex[K uint32 | uint64](keys []K) index[K] {
	x := index[K]{keys: trimmed(keys)}
	if len(keys) <= window {
		return x
	}
	// IPv6 repeats the key 0 for boundaries inside ::/64.
	from := 1
	for from < len(keys) && keys[from] == 0 {
		from++
	}
	if from < len(keys) {
		x.addNode(from, len(keys))
		x.nodes = trimmed(x.nodes)
	}
	return x
}

// addNode indexes keys[from:to], which are all above keys[from-1], and returns
// the slot that leads there.
func (x *index[K]) addNode(from, to int) uint32 {
	keys, at := x.keys[:to], len(x.nodes)
	base := keys[from] - 1
	span := keys[to-1] - base
	shift := bits.Len64(uint64(span) / uint64(min(max((to-from)/keysPerSlot, 4), maxSlots)))
	lastSlot := span >> shift
	x.nodes = append(x.nodes, uint32(base), uint32(uint64(base)>>32), uint32(lastSlot)<<shiftBits|uint32(shift))
	x.nodes = append(x.nodes, make([]uint32, lastSlot+1)...)

	next := from
	for s := K(0); s <= lastSlot; s++ {
		for next < to && keys[next] == base+s<<shift {
			next++
		}
		inside := next
		for next < to && (keys[next]-base)>>shift == s {
			next++
		}
		slot := uint32(min(inside-1, len(x.keys)-window))
		if next-inside >= window {
			slot = x.addNode(inside, next)
		}
		x.nodes[at+headerWords+int(s)] = slot
	}
	return nodeFlag + uint32(at)
}

// trimmed gives up the spare capacity of s, if that is worth a copy.
func trimmed[E uint32 | uint64](s []E) []E {
	if cap(s)-len(s) <= len(s)/16 {
		return s
	}
	return slices.Clone(s)
}
