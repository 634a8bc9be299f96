package pathmatch

import (
	"net/http"
	"net/url"
	"path"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/internal/urlpath"
)

// pattern is one pattern of Caddy's path matcher. That matcher cannot be asked about
// a reading, because it cleans every path first. A test holds the two equal.
type pattern struct {
	form form
	// text is in lower case, and lacks the stars that form stands for.
	text string
	// initial is the character after the first slash of all that matches, or zero. It rules out most paths at once.
	initial byte
}

type form uint8

const (
	exact form = iota
	prefix
	suffix
	substring
	glob
	// escaped has a percent sign, so it is about how the client spelled the path.
	escaped
	// variable has a placeholder, and text is as it was written.
	variable
)

func parse(text string) pattern {
	if strings.Contains(text, "{") {
		return pattern{form: variable, text: text}
	}
	p := parseConstant(text)
	if start := p.literalStart(); p.form != suffix && p.form != substring && len(start) > 1 && start[0] == '/' {
		p.initial = initialOf(start)
	}
	return p
}

// initialOf is zero where only a closer look can tell, since some other characters fold into ASCII.
func initialOf(path string) byte {
	if len(path) < 2 || path[0] >= utf8.RuneSelf || path[1] >= utf8.RuneSelf {
		return 0
	}
	const lowerCase = 0x20
	return path[1] | lowerCase
}

func (p pattern) rulesOut(initial byte) bool {
	return p.initial != initial && p.initial != 0 && initial != 0
}

func parseConstant(text string) pattern {
	text = strings.ToLower(text)
	stars, starts, ends := strings.Count(text, "*"), strings.HasPrefix(text, "*"), strings.HasSuffix(text, "*")
	switch {
	case strings.Contains(text, "%"):
		return pattern{form: escaped, text: text}
	case stars == 2 && starts && ends:
		return pattern{form: substring, text: text[1 : len(text)-1]}
	case stars == 1 && starts:
		return pattern{form: suffix, text: text[1:]}
	case stars == 1 && ends:
		return pattern{form: prefix, text: text[:len(text)-1]}
	case strings.ContainsAny(text, `*?[\`):
		return pattern{form: glob, text: text}
	}
	return pattern{form: exact, text: text}
}

// matches reports whether the pattern matches one reading of the request's path.
func (p pattern) matches(r *http.Request, reading string) bool {
	switch p.form {
	case exact:
		rest, found := cutPrefixFolded(reading, p.text)
		return found && rest == ""
	case prefix:
		_, found := cutPrefixFolded(reading, p.text)
		return found
	case suffix:
		return hasSuffixFolded(reading, p.text)
	case substring:
		for start := range reading {
			if _, found := cutPrefixFolded(reading[start:], p.text); found {
				return true
			}
		}
		return false
	case glob:
		// Most paths fail on the literal start, which spares them the copy in lower case.
		if _, found := cutPrefixFolded(reading, p.literalStart()); !found {
			return false
		}
		matches, _ := path.Match(p.text, strings.ToLower(reading)) // a malformed pattern matches nothing
		return matches
	case escaped:
		return p.matchesEscaped(r, reading)
	}
	return p.expanded(r).matches(r, reading)
}

// matchesAlias is [pattern.matches] for a path that may lack its last slash.
func (p pattern) matchesAlias(r *http.Request, alias urlpath.Alias) bool {
	if !alias.Slashed {
		return p.matches(r, alias.Path)
	}
	// Only a slash at the end of the pattern can match the one that the path lacks.
	stem, slashed := strings.CutSuffix(p.text, "/")
	switch p.form {
	case prefix:
		return p.matches(r, alias.Path) || slashed && pattern{form: exact, text: stem}.matches(r, alias.Path)
	case substring:
		return p.matches(r, alias.Path) || slashed && pattern{form: suffix, text: stem}.matches(r, alias.Path)
	case suffix, exact:
		return p.form == suffix && p.text == "" || slashed && pattern{form: p.form, text: stem}.matches(r, alias.Path)
	case glob:
		stem, slashed = strings.CutSuffix(strings.TrimRight(p.text, "*"), "/")
		return slashed && pattern{form: glob, text: stem}.matches(r, alias.Path)
	case escaped:
		return p.matchesEscaped(r, alias.String())
	}
	return p.expanded(r).matchesAlias(r, alias)
}

func (p pattern) expanded(r *http.Request) pattern {
	return parseConstant(host.Replacer(r).ReplaceAll(p.text, ""))
}

func (p pattern) literalStart() string {
	if end := strings.IndexAny(p.text, `*?[\%`); end >= 0 {
		return p.text[:end]
	}
	return p.text
}

// matchesEscaped leaves the escapes to Caddy. A reading has lost a needless escape such
// as %2F, so it also matches if the request does and the reading starts like the pattern.
func (p pattern) matchesEscaped(r *http.Request, reading string) bool {
	if _, found := cutPrefixFolded(reading, p.literalStart()); !found {
		return false
	}
	caddys := caddyhttp.MatchPath{p.text}
	if caddys.Match(r) {
		return true
	}
	read := r.WithContext(r.Context())
	read.URL = &url.URL{Path: reading}
	return caddys.Match(read)
}

// cutPrefixFolded compares text with a prefix in lower case, and allocates nothing.
func cutPrefixFolded(text, lower string) (rest string, found bool) {
	for _, want := range lower {
		c, size := utf8.DecodeRuneInString(text)
		if size == 0 || c != want && unicode.ToLower(c) != want {
			return "", false
		}
		text = text[size:]
	}
	return text, true
}

func hasSuffixFolded(text, lower string) bool {
	for lower != "" {
		want, wantSize := utf8.DecodeLastRuneInString(lower)
		c, size := utf8.DecodeLastRuneInString(text)
		if size == 0 || c != want && unicode.ToLower(c) != want {
			return false
		}
		text, lower = text[:len(text)-size], lower[:len(lower)-wantSize]
	}
	return true
}
