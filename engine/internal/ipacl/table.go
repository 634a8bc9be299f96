package ipacl

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
)

// Column names are matched as columnKey spells them.
var (
	startName = columnName(`start|first|from|begin|low|min`)
	endName   = columnName(`end|last|to|stop|high|max`)
	maskName  = regexp.MustCompile(`^(net|subnet|network|cidr|prefix)?((mask|netmask|cidr|prefix)(len|length|bits|suffix)?|netblock)$`)
)

func columnName(words string) *regexp.Regexp {
	const filler = `(ip|v4|v6|addr|address|range|host|network|net)*`
	return regexp.MustCompile(`^` + filler + `(` + words + `)` + filler + `$`)
}

func columnKey(name string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune(` _-./()"':`, r) {
			return -1
		}
		return r
	}, strings.ToLower(name))
}

// table is the layout of a spreadsheet export.
type table struct {
	delimiter string
	names     []string // from the header row, if there is one
	keys      []string // the names as columnKey spells them
	column    int      // of the addresses
	end, mask int      // the columns that complete them, or -1
}

// findTable returns the layout that the row at the start of text shows, or nil
// if it has no address or needs no layout to be read.
func findTable(text, header string) *table {
	var s splitter
	var loose *table
	for _, d := range delimiters {
		t := &table{delimiter: string(d), end: -1, mask: -1}
		if names, _, _ := new(splitter).split(header, t.delimiter, false); len(names) > 1 && isHeader(header) {
			t.names = names
		}
		cells, _, _ := s.split(text, t.delimiter, false)
		if len(cells) < 2 && t.names == nil {
			continue
		}
		if t.column = slices.IndexFunc(cells, holdsOnlyEntries); t.column >= 0 && (len(cells) > 1 || loose == nil) {
			if loose = t; len(cells) > 1 {
				break
			}
		} else if t.column = slices.IndexFunc(cells, looksLikeAddress); t.column >= 0 && loose == nil {
			loose = t
		}
	}
	if loose == nil {
		return nil
	}
	return loose.completed(text)
}

// completed drops a layout whose lines start with their entries anyway, and
// otherwise finds the columns that the header pairs with the addresses.
func (t *table) completed(text string) *table {
	line, _, _ := strings.Cut(text, "\n")
	if t.names == nil && looksLikeAddress(strings.TrimLeft(trimSpace(line), `"'`)) {
		return nil
	}
	named := func(pattern *regexp.Regexp) int {
		return slices.IndexFunc(t.names, func(name string) bool { return pattern.MatchString(columnKey(name)) })
	}
	start, end := named(startName), named(endName)
	if start >= 0 && end >= 0 && (t.column == start || t.column == end) {
		t.column, t.end = start, end
	}
	for i, name := range t.names {
		t.keys = append(t.keys, columnKey(name))
		if i != t.column && maskName.MatchString(t.keys[i]) {
			t.mask = i
		}
	}
	return t
}

func (t *table) appendRow(ranges []iprange.Range, cells []string) (_ []iprange.Range, note string, _ error) {
	cell := func(i int) string {
		if i < 0 || i >= len(cells) {
			return ""
		}
		return withoutComment(cells[i])
	}
	entries := cell(t.column)
	if entries == "" {
		return nil, "", fmt.Errorf("column %s has no address; fill it in or remove the row", nameOf(t.names, t.column))
	}
	used := t.end
	switch mask := strings.TrimPrefix(cell(t.mask), "/"); {
	case cell(t.end) != "":
		entries += "-" + cell(t.end)
	case isNumeric(mask) && !strings.Contains(entries, "/"):
		entries, used = entries+"/"+mask, t.mask
	case t.names == nil && isBlock(entries, cell(t.column+1)):
		entries, used = entries+"-"+cell(t.column+1), t.column+1
	}
	for i := range cells {
		// Beside a range, the mask column may repeat it as a CIDR.
		if i != t.column && i != used && (i != t.mask || t.end < 0) && holdsOnlyEntries(cell(i)) && !repeats(cell(i), entries) {
			return nil, "", twoColumns(t.names, min(i, t.column), max(i, t.column))
		}
	}
	return appendCell(ranges, entries)
}

// repeats reports whether a cell only says again what a network or a range does: all of it, or one of its ends.
func repeats(cell, entry string) bool {
	whole, err := parseRange(entry)
	part, partErr := parseRange(cell)
	return err == nil && partErr == nil && !isSingle(whole) && (part == whole || isSingle(part) && (part.First == whole.First || part.First == whole.Last))
}

func isBlock(first, last string) bool {
	if !looksLikeAddress(last) {
		return false
	}
	r, err := parseRange(first + "-" + last)
	return err == nil && blockSize(r.First, r.Last) > 1
}

func twoColumns(names []string, a, b int) error {
	return fmt.Errorf("columns %s and %s both hold addresses; keep one, or if they are a range, head them start and end", nameOf(names, a), nameOf(names, b))
}

func nameOf(names []string, column int) string {
	number := strconv.Itoa(column + 1)
	if column < len(names) && names[column] != "" {
		return number + " (" + quote(names[column]) + ")"
	}
	return number
}
