package accesslog

import (
	"encoding/binary"
	"math/bits"
	"strconv"

	"github.com/tidwall/gjson"
)

// scanner walks nested JSON objects in one pass. gjson would pass over each once for
// every level above it, and convert every number. The scanner checks the punctuation of
// the objects that it enters, and of other values only that they end.
type scanner struct {
	text string
	at   int
	// broken is set at the first thing that is not JSON. Nothing is read after it.
	broken bool
	// opened is set between an object's brace and its first key.
	opened bool
}

// token is a value as it is written. It is empty for one that is not there.
type token struct {
	raw     string
	escaped bool
}

// string returns the text of a string, and "" for any other value.
func (t token) string() string {
	switch {
	case t.raw == "" || t.raw[0] != '"':
		return ""
	case t.escaped:
		return gjson.Parse(t.raw).Str
	}
	return t.raw[1 : len(t.raw)-1]
}

// int returns the whole part of a number, also of one in quotes, and 0 for what is none.
func (t token) int() int {
	if n, err := strconv.Atoi(t.raw); err == nil {
		return n
	}
	return int(gjson.Parse(t.raw).Int())
}

// peek moves to the next byte that is not white space, and returns it. It returns 0 at the end.
func (s *scanner) peek() byte {
	for ; s.at < len(s.text); s.at++ {
		if c := s.text[s.at]; c > ' ' {
			return c
		}
	}
	return 0
}

func (s *scanner) fail() { s.broken, s.at = true, len(s.text) }

// enter steps into the next value if that is an object, and over it if not.
func (s *scanner) enter() (isObject bool) {
	if s.peek() != '{' {
		s.value()
		return false
	}
	s.at, s.opened = s.at+1, true
	return true
}

// key moves to the value of an object's next member. At the object's end it steps out, and ok is false.
func (s *scanner) key() (name string, ok bool) {
	c, isFirst := s.peek(), s.opened
	s.opened = false
	if c == '}' {
		s.at++
		return "", false
	}
	if c == ',' && !isFirst {
		s.at++
		c, isFirst = s.peek(), true
	}
	if c == '"' && isFirst {
		name = s.quoted().string()
		if s.peek() == ':' {
			s.at++
			return name, true
		}
	}
	s.fail()
	return "", false
}

// member steps over the next value. If that is an object, it returns it and its first member of a name.
func (s *scanner) member(name string) (object string, found token) {
	s.peek()
	start := s.at
	if !s.enter() {
		return "", found
	}
	for key, ok := s.key(); ok; key, ok = s.key() {
		if value := s.value(); key == name && found.raw == "" {
			found = value
		}
	}
	return s.text[start:s.at], found
}

// value steps over the next value.
func (s *scanner) value() token {
	c := s.peek()
	text, start := s.text, s.at
	switch c {
	case '"':
		return s.quoted()
	case '{', '[':
		for depth, i := 0, start; i < len(text); i++ {
			switch text[i] {
			case '"':
				i, _ = closingQuote(text, i)
			case '{', '[':
				depth++
			case '}', ']':
				if depth--; depth == 0 {
					s.at = i + 1
					return token{raw: text[start:s.at]}
				}
			}
		}
	default:
		i := start
		for i < len(text) && inWord[text[i]] {
			i++
		}
		if s.at = i; i > start {
			return token{raw: text[start:i]}
		}
	}
	s.fail()
	return token{}
}

// inWord has the bytes of numbers, true, false and null.
var inWord = func() (table [256]bool) {
	for _, c := range "0123456789+-.Eaeflnrstu" {
		table[c] = true
	}
	return table
}()

func (s *scanner) quoted() token {
	start := s.at
	end, escaped := closingQuote(s.text, start)
	if end >= len(s.text) {
		s.fail()
		return token{}
	}
	s.at = end + 1
	return token{s.text[start:s.at], escaped}
}

// closingQuote returns where the string that opens at start ends, or else at least the text's length.
// It looks at eight bytes at a time, since most strings are too short for [strings.IndexByte] to pay.
func closingQuote(text string, start int) (end int, escaped bool) {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for i := start + 1; i < len(text); i++ {
		if i+8 < len(text) {
			word := binary.LittleEndian.Uint64([]byte(text[i : i+8]))
			quotes, backslashes := word^'"'*ones, word^'\\'*ones
			// The lowest bit that is set marks the first byte which is zero in either.
			found := ((quotes-ones)&^quotes | (backslashes-ones)&^backslashes) & highs
			if found == 0 {
				i += 7
				continue
			}
			i += bits.TrailingZeros64(found) / 8
		}
		switch text[i] {
		case '"':
			return i, escaped
		case '\\':
			i, escaped = i+1, true
		}
	}
	return len(text), escaped
}
