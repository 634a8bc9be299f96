package ipacl

import (
	"errors"
	"fmt"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
)

const (
	maxLineBytes = 8 << 20
	// sampleLines is how many lines show whether a file is mostly entries.
	sampleLines = 1000
)

// lineReader reads every shape but JSON. The first row that holds an address
// settles the layout: a table, or lines that each start with their entries.
type lineReader struct {
	*collector
	rest string // from the start of the current line
	line int

	heading  heading
	settled  bool
	table    *table
	ranges   []iprange.Range // of the current line, which counts whole or not at all
	splitter splitter
}

func readLines(text string, c *collector) error {
	r := lineReader{collector: c, rest: text, line: 1}
	for r.rest != "" {
		if r.line == sampleLines && r.entries.Len() > sampleLines/2 {
			const shortestLine = len("1.1.1.1\n")
			r.entries.Grow(min(strings.Count(r.rest, "\n")+1, len(r.rest)/shortestLine, r.maxEntries))
		}
		if r.settled && r.table == nil {
			if entry, size := commonLine(r.rest); size > 0 {
				if err := r.add(r.line, entry); err != nil {
					return err
				}
				r.rest = r.rest[size:]
				r.line++
				continue
			}
		}
		if err := r.next(); err != nil {
			return err
		}
	}
	if !r.settled {
		return r.heading.close(c, false)
	}
	return nil
}

// next reads one line, and any more that a quoted cell runs on to.
func (r *lineReader) next() error {
	if filled := strings.TrimLeft(r.rest, "\n"); len(filled) < len(r.rest) {
		r.line += len(r.rest) - len(filled)
		r.rest = filled
		return nil
	}
	line, _, _ := strings.Cut(r.rest, "\n")
	if len(line) > maxLineBytes {
		return r.errorAt(r.line, fmt.Errorf("the line is over the limit of %d MiB; write one entry a line", maxLineBytes>>20))
	}
	size, trimmed := len(line), trimSpace(line)
	r.ranges = r.ranges[:0]
	var problem error
	if !r.isComment(trimmed) {
		if !r.settled {
			if err := r.settle(trimmed); err != nil {
				return err
			}
		}
		if r.settled {
			size, problem = r.entriesOf(trimmed, size)
		}
	}
	number := r.line
	r.line += 1 + strings.Count(r.rest[:size], "\n")
	r.rest = r.rest[min(size+1, len(r.rest)):]
	if problem != nil {
		return r.bad(number, problem)
	}
	return r.add(number, r.ranges...)
}

func (r *lineReader) isComment(line string) bool {
	switch {
	case strings.Trim(line, delimiters+` "`) == "", line[0] == '#', strings.HasPrefix(line, "//"):
		return true
	case strings.HasPrefix(line, `"#`): // a comment that went through a spreadsheet
		return true
	case line[0] != ';':
		return false
	case r.settled:
		return r.table == nil || r.table.delimiter != ";" || r.table.column == 0
	}
	// A table with semicolons may have an empty first column.
	return strings.HasPrefix(line, "; ") || !namesAddressColumn(line) && !r.heading.isSemicolonHeader()
}

// settle decides the layout if line holds an address, and otherwise takes it as
// a title or header.
func (r *lineReader) settle(line string) error {
	if !isStatement(line) && !isKeyword(withoutComment(line)) {
		r.table = findTable(r.rest, r.heading.header())
		if r.table == nil && !looksLikeAddress(strings.TrimLeft(line, `"'`)) {
			return r.heading.add(r.collector, r.line, line)
		}
	}
	r.settled = true
	return r.heading.close(r.collector, true)
}

// entriesOf fills r.ranges, and returns how many bytes of r.rest it read.
func (r *lineReader) entriesOf(line string, lineSize int) (size int, err error) {
	switch {
	case r.heading.repeats(line):
		return lineSize, nil
	case r.table == nil && isStatement(line):
		return lineSize, r.statements(withoutComment(line))
	}
	separators := delimiters
	if r.table != nil {
		separators = r.table.delimiter
	}
	cells, size, err := r.splitter.split(r.rest, separators, r.table == nil)
	if err != nil {
		return lineSize, err
	}
	for _, cell := range cells {
		if err := r.checkVerb(cell); err != nil {
			return size, err
		}
	}
	if r.table != nil {
		r.ranges, err = r.table.appendRow(r.ranges, cells)
	} else {
		r.ranges, err = appendFreeLine(r.ranges, cells, r.heading.namesRange)
	}
	return size, err
}

// isStatement recognises nginx's "allow <entry>;" and "deny <entry>;".
func isStatement(line string) bool {
	word, rest := cutWord(line)
	if !strings.EqualFold(word, "allow") && !strings.EqualFold(word, "deny") {
		return false
	}
	rest = strings.TrimLeft(withoutComment(rest), `"'`)
	return looksLikeAddress(rest) || strings.Count(rest, ";") == 1 && !strings.Contains(rest, " ") || rest == "all"
}

func (r *lineReader) statements(line string) error {
	for statement := range strings.SplitSeq(line, ";") {
		word, entry := cutWord(trimSpace(statement))
		if word == "" {
			continue
		}
		err := r.checkVerb(word)
		switch {
		case err != nil:
		case !strings.EqualFold(word, verb(r.allow)):
			err = errors.New(quote(word) + " is neither allow nor deny; remove it, or start a note with #")
		default:
			r.ranges, err = appendEntry(r.ranges, strings.Trim(entry, `"'`))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
