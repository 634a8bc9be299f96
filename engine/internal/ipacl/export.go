package ipacl

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
)

// export is a format in which a firewall or a server writes its addresses.
type export struct {
	// starts matches the first line that is no comment.
	starts *regexp.Regexp
	// holds, if set, must be in the file too, where the first line could be a title.
	holds string
	// newReader returns the function that reads each line of one file.
	newReader func(*exportReader) func(line string) error
}

var exports = []export{
	{regexp.MustCompile(`^(create \S+ (-\S+ )?(hash|bitmap|list):|add \S+ [\da-fA-F]*[.:]|(flush|destroy) \S+$|(\S*/)?ipset (-|create|add|flush|destroy))`), "add ", readIPSetCommands},
	{regexp.MustCompile(`^create \S+ (hash|bitmap|list):`), "", readIPSetCommands},
	{regexp.MustCompile(`^Name: \S+$`), "Members:", readIPSetListing},
	{regexp.MustCompile(`^(nft )?((add |create )?(table|set|element) .*\{|elements\s*=|(re)?define \w+\s*=|(add|flush|delete|table) (table|ruleset|set|ip6?|inet|netdev)\b)`), "{", readNftables},
	{regexp.MustCompile(`^(/[a-z]|:[a-z]+ |add )`), "address=", readRouterOS},
	{regexp.MustCompile(`^(\*(filter|raw|mangle|nat)$|(\S*ip6?tables )?-[AIN] \S+( \d+)? -|\S*ip6?tables -)`), "", readIPTables},
	{regexp.MustCompile(`^(?i)(<\w|require (not |ip |all )|(allow|deny) from |order (allow|deny) ?,)`), "", readApache},
	{regexp.MustCompile(`^(@[\w.-]+\s+(\{|not |(remote|client)_ip\s)|\([\w.-]+\)\s+\{|((remote|client)_ip|trusted_proxies( static)?) +([\da-fA-F]*[.:]|private_ranges))`), "", readCaddyfile},
	{regexp.MustCompile(`^(ExitNode [\dA-Fa-f]+$|ExitAddress |@type tordnsel)`), "", readTorExits},
	{regexp.MustCompile(`^[\d.]{7,15} - [\d.]{7,15} , \d{1,3} ,|^[\d.]{7,15} ?- ?[\d.]{7,15} ?, ?0\d\d ?,|^(\d{3}\.){3}\d{3} ?- ?[\d.]{15} ?, ?\d{3} ?,`), "", readIPFilter},
	{regexp.MustCompile(`^[^#]*:\s?(\d+\.){3}\d+ ?- ?(\d+\.){3}\d+$`), "", readP2P},
	{regexp.MustCompile(`^(ALL|[a-z][\w.-]*)(, ?[\w.-]+)*\s*:\s*(\d+\.\d*[.\s]|\d+\.$|\[[\da-fA-F:]+\]|ALL\b| [\da-fA-F]+:[\da-fA-F:]*:)`), "", readHostsAccess},
}

// findExport returns nil unless line, which starts text, starts an export.
func findExport(line, text string) *export {
	if len(line) > maxHeadingBytes {
		line = line[:maxHeadingBytes]
	}
	// Only two formats start a line with an address, and neither in a way that a plain list could.
	if word, _ := cutWord(line); looksLikeAddress(line) && !strings.Contains(line, " , ") && !zeroPadded.MatchString(word) {
		return nil
	}
	for i, e := range exports {
		if e.starts.MatchString(line) && strings.Contains(text, e.holds) {
			return &exports[i]
		}
	}
	return nil
}

// exportReader gives an export's reader somewhere to put entries.
type exportReader struct {
	groups
	sets    map[string]*group
	pending []setEntry // of the current line, which counts whole or not at all
	// unfinished is set while the file is inside a block that must be closed.
	unfinished bool
}

type setEntry struct {
	set    string // "" in a format without named sets
	entry  iprange.Range
	except bool
}

func (r *exportReader) take(set, text string, except bool) error {
	entry, err := parseRange(text)
	if err != nil {
		return fmt.Errorf("%s %w", quote(text), err)
	}
	r.pending = append(r.pending, setEntry{set, entry, except})
	return nil
}

// declare makes a set known even if it stays empty.
func (r *exportReader) declare(name string) *group {
	if r.sets[name] == nil && len(r.sets) <= 2*maxGroups {
		r.sets[name] = &group{name: name, meaning: meaningOf(name)}
	}
	return r.sets[name]
}

func notOf(format, line string) error {
	return fmt.Errorf("%s is not understood in %s; remove it, or start it with #", quote(line), format)
}

// read starts at the line with this number.
func (e *export) read(text string, number int, c *collector) error {
	r := &exportReader{groups: groups{collector: c}, sets: map[string]*group{}}
	readLine := e.newReader(r)
	for text != "" {
		line, rest, lines := cutContinued(text)
		text = rest
		if len(line) > maxLineBytes {
			return r.errorAt(number, errLongLine)
		}
		r.pending = r.pending[:0]
		if line != "" && line[0] != '#' {
			if err := r.commit(number, line, readLine(line)); err != nil {
				return err
			}
		}
		number += lines
	}
	if r.unfinished {
		return r.errorAt(number-1, errors.New("a block is not closed, so the file is cut short; download it again"))
	}
	return r.choose()
}

// cutContinued takes one line off text, joined to the next wherever it ends in a backslash.
func cutContinued(text string) (line, rest string, lines int) {
	var joined strings.Builder
	for rest = text; ; {
		line, rest, _ = strings.Cut(rest, "\n")
		lines++
		start, continued := strings.CutSuffix(trimSpace(line), `\`)
		if !continued && lines == 1 {
			return start, rest, lines
		}
		if joined.WriteString(start); !continued {
			return trimSpace(joined.String()), rest, lines
		}
	}
}

func (r *exportReader) commit(number int, line string, problem error) error {
	if problem != nil {
		return r.bad(number, line, problem)
	}
	for _, e := range r.pending {
		set := r.declare(e.set)
		if set == nil {
			return r.errorAt(number, fmt.Errorf("the file has more than %d sets; export only the one to use", maxGroups))
		}
		if err := r.put(set, number, e.entry, e.except); err != nil {
			return err
		}
	}
	return nil
}

func (r *exportReader) choose() error {
	if _, unnamed := r.sets[""]; len(r.selectors) > 0 && len(r.sets) > 0 && (!unnamed || len(r.sets) > 1) {
		for _, name := range r.selectors {
			if set := r.sets[name]; set != nil && !slices.Contains(r.selected, name) {
				r.selected = append(r.selected, name)
				r.use(set)
			}
		}
		if len(r.selected) == 0 {
			return r.nothingSelected()
		}
		return nil
	}
	if r.differ() {
		return r.several()
	}
	for _, set := range r.all {
		if r.checkVerb(set.meaning) != nil {
			return r.errorAt(set.line, fmt.Errorf("the set's name contradicts %s_file; to use it all the same, add `select %s`", verb(r.allow), quote(set.name)))
		}
		r.use(set)
	}
	return nil
}
