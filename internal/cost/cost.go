// Package cost says where an answer reports what a request has cost.
package cost

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// The bounds of a source, which bound the memory for reading an answer.
const (
	MaxFields = 64
	MaxDepth  = 16
	MaxName   = 256
)

// Source is a sum of terms. Each term is the last number that the answer had in any of its fields.
type Source struct {
	Terms  int
	Fields []Field
	// Text is how it was written.
	Text string
	// LLM is set for [LLMTokens], and InTokens also for fields that are named as tokens.
	LLM, InTokens bool
}

// Field is a header, or else a path in JSON.
type Field struct {
	Term   int
	Header string
	Path   []string
}

// Report is what an answer said.
type Report struct {
	Cost int64
	// Found means that some field had a number.
	Found bool
	// Whole means that the answer was read to its end.
	Whole bool
	// Free means that no model has run for it, whatever it says.
	Free bool
	// Avoidable means that the client may have kept it from reporting, by hanging up or by asking for a stream.
	Avoidable bool
	// Broken means that the upstream cut it short, and not the client.
	Broken bool
	// Guess is the tokens that the sizes of the request and the answer suggest, with those reported.
	Guess int64
	// Session is set for a WebSocket, whose Cost is the sum over its messages.
	Session bool
	// Problem says why a successful answer reported nothing.
	Problem string
}

// Parse reads arguments such as "response_json:usage.in+usage.out". Arguments and
// "+" add, and "|" gives a term another field. Later fields may leave out the prefix.
func Parse(args []string) (*Source, error) {
	s := &Source{Text: strings.Join(args, " ")}
	s.InTokens = strings.Contains(strings.ToLower(s.Text), "token")
	if s.LLM = s.Text == LLMTokens; s.LLM {
		args = llmTerms
	} else if slices.Contains(args, LLMTokens) {
		return nil, mistake(LLMTokens + " stands alone: remove the rest, or write every path")
	}
	var kind string
	for _, term := range strings.FieldsFunc(strings.Join(args, " "), func(c rune) bool { return c == ' ' || c == '+' }) {
		for text := range strings.SplitSeq(term, "|") {
			name := text
			if prefix, rest, prefixed := strings.Cut(text, ":"); prefixed {
				kind, name = prefix, rest
			}
			field, err := parseField(kind, name)
			if err != nil {
				return nil, fmt.Errorf("%q %w", text, err)
			}
			if slices.ContainsFunc(s.Fields, func(f Field) bool { return f.Header == field.Header && slices.Equal(f.Path, field.Path) }) {
				return nil, fmt.Errorf("%q is there twice: remove one", text)
			}
			field.Term = s.Terms
			s.Fields = append(s.Fields, field)
		}
		s.Terms++
	}
	if len(s.Fields) == 0 || len(s.Fields) > MaxFields {
		return nil, fmt.Errorf("it has %d fields: give 1 to %d, such as response_json:usage.total_tokens", len(s.Fields), MaxFields)
	}
	return s, nil
}

type mistake string

func (m mistake) Error() string { return string(m) }

func parseField(kind, name string) (Field, error) {
	switch path := strings.Split(name, "."); {
	case kind == "response_header" && httpguts.ValidHeaderFieldName(name):
		return Field{Header: http.CanonicalHeaderKey(name)}, nil
	case kind == "response_header":
		return Field{}, mistake("names no header: write one such as response_header:X-Tokens")
	case kind != "response_json":
		return Field{}, mistake("is not a cost: write a whole number, llm_tokens, response_header:<name> or response_json:<dotted.path>")
	case slices.Contains(path, "") || path[0] == "$" || strings.ContainsAny(name, "[],"):
		return Field{}, mistake("is not a dotted path: write one such as response_json:usage.total_tokens, with an index as in choices.0.tokens")
	case len(path) > MaxDepth || len(name) > MaxName:
		return Field{}, fmt.Errorf("is past the limit of %d steps and %d bytes: shorten it", MaxDepth, MaxName)
	default:
		return Field{Path: path}, nil
	}
}

// ReadsBody reports whether some field is in the body.
func (s *Source) ReadsBody() bool {
	return slices.ContainsFunc(s.Fields, func(f Field) bool { return f.Path != nil })
}
