package ipacl

import (
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/internal/nat64"
)

var (
	everyAddress  = mustRanges("0.0.0.0/0", "::/0")
	privateRanges = mustRanges(
		"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "127.0.0.0/8", "169.254.0.0/16", "100.64.0.0/10",
		"::1/128", "fc00::/7", "fe80::/10")
	privateSet = setOf(privateRanges)
)

func mustRanges(prefixes ...string) (ranges []iprange.Range) {
	for _, p := range prefixes {
		ranges = append(ranges, iprange.FromPrefix(netip.MustParsePrefix(p)))
	}
	return ranges
}

func setOf(ranges []iprange.Range) *iprange.Table {
	var b iprange.Builder
	for _, r := range ranges {
		b.Add(r, 1)
	}
	return b.FirstMatch()
}

// IsPrivate reports whether the entry "private" holds addr: loopback, RFC 1918,
// link-local, 100.64.0.0/10 and IPv6 unique local.
func IsPrivate(addr netip.Addr) bool { return privateSet.Lookup(addr) != 0 }

// NewSet compiles entries into a table in which their addresses are non-zero.
func NewSet(entries []string) (*iprange.Table, error) {
	var all []iprange.Range
	for _, entry := range entries {
		ranges, err := ParseEntry(entry)
		if err != nil {
			return nil, err
		}
		all = append(all, ranges...)
	}
	return setOf(all), nil
}

// CoversEveryAddress reports whether the entries are valid and amount to "all".
func CoversEveryAddress(entries []string) bool {
	set, err := NewSet(entries)
	return err == nil && slices.Equal(rangesOf(set), everyAddress)
}

func rangesOf(set *iprange.Table) (ranges []iprange.Range) {
	for r := range set.All() {
		ranges = append(ranges, r)
	}
	return ranges
}

// ParseEntry reads an address, a CIDR, address/netmask, first-last, "private"
// or "all", or several of them with commas between.
func ParseEntry(entry string) (ranges []iprange.Range, err error) {
	for piece := range strings.SplitSeq(entry, ",") {
		if piece == "" && entry != "" {
			continue
		}
		if ranges, err = appendEntry(ranges, piece); err != nil {
			return nil, err
		}
	}
	if ranges == nil {
		return nil, fmt.Errorf("%s %w", quote(entry), whyNoAddress(""))
	}
	for i, r := range ranges {
		ranges[i] = asClients(r)
	}
	return ranges, nil
}

// asClients gives NAT64 addresses as the IPv4 clients that they are judged as.
func asClients(r iprange.Range) iprange.Range {
	if r.First.Is6() {
		r.First, r.Last = nat64.Range(r.First, r.Last)
	}
	return r
}

func appendEntry(ranges []iprange.Range, entry string) ([]iprange.Range, error) {
	switch entry = strings.TrimSpace(entry); {
	case strings.EqualFold(entry, "private"), entry == "private_ranges":
		return append(ranges, privateRanges...), nil
	case strings.EqualFold(entry, "all"):
		return append(ranges, everyAddress...), nil
	}
	r, err := parseRange(entry)
	if err != nil {
		return ranges, fmt.Errorf("%s %w", quote(entry), err)
	}
	return append(ranges, r), nil
}

// parseRange gives errors that continue a sentence starting with the entry.
func parseRange(entry string) (iprange.Range, error) {
	if address, mask, ok := strings.Cut(entry, "/"); ok {
		return parseNetwork(address, mask)
	}
	if addr, err := netip.ParseAddr(entry); err == nil && !strings.ContainsAny(addr.Zone(), ".:, ") {
		addr = iprange.Canonical(addr)
		return iprange.Range{First: addr, Last: addr}, nil
	}
	from, to, ok := strings.Cut(strings.Replace(entry, "–", "-", 1), "-")
	if from, to = strings.TrimSpace(from), strings.TrimSpace(to); !ok || !looksLikeAddress(from) {
		return iprange.Range{}, whyNoAddress(entry)
	}
	first, err := netip.ParseAddr(from)
	if err != nil {
		return iprange.Range{}, whyNoAddress(from)
	}
	last, err := netip.ParseAddr(to)
	if err != nil && looksLikeAddress(to) {
		return iprange.Range{}, whyNoAddress(to)
	}
	switch first, last = iprange.Canonical(first), iprange.Canonical(last); {
	case err != nil:
		return iprange.Range{}, errors.New("is a range whose end is not a whole address; write both ends in full, as in 192.0.2.10-192.0.2.20")
	case first.Is4() != last.Is4():
		return iprange.Range{}, errors.New("is a range between IPv4 and IPv6; write one range for each family")
	case last.Less(first):
		return iprange.Range{}, fmt.Errorf("is a range that ends before it starts; write %s-%s", last, first)
	}
	return iprange.Range{First: first, Last: last}, nil
}

