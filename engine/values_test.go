package engine

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

func TestListsInJSON(t *testing.T) {
	for text, want := range map[string]List{
		`"a"`: {"a"}, `401`: {"401"}, `[401, "5xx"]`: {"401", "5xx"}, `["subdivisions", -1]`: {"subdivisions", "-1"}, `[]`: nil, `null`: nil,
	} {
		var got List
		if err := json.Unmarshal([]byte(text), &got); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: %q, %v", text, got, err)
		}
	}
	for _, text := range []string{`true`, `{"a": "b"}`, `[["a"]]`, `["a", null]`} {
		if err := json.Unmarshal([]byte(text), new(List)); err == nil || !strings.Contains(err.Error(), "not a list of strings") {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestParseAddress(t *testing.T) {
	for text, want := range map[string]string{
		"192.0.2.1": "192.0.2.1", "192.0.2.1:80": "192.0.2.1", "::ffff:192.0.2.1": "192.0.2.1", "fe80::1%eth0": "fe80::1",
		"[2001:db8::1]:443": "2001:db8::1", "": "invalid IP", "@": "invalid IP", "example.com:80": "invalid IP",
	} {
		if got := ParseAddress(text).String(); got != want {
			t.Errorf("%q: %s, want %s", text, got, want)
		}
	}
}
