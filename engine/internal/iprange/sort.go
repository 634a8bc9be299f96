package iprange

import "slices"

// sorted orders one family's ranges by first address. The low half of each
// element is a range's position; the high half is the sort's own.
func (b *Builder) sorted(is4 bool) []uint64 {
	if is4 {
		order := make([]uint64, len(b.v4))
		for i, s := range b.v4 {
			order[i] = uint64(s.first)<<32 | uint64(i)
		}
		sortByHighHalf(order, make([]uint64, len(order)))
		return order
	}
	order := make([]uint64, len(b.v6))
	for i := range order {
		order[i] = uint64(i)
	}
	b.sortIPv6(order, make([]uint64, len(order)), 0)
	return order
}

// sortIPv6 sorts by one 32-bit word of the first address, and ties by the next.
func (b *Builder) sortIPv6(order, scratch []uint64, word int) {
	for i, key := range order {
		first := b.v6[uint32(key)].first
		half := first.hi
		if word >= 2 {
			half = first.lo
		}
		if word%2 == 0 {
			half >>= 32
		}
		order[i] = half<<32 | uint64(uint32(key))
	}
	sortByHighHalf(order, scratch)
	for word < 3 && len(order) > 1 {
		tied := 1
		for tied < len(order) && order[tied]>>32 == order[0]>>32 {
			tied++
		}
		if tied > 1 {
			b.sortIPv6(order[:tied], scratch, word+1)
		}
		order = order[tied:]
	}
}

// sortByHighHalf is a radix sort, several times faster than slices.Sort on the
// sizes of real lists.
func sortByHighHalf(keys, scratch []uint64) {
	const smallest = 128
	if len(keys) < smallest || slices.IsSorted(keys) {
		slices.Sort(keys)
		return
	}
	var counts [4][256]uint32
	for _, k := range keys {
		counts[0][byte(k>>32)]++
		counts[1][byte(k>>40)]++
		counts[2][byte(k>>48)]++
		counts[3][byte(k>>56)]++
	}
	from, to := keys, scratch[:len(keys)]
	for pass := range counts {
		next := &counts[pass]
		var sum uint32
		for digit, count := range next {
			next[digit], sum = sum, sum+count
		}
		shift := uint(32+8*pass) & 63
		for _, k := range from {
			digit := byte(k >> shift)
			to[next[digit]] = k
			next[digit]++
		}
		from, to = to, from
	}
}
