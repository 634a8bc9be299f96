package bodyfield

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyguard/caddy-guard/engine"
)

// jsonValues returns every value at the path, so that a repeat shows. The
// content type does not decide what is JSON, because many upstreams ignore it.
func jsonValues(body []byte, contentType string, path []string) ([]string, error) {
	if body = trimJSON(body); len(body) == 0 {
		return nil, nil
	}
	if body[0] != '{' && body[0] != '[' {
		if strings.Contains(strings.ToLower(contentType), "json") && !json.Valid(body) {
			return nil, engine.ErrUnreadableBody // such as UTF-16, which some upstreams detect
		}
		return nil, nil
	}
	// This decoder reads a buffer in place, and skips a value several times as fast as that of encoding/json.
	search := jsonSearch{decoder: jsontext.NewDecoder(bytes.NewBuffer(body), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))}
	// What follows the first value is ignored, as streaming decoders do.
	if !search.walk(path) {
		return search.values, engine.ErrUnreadableBody
	}
	if search.repeated {
		return search.values, engine.ErrRepeatedField
	}
	return search.values, nil
}

// trimJSON removes a byte order mark and white space.
func trimJSON(body []byte) []byte {
	return bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\xef\xbb\xbf")))
}

type jsonSearch struct {
	decoder *jsontext.Decoder
	values  []string
	// repeated is set when any step of the path is there twice.
	repeated bool
}

// walk consumes one value, and reports whether it could be read.
func (s *jsonSearch) walk(path []string) bool {
	token, err := s.decoder.ReadToken()
	if err != nil {
		return false
	}
	kind := token.Kind()
	isContainer := kind == '{' || kind == '['
	if len(path) == 0 {
		switch kind {
		case '"', 't', 'f':
			s.values = append(s.values, token.String())
		case '0':
			s.values = append(s.values, canonicalNumber(token.String()))
		}
		return !isContainer // ["x"] is "x" to a loosely typed upstream
	}
	if !isContainer {
		return true
	}
	found := false
	for index := 0; s.decoder.PeekKind() != '}' && s.decoder.PeekKind() != ']'; index++ {
		step := strconv.Itoa(index)
		if kind == '{' {
			if token, err = s.decoder.ReadToken(); err != nil {
				return false
			}
			step = token.String()
		}
		// Go and .NET match member names in any case.
		if !strings.EqualFold(step, path[0]) {
			if _, err := s.decoder.ReadValue(); err != nil {
				return false
			}
			continue
		}
		s.repeated, found = s.repeated || found, true
		if !s.walk(path[1:]) {
			return false
		}
	}
	_, err = s.decoder.ReadToken()
	return err == nil
}

// canonicalNumber gives 7, 7.0 and 0.7e1 one spelling.
func canonicalNumber(number string) string {
	if !strings.ContainsAny(number, ".eE") {
		return number
	}
	value, _ := strconv.ParseFloat(number, 64) // out of range gives an infinity, which is one spelling too
	return strconv.FormatFloat(value, 'f', -1, 64)
}
