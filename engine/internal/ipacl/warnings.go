package ipacl

import (
	"fmt"
	"hash/maphash"
	"iter"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
)

// warnings gives at most one warning of each kind, however long the list is.
func (c *compiled) warnings(o Options, reloaded bool) (all []string) {
	note := func(warning string, count int) {
		if count > 1 {
			warning += fmt.Sprintf(" (and %d more like it)", count-1)
		}
		if count > 0 {
			all = append(all, warning)
		}
	}
	if o.Ordered {
		note(c.unreachable())
	} else {
		note(c.conflicts())
	}
	if !o.ExemptsPrivate {
		note(c.privateDenials(o.DefaultAllow))
	}
	if !reloaded { // the watcher warns of a file that it empties
		note(c.emptyFiles())
	}
	switch {
	case c.allowsAnyone(o.DefaultAllow), slices.ContainsFunc(c.parts, func(p part) bool { return p.allow && p.missing() }):
	case o.DefaultAllow:
		note("this list allows nobody, because its deny rules cover every address; narrow them, or add an `allow` that beats them", 1)
	default:
		note("this list allows nobody; add `default allow` to refuse only what it denies, or an `allow` that no deny rule beats", 1)
	}
	return all
}

// all yields each range of the part with its line.
func (p part) all() iter.Seq2[iprange.Range, uint32] { return overlapping(p.entries, everyAddress) }

func overlapping(entries *iprange.Builder, ranges []iprange.Range) iter.Seq2[iprange.Range, uint32] {
	return func(yield func(iprange.Range, uint32) bool) {
		for _, wanted := range ranges {
			for r, line := range entries.Overlapping(wanted) {
				if !yield(r, line) {
					return
				}
			}
		}
	}
}

func (p part) String() string {
	if p.file != "" {
		return "`" + p.option + " " + p.file + "`"
	}
	return "`" + verb(p.allow) + " " + p.entry + "`"
}

func (p part) at(line uint32) string {
	if p.file != "" {
		return fmt.Sprintf("%s:%d", p.file, line)
	}
	return p.String()
}

// conflicts finds ranges that are both allowed and denied. It remembers hashes
// of the smaller side, which may still have millions of entries.
func (c *compiled) conflicts() (first string, count int) {
	size := map[bool]int{}
	for _, p := range c.parts {
		size[p.allow] += p.entries.Len()
	}
	smaller := size[true] < size[false]
	if size[smaller] == 0 {
		return "", 0
	}
	type place struct{ part, line uint32 }
	seed := maphash.MakeSeed()
	places := make(map[uint64]place, size[smaller])
	// A scan for each of a few ranges is quicker than hashing a whole file.
	const few = 16
	var wanted []iprange.Range
	for i, p := range c.parts {
		if p.allow == smaller {
			for r, line := range p.all() {
				if size[smaller] <= few {
					wanted = append(wanted, r)
				}
				places[maphash.Comparable(seed, r)] = place{uint32(i), line}
			}
		}
	}
	if wanted == nil {
		wanted = everyAddress
	} else {
		wanted = rangesOf(setOf(wanted))
	}
	for _, p := range c.parts {
		if p.allow == smaller {
			continue
		}
		for r, line := range overlapping(p.entries, wanted) {
			if other, ok := places[maphash.Comparable(seed, r)]; ok {
				if count++; count == 1 {
					first = fmt.Sprintf("%s is both allowed and denied, by %s and %s, so it is denied; remove one, or use `match ordered`",
						r, c.parts[other.part].at(other.line), p.at(line))
				}
			}
		}
	}
	return first, count
}

// unreachable finds the parts of an ordered list that earlier rules cover.
func (c *compiled) unreachable() (first string, count int) {
	decides := make([]bool, len(c.parts))
	undecided := len(c.parts)
	for addr := range c.edges() {
		if i := c.decidingPart(addr); i >= 0 && !decides[i] {
			decides[i] = true
			if undecided--; undecided == 0 {
				break
			}
		}
	}
	for i, p := range c.parts {
		if decides[i] {
			continue
		}
		for r := range p.all() {
			if at := c.decidingPart(r.First); at >= 0 && c.parts[at].rule != p.rule {
				if count++; count == 1 {
					first = fmt.Sprintf("%s never applies, because earlier rules such as %s cover it completely; move it up or remove it", p, c.parts[at])
				}
			}
			break
		}
	}
	return first, count
}

// privateDenials finds the deny files that lock out private clients.
func (c *compiled) privateDenials(defaultAllow bool) (first string, count int) {
	for _, p := range c.parts {
		if p.allow || p.file == "" || p.spares {
			continue
		}
	file:
		for _, private := range privateRanges {
			for r, line := range p.entries.Overlapping(private) {
				shared := r.First
				if shared.Less(private.First) {
					shared = private.First
				}
				if c.allows(shared, defaultAllow) {
					continue
				}
				if count++; count == 1 {
					first = fmt.Sprintf("%s denies %s, which covers private addresses, so clients on your own network are refused; add `exempt private` to let them in", p.at(line), r)
				}
				break file
			}
		}
	}
	return first, count
}

func (c *compiled) emptyFiles() (first string, count int) {
	for _, p := range c.parts {
		if p.entries.Len() == 0 && !p.missing() {
			if count++; count == 1 {
				first = p.String() + " has no entries; check the job that writes it"
			}
		}
	}
	return first, count
}

// allowsAnyone tests each address at which the verdict may turn to allow.
func (c *compiled) allowsAnyone(defaultAllow bool) bool {
	for addr := range c.edges() {
		if c.allows(addr, defaultAllow) {
			return true
		}
	}
	return false
}
