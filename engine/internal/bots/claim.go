package bots

import (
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

// separators come before a product. A name after a slash or a dot is part of a URL.
var separators = [256]bool{' ': true, '\t': true, '(': true, ')': true, '[': true, ';': true, ',': true, '"': true, '\'': true}

// claim returns the first crawler that a User-Agent names, or nil.
func (x *index) claim(agent string) *crawler {
	agent = agent[:min(len(agent), longestAgent)]
	for at := 0; at+shortestToken <= len(agent); at++ {
		if group := x.groupOf[hashOfStart(agent[at:])]; group != 0 {
			for i := range x.groups[group] {
				if t := &x.groups[group][i]; t.isAt(agent, at) {
					return t.crawler
				}
			}
		}
		for at < len(agent) && !separators[agent[at]] {
			at++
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
