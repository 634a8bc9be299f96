package notify

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

const (
	// maxListed is how many bans a message has in full.
	maxListed = 10
	// maxText is the most that Discord takes. With maxCounts for the counts by
	// policy and maxSpan for each name or request, the first ban always fits.
	maxText   = 2000
	maxCounts = 600
	maxSpan   = 240
)

// summary is the bans that have yet to be told.
type summary struct {
	count       int
	byPolicy    map[string]int
	listed      []api.Ban
	first, last time.Time
}

func (s *summary) add(b api.Ban, now time.Time) {
	if s.count == 0 {
		s.byPolicy, s.first = map[string]int{}, now
	}
	s.count, s.last = s.count+1, now
	s.byPolicy[b.Policy]++
	if len(s.listed) < maxListed {
		s.listed = append(s.listed, b)
	}
}

// join adds the bans of a later summary.
func (s summary) join(later summary) summary {
	if later.count == 0 {
		return s
	}
	s.count, s.last = s.count+later.count, later.last
	for policy, count := range later.byPolicy {
		s.byPolicy[policy] += count
	}
	s.listed = append(s.listed, later.listed...)
	s.listed = s.listed[:min(len(s.listed), maxListed)]
	return s
}

// message is what is posted. Discord shows Content, and the other chat services
// Text. They pass over the rest, so no other field may have a name that they use,
// such as "type" or "channel".
type message struct {
	Text     string         `json:"text"`
	Content  string         `json:"content"`
	Event    string         `json:"event"`
	Node     string         `json:"node"`
	Count    int            `json:"count"`
	Policies map[string]int `json:"policies,omitempty"`
	Bans     []api.Ban      `json:"bans,omitempty"`
	Shedding []Shedding     `json:"shedding,omitempty"`
}

func (s summary) message() message {
	node, _ := os.Hostname() // the name is only a courtesy
	text := s.text(node)
	return message{Text: text, Content: text, Event: "guard_ban", Node: node, Count: s.count, Policies: s.byPolicy, Bans: s.listed}
}

func (s summary) text(node string) string {
	if s.count == 1 {
		return fmt.Sprintf("caddy-guard on %s banned %s", inert(node), describe(s.listed[0]))
	}
	text := fmt.Sprintf("caddy-guard on %s made %d bans: %s", inert(node), s.count, s.counts())
	more := func(listed int) string {
		if listed == s.count {
			return ""
		}
		return fmt.Sprintf("\nand %d more: `caddy guard bans` lists them", s.count-listed)
	}
	for i, b := range s.listed {
		line := "\n• " + describe(b)
		if len(text)+len(line)+len(more(i+1)) > maxText {
			return text + more(i)
		}
		text += line
	}
	return text + more(len(s.listed))
}

// counts says how many bans each policy made.
func (s summary) counts() string {
	var counts []string
	length := 0
	for _, policy := range slices.Sorted(maps.Keys(s.byPolicy)) {
		count := fmt.Sprintf("%d by %s", s.byPolicy[policy], inertName(policy))
		length += len(count + ", ")
		if length > maxCounts {
			counts = append(counts, "and others")
			break
		}
		counts = append(counts, count)
	}
	return strings.Join(counts, ", ")
}

func describe(b api.Ban) string {
	// Client and Rate are of our own spelling.
	text := fmt.Sprintf("`%s` for %s", b.Client, setting.Duration(b.End.Sub(b.Start)))
	if b.Everywhere {
		text += " everywhere"
	}
	if b.Doubtful {
		text += ", for browsers without a pass"
	}
	if b.Offence > 1 {
		text += fmt.Sprintf(" (offence %d)", b.Offence)
	}
	if text += ": " + inertName(b.Policy); b.Rate != "" {
		text += ", over " + b.Rate
	}
	if request := b.Host + b.Path; request != "" {
		text += ", at " + inert(request)
	}
	return text
}

// inertName keeps the colons and stars in the name of an inline policy, which the operator wrote.
func inertName(policy string) string {
	return strings.NewReplacer("%3A", ":", "%2A", "*").Replace(inert(policy))
}

// inert makes a code span that no chat service reads as a mention, a link or
// markup. Slack links a bare domain even there, so a dot inside a word is
// bracketed. All but the plainest characters are percent-encoded.
func inert(text string) string {
	isWord := func(c byte) bool {
		return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '_'
	}
	out := []byte{'`'}
	for i, c := range []byte(text) {
		switch {
		case len(out) > maxSpan:
			return string(out) + "…`"
		case c == '.' && i > 0 && text[i-1] != '/':
			out = append(out, "[.]"...)
		case isWord(c) || c == '.' || c == '/':
			out = append(out, c)
		default:
			out = fmt.Appendf(out, "%%%02X", c)
		}
	}
	return string(append(out, '`'))
}
