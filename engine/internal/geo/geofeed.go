package geo

import (
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/archive"
	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/engine/internal/source"
	"github.com/caddyguard/caddy-guard/engine/internal/textfile"
)

const (
	maxGeofeedBytes   = 256 << 20
	maxGeofeedEntries = 5_000_000
)

// GeofeedOptions holds the lines and files of a geofeed (RFC 8805).
type GeofeedOptions struct {
	Entries []string
	Files   []source.Location
	Watch   source.Watch
}

// Geofeed locates an address by the longest prefix that holds it. For one
// prefix, an inline entry beats the files, and an earlier file a later one.
//
// Each file has a table of its own, so replacing one compiles only that one, at
// the price of one lookup a file.
type Geofeed struct {
	inline *feed
	files  []*source.File[feed]
}

// OpenGeofeed compiles the entries and files. A bad entry is an error; bad lines
// in a file are skipped, with one warning that files logs.
func OpenGeofeed(files *source.Set, o GeofeedOptions) (*Geofeed, error) {
	if len(o.Entries) == 0 && len(o.Files) == 0 {
		return nil, errors.New("a geofeed locator needs at least one `entry` or `file`")
	}
	inline, err := compileEntries(o.Entries)
	if err != nil {
		return nil, err
	}
	g := &Geofeed{inline: inline}
	for _, at := range o.Files {
		file, err := source.OpenAt(files, at, o.Watch, source.Format[feed]{
			ID:       "geofeed",
			MaxBytes: maxGeofeedBytes,
			Parse: func(path string, data []byte) (*feed, source.Info, error) {
				return compileFeed(path, data, maxGeofeedEntries)
			},
			Empty:  func() *feed { return newFeedBuilder().feed() },
			Listed: (*feed).placed,
			VetDownload: func(old, answer *feed) error {
				if old.serves != 0 && answer.serves == 0 {
					return errors.New("the answer places no one, so it may be an error that names an address")
				}
				return nil
			},
			Vet: func(old, replacement *feed) error {
				if old.entries > 0 && replacement.entries == 0 {
					return fmt.Errorf("%s: the geofeed lost every entry; restore it, or reload the config to accept an empty one", at.Path)
				}
				return nil
			},
		}, nil)
		if err != nil {
			return nil, err
		}
		g.files = append(g.files, file)
	}
	return g, nil
}

// CheckGeofeedEntry reports what OpenGeofeed would refuse in one inline entry.
func CheckGeofeedEntry(line string) error {
	_, err := parseEntry(line)
	return err
}

// Locate returns where the feed places addr.
func (g *Geofeed) Locate(addr netip.Addr) Location {
	best := g.inline.find(addr)
	for _, file := range g.files {
		if c := file.Current().find(addr); c.rank > best.rank {
			best = c
		}
	}
	return best.Location
}

// Serves returns the fields that at least one entry has.
func (g *Geofeed) Serves() Fields {
	serves := g.inline.serves
	for _, file := range g.files {
		serves |= file.Current().serves
	}
	return serves
}

// Sources names the files, and those of them that have no data yet.
func (g *Geofeed) Sources() (all, missing []string) { return sourcesOf(g.files...) }

// Restore goes back to the serving config's data for the files that have lost theirs.
func (g *Geofeed) Restore() {
	for _, file := range g.files {
		file.Restore()
	}
}

// feed is the compiled entries of one file, or the inline ones.
type feed struct {
	table   *iprange.Table // holds indexes into claims
	claims  []claim
	entries int
	serves  Fields
}

// claim is what an entry says. One that places no one still has a rank, so that
// it hides shorter prefixes in other files too.
type claim struct {
	Location
	rank uint8 // the prefix length plus one; 0: no entry
}

func (f *feed) find(addr netip.Addr) *claim { return &f.claims[f.table.Lookup(addr)] }

// placed yields the addresses that have a location.
func (f *feed) placed() iter.Seq[iprange.Range] {
	return func(yield func(iprange.Range) bool) {
		for r, number := range f.table.All() {
			if f.claims[number].Placed() && !yield(r) {
				return
			}
		}
	}
}

// feedBuilder collects rows. The first row for a prefix stands.
type feedBuilder struct {
	ranges iprange.Builder
	claims numbering[claim]
	seen   map[prefixKey]uint32 // a prefix's claim number
	serves Fields
}

// prefixKey is half the size of a netip.Prefix, and has no pointer to trace.
type prefixKey struct {
	addr [16]byte
	bits uint8
}

func newFeedBuilder() *feedBuilder {
	return &feedBuilder{claims: newNumbering[claim](), seen: map[prefixKey]uint32{}}
}

