// Package ipacl compiles allow and deny rules, written inline or in list files,
// into one table that it rebuilds when a file is replaced.
package ipacl

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/engine/internal/source"
)

// usualMaxAge is how long a publisher may fail before its list counts as stale.
const usualMaxAge = 48 * time.Hour

// Rule allows or denies one of Entries, the entries of File and those of Remote.
type Rule struct {
	Allow   bool
	Entries []string
	File    string
	Remote  source.Remote
}

// option is the rule's keyword in a config.
func (r Rule) option() string {
	switch {
	case r.Remote.IsHost():
		return verb(r.Allow) + "_host"
	case r.Remote.Name != "":
		return verb(r.Allow) + "_url"
	}
	return verb(r.Allow) + "_file"
}

// Options describes a list.
type Options struct {
	Rules []Rule
	// Ordered lets the first match decide, not the narrowest.
	Ordered      bool
	DefaultAllow bool
	SkipBadLines bool
	// Select picks parts of the files: JSON paths, sets or archive members.
	Select []string
	// ExemptsPrivate says that private clients never reach the list, so a
	// deny file that covers them is no cause for a warning.
	ExemptsPrivate bool
	// IsProxy, if set, reports a trusted proxy, which no downloaded entry denies.
	IsProxy func(netip.Addr) bool
	Watch   source.Watch
}

// List is a compiled access list. It is safe for concurrent use.
type List struct {
	options Options
	log     *slog.Logger
	files   *source.Set
	current atomic.Pointer[compiled]
	awaited []download

	mu        sync.Mutex // held while compiling
	parts     []part
	followers []func()
	warnings  []string // of the current table
}

// download is a source whose first data is on its way.
type download struct {
	option string
	wait   func() error
}

// part is one inline entry or one file.
type part struct {
	rule    int // its position in Options.Rules
	allow   bool
	entry   string
	option  string
	file    string           // a path, or what may be shown of a URL
	entries *iprange.Builder // each value is a line number, or 0 inline

	source *source.File[parsedList] // nil inline
	// namedBefore says that an earlier list of the config has the file too.
	namedBefore bool
	// spares is set for a downloaded deny list, which says nothing of private addresses and trusted proxies.
	spares bool
}

// compiled is one consistent state of every rule. The low bit of a table value
// is set where the verdict is not the default. In an ordered list the other
// bits hold the position of the deciding part, counted from 1.
type compiled struct {
	table *iprange.Table
	// overlay, if set, holds some of the parts and gives table's values their meaning.
	overlay *overlay
	parts   []part
	// spared, if some part spares, is the list with those parts left empty.
	spared *compiled
}

// New compiles a list and logs what is suspect about it. Identical options give
// the same List within one Set, and so are warned about once.
func New(files *source.Set, log *slog.Logger, o Options) (*List, error) {
	l, err := Begin(files, log, o)
	if err == nil {
		err = l.Finish()
	}
	if err != nil {
		return nil, err
	}
	return l, nil
}

// Begin is [New] without the wait for downloads. A list that [List.Waits] is of no use before [List.Finish].
func Begin(files *source.Set, log *slog.Logger, o Options) (*List, error) {
	return source.Share(files, fmt.Sprintf("%#v", o), func() (*List, error) {
		l := &List{options: o, log: log, files: files}
		for i, rule := range o.Rules {
			if err := l.addRule(files, i, rule); err != nil {
				return nil, err
			}
		}
		if l.awaited != nil {
			return l, nil
		}
		return l, l.Finish()
	})
}

// Waits reports whether the list has yet to be compiled.
func (l *List) Waits() bool { return l.current.Load() == nil }

// Finish waits for the list's downloads and compiles it, unless that has been done. It is for the time of loading.
func (l *List) Finish() error {
	if !l.Waits() {
		return nil
	}
	for _, download := range l.awaited {
		if err := download.wait(); err != nil {
			return fmt.Errorf("%s: %w", download.option, err)
		}
	}
	if err := l.checkSelected(); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.awaited = nil
	l.compile()
	return nil
}

