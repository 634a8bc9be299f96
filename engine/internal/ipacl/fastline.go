package ipacl

import (
	"net/netip"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
)

// commonLine reads the first line of text if it is what nearly all lines of
// large feeds are: an address or a CIDR, perhaps with a count. It returns the
// bytes read, or 0 to leave the line to the general reader.
func commonLine(text string) (r iprange.Range, size int) {
	addr, at := leadingIPv4(text)
	if at == 0 {
		if addr, at = leadingIPv6(text); at == 0 {
			return r, 0
		}
	}
	r = iprange.Range{First: addr, Last: addr}
	if at < len(text) && text[at] == '/' {
		length, end := smallNumber(text, at+1)
		if length < 0 || length > addr.BitLen() {
			return r, 0
		}
		r, at = iprange.FromPrefix(netip.PrefixFrom(addr, length)), end
	}
	if at < len(text) && (text[at] == '\t' || text[at] == ' ') {
		for at++; at < len(text) && text[at]-'0' <= 9; {
			at++
		}
	}
	if at == len(text) || text[at] != '\n' {
		return r, 0
	}
	return r, at + 1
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
	return netip.AddrFrom4([4]byte{byte(octets >> 24), byte(octets >> 16), byte(octets >> 8), byte(octets)}), end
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

func leadingIPv6(text string) (addr netip.Addr, end int) {
	line, _, _ := strings.Cut(text, "\n")
	for _, stop := range []byte("/\t ") {
		if at := strings.IndexByte(line, stop); at >= 0 {
			line = line[:at]
		}
	}
	end = len(line)
	if strings.IndexByte(line, ':') < 0 || strings.IndexByte(line, '%') >= 0 {
		return addr, 0
	}
	addr, err := netip.ParseAddr(line)
	if err != nil || addr.Is4In6() {
		return addr, 0
	}
	return addr, end
}
