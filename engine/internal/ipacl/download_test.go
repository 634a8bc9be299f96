package ipacl

import (
	"errors"
	"testing"

	"github.com/caddyguard/caddy-guard/engine/internal/fetch"
)

func TestAMessageOrACutIsToldFromASmallList(t *testing.T) {
	const plain = "192.0.2.1\n198.51.100.123\n203.0.113.0/24\n"
	options := fileOptions{maxEntries: maxFileEntries}
	parse := func(text string) *parsedList {
		list, _, err := options.parse("list", []byte(text))
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		return list
	}
	for _, c := range []struct{ old, next, want string }{
		{plain, "198.51.100.1 has been rate limited, try again later\n", "refused"},
		{"", "198.51.100.1 has been rate limited, try again later\n", "refused"},
		{plain, "192.0.2.1 is blocked", "refused"},
		{plain, "Too many requests\n2001:db8::1\n", "refused"},
		{"", `{"status":429,"ip":"198.51.100.1"}`, "refused"},
		{plain, `{"message":"Quota exceeded","client":{"address":"198.51.100.1"}}`, "refused"},
		{plain, "198.51.100.1 wurde gesperrt\n", "held"},
		{plain, `{"ok":false,"ip":"198.51.100.1"}`, "held"},

		{plain, "192.0.2.9\n", "taken"},
		{plain, "# Please read the terms\n192.0.2.9 # too many errors\n", "taken"},
		{plain, "192.0.2.9 ; rate limited\n", "taken"},
		{plain, "192.0.2.0/24 too many errors\n", "taken"},
		{"", "192.0.2.9 Home office router\n", "taken"},
		{"192.0.2.8 Home office router\n", "192.0.2.9 Home office router\n", "taken"},
		{"192.0.2.8 Ann\n", "192.0.2.8 Ann\n192.0.2.9 Bob at home\n", "taken"},
		{"192.0.2.7 invalid user\n192.0.2.8 invalid user\n", "192.0.2.9 invalid user\n", "taken"},
		{`{"ip":"2001:db8::abc"}`, `{"ip":"2001:db8:dead:beef::1"}`, "taken"},
		{"", `{"status":200,"error":null,"data":[{"ip":"192.0.2.9","reason":"invalid user"}]}`, "taken"},

		{"", "192.0.2.1\n203.0.113.0/2", "held"},
		{"", "192.0.2.1\n2001:db8::1/12", "held"},
		{plain, "192.0.2.1\n198.51.100.12", "held"},
		{plain, "192.0.2.1\n198.51.100.123\n203.0.113.0", "held"},
		{plain, plain[:len(plain)-1], "taken"},
		{plain, plain + "198.51.100.12", "taken"},
		{plain, "192.0.2.1\n198.51.100.12\n", "taken"},
		{plain, "192.0.2.1\n# was 198.51.100.12", "taken"},
		{"", "192.0.2.1\n224.0.0.0/3", "taken"},
		{"", "192.0.2.1\n10.1.2.3/8", "taken"},
	} {
		got, err := "refused", vetDownload(parse(c.old), parse(c.next))
		if err == nil {
			got = "taken"
		} else if errors.As(err, new(fetch.Doubt)) {
			got = "held"
		}
		if got != c.want {
			t.Errorf("%q after %q is %s, want %s: %v", c.next, c.old, got, c.want, err)
		}
	}
}
