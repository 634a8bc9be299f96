package challenge

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/html"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// Marker is where a template takes the puzzle, its messages and its script.
	Marker = "{guard.challenge}"
	// mostTemplate is small because every challenged request is sent the page.
	mostTemplate = 256 << 10
	// standIn takes the marker's place while the template is parsed as a browser would.
	standInID = "guard-challenge-stand-in"
	standIn   = `<div id="` + standInID + `"><script></script></div>`
)

// ParseTemplate returns an operator's page before and after the marker. It refuses a page
// on which the script would not run, since that would shut every visitor out.
func ParseTemplate(file []byte) (*[2]string, error) {
	if len(file) > mostTemplate {
		return nil, fmt.Errorf("it has %d bytes, and is sent with every challenge: keep it under %d KiB", len(file), mostTemplate>>10)
	}
	template, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(file))
	if err != nil || !utf8.ValidString(template) || strings.Contains(template, "\x00") {
		return nil, errors.New("it is not UTF-8 text: save it as UTF-8")
	}
	if count := strings.Count(template, Marker); count != 1 {
		return nil, fmt.Errorf("it has %s %d times: write it once in the body, where the progress bar and its messages belong", Marker, count)
	}
	before, after, _ := strings.Cut(template, Marker)
	document, err := html.Parse(strings.NewReader(before + standIn + after))
	if err != nil {
		return nil, fmt.Errorf("it cannot be read as HTML: %w", err)
	}
	runs := false
	for node := range document.Descendants() {
		runs = runs || attribute(node, "id") == standInID && node.FirstChild != nil && !isInert(node)
		// A browser obeys such a policy only in the head.
		if node.Data == "meta" && node.Parent.Data == "head" && strings.EqualFold(attribute(node, "http-equiv"), "Content-Security-Policy") {
			if err := checkPolicy(attribute(node, "content")); err != nil {
				return nil, err
			}
		}
	}
	if !runs {
		return nil, fmt.Errorf("line %d: %s is inside a comment, a tag, or an element such as noscript, template or textarea, where its script "+
			"would not run: move it into the body", strings.Count(before, "\n")+1, Marker)
	}
	return &[2]string{before, after}, nil
}

func attribute(node *html.Node, name string) string {
	if i := slices.IndexFunc(node.Attr, func(a html.Attribute) bool { return a.Key == name }); i >= 0 {
		return node.Attr[i].Val
	}
	return ""
}

func isInert(node *html.Node) bool {
	for outer := range node.Ancestors() {
		if outer.Data == "template" || outer.Data == "select" {
			return true
		}
	}
	return false
}

// checkPolicy refuses a Content-Security-Policy that stops an inline script, or a form.
func checkPolicy(policy string) error {
	directives := map[string][]string{}
	for directive := range strings.SplitSeq(strings.ToLower(policy), ";") {
		// Of two directives with one name, the first counts.
		if words := strings.Fields(directive); len(words) > 0 && directives[words[0]] == nil {
			directives[words[0]] = words[1:]
		}
	}
	for _, name := range []string{"script-src-elem", "script-src", "default-src"} {
		sources, written := directives[name]
		if !written {
			continue
		}
		if !slices.Contains(sources, "'unsafe-inline'") || slices.ContainsFunc(sources, cancelsInline) {
			return fmt.Errorf("%s in its Content-Security-Policy meta tag blocks the script of the check: "+
				"remove the tag, or write script-src 'unsafe-inline' with no nonce, hash or 'strict-dynamic'", name)
		}
		break
	}
	if sources, written := directives["form-action"]; written && !slices.Contains(sources, "'self'") && !slices.Contains(sources, "*") {
		return errors.New("form-action in its Content-Security-Policy meta tag keeps a visitor's form from being sent again: remove it, or add 'self'")
	}
	return nil
}

func cancelsInline(source string) bool {
	return source == "'strict-dynamic'" || strings.HasPrefix(source, "'nonce-") || strings.HasPrefix(source, "'sha")
}
