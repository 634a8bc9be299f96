package iprange

import (
	"iter"
	"net/netip"
)

// Networks sorts many networks, and holds them without pointers. The zero value is ready to use.
type Networks struct {
	// v4 has each address above its network's length. In v6 the length is the value.
	v4 []uint64
	v6 Builder
}

// Add takes a masked network. It ignores an invalid one.
func (n *Networks) Add(network netip.Prefix) {
	switch first := network.Addr(); {
	case !network.IsValid():
	case first.Is4():
		n.v4 = append(doubledIfFull(n.v4), uint64(number4(first))<<32|uint64(network.Bits()))
	default:
		n.v6.v6 = append(doubledIfFull(n.v6.v6), span{first: number(first), value: uint32(network.Bits())})
	}
}

// Outermost yields the networks in order, each once, without those that lie inside another.
func (n *Networks) Outermost() iter.Seq[netip.Prefix] {
	return func(yield func(netip.Prefix) bool) {
		// Of those with one first address the widest may come last, so each waits for the next.
		var waiting netip.Prefix
		offer := func(first netip.Addr, length uint32) (more bool) {
			switch {
			case first == waiting.Addr():
				length = min(length, uint32(waiting.Bits()))
			case waiting.Contains(first):
				return true
			case waiting.IsValid() && !yield(waiting):
				return false
			}
			waiting = netip.PrefixFrom(first, int(length))
			return true
		}
		sortByHighHalf(n.v4, make([]uint64, len(n.v4)))
		for _, network := range n.v4 {
			if !offer(addr4(uint32(network>>32)), uint32(network)) {
				return
			}
		}
		for _, position := range n.v6.sorted(false) {
			if s := &n.v6.v6[uint32(position)]; !offer(s.first.addr6(), s.value) {
				return
			}
		}
		if waiting.IsValid() {
			yield(waiting)
		}
	}
}
