package challenge

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/challengetest"
)

const (
	work = 6
	day  = 24 * time.Hour
)

var (
	testKey = NewKey("a secret for tests")
	noon    = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	reader  = Client{"example.com", "example.com", netip.MustParseAddr("203.0.113.7"), "Mozilla/5.0"}
)

func puzzleFor(c Client, serial uint32) string {
	return testKey.puzzle(&Pass{difficulty: work, issued: noon, earner: testKey.earner(c.Address), serial: serial}, &c)
}

func earn(c Client) string { return challengetest.Solve(puzzleFor(c, 7), work) }

func (k *Key) check(cookies string, c Client, now time.Time) (Pass, bool) {
	pass, cookie := (&keyring{current: k}).best(cookies, &c, day, now)
	return pass, cookie != ""
}

func admits(pass string, c Client) bool {
	_, ok := testKey.check(challengetest.Cookie(pass), c, noon)
	return ok
}

func from(address string) Client {
	c := reader
	c.Address, _ = netip.ParseAddr(address)
	return c
}

func TestPassIsBoundToItsClient(t *testing.T) {
	for _, c := range []struct {
		name string
		used Client
		want bool
	}{
		{"the same client", reader, true},
		{"another network", from("198.51.100.1"), true},
		{"the other family", from("2001:db8::1"), true},
		{"a Unix socket", from(""), true},
		{"another host", Client{"www.example.com", "www.example.com", reader.Address, reader.UserAgent}, false},
		{"the domain of that name", Client{reader.Host, ".example.com", reader.Address, reader.UserAgent}, false},
		{"another browser", Client{reader.Host, reader.Scope, reader.Address, "Mozilla/5.1"}, false},
		// CVE-2025-68113: signed fields with no delimiter.
		{"text moved between fields", Client{"example.co", "example.co", reader.Address, "mMozilla/5.0"}, false},
		{"all text in one field", Client{"", "", reader.Address, "example.comMozilla/5.0"}, false},
	} {
		if got := admits(earn(reader), c.used); got != c.want {
			t.Errorf("%s: admitted %v, want %v", c.name, got, c.want)
		}
	}
}

func TestAnEarnerIsAnAddressOrASlash64(t *testing.T) {
	for pair, same := range map[[2]string]bool{
		{"203.0.113.7", "203.0.113.8"}: false, {"2001:db8::1", "2001:db8::ffff:1"}: true, {"2001:db8::1", "2001:db8:0:1::1"}: false,
	} {
		first, _ := testKey.check(challengetest.Cookie(earn(from(pair[0]))), reader, noon)
		second, _ := testKey.check(challengetest.Cookie(earn(from(pair[1]))), reader, noon)
		if (first.EarnerKey() == second.EarnerKey()) != same || first.earner != testKey.earner(from(pair[0]).Address) {
			t.Errorf("%s have the earners %x and %x", pair, first.earner, second.earner)
		}
	}
}

func TestPassLastsItsLifetimeUnderItsKey(t *testing.T) {
	cookie := challengetest.Cookie(earn(reader))
	for age, want := range map[time.Duration]bool{-time.Minute: true, 0: true, day - 1: true, day: false, 400 * day: false} {
		if _, got := NewKey("a secret for tests").check(cookie, reader, noon.Add(age)); got != want {
			t.Errorf("at the age of %v: admitted %v", age, got)
		}
	}
	if _, ok := NewKey("another secret").check(cookie, reader, noon); ok {
		t.Error("another key admitted the pass")
	}
}

// Both versions are in visitors' browsers, and must mean the same after an upgrade.
const version1 = "AQYYmLXZs9aAAAUYQ1d-R-4lJ3Y_pnNMR30.000000000192"

func TestVersion1(t *testing.T) {
	for address, want := range map[string]bool{"203.0.113.7": true, "203.0.113.250": true, "203.0.112.7": false} {
		if got := admits(version1, from(address)); got != want {
			t.Errorf("from %s: admitted %v", address, got)
		}
	}
	if !admits(version1, Client{reader.Host, ".example.com", reader.Address, reader.UserAgent}) {
		t.Error("the option domain has ended the pass")
	}
}

func TestVersion2(t *testing.T) {
	const pass = "AgYBnKlFCgDt2C2lSwAAAAdhncJKuTcy2-A7JaY.000000000023"
	if got := earn(reader); got != pass || !admits(pass, reader) {
		t.Errorf("the pass is %s, want %s", got, pass)
	}
}

