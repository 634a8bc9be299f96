// Package iprange maps address ranges to small values. A Table is compiled
// once, by a Builder or an Appender, and is then read without locks or
// allocations.
package iprange

import (
	"encoding/binary"
	"math"
	"math/bits"
	"net/netip"
)

// Range is the addresses from First to Last inclusive, in one family.
type Range struct{ First, Last netip.Addr }

// FromPrefix returns the addresses of p, whose host bits are ignored. An
// IPv4-mapped prefix gives an IPv4 range, and an invalid one the zero Range.
func FromPrefix(p netip.Prefix) Range {
	if !p.IsValid() {
		return Range{}
	}
	first := p.Masked().Addr()
	hostBits := uint(first.BitLen() - p.Bits())
	last := number(first)
	last.lo |= 1<<hostBits - 1
	if hostBits > 64 {
		last.hi |= 1<<(hostBits-64) - 1
	}
	if first.Is4() || first.Is4In6() {
		return Range{first.Unmap(), addr4(uint32(last.lo))}
	}
	return Range{first, last.addr6()}
}

// Canonical returns addr unmapped and without its zone.
func Canonical(addr netip.Addr) netip.Addr {
	return addr.Unmap().WithZone("")
}

// String gives the shortest usual spelling: an address, a CIDR or first-last.
func (r Range) String() string {
	if r.First == r.Last {
		return r.First.String()
	}
	first, last := number(r.First), number(r.Last)
	hostBits := bits.OnesCount64(first.hi^last.hi) + bits.OnesCount64(first.lo^last.lo)
	if p := netip.PrefixFrom(r.First, r.First.BitLen()-hostBits); FromPrefix(p) == r {
		return p.String()
	}
	return r.First.String() + "-" + r.Last.String()
}

// numbers returns the ends of r. IPv4 ends use only the low 32 bits.
func (r Range) numbers() (first, last uint128, is4, valid bool) {
	if a, b := r.First.Unmap(), r.Last.Unmap(); a.Is4() && b.Is4() {
		first.lo, last.lo = uint64(number4(a)), uint64(number4(b))
		return first, last, true, first.lo <= last.lo
	}
	first, last = number(r.First), number(r.Last)
	return first, last, false, r.First.Is6() && r.Last.Is6() && !last.less(first)
}

type uint128 struct{ hi, lo uint64 }

var (
	lastIPv4 = uint128{0, math.MaxUint32}
	lastIPv6 = uint128{math.MaxUint64, math.MaxUint64}
)

func number(addr netip.Addr) uint128 {
	// AsSlice stays on the stack, and avoids a copy that stalls As16.
	switch b := addr.AsSlice(); len(b) {
	case 16:
		return uint128{binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:])}
	case 4:
		return uint128{0, uint64(binary.BigEndian.Uint32(b))}
	}
	return uint128{}
}

func number4(addr netip.Addr) uint32 {
	b := addr.As4()
	return binary.BigEndian.Uint32(b[:])
}

func addr4(n uint32) netip.Addr {
	var b [4]byte
	binary.BigEndian.PutUint32(b[:], n)
	return netip.AddrFrom4(b)
}

func (u uint128) addr6() netip.Addr {
	var b [16]byte
	binary.BigEndian.PutUint64(b[:8], u.hi)
	binary.BigEndian.PutUint64(b[8:], u.lo)
	return netip.AddrFrom16(b)
}

func (u uint128) less(v uint128) bool {
	return u.hi < v.hi || u.hi == v.hi && u.lo < v.lo
}

func (u uint128) minus(v uint128) uint128 {
	lo, borrow := bits.Sub64(u.lo, v.lo, 0)
	return uint128{u.hi - v.hi - borrow, lo}
}

func (u uint128) next() uint128 {
	lo, carry := bits.Add64(u.lo, 1, 0)
	return uint128{u.hi + carry, lo}
}

func (u uint128) previous() uint128 { return u.minus(uint128{0, 1}) }
