package bots

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"strings"
	"sync"
)

const (
	// longestAgent is how much of a User-Agent is read. A client that hides its name further in could as well leave it out.
	longestAgent = 512
	// shortestToken is also how many bytes pick a token's group.
	shortestToken = 3
	groupBits     = 11
)

// token is a name by which a crawler announces itself.
type token struct {
	text    string
	crawler *crawler
	// leads is set for a plain word, which counts only as the client's own product. Elsewhere
	// it may be a phone's model, or the app around a browser, as Code is in VS Code's.
	leads bool
	// opens lets more letters follow.
	opens bool
}

// parseToken reads the marks ^ for [token.leads] and * for [token.opens].
func parseToken(text string, c *crawler) token {
	t := token{crawler: c}
	text, t.leads = strings.CutPrefix(text, "^")
	t.text, t.opens = strings.CutSuffix(text, "*")
	return t
}

// index finds tokens in one pass over a User-Agent. The public catalogs as one
// regular expression take hundreds of times as long.
type index struct {
	// groupOf has zero for the first bytes of most words, and otherwise a place in groups.
	groupOf [1 << groupBits]uint16
	// groups have their longest token first.
	groups [][]token
}

var builtIn = sync.OnceValue(func() *index { return newIndex(table) })

func newIndex(crawlers []*crawler) *index {
	x := &index{groups: make([][]token, 1)}
	for _, c := range crawlers {
		for _, text := range c.tokens {
			t := parseToken(text, c)
			place := &x.groupOf[hashOfStart(t.text)]
			if *place == 0 {
				*place, x.groups = uint16(len(x.groups)), append(x.groups, nil)
			}
			x.groups[*place] = append(x.groups[*place], t)
		}
	}
	for _, group := range x.groups {
		slices.SortStableFunc(group, func(a, b token) int { return len(b.text) - len(a.text) })
	}
	return x
}

// hashOfStart ignores the case of letters.
func hashOfStart(text string) uint32 {
	const lowerCase, golden = 0x202020, 2654435761
	return (uint32(text[2])<<16 | uint32(text[1])<<8 | uint32(text[0]) | lowerCase) * golden >> (32 - groupBits)
}

// claim returns the first crawler that a User-Agent names, or nil.
func (x *index) claim(agent string) *crawler {
	agent = agent[:min(len(agent), longestAgent)]
	if c := x.claimAt(agent, 0); c != nil {
		return c
	}
	// Reading eight bytes at a time halves what a browser pays. The last eight may overlap with
	// those before them, and fewer than eight have no room for a second product.
	for start := 0; len(agent) >= 8 && start < len(agent)-shortestToken; start += 8 {
		start = min(start, len(agent)-8)
		for found := separatorsIn(agent[start : start+8]); found != 0; found &= found - 1 {
			at := start + bits.TrailingZeros64(found)/8 + 1
			if at+shortestToken <= len(agent) && x.groupOf[hashOfStart(agent[at:])] != 0 {
				if c := x.claimAt(agent, at); c != nil {
					return c
				}
			}
		}
	}
	return nil
}

// separatorsIn sets the top bit of each of eight bytes after which a product can start: a space,
// punctuation up to the comma, a semicolon or a bracket. After a slash or a dot, a name is part of a URL.
func separatorsIn(text string) uint64 {
	const each, top = 0x0101010101010101, 0x8080808080808080
	word := binary.LittleEndian.Uint64([]byte(text))
	upToComma := ^((word | top) - each*(','+1))
	// ';' and '[' differ from '{' only in the bits 0x60.
	bracket := ^(((word | each*0x60) ^ (each * '{') | top) - each)
	return (upToComma | bracket) &^ word & top
}

func (x *index) claimAt(agent string, at int) *crawler {
	if at+shortestToken > len(agent) {
		return nil
	}
	group := x.groups[x.groupOf[hashOfStart(agent[at:])]]
	for i := range group {
		if group[i].isAt(agent, at) {
			return group[i].crawler
		}
	}
	return nil
}

func (t *token) isAt(agent string, at int) bool {
	end := at + len(t.text)
	if end > len(agent) || agent[end-1]|0x20 != t.text[len(t.text)-1]|0x20 || !strings.EqualFold(agent[at:end], t.text) {
		return false
	}
	if !t.opens && end < len(agent) && isLetterOrDigit(agent[end]) {
		return false
	}
	before := strings.TrimRight(agent[:at], " ")
	if t.leads {
		return before == "" || strings.HasSuffix(before, "compatible;")
	}
	// Feed readers and chat apps call themselves "like" a better known crawler.
	return !strings.HasSuffix(before, "like")
}

func isLetterOrDigit(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' }
