package ipacl

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"unicode"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
)

// delimiters is in order of trust: notes hold commas more often than tabs.
const delimiters = "\t;,"

// isSpace includes the invisible characters that pasting from a page brings.
func isSpace(r rune) bool {
	return unicode.IsSpace(r) || r > 0x2000 && unicode.Is(unicode.Cf, r)
}

func trimSpace(s string) string { return strings.TrimFunc(s, isSpace) }

func cutWord(s string) (word, rest string) {
	if end := strings.IndexFunc(s, isSpace); end >= 0 {
		return s[:end], strings.TrimLeftFunc(s[end:], isSpace)
	}
	return s, ""
}

func withoutComment(s string) string {
	s, _, _ = strings.Cut(s, "#")
	return trimSpace(s)
}

func isKeyword(s string) bool { return s == "private" || s == "private_ranges" || s == "all" }

// splitter cuts rows into cells. It is not encoding/csv, which takes one
// delimiter, knows no trailing comments and cannot resume after a bad quote.
type splitter struct{ cells []string }

// split reads the row that starts text. The cells are trimmed, and valid until
// the next call; size excludes the final line end.
func (s *splitter) split(text, separators string, comments bool) (cells []string, size int, err error) {
	s.cells = s.cells[:0]
	for at := 0; ; at++ {
		for at < len(text) && text[at] == ' ' {
			at++
		}
		start, quoted := at, at < len(text) && text[at] == '"'
		if quoted {
			if at = closingQuote(text, at); at < 0 {
				return nil, 0, errors.New("a quote is opened and not closed; close it or remove it")
			}
		}
		for at < len(text) && text[at] != '\n' && strings.IndexByte(separators, text[at]) < 0 && (!comments || text[at] != '#') {
			at++
		}
		cell := trimSpace(text[start:at])
		if quoted {
			cell = trimSpace(strings.ReplaceAll(cell, `"`, ""))
		}
		s.cells = append(s.cells, cell)
		if at == len(text) || text[at] == '\n' || comments && startsComment(text, at) {
			remainder, _, _ := strings.Cut(text[at:], "\n")
			return s.cells, at + len(remainder), nil
		}
	}
}

// closingQuote returns the position after the quote that closes the one at
// open, or -1.
func closingQuote(text string, open int) int {
	for at := open + 1; ; at++ {
		n := strings.IndexByte(text[at:], '"')
		if n < 0 {
			return -1
		}
		if at += n + 1; at == len(text) || strings.IndexByte(delimiters+" \n", text[at]) >= 0 {
			// Two stray quotes must not swallow the entries between them.
			if _, more, ok := strings.Cut(text[open:at], "\n"); ok && hasLineOfEntry(more) {
				return -1
			}
			return at
		}
		if text[at] != '"' {
			return -1
		}
	}
}

func hasLineOfEntry(text string) bool {
	for line := range strings.Lines(text) {
		if end := strings.IndexAny(line, delimiters); end > 0 && looksLikeAddress(line[:end]) && end < len(trimSpace(line))-1 {
			return true
		}
	}
	return false
}

// startsComment knows "#", and the " ;" of Spamhaus.
func startsComment(text string, at int) bool {
	return text[at] == '#' ||
		text[at] == ';' && at > 0 && (text[at-1] == ' ' || text[at-1] == '\t') && !looksLikeAddress(strings.TrimLeft(text[at+1:], ` "`))
}

// appendCell reads the entries that start cell, and returns the note after them.
func appendCell(ranges []iprange.Range, cell string) (_ []iprange.Range, note string, err error) {
	if isKeyword(cell) {
		ranges, err = appendEntry(ranges, cell)
		return ranges, "", err
	}
	for {
		var entry string
		entry, cell = cutEntry(cell)
		r, err := parseRange(entry)
		if err != nil {
			return ranges, "", fmt.Errorf("%s %w", quote(entry), err)
		}
		ranges = append(ranges, r)
		if cell = strings.TrimLeftFunc(cell, endsEntry); !looksLikeAddress(cell) {
			return ranges, cell, nil
		}
	}
}

func endsEntry(r rune) bool {
	return r == ',' || r == ';' || r == '|' || r == '\'' || r == '"' || isSpace(r)
}

