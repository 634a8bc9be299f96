package ipacl

import (
	"fmt"
	"iter"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
)

// lengthInNote matches "prefix 24" and "(/24)".
var lengthInNote = regexp.MustCompile(`^(?i)\W*(/|(prefix|prefixlen|len|length|mask|netmask|cidr|subnet)[ =:/]+)\d{1,3}\W*$`)

// These match the text between an entry and another address that is no note.
var (
	joiningWords   = regexp.MustCompile(`^(?i)(\W|and|also|or|plus|as well as|up|to|through|until)*$`)
	exceptingWords = regexp.MustCompile(`(?i)(\b(except( for)?|excluding|without|but not)\W*|\s!\s*)$`)
)

func isWordByte(c byte) bool { return c-'0' <= 9 || c|0x20-'a' <= 'z'-'a' }

// addressesIn yields the addresses anywhere in text, each with the text since
// the one before. Those in host names, URLs and version numbers do not count.
func addressesIn(text string) iter.Seq2[netip.Addr, string] {
	return func(yield func(netip.Addr, string) bool) {
		for at, from := 0, 0; at < len(text); at++ {
			if at > 0 && (isWordByte(text[at-1]) || text[at-1] == '.' || text[at-1] == '/') {
				continue
			}
			addr, size := iprange.LeadingAddr(text[at:])
			if size == 0 {
				continue
			}
			word, rest := text[at:at+size], strings.TrimPrefix(text[at+size:], ".")
			if rest != "" && isWordByte(rest[0]) || !strings.ContainsAny(word, "0123456789") {
				at += size
				continue
			}
			if !yield(addr, text[from:at]) {
				return
			}
			at += size
			from = at
		}
	}
}

func holdsAddress(text string) bool {
	for range addressesIn(text) {
		return true
	}
	return false
}

// applyLength joins an address to a cell such as "/24".
func applyLength(ranges []iprange.Range, cells []string) ([]iprange.Range, error) {
	for _, cell := range cells {
		length, ok := strings.CutPrefix(cell, "/")
		if !ok || !isNumeric(length) || len(ranges) == 0 {
			continue
		}
		joined, err := appendEntry(nil, ranges[0].First.String()+cell)
		if err != nil {
			return nil, err
		}
		if len(ranges) > 1 || !isSingle(ranges[0]) && joined[0] != ranges[0] {
			return nil, fmt.Errorf("the length %s does not fit the entries on its line; write each as a CIDR", cell)
		}
		ranges = append(ranges[:0], joined...)
	}
	return ranges, nil
}

// checkUnused refuses a row that holds an address which its entries do not. An
// address inside a sentence is a note and gets a warning.
func (r *lineReader) checkUnused(cells, names []string) error {
	next := 0 // entries come in the order of the row
	isUsed := func(addr netip.Addr) bool {
		holds := func(entry iprange.Range) bool { return entry.Contains(iprange.Range{First: addr, Last: addr}) }
		const reach = 16
		from := max(next-reach, 0)
		i := slices.IndexFunc(r.ranges[from:min(next+reach, len(r.ranges))], holds)
		next = max(next, min(from+i+1, len(r.ranges)))
		return i >= 0 || isMask(addr) && slices.ContainsFunc(r.ranges, func(entry iprange.Range) bool { return !isSingle(entry) })
	}
	for i, cell := range cells {
		named := i < len(names) && names[i] != ""
		if named && proseName.MatchString(names[i]) {
			continue
		}
		cell, _, commented := strings.Cut(withoutComment(cell), " //")
		for addr, before := range addressesIn(cell) {
			words := strings.FieldsFunc(before, unicode.IsSpace)
			switch {
			case len(words) > 0 && exceptingWords.MatchString(before):
				return fmt.Errorf("%s is an exception, which a line cannot hold; list the ranges around it, or start a note with #", addr)
			case strings.Contains(before, "::") || isUsed(addr): // the first is the end of an IPv6 address
			case isMask(addr):
				return fmt.Errorf("%s looks like a mask; write address/netmask or a CIDR", addr)
			case len(words) < 2 && !named, joiningWords.MatchString(before):
				return fmt.Errorf("%s would not be listed; put it on a line of its own, join a range with -, or start a note with #", addr)
			case !r.warnedOfNote:
				r.warnedOfNote = true
				r.warn(r.line, fmt.Sprintf("took %s as part of a note, so it is not listed; start the note with #, or head its column note", addr))
			}
		}
		if commented && names == nil {
			break
		}
	}
	return nil
}
