package ipacl

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/archive"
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
	// selectors pick parts of JSON or YAML, named sets, or members of an archive.
	selectors []string
}

// parsedList is a parsed file.
type parsedList struct {
	entries  *iprange.Builder // each value is a line number
	selected []string         // the selectors that found something in it
	glimpse                   // of the last member of an archive
}

func (o fileOptions) format() source.Format[parsedList] {
	return source.Format[parsedList]{
		ID:              fmt.Sprintf("list %#v", o),
		MaxBytes:        maxFileBytes,
		Parse:           o.parse,
		Empty:           func() *parsedList { return &parsedList{entries: new(iprange.Builder)} },
		Listed:          (*parsedList).listed,
		VetDownload:     vetDownload,
		EmptyAfterGrace: true,
		EditedByHand:    true,
	}
}

func (o fileOptions) parse(name string, data []byte) (*parsedList, source.Info, error) {
	members, err := archive.Unpack(data, maxFileBytes)
	if err != nil {
		return nil, source.Info{}, fmt.Errorf("%s: %w", name, err)
	}
	file := new(parsedList)
	chosen := slices.DeleteFunc(slices.Clone(members), func(m archive.Member) bool {
		i := slices.IndexFunc(o.selectors, func(s string) bool { return s == m.Name || m.Name != "" && s == path.Base(m.Name) })
		if i >= 0 {
			file.selected = append(file.selected, o.selectors[i])
		}
		return i < 0
	})
	if len(chosen) == 0 && len(members) > 1 {
		return nil, source.Info{}, fmt.Errorf("%s: the archive holds several files; pick with `select <name>...` among %s", name, archive.Names(members))
	} else if len(chosen) == 0 {
		chosen = members
	}
	o.selectors = slices.DeleteFunc(slices.Clone(o.selectors), func(s string) bool { return slices.Contains(file.selected, s) })

	var warnings []string
	for _, member := range chosen {
		c := collector{fileOptions: o, path: name, entries: new(iprange.Builder)}
		if len(members) > 1 {
			c.path += ": " + quote(member.Name)
		}
		if err := c.read(member.Data); err != nil {
			return nil, source.Info{}, err
		}
		file.selected, warnings = append(file.selected, c.selected...), append(warnings, c.warnings...)
		file.glimpse = c.glimpse
		if file.entries == nil {
			file.entries = c.entries
		} else {
			file.entries.Append(c.entries)
		}
		if file.entries.Len() > o.maxEntries {
			return nil, source.Info{}, fmt.Errorf("%s: %w", name, o.tooManyEntries())
		}
	}
	return file, source.Info{Entries: file.entries.Len(), Warnings: warnings}, nil
}

// parseWhole is parse for a file, which has no hold to wait in if it is cut off.
func (o fileOptions) parseWhole(name string, data []byte) (*parsedList, source.Info, error) {
	file, info, err := o.parse(name, data)
	if err == nil && file.endsInsideLength() {
		return nil, source.Info{}, fmt.Errorf("%s: the file seems to be cut off inside its last entry, %s; download it again, or if that is meant, end the line", name, file.unfinished)
	}
	return file, info, err
}

func (o fileOptions) tooManyEntries() error {
	return fmt.Errorf("the list is over the limit of %d entries; merge addresses into CIDRs", o.maxEntries)
}

func (c *collector) read(data []byte) error {
	text, err := textfile.Decode(data)
	if err != nil {
		return fmt.Errorf("%s: %w", c.path, err)
	}
	c.glimpse = glimpseOf(text)
	if document, ok := findJSON(text); ok {
		err = readJSON(document, strings.Count(text[:len(text)-len(document)], "\n"), c)
	} else if isYAML(text) {
		err = readYAML(text, c)
	} else {
		err = readLines(text, c)
	}
	if err != nil {
		return err
	}
	return c.judgeBadLines()
}
