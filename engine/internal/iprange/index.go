package iprange

import (
	"math/bits"
	"slices"
)

const (
	// window is how many neighbouring keys one search compares.
	window = 8
	// childFlag marks a slot that holds a node's number, not a key's position.
	childFlag = 1 << 31
)

// index finds the last of its sorted keys that is at most a given one. A node
// cuts the span of its keys into equal slots; a slot leads to a window of keys
// or, where keys crowd, to a finer node. Clustered data therefore costs a level
// or two more, and never a long search.
type index[K uint32 | uint64] struct {
	keys  []K // starts with 0; the last is repeated to fill a window
	slots []uint32
	root  node[K]
	nodes []node[K]
}

type node[K uint32 | uint64] struct {
	base      K // where the first slot starts
	firstSlot uint32
	lastSlot  uint32 // counted from firstSlot
	shift     uint8  // log2 of a slot's width
}

func (n *node[K]) slotOf(key K) uint32 {
	if key < n.base {
		return n.firstSlot
	}
	return n.firstSlot + uint32(min((key-n.base)>>(n.shift&63), K(n.lastSlot)))
}

func (x *index[K]) find(key K) int {
	slot := x.slots[x.root.slotOf(key)]
	for slot >= childFlag {
		slot = x.slots[x.nodes[slot-childFlag].slotOf(key)]
	}
	// Arithmetic, because branches on client addresses cannot be predicted.
	w := (*[window]K)(x.keys[slot:])
	i := oneIf(w[4] <= key) * 4
	i += oneIf(w[i+2] <= key) * 2
	i += oneIf(w[i+1] <= key)
	return int(slot) + i
}

func oneIf(b bool) int {
	if b {
		return 1
	}
	return 0
}

func newIndex[K uint32 | uint64](keys []K) index[K] {
	x := index[K]{keys: padded(keys)}
	// Only IPv6 repeats the key 0, for boundaries inside ::/64.
	from := 1
	for from < len(keys) && keys[from] == 0 {
		from++
	}
	if len(keys)-from < window {
		x.slots = []uint32{uint32(from - 1)}
		return x
	}
	x.root = x.addNode(from, len(keys))
	x.slots, x.nodes = slices.Clone(x.slots), slices.Clone(x.nodes)
	return x
}

// addNode indexes keys[from:to], which are all above keys[from-1].
func (x *index[K]) addNode(from, to int) node[K] {
	keys := x.keys[:to]
	n := node[K]{base: keys[from] - 1, firstSlot: uint32(len(x.slots))}
	span := keys[to-1] - n.base
	n.shift = uint8(bits.Len64(uint64(span) / uint64(to-from)))
	n.lastSlot = uint32(span >> n.shift)
	x.slots = append(x.slots, make([]uint32, n.lastSlot+1)...)

	next := from
	for s := range n.lastSlot + 1 {
		start := n.base + K(s)<<n.shift
		for next < to && keys[next] == start {
			next++
		}
		inside := next
		for next < to && (keys[next]-n.base)>>n.shift == K(s) {
			next++
		}
		slot := uint32(inside - 1)
		if next-inside >= window {
			child := x.addNode(inside, next)
			slot = childFlag + uint32(len(x.nodes))
			x.nodes = append(x.nodes, child)
		}
		x.slots[n.firstSlot+s] = slot
	}
	return n
}

// padded copies s and repeats its last element, so that a window fits anywhere.
func padded[E uint32 | uint64](s []E) []E {
	out := make([]E, len(s)+window-1)
	for i := copy(out, s); i < len(out); i++ {
		out[i] = s[len(s)-1]
	}
	return out
}