func (b *feedBuilder) add(r row) error {
	key := prefixKey{r.prefix.Addr().As16(), uint8(r.prefix.Bits())}
	if earlier, ok := b.seen[key]; ok {
		if b.claims.values[earlier].Location != r.location {
			return errPlacedTwice
		}
		return nil
	}
	number := b.claims.number(claim{r.location, key.bits + 1})
	b.seen[key] = number
	b.ranges.Add(iprange.FromPrefix(r.prefix), number)
	b.serves |= r.location.fields()
	return nil
}

var errPlacedTwice = errors.New("an earlier entry puts the same prefix in another place; remove one of them")

func (b *feedBuilder) feed() *feed {
	return &feed{table: b.ranges.Narrowest(), claims: slices.Clone(b.claims.values), entries: len(b.seen), serves: b.serves}
}

func compileEntries(entries []string) (*feed, error) {
	b := newFeedBuilder()
	for _, entry := range entries {
		r, err := parseEntry(entry)
		if err != nil {
			return nil, err
		}
		if err := b.add(r); err != nil {
			return nil, fmt.Errorf("geofeed entry %s: %w", quote(entry), err)
		}
	}
	return b.feed(), nil
}

func parseEntry(entry string) (row, error) {
	if strings.ContainsAny(strings.TrimSpace(entry), "\r\n") {
		return row{}, fmt.Errorf("geofeed entry %s has several lines: write one `entry` for each", quote(entry))
	}
	c := splitCells(strings.TrimSpace(entry))
	r, problem := c.row()
	if problem != noProblem {
		return row{}, fmt.Errorf("geofeed entry %s: %s", quote(entry), c.explain(problem))
	}
	return r, nil
}

func compileFeed(path string, data []byte, maxEntries int) (*feed, source.Info, error) {
	data, err := archive.One(data, maxGeofeedBytes, ".csv")
	if err != nil {
		return nil, source.Info{}, fmt.Errorf("%s: %w", path, err)
	}
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, source.Info{}, fmt.Errorf("%s: %w", path, err)
	}
	if number := linePastLimit(text, maxEntries); number > 0 {
		return nil, source.Info{}, fmt.Errorf("%s:%d: the geofeed is over the limit of %d entries; use a smaller one", path, number, maxEntries)
	}
	b := newFeedBuilder()
	var bad badLines
	split := splitCells
	number := 0
	for line := range strings.SplitSeq(text, "\n") {
		number++
		c := split(line)
		if c == (cells{}) {
			continue
		}
		r, problem := c.row()
		if problem == badPrefix && len(b.seen) == 0 && number <= lastHeaderLine {
			if named, ok := readHeader(line); ok {
				split = named
				bad.forgetTitles()
				continue
			}
		}
		if problem == shortMapped {
			return nil, source.Info{}, fmt.Errorf("%s:%d: %s", path, number, c.explain(problem))
		}
		if problem != noProblem {
			bad.add(number, line, func() string { return c.explain(problem) })
			bad.addressed = bad.addressed || problem != badPrefix
		} else if err := b.add(r); err != nil {
			bad.add(number, line, err.Error)
		}
	}

	f := b.feed()
	info := source.Info{Entries: f.entries}
	switch {
	case f.entries == 0 && bad.count > 0:
		return nil, info, fmt.Errorf("%s: no line is a geofeed entry; the first is %s", path, bad.first)
	case f.entries == 0:
		info.Warnings = []string{"the geofeed has no entries, so it places no one"}
	case bad.count == 1:
		info.Warnings = []string{"skipped 1 bad geofeed line: " + bad.first}
	case bad.count > 1:
		info.Warnings = []string{fmt.Sprintf("skipped %d bad geofeed lines; the first is %s", bad.count, bad.first)}
	}
	return f, info, nil
}

// linePastLimit returns the number of the first row past the limit, or 0. Rows
// are counted before any is kept, which takes many times the file's size.
func linePastLimit(text string, maxRows int) (number int) {
	if strings.Count(text, "\n") < maxRows {
		return 0
	}
	for line := range strings.SplitSeq(text, "\n") {
		if number++; splitCells(line) == (cells{}) {
			continue
		}
		if maxRows--; maxRows < 0 {
			return number
		}
	}
	return 0
}

// badLines counts the skipped lines of a file, and describes only the first.
type badLines struct {
	count     int
	first     string
	addressed bool // one of them starts with a prefix, so is no title
}

func (b *badLines) add(number int, line string, cause func() string) {
	if b.count++; b.count == 1 {
		b.first = fmt.Sprintf("line %d, %s: %s", number, quote(line), cause())
	}
}

// forgetTitles excuses the text above a spreadsheet's header row.
func (b *badLines) forgetTitles() {
	if !b.addressed {
		*b = badLines{}
	}
}
