package accesslog

import (
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func FuzzTheScannerAgreesWithGJSON(f *testing.F) {
	for _, seed := range []string{
		caddyLine, `{}`, ` { "a" : [ 1, {"b":"]}"} ] , "\u0063":-1.5E+3,"d":null,"e":true,"f":false}`, `{"a":1,}`, `{,"a":1}`, `{"a" 1}`, `{"a":"\`,
	} {
		f.Add(seed)
	}
	// An escape may fall on any of the eight bytes that are read at once.
	for n := range 18 {
		f.Add(`{"a":"` + strings.Repeat("é", n/2) + strings.Repeat("x", n%2) + `\"\\","and a long name":"\\"}`)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var got, want []string
		s := scanner{text: text}
		if !s.enter() {
			return
		}
		for key, ok := s.key(); ok; key, ok = s.key() {
			value := s.value()
			got = append(got, key, value.raw, value.string())
		}
		if !gjson.Valid(text) {
			return
		}
		gjson.Parse(text).ForEach(func(key, value gjson.Result) bool {
			want = append(want, key.Str, value.Raw, value.Str)
			return true
		})
		if s.broken || s.peek() != 0 || !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q; %+v", text, got, want, s)
		}
	})
}
