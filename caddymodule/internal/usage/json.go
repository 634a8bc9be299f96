package usage

import (
	"bytes"
	"encoding/json"
	"math/bits"
	"strconv"

	"github.com/caddyguard/caddy-guard/internal/cost"
)

// scanner finds the numbers at some paths in JSON that arrives a piece at a time.
// Libraries hold a whole token, and one string can be an image of many megabytes.
// It checks no syntax, and reads any number of values in a row.
type scanner struct {
	fields []cost.Field
	found  func(term int, number string)

	// indexesAnswer is set if some path starts with an index.
	indexesAnswer bool

	// levels are the objects and arrays that are open, as far as a path reaches.
	levels [cost.MaxDepth]level
	depth  int
	// wanted has a bit for each field whose path leads to the value that comes next.
	wanted, all                uint64
	inString, escaped, wantKey bool
	// text counts the bytes of strings that are nested values, as a stream's output is. inText marks one.
	text               int64
	afterColon, inText bool
	// token is the key or number that is being read, if it may matter.
	token []byte
}

type level struct {
	wanted  uint64
	isArray bool
	index   int
}

func newScanner(fields []cost.Field, found func(int, string)) *scanner {
	s := &scanner{fields: fields, found: found}
	for i, field := range fields {
		if field.Path != nil {
			s.all |= 1 << i
			_, err := strconv.Atoi(field.Path[0])
			s.indexesAnswer = s.indexesAnswer || err == nil
		}
	}
	return s
}

// restart forgets a value that was cut short.
func (s *scanner) restart() {
	s.depth, s.wanted, s.inString, s.escaped, s.wantKey, s.token = 0, 0, false, false, false, s.token[:0]
}

func (s *scanner) scan(data []byte) {
	for _, c := range data {
		if !s.inString {
			s.scanOutsideString(c)
			continue
		}
		if c == '"' && !s.escaped {
			s.endString()
			continue
		}
		s.escaped = c == '\\' && !s.escaped
		if s.inText {
			s.text++
		}
		// An escape takes six bytes for one.
		if s.wantKey && len(s.token) <= 6*cost.MaxName {
			s.token = append(s.token, c)
		}
	}
}

func (s *scanner) scanOutsideString(c byte) {
	const longestNumber = 64
	if '0' <= c && c <= '9' || c == '-' || len(s.token) > 0 && (c == '.' || c == 'e' || c == 'E' || c == '+') {
		if s.wanted != 0 && len(s.token) < longestNumber {
			s.token = append(s.token, c)
		}
		return
	}
	s.endNumber()
	switch c {
	case '"':
		s.inString, s.inText, s.afterColon = true, s.afterColon && s.depth > 1, false
	case ':':
		s.afterColon = true
	case '{', '[':
		if s.depth == 0 && c == '[' && !s.indexesAnswer {
			return // Gemini can stream one array, whose elements are read as whole answers
		}
		if s.depth == 0 {
			s.wanted = s.all
		}
		if s.depth < len(s.levels) {
			s.levels[s.depth] = level{wanted: s.wanted, isArray: c == '['}
		}
		s.depth++
		s.beginMember()
	case ',':
		s.beginMember()
	case '}', ']':
		s.depth, s.wanted, s.wantKey = max(s.depth-1, 0), 0, false
	}
}

func (s *scanner) beginMember() {
	s.wanted, s.wantKey, s.afterColon = 0, false, false
	if s.depth == 0 || s.depth > len(s.levels) || s.levels[s.depth-1].wanted == 0 {
		return
	}
	if l := &s.levels[s.depth-1]; l.isArray {
		s.follow(strconv.AppendInt(s.token, int64(l.index), 10))
		l.index++
	} else {
		s.wantKey = true
	}
}

// follow narrows the wanted fields to those whose path has this step next.
func (s *scanner) follow(step []byte) {
	for rest := s.levels[s.depth-1].wanted; rest != 0; rest &= rest - 1 {
		i := bits.TrailingZeros64(rest)
		if path := s.fields[i].Path; len(path) >= s.depth && path[s.depth-1] == string(step) {
			s.wanted |= 1 << i
		}
	}
}

func (s *scanner) endString() {
	if s.wantKey {
		var key string
		if s.follow(s.token); s.wanted == 0 && bytes.Contains(s.token, []byte(`\`)) && json.Unmarshal([]byte(`"`+string(s.token)+`"`), &key) == nil {
			s.follow([]byte(key))
		}
	}
	s.inString, s.wantKey, s.token = false, false, s.token[:0]
}

func (s *scanner) endNumber() {
	if len(s.token) == 0 {
		return
	}
	for rest := s.wanted; rest != 0; rest &= rest - 1 {
		if field := s.fields[bits.TrailingZeros64(rest)]; len(field.Path) == s.depth {
			s.found(field.Term, string(s.token))
		}
	}
	s.token = s.token[:0]
}
