package respond

import (
	"crypto/rand"
	"encoding/json"
	"html"
	"io"
	"net/http"
	"strings"
	"unicode"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
)

// contentTypeOf goes by the configured text, never by what placeholders add.
func contentTypeOf(body string) string {
	if object, ok := strings.CutPrefix(strings.TrimSpace(body), "{"); ok && strings.HasPrefix(strings.TrimSpace(object), `"`) {
		return "application/json"
	}
	return "text/plain; charset=utf-8"
}

// fillBody expands placeholders so that what a client sent stays text: for the
// body's type, and for a `templates` handler that the answer has yet to pass.
func fillBody(w http.ResponseWriter, repl *caddy.Replacer, status int, body string) string {
	escape := escaperFor(w.Header().Get("Content-Type"))
	var late *lateText
	if next := host.AfterTemplates(w, status); next != nil {
		late = &lateText{ResponseWriter: *next}
		*next = late
	}
	escaping := caddy.NewEmptyReplacer()
	escaping.Map(func(key string) (any, bool) {
		value, known := repl.GetString(key)
		switch {
		case strings.HasPrefix(key, "file."): // the operator's own page
			return value, known
		case late == nil, strings.HasPrefix(key, "guard."), strings.HasPrefix(key, "env."), !strings.ContainsFunc(value, isSyntax):
			return escape(value), known
		}
		return late.standInFor(escape(value)), known
	})
	return escaping.ReplaceKnown(body, "")
}

func escaperFor(contentType string) func(string) string {
	contentType = strings.ToLower(contentType)
	switch {
	case strings.Contains(contentType, "json"):
		return func(value string) string {
			quoted, _ := json.Marshal(value) // a string always encodes
			return string(quoted[1 : len(quoted)-1])
		}
	case strings.Contains(contentType, "html"), strings.Contains(contentType, "xml"):
		return html.EscapeString
	}
	return func(value string) string { return value }
}

// isSyntax covers any character of a template's delimiters, which the operator can choose.
func isSyntax(c rune) bool { return !unicode.IsLetter(c) && !unicode.IsDigit(c) }

// lateText puts a client's texts into a body once templates have run, in the place of
// random words. The `templates` handler writes its whole output at once.
type lateText struct {
	http.ResponseWriter
	// pairs has each word, and then its text.
	pairs []string
}

func (w *lateText) standInFor(text string) string {
	word := rand.Text()
	w.pairs = append(w.pairs, word, text)
	return word
}

func (w *lateText) WriteHeader(status int) {
	w.Header().Del("Content-Length")
	w.ResponseWriter.WriteHeader(status)
}

func (w *lateText) Write(data []byte) (int, error) {
	_, err := io.WriteString(w.ResponseWriter, strings.NewReplacer(w.pairs...).Replace(string(data)))
	return len(data), err
}

// Unwrap is for [http.ResponseController].
func (w *lateText) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// fillField expands the placeholders in a header's value. Not every version of HTTP
// keeps a client's line break or NUL out of a field by itself.
func fillField(repl *caddy.Replacer, value string) string {
	return strings.Map(func(c rune) rune {
		if c < ' ' && c != '\t' || c == 0x7f {
			return ' '
		}
		return c
	}, repl.ReplaceKnown(value, ""))
}
