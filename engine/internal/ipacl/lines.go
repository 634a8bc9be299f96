package ipacl

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
)

const (
	maxLineBytes = 8 << 20
	// sampleLines is how many lines show whether a file is mostly entries.
	sampleLines = 1000
)

var errLongLine = fmt.Errorf("the line is over the limit of %d MiB; write one entry a line", maxLineBytes>>20)

// lineReader reads every shape but JSON and YAML. The first row that holds an address
// settles the layout: a table, or lines that each start with their entries.
type lineReader struct {
	*collector
	rest string // from the start of the current line
	line int

	heading      heading
	headingLines int
	settled      bool
	geo          geoMap
	table        *table
	ranges       []iprange.Range // of the current line, which counts whole or not at all
	splitter     splitter

	warnedOfNote bool
}

func readLines(text string, c *collector) error {
	r := lineReader{collector: c, rest: text, line: 1}
	for r.rest != "" {
		if r.line == sampleLines && r.entries.Len() > sampleLines/2 {
			if err := r.makeRoom(); err != nil {
				return err
			}
		}
		if r.settled && r.table == nil {
			if entry, size := commonLine(r.rest); size > 0 && r.entries.Len() < r.maxEntries {
				r.entries.Add(entry, uint32(r.line))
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
	return r.closeGeo()
}

// makeRoom prepares for the rest of a file that is mostly entries. One that plainly
// has too many is refused first, since keeping them takes more memory than its text.
func (r *lineReader) makeRoom() error {
	const shortestLine = len("1.1.1.1\n")
	lines, room := strings.Count(r.rest, "\n")+1, r.maxEntries-r.entries.Len()
	if lines > room && r.table == nil {
		number := r.line
		for line := range strings.Lines(r.rest) {
			if _, size := commonLine(line); size > 0 {
				room--
			}
			if room < 0 {
				return r.errorAt(number, r.tooManyEntries())
			}
			number++
		}
	}
	r.entries.Grow(min(lines, len(r.rest)/shortestLine, r.maxEntries))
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
		return r.errorAt(r.line, errLongLine)
	}
	size, trimmed := len(line), trimSpace(line)
	r.ranges = r.ranges[:0]
	var problem error
	if !r.isComment(trimmed) {
		if !r.settled {
			// An export's reader takes the rest of the file.
			if err := r.settle(trimmed); err != nil || r.rest == "" {
				return err
			}
		}
		switch {
		case !r.settled:
		case r.table == nil && r.geo.takes(trimmed):
			var err error
			if problem, err = r.geoStatements(withoutComment(trimmed)); err != nil {
				return err
			}
		default:
			size, problem = r.entriesOf(trimmed, size)
		}
	}
	number := r.line
	r.line += 1 + strings.Count(r.rest[:size], "\n")
	r.rest = r.rest[min(size+1, len(r.rest)):]
	if problem != nil {
		return r.bad(number, trimmed, problem)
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
	if r.headingLines++; r.headingLines <= maxHeadingLines && !isHeader(r.heading.header()) {
		if e := findExport(line, r.rest); e != nil {
			text := r.rest
			r.rest, r.settled = "", true
			if err := r.heading.close(r.collector, true); err != nil {
				return err
			}
			return e.read(text, r.line, r.collector)
		}
	}
	inColumns := !isStatement(line) && !isKeyword(withoutComment(line)) && (!r.geo.takes(line) || isHeader(r.heading.header()))
	if inColumns {
		r.table = findTable(r.rest, r.heading.header())
		if r.table == nil && !looksLikeAddress(strings.TrimLeft(line, `"'`)) {
			return r.heading.add(r.collector, r.line, line)
		}
	}
	r.settled = true
	if err := r.heading.close(r.collector, true); err != nil || !inColumns {
		return err
	}
	return r.readSample(line)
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
	var keys []string
	if r.table != nil {
		separators, keys = r.table.delimiter, r.table.keys
	}
	cells, size, err := r.splitter.split(r.rest, separators, r.table == nil)
	if err != nil {
		return lineSize, err
	}
	for i, cell := range cells {
		var key string
		if i < len(keys) {
			key = keys[i]
		}
		if err := r.checkField(key, cell); err != nil {
			return size, err
		}
	}
	var note string
	if r.table != nil {
		r.ranges, note, err = r.table.appendRow(r.ranges, cells)
	} else {
		r.ranges, note, err = appendFreeLine(r.ranges, cells, r.heading.namesRange)
	}
	if err != nil || len(cells) == 1 && note == "" {
		return size, err
	}
	return size, r.checkRest(cells, keys, note)
}

// checkRest looks at what a row holds beside its entries.
func (r *lineReader) checkRest(cells, keys []string, note string) (err error) {
	if note == "" && r.table == nil {
		note = cells[len(cells)-1]
	}
	if len(r.ranges) == 1 && isSingle(r.ranges[0]) && !strings.HasPrefix(note, "/") && lengthInNote.MatchString(note) {
		return fmt.Errorf("%s looks like a prefix length; write a CIDR, or start a note with #", quote(note))
	}
	if r.ranges, err = applyLength(r.ranges, cells); err != nil {
		return err
	}
	return cmp.Or(r.checkNote(note), r.checkUnused(cells, keys))
}