func parseNetwork(address, mask string) (iprange.Range, error) {
	addr, err := netip.ParseAddr(address)
	if err != nil {
		return iprange.Range{}, whyNoAddress(address)
	}
	length, err := strconv.Atoi(mask)
	if strings.Contains(mask, ".") && addr.Is4() && !strings.Contains(mask, "-") {
		var ok bool
		// 0.0.0.0 is every address as a netmask, and one as a Cisco wildcard.
		if length, ok = netmaskLength(mask); !ok || length == 0 && !addr.IsUnspecified() {
			return iprange.Range{}, errors.New("has a netmask that is not ones followed by zeros; write one such as 255.255.255.0, or a length such as /24")
		}
	} else if err != nil || length > addr.BitLen() || mask[0] < '1' && mask != "0" {
		return iprange.Range{}, fmt.Errorf("has a bad prefix length; after the slash write a number from 0 to %d", addr.BitLen())
	}
	if addr.Is4In6() && length < 96 {
		return iprange.Range{}, errors.New("is IPv4-mapped and shorter than /96, so it holds no IPv4 client; write the IPv4 prefix, as in 192.0.2.0/24")
	}
	return iprange.FromPrefix(netip.PrefixFrom(addr, length)), nil
}

func netmaskLength(mask string) (length int, ok bool) {
	addr, err := netip.ParseAddr(mask)
	if err != nil || !addr.Is4() {
		return 0, false
	}
	var n uint32
	for _, b := range addr.As4() {
		n = n<<8 | uint32(b)
	}
	length = bits.LeadingZeros32(^n)
	return length, n<<length == 0
}

var (
	hostName = regexp.MustCompile(`^(\*\.)?([\pL\d_-]+\.)+\pL[\pL\d-]+\.?$|^localhost$`)

	// mistakes are tried in order on text that is no address.
	mistakes = []struct {
		shape   *regexp.Regexp
		problem string
	}{
		{regexp.MustCompile(`^$`), "has no address; write an address, a CIDR, a range, private or all"},
		{regexp.MustCompile(`^[a-zA-Z]+:$`), "is a URL; list addresses, or fetch the list with allow_url or deny_url"},
		{regexp.MustCompile(`^(\d+\.){3}\d+:\d+$|^\[.*\](:\d+)?$`), "has a port or brackets; write the address alone"},
		{regexp.MustCompile(`^(\d+\.)*0\d+(\.\d+)+$|^(\d+\.)+0\d+$`), "has a zero-padded octet, which some tools read as octal; remove the leading zeros"},
		{regexp.MustCompile(`^(\d+\.){3}\d+$`), "has an octet over 255; correct the address"},
		{regexp.MustCompile(`^(\d+\.)+[*xX](\.[*xX])*$`), "has a wildcard; write a CIDR such as 192.0.2.0/24"},
		{regexp.MustCompile(`^\d+(\.\d*){1,3}$`), "has fewer than four octets; write the whole address, or a CIDR such as 192.0.2.0/24"},
		{hostName, "is a host name; write its addresses, or follow it with allow_host or deny_host"},
		{regexp.MustCompile(`^[\da-fA-F.:/]+[,;]`), "has a separator in it; separate entries with spaces or commas"},
	}
)

func whyNoAddress(text string) error {
	for _, m := range mistakes {
		if len(text) <= 255 && m.shape.MatchString(text) {
			return errors.New(m.problem)
		}
	}
	return errors.New("is not an IP address; write one such as 192.0.2.1, 2001:db8::/32 or 192.0.2.10-192.0.2.20")
}

// looksLikeAddress reports whether word starts as an address does, valid or
// not. Dates, times, counts, MAC addresses and host names do not.
func looksLikeAddress(word string) bool {
	var dots, colons int
	var letters bool
scan:
	for i := range len(word) {
		switch c := word[i]; {
		case c == '.':
			dots++
		case c == ':':
			colons++
		case '0' <= c && c <= '9', c == '*':
		case 'a' <= c|0x20 && c|0x20 <= 'f':
			letters = true
		default:
			// 192.0.2.1.static.example is a host name; 192.0.2.x is not.
			letters = letters || dots > 3 && word[i-1] == '.'
			word = word[:i]
			break scan
		}
	}
	return dots >= 3 && !letters && word[0] != '.' || colons >= 6 || strings.Contains(word, "::")
}

// quote makes text from a file safe and short enough for a message.
func quote(text string) string {
	const longest = 90
	if len(text) > longest {
		text = strings.ToValidUTF8(text[:longest], "") + "..."
	}
	return strconv.Quote(text)
}
