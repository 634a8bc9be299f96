package ipacl

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
)

// collector takes what a reader finds in one file. An error from its methods
// ends the reading.
type collector struct {
	fileOptions
	path     string
	entries  *iprange.Builder
	selected []string
	warnings []string
	glimpse  glimpse

	badLines int
	firstBad error
	// mistyped counts the bad lines with a malformed address, and unread the
	// well-formed addresses on the others.
	mistyped, unread int
}

func (c *collector) add(line int, ranges ...iprange.Range) error {
	if c.entries.Len()+len(ranges) > c.maxEntries {
		return c.errorAt(line, c.tooManyEntries())
	}
	for _, r := range ranges {
		c.entries.Add(asClients(r), uint32(line))
	}
	return nil
}

// bad takes a line that cannot be read.
func (c *collector) bad(line int, text string, cause error) error {
	if c.badLines++; c.badLines == 1 {
		c.firstBad = c.errorAt(line, cause)
	}
	switch {
	case !c.skipBadLines:
		return c.firstBad
	case c.checkVerb(strings.Trim(text, "[]: ")) != nil:
		return c.errorAt(line, fmt.Errorf("%s heads addresses that contradict %s_file; move them to a file of their own", quote(text), verb(c.allow)))
	case c.badLines > c.maxEntries/10:
		return fmt.Errorf("%w (skip_bad_lines stops at %d bad lines)", c.firstBad, c.maxEntries/10)
	case errors.As(cause, new(contradiction)): // it was understood, and does not belong
	case hasMalformedAddress(text):
		c.mistyped++
	case looksLikeAddress(text):
		c.unread++
	default:
		for range addressesIn(text) {
			c.unread++
		}
	}
	return nil
}

func hasMalformedAddress(text string) bool {
	for word := range strings.FieldsFuncSeq(text, endsEntry) {
		if looksLikeAddress(word) {
			if _, err := parseRange(word); err != nil {
				return true
			}
		}
	}
	return false
}

// judgeBadLines tells a list with a few slips from a file in an unknown format,
// of which some lines happen to parse.
func (c *collector) judgeBadLines() error {
	switch read := c.entries.Len(); {
	case c.badLines == 0:
	case read == 0:
		// An error message saved as the list must not empty it.
		return fmt.Errorf("%w (no line of the file holds an entry)", c.firstBad)
	case c.mistyped > read, c.unread > 1 && c.unread*10 > read:
		return fmt.Errorf("%w (skip_bad_lines would keep only part of the list: %d bad lines hold too many of its addresses; "+
			"convert it to one entry a line)", c.firstBad, c.badLines)
	default:
		c.warnings = append(c.warnings, fmt.Sprintf("skipped %d bad line(s); the first is %v", c.badLines, c.firstBad))
	}
	return nil
}

func (c *collector) errorAt(line int, cause error) error {
	return fmt.Errorf("%s:%d: %w", c.path, line, cause)
}

func (c *collector) warn(line int, text string) {
	c.warnings = append(c.warnings, fmt.Sprintf("%s:%d: %s", c.path, line, text))
}

// without cuts out of entries the addresses for which an exception is the
// narrowest match. Entries that no exception touches keep their width.
func without(entries, exceptions *iprange.Builder) *iprange.Builder {
	if exceptions.Len() == 0 {
		return entries
	}
	var both iprange.Builder
	both.AddAll(exceptions, 1)
	both.AddAll(entries, 0)
	var holes []iprange.Range
	for r := range both.Narrowest().All() {
		holes = append(holes, r)
	}
	// Overlapping entries are cut once, or each could be split by every hole.
	kept, touched := new(iprange.Builder), new(iprange.Builder)
	for _, hole := range holes {
		touched.Add(hole, 0)
	}
	for r, line := range overlapping(entries, everyAddress) {
		i, _ := slices.BinarySearchFunc(holes, r.First, func(hole iprange.Range, addr netip.Addr) int { return hole.Last.Compare(addr) })
		if i < len(holes) && !r.Last.Less(holes[i].First) {
			touched.Add(r, line)
		} else {
			kept.Add(r, line)
		}
	}
	for r, line := range touched.FirstMatch().All() {
		kept.Add(r, line)
	}
	return kept
}
