// Package pages writes the HTML that a visitor gets in place of the site's: a challenge, or
// a refusal. A flood is sent these pages too, so each language's are put together once, and
// a request only fills their gaps. No text that a client sent is ever among those.
package pages

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"html"
	"regexp"
	"strings"

	"golang.org/x/text/language"
)

var (
	//go:embed assets/page.html
	frame string
	//go:embed assets/page.css
	commonStyle string
)

var indentsAndComments = regexp.MustCompile(`(?m)^\s*(//.*\n)?`)

// compact also drops the carriage returns of a checkout on Windows, since a
// browser hashes a script without them.
func compact(source string) string {
	return indentsAndComments.ReplaceAllString(strings.ReplaceAll(source, "\r", ""), "")
}

// framed returns the built-in page before and after its content.
func framed(tag language.Tag, style, title, text string) (head, tail string) {
	head, tail, _ = strings.Cut(compact(frame), "{content}")
	return strings.NewReplacer("{language}", tag.String(), "{style}", style, "{title}", html.EscapeString(title), "{text}", html.EscapeString(text)).Replace(head), tail
}

// policyFor is the Content-Security-Policy of a built-in page, which asks for nothing beyond itself.
func policyFor(style string) string {
	return "default-src 'none'; style-src " + hashSource(style) + "; img-src data:; base-uri 'none'"
}

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

func appendAll(page []byte, parts ...string) []byte {
	for _, part := range parts {
		page = append(page, part...)
	}
	return page
}
