package bodyfield

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"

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
	search := jsonSearch{decoder: json.NewDecoder(bytes.NewReader(body))}
	search.decoder.UseNumber()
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
	decoder *json.Decoder
	values  []string
	// repeated is set when any step of the path is there twice.
	repeated bool
}

// walk consumes one value, and reports whether it could be read.
func (s *jsonSearch) walk(path []string) bool {
	token, err := s.decoder.Token()
	if err != nil {
		return false
	}
	opening, isContainer := token.(json.Delim)
	if len(path) == 0 {
		switch value := token.(type) {
		case string:
			s.values = append(s.values, value)
		case json.Number:
			s.values = append(s.values, canonicalNumber(value))
		case bool:
			s.values = append(s.values, strconv.FormatBool(value))
		}
		return !isContainer // ["x"] is "x" to a loosely typed upstream
	}
	if !isContainer {
		return true
	}
	found := false
	for index := 0; s.decoder.More(); index++ {
		step := strconv.Itoa(index)
		if opening == '{' {
			if token, err = s.decoder.Token(); err != nil {
				return false
			}
			step, _ = token.(string)
		}
		// Go and .NET match member names in any case.
		if !strings.EqualFold(step, path[0]) {
			if s.decoder.Decode(new(json.RawMessage)) != nil {
				return false
			}
			continue
		}
		s.repeated, found = s.repeated || found, true
		if !s.walk(path[1:]) {
			return false
		}
	}
	_, err = s.decoder.Token()
	return err == nil
}

// canonicalNumber gives 7, 7.0 and 0.7e1 one spelling.
func canonicalNumber(number json.Number) string {
	if !strings.ContainsAny(string(number), ".eE") {
		return string(number)
	}
	value, _ := number.Float64() // out of range gives an infinity, which is one spelling too
	return strconv.FormatFloat(value, 'f', -1, 64)
}
