package ipacl

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
)

// jsonStart does not match a title in brackets.
var jsonStart = regexp.MustCompile(`^(\{|\[\s*(["{\[\]]|$))`)

// findJSON returns text from its first line that is no comment, if JSON starts there.
func findJSON(text string) (document string, ok bool) {
	for {
		if text = strings.TrimLeft(text, " \t\n"); !strings.HasPrefix(text, "#") && !strings.HasPrefix(text, "//") {
			return text, jsonStart.MatchString(text)
		}
		_, text, _ = strings.Cut(text, "\n")
	}
}

var errNoPrefix = errors.New("this JSON value holds no prefix; expected an array of strings, or objects with ip_prefix, ipv6_prefix, ipv4Prefix, ipv6Prefix or cidr")

// jsonReader streams one document, or one a line, and keeps count of lines.
type jsonReader struct {
	*collector
	text    string
	decoder *json.Decoder
	offset  int
	lines   int // line ends before offset
}

func readJSON(text string, linesAbove int, c *collector) error {
	r := jsonReader{collector: c, text: text, lines: linesAbove, decoder: json.NewDecoder(strings.NewReader(text))}
	for strings.TrimLeft(text[r.decoder.InputOffset():], " \t\n") != "" {
		if err := r.value(0); err != nil {
			return err
		}
	}
	return nil
}

func (r *jsonReader) line() int {
	end := int(r.decoder.InputOffset())
	r.lines += strings.Count(r.text[r.offset:end], "\n")
	r.offset = end
	return r.lines + 1
}

// malformed is fatal even with skip_bad_lines, since what follows is unknown.
func (r *jsonReader) malformed(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return r.errorAt(r.line(), errors.New("the JSON is cut short; download the file again"))
	}
	return r.errorAt(r.line(), fmt.Errorf("bad JSON: %w", err))
}

func (r *jsonReader) token() (json.Token, error) {
	token, err := r.decoder.Token()
	if err != nil {
		return nil, r.malformed(err)
	}
	return token, nil
}

// value reads an entry, or an array or object of them.
func (r *jsonReader) value(depth int) error {
	const deepest = 8
	token, err := r.token()
	if err != nil {
		return err
	}
	if entry, ok := token.(string); ok {
		ranges, err := ParseEntry(entry)
		if err != nil {
			return r.bad(r.line(), err)
		}
		return r.add(r.line(), ranges...)
	}
	switch {
	case depth > deepest:
		return r.errorAt(r.line(), errNoPrefix)
	case token == json.Delim('{'):
		return r.object(depth)
	case token != json.Delim('['):
		return r.bad(r.line(), errNoPrefix)
	}
	for r.decoder.More() {
		if err := r.value(depth + 1); err != nil {
			return err
		}
	}
	_, err = r.token()
	return err
}

func (r *jsonReader) object(depth int) error {
	start, understood := r.line(), false
	var skipped json.RawMessage
	for r.decoder.More() {
		key, err := r.token()
		if err != nil {
			return err
		}
		switch key {
		case "prefixes", "ipv6_prefixes", "ip_prefix", "ipv6_prefix", "ipv4Prefix", "ipv6Prefix", "cidr":
			understood = true
			if err := r.value(depth + 1); err != nil {
				return err
			}
		default:
			if err := r.decoder.Decode(&skipped); err != nil {
				return r.malformed(err)
			}
			// Spamhaus ends its feed with such a line.
			understood = understood || key == "type" && string(skipped) == `"metadata"`
		}
	}
	if _, err := r.token(); err != nil || understood {
		return err
	}
	return r.bad(start, errNoPrefix)
}
