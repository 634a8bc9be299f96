package ipacl

import (
	"errors"
	"fmt"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/engine/internal/source"
	"github.com/caddyguard/caddy-guard/engine/internal/textfile"
)

const (
	maxFileBytes   = 256 << 20
	maxFileEntries = 5_000_000
)

// fileOptions is everything besides its bytes that decides what a file means.
type fileOptions struct {
	allow, skipBadLines bool
	maxEntries          int
}

// format parses a list file into its entries, whose values are line numbers.
func (o fileOptions) format() source.Format[iprange.Builder] {
	return source.Format[iprange.Builder]{
		ID:              fmt.Sprintf("list %+v", o),
		MaxBytes:        maxFileBytes,
		Parse:           o.parse,
		EmptyAfterGrace: true,
	}
}

func (o fileOptions) parse(path string, data []byte) (*iprange.Builder, source.Info, error) {
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, source.Info{}, fmt.Errorf("%s: %w", path, err)
	}
	c := collector{fileOptions: o, path: path, entries: new(iprange.Builder)}
	if document, ok := findJSON(text); ok {
		err = readJSON(document, strings.Count(text[:len(text)-len(document)], "\n"), &c)
	} else {
		err = readLines(text, &c)
	}
	switch {
	case err != nil:
		return nil, source.Info{}, err
	case c.badLines > 0 && c.entries.Len() == 0:
		// An error message saved as the list must not empty it.
		return nil, source.Info{}, fmt.Errorf("%w (no line of the file holds an entry)", c.firstBad)
	case c.badLines > 0:
		c.warnings = append(c.warnings, fmt.Sprintf("skipped %d bad line(s); the first is %v", c.badLines, c.firstBad))
	}
	return c.entries, source.Info{Entries: c.entries.Len(), Warnings: c.warnings}, nil
}

// collector takes what a reader finds in one file. An error from its methods
// ends the reading.
type collector struct {
	fileOptions
	path     string
	entries  *iprange.Builder
	warnings []string
	badLines int
	firstBad error
}

func (c *collector) add(line int, ranges ...iprange.Range) error {
	if c.entries.Len()+len(ranges) > c.maxEntries {
		return c.errorAt(line, fmt.Errorf("the list is over the limit of %d entries; merge addresses into CIDRs", c.maxEntries))
	}
	for _, r := range ranges {
		c.entries.Add(r, uint32(line))
	}
	return nil
}

func (c *collector) bad(line int, cause error) error {
	if c.badLines++; c.badLines == 1 {
		c.firstBad = c.errorAt(line, cause)
	}
	switch {
	case !c.skipBadLines:
		return c.firstBad
	case c.badLines > c.maxEntries/10:
		return fmt.Errorf("%w (skip_bad_lines stops at %d bad lines)", c.firstBad, c.maxEntries/10)
	}
	return nil
}

func (c *collector) errorAt(line int, cause error) error {
	return fmt.Errorf("%s:%d: %w", c.path, line, cause)
}

func verb(allow bool) string {
	if allow {
		return "allow"
	}
	return "deny"
}

// checkVerb refuses a word that says the opposite of the file's role.
func (o fileOptions) checkVerb(word string) error {
	if !strings.EqualFold(word, verb(!o.allow)) {
		return nil
	}
	return errors.New(quote(word) + " contradicts " + verb(o.allow) + "_file; move the line to a file given as " +
		verb(!o.allow) + "_file, or if it is for all addresses, remove it and set `default " + verb(!o.allow) + "`")
}