func (l *List) addRule(files *source.Set, position int, rule Rule) error {
	at := source.Location{Path: rule.File, Remote: rule.Remote}
	if (at.Path == "" && !at.IsRemote()) == (len(rule.Entries) == 0) {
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
	if len(rule.Entries) > 0 {
		return nil
	}
	options := fileOptions{rule.Allow, l.options.SkipBadLines, maxFileEntries, l.options.Select}
	format := options.format()
	watch, isURL := l.options.Watch, at.IsRemote() && !rule.Remote.IsHost()
	if isURL && watch.MaxAge == 0 && rule.Remote.Refresh > 0 {
		watch.MaxAge = max(usualMaxAge, 2*rule.Remote.Refresh)
	}
	if !at.IsRemote() {
		format.ID, format.Parse = "file of a "+format.ID, options.parseWhole
	}
	file, wait, err := source.Begin(files, at, watch, format, l.refresh)
	if err != nil {
		return fmt.Errorf("%s: %w", rule.option(), err)
	}
	if wait != nil {
		l.awaited = append(l.awaited, download{rule.option(), wait})
	}
	l.parts = append(l.parts, part{
		rule: position, allow: rule.Allow, option: rule.option(), file: cmp.Or(rule.File, file.Name()), source: file, namedBefore: file.Users() > 1,
		spares: !rule.Allow && isURL,
	})
	return nil
}

// checkSelected refuses a selector that picks nothing in any file.
func (l *List) checkSelected() error {
	for _, selector := range l.options.Select {
		if !slices.ContainsFunc(l.parts, func(p part) bool {
			return p.source != nil && (p.source.Missing() || slices.Contains(p.source.Current().selected, selector))
		}) {
			return fmt.Errorf("`select %s` picks nothing; it takes a path in JSON, the name of a firewall's set, or a file in an archive", selector)
		}
	}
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
	for _, p := range current.parts {
		if p.source != nil && p.source.Current().entries != p.entries {
			l.compile()
			return
		}
	}
}

func (l *List) compile() {
	parts := slices.Clone(l.parts)
	for i, p := range parts {
		if p.source != nil {
			parts[i].entries = p.source.Current().entries
		}
	}
	c := l.compileParts(parts)
	c.spared = l.compileSpared(parts)
	reloaded := l.current.Swap(c) != nil

	before := l.warnings
	l.warnings = c.warnings(l.options, reloaded)
	for _, warning := range l.warnings {
		if !slices.Contains(before, warning) {
			l.log.Warn(warning)
		}
	}
	for _, follow := range l.followers {
		follow()
	}
}

func (l *List) compileParts(parts []part) *compiled {
	c := &compiled{parts: parts}
	c.overlay, c.table = l.compileOverlay(parts)
	if c.overlay == nil {
		c.table = l.tableOf(parts).Screened()
	}
	return c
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
	for _, i := range precedence(parts, l.options.Ordered) {
		all.AddAll(parts[i].entries, valueOf(i))
	}
	return flatten(&all, l.options.Ordered)
}

// precedence gives the positions of parts in the order in which they win ties.
func precedence(parts []part, ordered bool) []int {
	var first, second []int
	for i, p := range parts {
		if ordered || !p.allow {
			first = append(first, i)
		} else {
			second = append(second, i)
		}
	}
	return append(first, second...)
}

func flatten(b *iprange.Builder, ordered bool) *iprange.Table {
	if ordered {
		return b.FirstMatch()
	}
	return b.Narrowest()
}

// Allows gives the verdict on addr. An invalid address is never allowed.
func (l *List) Allows(addr netip.Addr) bool {
	c := l.current.Load()
	if c.overlay != nil {
		return c.allows(addr, l.options.DefaultAllow) || l.spares(c, addr)
	}
	// As in allows, which is too large to be inlined here.
	return addr.IsValid() && (c.table.Lookup(addr)&1 == 1) != l.options.DefaultAllow || c.spared != nil && l.spares(c, addr)
}

func (c *compiled) allows(addr netip.Addr, byDefault bool) bool {
	value := c.table.Lookup(addr)
	allow := (value&1 == 1) != byDefault
	if c.overlay != nil {
		allow, _ = c.overlay.decide(addr, value)
	}
	return allow && addr.IsValid()
}

// decidingPart is for ordered lists. It is -1 where the default decides.
func (c *compiled) decidingPart(addr netip.Addr) int {
	value := c.table.Lookup(addr)
	if c.overlay == nil {
		return int(value>>1) - 1
	}
	_, part := c.overlay.decide(addr, value)
	return part
}

// edges yields every address at which the deciding entry may change, in no
// order and with repeats.
func (c *compiled) edges() iter.Seq[netip.Addr] {
	tables := []*iprange.Table{c.table}
	if c.overlay != nil {
		tables = append(tables, c.overlay.table)
	}
	return func(yield func(netip.Addr) bool) {
		if !yield(netip.IPv4Unspecified()) || !yield(netip.IPv6Unspecified()) {
			return
		}
		for _, table := range tables {
			for r := range table.All() {
				if next := r.Last.Next(); !yield(r.First) || next.IsValid() && !yield(next) {
					return
				}
			}
		}
	}
}

// Sources names the list's files and remote sources, and those of them that have no data yet.
func (l *List) Sources() (all, missing []string) {
	for _, p := range l.current.Load().parts {
		if p.source == nil {
			continue
		}
		if all = append(all, p.source.Name()); p.missing() {
			missing = append(missing, p.source.Name())
		}
	}
	return all, missing
}

// IsWhole reports whether the table in force has the data of every source.
func (l *List) IsWhole() bool {
	return !slices.ContainsFunc(l.current.Load().parts, func(p part) bool {
		return p.missing() || p.source != nil && p.source.Current().entries != p.entries
	})
}

func (p part) missing() bool { return p.source != nil && p.source.Missing() }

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
	c := l.current.Load()
	if l.spares(c, addr) {
		c = c.spared
	}
	parts := c.parts
	matches := []Match{{Allowed: l.options.DefaultAllow && addr.IsValid()}}
	var holding iprange.Builder
	for _, i := range precedence(parts, l.options.Ordered) {
		for r, line := range parts[i].entries.Overlapping(iprange.Range{First: addr, Last: addr}) {
			holding.Add(r, uint32(len(matches)))
			matches = append(matches, parts[i].match(r, line))
		}
	}
	return matches[flatten(&holding, l.options.Ordered).Lookup(addr)]
}

func (p part) match(r iprange.Range, line uint32) Match {
	if p.file == "" {
		return Match{Allowed: p.allow, Entry: p.entry}
	}
	return Match{p.allow, r.String(), p.file, int(line)}
}
