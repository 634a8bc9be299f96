package iprange

import (
	"encoding/binary"
	"net/netip"
	"strings"
)

// LeadingAddr reads an address in its plain form from the start of text, in one
// pass. It gives end 0 for anything else, such as an IPv4-mapped address, which
// is then for netip to read. It is for lists and requests, where speed matters.
func LeadingAddr(text string) (addr netip.Addr, end int) {
	if addr, end = leadingIPv4(text); end == 0 {
		return leadingIPv6(text)
	}
	return addr, end
}

// LeadingRange is [LeadingAddr] for an address or a CIDR.
func LeadingRange(text string) (r Range, end int) {
	addr, end := LeadingAddr(text)
	if end == 0 || end == len(text) || text[end] != '/' {
		return Range{addr, addr}, end
	}
	length, end := smallNumber(text, end+1)
	if length < 0 || length > addr.BitLen() {
		return r, 0
	}
	return FromPrefix(netip.PrefixFrom(addr, length)), end
}

func leadingIPv4(text string) (addr netip.Addr, end int) {
	var octets uint32
	for i := range 4 {
		if i > 0 {
			if end == len(text) || text[end] != '.' {
				return addr, 0
			}
			end++
		}
		var octet int
		if octet, end = smallNumber(text, end); uint(octet) > 255 {
			return addr, 0
		}
		octets = octets<<8 | uint32(octet)
	}
	return addr4(octets), end
}

// smallNumber reads up to three digits, and gives -1 for none or for padding.
func smallNumber(text string, at int) (n, end int) {
	for end = at; end < len(text) && end < at+3 && text[end]-'0' <= 9; end++ {
		n = n*10 + int(text[end]-'0')
	}
	if end == at || text[at] == '0' && end > at+1 {
		return -1, end
	}
	return n, end
}

// hexDigits gives a digit's value, and notHex for any other byte.
var hexDigits = func() (values [256]byte) {
	for c := range values {
		values[c] = notHex
	}
	for value := range byte(16) {
		values["0123456789abcdef"[value]], values["0123456789ABCDEF"[value]] = value, value
	}
	return values
}()

const notHex = 0xff

func leadingIPv6(text string) (addr netip.Addr, end int) {
	var raw [16]byte
	filled, gap := 0, -1
	if strings.HasPrefix(text, "::") {
		gap, end = 0, 2
	}
	for {
		from, group := end, uint16(0)
		for ; end < len(text) && hexDigits[text[end]] != notHex; end++ {
			group = group<<4 | uint16(hexDigits[text[end]])
		}
		if end == from && gap == filled {
			break
		}
		if end == from || end-from > 4 {
			return addr, 0
		}
		binary.BigEndian.PutUint16(raw[filled:], group)
		if filled += 2; filled == len(raw) || end == len(text) || text[end] != ':' {
			break
		}
		if end++; gap < 0 && end < len(text) && text[end] == ':' {
			gap, end = filled, end+1
		}
	}
	if (gap < 0) != (filled == len(raw)) {
		return addr, 0
	}
	if gap >= 0 && gap < filled {
		tail := len(raw) - (filled - gap)
		copy(raw[tail:], raw[gap:filled])
		clear(raw[gap:tail])
	}
	if addr = netip.AddrFrom16(raw); addr.Is4In6() {
		return netip.Addr{}, 0
	}
	return addr, end
}