// Each edit is solved anew, so that only the signature can stop it. Byte 1 is
// CVE-2025-24369, where the client chose the difficulty.
func TestNoByteOfAPuzzleCanBeEdited(t *testing.T) {
	original, _ := parsePass(earn(reader))
	for i := range original.raw {
		for _, flip := range []byte{2, 3, 4, work, slowFlag} {
			edited := original.raw
			edited[i] ^= flip
			if admits(challengetest.Solve(encoding.EncodeToString(edited[:])+".", work), reader) {
				t.Errorf("byte %d could be changed by %d", i, flip)
			}
		}
	}
}

func TestTooLittleWorkIsNoPass(t *testing.T) {
	puzzle := puzzleFor(reader, 7)
	pass := challengetest.Solve(puzzle, work-1)
	for challengetest.ZeroBits(pass) >= work {
		pass = challengetest.Solve(puzzle, work-1, pass)
	}
	if admits(pass, reader) || admits(puzzle, reader) {
		t.Error("admitted without the work")
	}
}

func TestOnePuzzleIsOneQuota(t *testing.T) {
	id := func(pass string) limit.Key {
		id, ok := testKey.check(challengetest.Cookie(pass), reader, noon)
		if !ok {
			t.Fatalf("%s is no pass", pass)
		}
		return id.Key()
	}
	first := earn(reader)
	if second := challengetest.Solve(first[:puzzleLength], work, first); second == first || id(second) != id(first) {
		t.Error("a second solution has a quota of its own")
	}
	if id(challengetest.Solve(puzzleFor(reader, 8), work)) == id(first) {
		t.Error("two puzzles share a quota")
	}
}

func TestEveryCookieIsTried(t *testing.T) {
	good, stale := earn(reader), earn(Client{})
	for cookies, want := range map[string]bool{
		"caddy_guard_pass=" + stale + "; caddy_guard_pass=" + good:              true,
		"caddy_guard_pass=; a=\"b;caddy_guard_pass=" + good + " ;":              true,
		"caddy_guard_pass=" + stale + "; __Host-caddy_guard_pass=" + good:       true,
		"caddy_guard_pass=" + stale + "~junk~" + good:                           true,
		strings.Repeat("caddy_guard_pass=x;", 100) + "caddy_guard_pass=" + good: true,
		"caddy_guard_pass=" + strings.Repeat(stale+"~", mostPasses) + good:      false,
		"__Secure-caddy_guard_pass_framed=" + good:                              true,
		"caddy_guard_passport=" + good:                                          false,
		"other=" + good:                                                         false,
	} {
		if _, got := testKey.check(cookies, reader, noon); got != want {
			t.Errorf("%.150s: admitted %v", cookies, got)
		}
	}
}

// FuzzPass checks that a Cookie header is admitted only if it holds the one
// puzzle that was issued, spelled as it was issued, with its work done.
func FuzzPass(f *testing.F) {
	good := earn(reader)
	want, _ := parsePass(good)
	for _, seed := range []string{good, good[:puzzleLength], earn(Client{}) + "~" + good, "x; __Host-caddy_guard_pass=" + good, good[:8] + "\n" + good[9:]} {
		f.Add(challengetest.Cookie(seed))
	}
	f.Fuzz(func(t *testing.T, cookies string) {
		solved := false
		for _, text := range passesIn(cookies) {
			p, ok := parsePass(text)
			if ok && !p.old && encoding.EncodeToString(p.raw[:])+"." != text[:puzzleLength] {
				t.Fatalf("%q was read as %x", text, p.raw)
			}
			solved = solved || len(text) == len(good) && text[:puzzleLength] == good[:puzzleLength] && challengetest.ZeroBits(text) >= work
		}
		if id, ok := testKey.check(cookies, reader, noon); ok != solved || ok && id != want.Pass {
			t.Fatalf("admitted %v as %v, want %v", ok, id, solved)
		}
	})
}

func TestDomains(t *testing.T) {
	for text, want := range map[string]string{
		"Example.COM": ".example.com", ".example.com.": ".example.com", "*.example.com": ".example.com", "bücher.example": ".xn--bcher-kva.example",
		"com": "keep no cookie", "co.uk": "keep no cookie", "github.io": "keep no cookie", "localhost": "keep no cookie",
		"192.0.2.1": "is an address", "https://example.com": "without a scheme", "example.com:443": "without a scheme", "a..b": "not a domain", "": "not a domain", `a"b.com`: "not a domain",
	} {
		if got, err := ParseDomain(text); err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %q and %v, want %q", text, got, err, want)
		}
	}
	domains := Domains{".example.com", ".shop.example.com"}
	for host, want := range map[string]string{"example.com": ".example.com", "a.b.example.com": ".example.com", "cdn.shop.example.com": ".shop.example.com", "badexample.com": "", "example.com.test": ""} {
		if got := domains.of(host); got != want {
			t.Errorf("%s is in %q, want %q", host, got, want)
		}
	}
}