// cutEntry takes the first entry off text, closing up "a - b" and "a / 24".
func cutEntry(text string) (entry, rest string) {
	word := func(s string) (string, string) {
		s = strings.TrimLeftFunc(s, endsEntry)
		if end := strings.IndexFunc(s, endsEntry); end >= 0 {
			return s[:end], strings.TrimLeftFunc(s[end:], isSpace)
		}
		return s, ""
	}
	entry, rest = word(text)
	if strings.HasSuffix(entry, "-") || strings.HasSuffix(entry, "–") || strings.HasSuffix(entry, "/") {
		second, after := word(rest)
		return entry + second, after
	}
	for _, joint := range []string{"-", "–", "—", "to ", "..", "~", "/"} {
		tail, ok := strings.CutPrefix(rest, joint)
		if !ok {
			continue
		}
		switch second, after := word(tail); {
		case joint == "/" && second != "" && second[0]-'0' <= 9:
			return entry + "/" + second, after
		case joint != "/" && (looksLikeAddress(second) || isNumeric(second) && after == ""):
			return entry + "-" + second, after
		}
	}
	return entry, rest
}

// isNumeric matches the shortened end of a range, as in "192.0.2.10 - 20".
func isNumeric(s string) bool { return s != "" && strings.Trim(s, "0123456789.") == "" }

// holdsOnlyEntries reports whether cell is addresses and nothing else.
func holdsOnlyEntries(cell string) bool {
	if !looksLikeAddress(cell) {
		return false
	}
	_, note, err := appendCell(nil, cell)
	return err == nil && note == ""
}

// appendFreeLine reads a line that starts with its entries. What follows them
// is a note, unless it shows the line to be a row with two address columns.
func appendFreeLine(ranges []iprange.Range, cells []string, pairIsRange bool) (_ []iprange.Range, note string, _ error) {
	if len(cells) > 2 && cells[1] == "-" && looksLikeAddress(cells[2]) { // tabs around a range's dash
		cells[2] = cells[0] + "-" + cells[2]
		cells = cells[2:]
	}
	var columns []int // the cells that hold entries
	otherColumns := false
	for i, cell := range cells {
		var err error
		switch {
		case cell == "":
		case len(columns) == 0 || note == "" && !otherColumns && looksLikeAddress(strings.TrimLeft(cell, "'")):
			if ranges, note, err = appendCell(ranges, cell); err != nil {
				return nil, "", err
			}
			columns = append(columns, i)
		case note == "" && holdsOnlyEntries(cell):
			return nil, "", twoColumns(nil, columns[0], i)
		case note == "" && !otherColumns:
			otherColumns = true
		}
	}
	if len(ranges) == 1 && isHostsLine(ranges[0], note, cells) {
		return nil, "", errors.New("this is a line of a hosts file, which lists names; use a list of addresses")
	}
	if len(ranges) == 2 && isSingle(ranges[0]) && isSingle(ranges[1]) {
		first, last := ranges[0].First, ranges[1].First
		pair := iprange.Range{First: first, Last: last}
		count, _ := cutWord(note)
		size := blockSize(first, last)
		switch {
		case pairIsRange, size > 1 && otherColumns, size > 0 && count == strconv.Itoa(first.BitLen()-size):
			ranges, err := appendEntry(ranges[:0], first.String()+"-"+last.String())
			return ranges, note, err
		case size >= 8, isAligned(pair, 16) && sharedBits(pair) >= 16:
			return nil, "", twoOrRange(pair)
		case isMask(last):
			return nil, "", fmt.Errorf("%s looks like a mask; write address/netmask or a CIDR", last)
		}
	}
	if len(ranges) == 3 && len(columns) == 3 {
		// A network may stand before or after its first and last address.
		for _, order := range [][3]int{{0, 1, 2}, {2, 0, 1}} {
			whole, first, last := ranges[order[0]], ranges[order[1]], ranges[order[2]]
			if isSingle(first) && isSingle(last) && whole == (iprange.Range{First: first.First, Last: last.First}) {
				return append(ranges[:0], whole), note, nil
			}
		}
	}
	if len(columns) > 1 && otherColumns {
		return nil, "", twoColumns(nil, columns[0], columns[1])
	}
	return ranges, note, nil
}

func isSingle(r iprange.Range) bool { return r.First == r.Last }

// blockSize is the number of host bits if first to last is a CIDR, and else 0.
func blockSize(first, last netip.Addr) int {
	p, err := netip.ParsePrefix(iprange.Range{First: first, Last: last}.String())
	if err != nil {
		return 0
	}
	return first.BitLen() - p.Bits()
}

// isMask matches a netmask or a Cisco wildcard, which no client has as its address.
func isMask(addr netip.Addr) bool {
	if !addr.Is4() {
		return false
	}
	length, ok := netmaskLength(addr.String())
	b := addr.As4()
	return ok && length >= 8 && length < 32 || b[0] == 0 && b[3]&1 == 1
}

func isHostsLine(r iprange.Range, note string, cells []string) bool {
	if !isSingle(r) || !r.First.IsUnspecified() && !r.First.IsLoopback() {
		return false
	}
	if note == "" && len(cells) > 1 {
		note = cells[1]
	}
	return note != "localhost" && hostName.MatchString(note)
}
