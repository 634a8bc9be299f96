package urlpath

import (
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"
)

func target(t *testing.T, text string) *url.URL {
	t.Helper()
	u, err := url.ParseRequestURI(text)
	if err != nil {
		t.Fatal(err)
	}
	return u
}

func TestReadings(t *testing.T) {
	for sent, want := range map[string][]string{
		"/a/b.c/d%20e/%7E":    {"/a/b.c/d e/~"},
		"/admin;a/x":          {"/admin/x", "/admin;a/x"},
		"/admin%3Ba/x":        {"/admin/x", "/admin;a/x"},
		`/admin\x`:            {"/admin/x", `/admin\x`},
		"/admin/%2e%2e/y":     {"/admin/../y", "/y"},
		"/a%2Fb":              {"/a%2Fb", "/a/b"},
		"/%2561":              {"/%61", "/a"},
		"/public/..;/admin":   {"/admin", "/public/../admin", "/public/..;/admin"},
		"/admin//../x":        {"/admin/../x", "/admin//../x", "/admin/x", "/x"},
		"/login;%2fx":         {"/login", "/login/x", "/login;%2fx", "/login;/x"},
		"/admin./x%20":        {"/admin./x ", "/admin/x"},
		"/login%00.png":       {"/login", "/login\x00.png"},
		"http://example.com":  {"/"},
		"x:http://host/admin": nil,
	} {
		if got := Readings(target(t, sent)); !slices.Equal(got, want) {
			t.Errorf("%s reads as %q, want %q", sent, got, want)
		}
	}
}

func TestOnlyALongAndTangledPathCouldBeAnyPath(t *testing.T) {
	const tangle = `/a;b%2Fc/%2e%2e//d%5Ce./%252e;x/../f%20`
	for sent, bounded := range map[string]bool{
		tangle:                                 true,
		"/a;b//" + strings.Repeat("c", 16_000): true,
		strings.Repeat(tangle, 400):            false,
	} {
		if readings := Readings(target(t, sent)); (readings != nil) != bounded {
			t.Errorf("%.60s (%d bytes) has %d readings", sent, len(sent), len(readings))
		}
	}
}

func TestAPlainPathHasOneReadingAndFoldingSettles(t *testing.T) {
	pieces := []string{"/", "/", "/", "a", "B", "é", ".", "..", ";", "%5C", "%2F", "%2e", "%25", "%20", "%09", "%00", "%41", "2f"}
	random, plain := rand.New(rand.NewPCG(1, 2)), 0
	for range 20_000 {
		sent := "/"
		for range random.IntN(7) {
			sent += pieces[random.IntN(len(pieces))]
		}
		u := target(t, sent)
		if IsPlain(u) {
			plain++
			if readings := Readings(u); !slices.Equal(readings, []string{u.Path}) {
				t.Fatalf("%s is plain, and reads as %q", sent, readings)
			}
		}
		if once := Fold(u.Path); Fold(once) != once {
			t.Fatalf("%s folds to %q, and then to %q", sent, once, Fold(once))
		}
	}
	if plain < 1000 {
		t.Errorf("only %d paths were plain", plain)
	}
}
