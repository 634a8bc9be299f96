package ipacl

import (
	"fmt"
	"iter"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/caddyguard/caddy-guard/engine/internal/fetch"
	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/engine/internal/source"
)

// longestMessage is the most that an error sentence or document is taken to have.
const longestMessage = 4 << 10

var (
	anyWord = regexp.MustCompile(`\pL{2,}`)
	// failureWords are what a publisher says to an address that it refuses.
	failureWords = regexp.MustCompile(`(?i)\b(rate.?limit\w*|too many|try again|retry|slow down|exceed\w*|throttl\w*|quota|error|fail(ed|ure)?|` +
		`denied|forbidden|unauthori[sz]ed|not (allowed|authori[sz]ed|permitted|found)|invalid|expired|unavailable|` +
		`(is|was|been) (blocked|banned)|your?|please|(status|code)\W{1,4}[45]\d\d)\b`)
	statusKey = regexp.MustCompile(`(?i)(status|code)$`)
	// lastEntry is an address or a CIDR at the very end of a text.
	lastEntry = regexp.MustCompile(`[\da-fA-F:.]+(/\d+)?$`)
)

// glimpse is what a list's text shows of whether it is a whole list, and no error message.
type glimpse struct {
	// wording is the start of the text without its comments. prose is the part of it
	// that may be a sentence, which in JSON leaves out keys and arrays.
	wording, prose string
	short          bool
	// unfinished is the entry that ends the text, if no line end follows it.
	unfinished string
}

func glimpseOf(text string) glimpse {
	const longestEntry = 64
	g := glimpse{short: len(text) <= longestMessage}
	lastLine := text[strings.LastIndexByte(text, '\n')+1:]
	if withoutComment(lastLine) == lastLine {
		// The clone lets go of the text.
		g.unfinished = strings.Clone(lastEntry.FindString(lastLine[max(len(lastLine)-longestEntry, 0):]))
	}
	start := text[:min(len(text), longestMessage)]
	var wording, prose strings.Builder
	for line := range strings.Lines(start) {
		line, _, _ = strings.Cut(" "+withoutComment(line), " ;")
		line, _, _ = strings.Cut(line, " //")
		wording.WriteString(line)
	}
	g.wording = withoutAddresses(wording.String())
	g.prose = g.wording
	if document, ok := findJSON(start); ok {
		gjson.ForEachLine(document, func(value gjson.Result) bool {
			writeValues(&prose, "", value)
			return true
		})
		g.prose = withoutAddresses(prose.String())
	}
	return g
}

func withoutAddresses(text string) string {
	return strings.Join(slices.DeleteFunc(strings.FieldsFunc(text, endsEntry), looksLikeAddress), " ")
}

// endsInsideLength finds what is left of /24 or /128, which is far too short for the address before it.
func (g glimpse) endsInsideLength() bool {
	network, err := netip.ParsePrefix(g.unfinished)
	return err == nil && network != network.Masked() && network.Bits() <= network.Addr().BitLen()/10
}

// writeValues writes the strings of a JSON value that are in no array, and any status code.
func writeValues(prose *strings.Builder, key string, value gjson.Result) {
	switch {
	case value.IsObject():
		value.ForEach(func(key, inner gjson.Result) bool {
			writeValues(prose, key.Str, inner)
			return true
		})
	case statusKey.MatchString(key):
		prose.WriteString("status " + value.String() + " ")
	default:
		prose.WriteString(value.Str + " ")
	}
}

func (l *parsedList) listed() iter.Seq[iprange.Range] {
	return source.Ranges(overlapping(l.entries, everyAddress))
}

// vetDownload finds an answer that parses as a list and is none. old is empty for the first.
func vetDownload(old, next *parsedList) error {
	if err := vetAsMessage(old, next); err != nil {
		return err
	}
	if isCut(old, next) {
		return fetch.Doubt{Reason: fmt.Sprintf("it seems to be cut off inside its last entry, %s", next.unfinished)}
	}
	return nil
}

// vetAsMessage finds an error that names the address which asked, and perhaps the server's.
// A tiny list may have notes, so only wording that the last good list lacks counts.
func vetAsMessage(old, next *parsedList) error {
	if !next.short || next.entries.Len() > 2 {
		return nil
	}
	addresses := slices.Compact(slices.Collect(next.listed()))
	if slices.ContainsFunc(addresses, func(r iprange.Range) bool { return !isSingle(r) }) {
		return nil
	}
	if len(addresses) == 1 && countNew(failureWords, old.prose, next.prose) > 0 {
		return fmt.Errorf("the answer reads as an error that names an address, and not as a list: %s; "+
			"if those words are a note on an entry, start it with #", quote(next.prose))
	}
	for range overlapping(old.entries, addresses) {
		return nil
	}
	if old.entries.Len() > 0 && countNew(anyWord, old.wording, next.wording) >= 2 {
		return fetch.Doubt{Reason: "it has none of the earlier entries, and reads like a message that names an address"}
	}
	return nil
}

// countNew counts the matches in next that old does not contain.
func countNew(pattern *regexp.Regexp, old, next string) int {
	return len(slices.DeleteFunc(pattern.FindAllString(next, -1), func(match string) bool { return strings.Contains(old, match) }))
}

// isCut reports whether the text ends inside an entry. Many publishers write no last
// line end, so that alone shows nothing.
func isCut(old, next *parsedList) bool {
	ranges, err := ParseEntry(next.unfinished)
	if err != nil {
		return false
	}
	if next.endsInsideLength() {
		return true
	}
	// Otherwise the entry must be new, and the start of one that has gone.
	gone := map[iprange.Range]bool{}
	for r := range old.listed() {
		if r == ranges[0] {
			return false
		}
		if strings.HasPrefix(r.String(), next.unfinished) {
			gone[r] = true
		}
	}
	for r := range next.listed() {
		delete(gone, r)
	}
	return len(gone) > 0
}
