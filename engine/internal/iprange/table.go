package iprange

import (
	"encoding/binary"
	"iter"
	"net/netip"
)

// Table is an immutable map from addresses to values. It stores only the
// boundaries at which the value changes. A nil Table is empty.
type Table struct {
	v4 *table4
	v6 *table6
}

type table4 struct {
	screen *screen
	starts index[uint32]
	values packed
}

type table6 struct {
	screen *screen
	highs  index[uint64]
	values packed
	lows   sparse // few boundaries fall inside a /64
}

// Lookup returns the value of addr, or 0 if it has none or is invalid. An
// IPv4-mapped address is IPv4, and a zone is ignored.
func (t *Table) Lookup(addr netip.Addr) uint32 {
	if t == nil {
		return 0
	}
	if addr = addr.Unmap(); addr.Is4() {
		key := number4(addr)
		if t.v4 == nil || t.v4.screen.rulesOut(uint64(key)) {
			return 0
		}
		return t.v4.values.at(t.v4.starts.find(key, &t.v4.values))
	}
	v6 := t.v6
	// As in number, which is too large to be inlined here.
	b := addr.AsSlice()
	if v6 == nil || len(b) != 16 {
		return 0
	}
	hi, lo := binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:])
	if v6.screen.rulesOut(hi) {
		return 0
	}
	i := v6.highs.find(hi, &v6.values)
	if v6.highs.keys[i] == hi && v6.lows.at(i) > lo {
		i = v6.searchBack(i, uint128{hi, lo})
	}
	return v6.values.at(i)
}

// searchBack finds the last boundary at or below addr, given one above it in
// the same /64. That is nearly always close by, so the steps start small.
func (t *table6) searchBack(above int, addr uint128) int {
	below := above - 1
	for step := 1; addr.less(t.start(below)); step *= 2 {
		above, below = below, max(below-step, 0)
	}
	for above-below > 1 {
		if middle := (above + below) / 2; addr.less(t.start(middle)) {
			above = middle
		} else {
			below = middle
		}
	}
	return below
}

func (t *table6) start(i int) uint128 {
	return uint128{t.highs.keys[i], t.lows.at(i)}
}

// All yields the ranges that have a value, ascending and IPv4 first.
// Neighbours with one value come as one range.
func (t *Table) All() iter.Seq2[Range, uint32] {
	return func(yield func(Range, uint32) bool) {
		if t != nil && (t.v4 == nil || t.v4.each(yield)) && t.v6 != nil {
			t.v6.each(yield)
		}
	}
}

func (t *table4) each(yield func(Range, uint32) bool) bool {
	starts := t.starts.keys
	for i, first := range starts {
		var end uint32
		if i+1 < len(starts) {
			end = starts[i+1]
		}
		if v := t.values.at(i); v != 0 && !yield(Range{addr4(first), addr4(end - 1)}, v) {
			return false
		}
	}
	return true
}

func (t *table6) each(yield func(Range, uint32) bool) {
	count := len(t.highs.keys)
	for i := range count {
		var end uint128
		if i+1 < count {
			end = t.start(i + 1)
		}
		if v := t.values.at(i); v != 0 && !yield(Range{t.start(i).addr6(), end.previous().addr6()}, v) {
			return
		}
	}
}
