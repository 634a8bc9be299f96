package iprange

import "slices"

// Appender compiles ranges that are already ascending and disjoint within each
// family. The zero value is ready to use.
type Appender struct{ v4, v6 boundaries }

// Append gives the addresses of r a value. It ignores an invalid range, and
// any part of r that is not above everything appended before.
func (a *Appender) Append(r Range, value uint32) {
	first, last, is4, valid := r.numbers()
	if !valid {
		return
	}
	b := &a.v6
	if is4 {
		b = &a.v4
	}
	b.addAbove(first, last, value, is4)
}

// Table returns what was appended, and empties the Appender.
func (a *Appender) Table() *Table {
	t := new(Table)
	if b := &a.v4; b.finish(lastIPv4, true) {
		t.v4 = &table4{starts: newIndex(b.starts4), values: pack(b.values)}
	}
	if b := &a.v6; b.finish(lastIPv6, false) {
		t.v6 = &table6{highs: newIndex(b.highs), values: pack(b.values), lows: sparse{b.lows.groups, trimmed(b.lows.nonZero)}}
	}
	*a = Appender{}
	return t
}

// boundaries collects, for one family, each address at which the value changes.
type boundaries struct {
	starts4 []uint32
	highs   []uint64
	lows    sparse
	values  []uint32
	last    uint128 // the highest address added
}

// addAbove adds the part of a range that is above everything added before.
func (b *boundaries) addAbove(first, last uint128, value uint32, is4 bool) {
	if len(b.values) > 0 && !b.last.less(first) {
		if !b.last.less(last) {
			return
		}
		first = b.last.next()
	}
	b.add(first, last, value, is4)
}

func (b *boundaries) add(first, last uint128, value uint32, is4 bool) {
	var gap uint128
	if len(b.values) > 0 {
		gap = b.last.next()
	}
	if gap != first {
		b.change(gap, 0, is4)
	}
	b.change(first, value, is4)
	b.last = last
}

func (b *boundaries) change(at uint128, value uint32, is4 bool) {
	n := len(b.values)
	if n > 0 && b.values[n-1] == value {
		return
	}
	if n == cap(b.values) {
		// Doubling leaves less garbage than append's own growth.
		b.reserve(n+2, is4)
	}
	b.values = append(b.values, value)
	if is4 {
		b.starts4 = append(b.starts4, uint32(at.lo))
	} else {
		b.highs = append(b.highs, at.hi)
		b.lows.set(n, at.lo)
	}
}

func (b *boundaries) reserve(n int, is4 bool) {
	b.values = slices.Grow(b.values, n)
	if is4 {
		b.starts4 = slices.Grow(b.starts4, n)
	} else {
		b.highs = slices.Grow(b.highs, n)
	}
}

// finish ends the last range, and reports whether any address has a value.
func (b *boundaries) finish(familyEnd uint128, is4 bool) bool {
	if len(b.values) == 0 {
		return false
	}
	if b.last != familyEnd {
		b.change(b.last.next(), 0, is4)
	}
	return len(b.values) > 1 || b.values[0] != 0
}
