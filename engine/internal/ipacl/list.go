// Package ipacl compiles allow and deny rules, written inline or in list files,
// into one table that it rebuilds when a file is replaced.
package ipacl

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/engine/internal/source"
)

// Rule allows or denies either Entries or the entries of File.
type Rule struct {
	Allow   bool
	Entries []string
	File    string
}

// Options describes a list.
type Options struct {
	Rules []Rule
	// Ordered lets the first match decide, not the narrowest.
	Ordered      bool
	DefaultAllow bool
	SkipBadLines bool
	// ExemptsPrivate says that private clients never reach the list, so a
	// deny file that covers them is no cause for a warning.
	ExemptsPrivate bool
	Watch          source.Watch
}

// List is a compiled access list. It is safe for concurrent use.
type List struct {
	options Options
	log     *slog.Logger
	current atomic.Pointer[compiled]

	mu       sync.Mutex // held while compiling
	parts    []part
	files    map[int]*source.File[iprange.Builder] // by position in parts
	warnings []string                              // of the current table
}

// part is one inline entry or one file.
type part struct {
	rule    int // its position in Options.Rules
	allow   bool
	entry   string
	file    string
	entries *iprange.Builder // each value is a line number, or 0 inline
}

// compiled is one consistent state of every rule. The low bit of a table value
// is set where the verdict is not the default. In an ordered list the other
// bits hold the position of the deciding part, counted from 1.
type compiled struct {
	table *iprange.Table
	parts []part
}

// New compiles a list and logs what is suspect about it. Identical options give
// the same List within one Set, and so are warned about once.
func New(files *source.Set, log *slog.Logger, o Options) (*List, error) {
	return source.Share(files, fmt.Sprintf("%#v", o), func() (*List, error) {
		l := &List{options: o, log: log, files: map[int]*source.File[iprange.Builder]{}}
		for i, rule := range o.Rules {
			if err := l.addRule(files, i, rule); err != nil {
				return nil, err
			}
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.compile()
		return l, nil
	})
}

func (l *List) addRule(files *source.Set, position int, rule Rule) error {
	if (rule.File == "") == (len(rule.Entries) == 0) {
		return errors.New(verb(rule.Allow) + " needs either entries or a file")
	}
	for _, entry := range rule.Entries {
		ranges, err := ParseEntry(entry)
		if err != nil {
			return fmt.Errorf("%s: %w", verb(rule.Allow), err)
		}
		entries := new(iprange.Builder)
		for _, r := range ranges {
			entries.Add(r, 0)
		}
		l.parts = append(l.parts, part{rule: position, allow: rule.Allow, entry: entry, entries: entries})
	}
	if rule.File == "" {
		return nil
	}
	format := fileOptions{rule.Allow, l.options.SkipBadLines, maxFileEntries}.format()
	file, err := source.Open(files, rule.File, l.options.Watch, format, l.refresh)
	if err != nil {
		return fmt.Errorf("%s_file: %w", verb(rule.Allow), err)
	}
	l.files[len(l.parts)] = file
	l.parts = append(l.parts, part{rule: position, allow: rule.Allow, file: rule.File})
	return nil
}

// refresh is called for each file that changed; the first call takes them all.
func (l *List) refresh() {
	l.mu.Lock()
	defer l.mu.Unlock()
	current := l.current.Load()
	if current == nil {
		return
	}
	for i, file := range l.files {
		if file.Current() != current.parts[i].entries {
			l.compile()
			return
		}
	}
}

func (l *List) compile() {
	c := &compiled{parts: slices.Clone(l.parts)}
	for i, file := range l.files {
		c.parts[i].entries = file.Current()
	}
	c.table = l.tableOf(c.parts).Screened()
	reloaded := l.current.Swap(c) != nil

	before := l.warnings
	l.warnings = c.warnings(l.options, reloaded)
	for _, warning := range l.warnings {
		if !slices.Contains(before, warning) {
			l.log.Warn(warning)
		}
	}
}

func (l *List) tableOf(parts []part) *iprange.Table {
	valueOf := func(i int) (value uint32) {
		if l.options.Ordered {
			value = uint32(i+1) << 1
		}
		if parts[i].allow != l.options.DefaultAllow {
			value |= 1
		}
		return value
	}
	if len(parts) == 1 {
		return parts[0].entries.Union(valueOf(0))
	}
	var all iprange.Builder
	for _, i := range l.precedence(parts) {
		all.AddAll(parts[i].entries, valueOf(i))
	}
	return l.flatten(&all)
}

// precedence gives the positions of parts in the order in which they win ties.
func (l *List) precedence(parts []part) []int {
	var first, second []int
	for i, p := range parts {
		if l.options.Ordered || !p.allow {
			first = append(first, i)
		} else {
			second = append(second, i)
		}
	}
	return append(first, second...)
}

func (l *List) flatten(b *iprange.Builder) *iprange.Table {
	if l.options.Ordered {
		return b.FirstMatch()
	}
	return b.Narrowest()
}

// Allows gives the verdict on addr. An invalid address is never allowed.
func (l *List) Allows(addr netip.Addr) bool {
	return l.current.Load().allows(addr, l.options.DefaultAllow)
}

func (c *compiled) allows(addr netip.Addr, byDefault bool) bool {
	return addr.IsValid() && (c.table.Lookup(addr)&1 == 1) != byDefault
}

// Match is a verdict and the entry that gave it.
type Match struct {
	Allowed bool
	Entry   string // "" when the default decided
	File    string // "" for an inline entry
	Line    int
}

// Explain gives the verdict on addr with its cause. It scans every entry, so it
// is for operators' questions and not for the request path.
func (l *List) Explain(addr netip.Addr) Match {
	addr = iprange.Canonical(addr)
	parts := l.current.Load().parts
	matches := []Match{{Allowed: l.options.DefaultAllow && addr.IsValid()}}
	var holding iprange.Builder
	for _, i := range l.precedence(parts) {
		for r, line := range parts[i].entries.Overlapping(iprange.Range{First: addr, Last: addr}) {
			holding.Add(r, uint32(len(matches)))
			matches = append(matches, parts[i].match(r, line))
		}
	}
	return matches[l.flatten(&holding).Lookup(addr)]
}

func (p part) match(r iprange.Range, line uint32) Match {
	if p.file == "" {
		return Match{Allowed: p.allow, Entry: p.entry}
	}
	return Match{p.allow, r.String(), p.file, int(line)}
}
