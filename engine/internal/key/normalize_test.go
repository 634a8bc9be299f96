package key

import (
	"errors"
	"net/netip"
	"testing"
)

func parsed(t *testing.T, text string) *Attribute {
	t.Helper()
	a, err := ParseAttribute(text, 0)
	if err != nil {
		t.Fatal(err)
	}
	return &a
}

// The first of each list is the usual spelling, under which counts are stored.
func TestSpellingsFoldIntoTheUsualOne(t *testing.T) {
	for attribute, lists := range map[string][][]string{
		"header:authorization": {
			{"Bearer aB.c", "bearer aB.c", "BEARER  aB.c", "Bearer\taB.c", "Bearer aB.c x", " Bearer aB.c "},
			{"Basic YW5uOj8/Pg==", "basic YW5uOj8/Pg", "Basic YW5uOj8/Pg====", "Basic YW5uOj8_Pg==", "Basic YW5uOj8/Ph==", "Basic YW.5uOj8/Pg==x"},
			{"Basic YTpi", "Basic YTpiA"},
			{"Token aB", "token  aB"}, {"Api-Key aB", "API-KEY aB"}, {"DPoP aB", "dpop aB"},
			{"AWS4-HMAC-SHA256 Credential=a, Signature=b", "aws4-hmac-sha256  Credential=a, Signature=b"},
			{"aBareToken"}, {""},
		},
		"{http.request.header.proxy-authorization}": {{"Bearer t", "bearer t"}},
		"header:X-Key":                   {{"bearer  T"}},
		"cookie:id":                      {{"s%3Aab.c%2F", "s%3A%61b%2ec%2F"}, {"100%"}},
		"{http.request.method}":          {{"POST", "post"}},
		"{http.request.host}":            {{"a.test", "A.Test."}},
		"{l4.tls.server_name}":           {{"a.test", "A.Test"}},
		"{http.request.hostport}":        {{"a.test:81", "A.test.:081"}, {"a.test", "A.test."}, {"[::1]:81"}},
		"path":                           {{"/a/b", "/A/b/", "/a;x/b;y", `/a\b`, "/x/..;/a//b."}, {"/"}, {""}},
		"{http.request.uri}":             {{"/a?Q=B", "/A/;x?Q=B"}},
		"{http.request.orig_uri.path.1}": {{"a", "A"}},
		"{http.request.uri.query}":       {{"Q=B"}},
	} {
		a := parsed(t, attribute)
		for _, spellings := range lists {
			for _, spelling := range spellings {
				if got := Normalize(a, spelling); got != spellings[0] {
					t.Errorf("%s: %q gives %q, want %q", attribute, spelling, got, spellings[0])
				}
			}
			if allocations := testing.AllocsPerRun(10, func() { Normalize(a, spellings[0]) }); allocations != 0 {
				t.Errorf("%s: %q takes %v allocations", attribute, spellings[0], allocations)
			}
		}
	}
}

// repeating gives several values for each cookie, and one for anything else.
type repeating Several

func (r repeating) Attribute(a *Attribute) (string, error) {
	if a.Kind == AttributeCookie {
		return r[0], Several(r)
	}
	return "one", nil
}

func TestAnEventHasAReadingForEachKey(t *testing.T) {
	for _, c := range []struct {
		keys     []string
		readings int
		err      error
	}{
		{[]string{"header:A"}, 0, nil},
		{[]string{"cookie:a", "host"}, 3, nil},
		{[]string{"header:A|cookie:a"}, 1, nil},
		{[]string{"cookie:a", "cookie:b"}, 1, ErrRepeated},
	} {
		spec, err := Parse(c.keys, UsualPrefixes, 0)
		if err != nil {
			t.Fatal(err)
		}
		readings := spec.Readings(netip.Addr{}, repeating{"x", "y", "z"})
		if len(readings) != c.readings {
			t.Errorf("%v has %d readings, want %d", c.keys, len(readings), c.readings)
		}
		for _, reading := range readings {
			if _, _, err := spec.Of(netip.Addr{}, reading); !errors.Is(err, c.err) {
				t.Errorf("%v: error %v, want %v", c.keys, err, c.err)
			}
		}
	}
}
