package pages

import (
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/feature/plural"
)

var gaps = regexp.MustCompile(`\{\w*\}`)

// sentences has every text but the phrases of time, whose forms differ between languages.
func sentences(t texts) map[string]string {
	all := maps.Clone(t.Check)
	maps.Copy(all, t.Details)
	for name, refusal := range t.Refusals {
		all[name+" title"], all[name+" text"] = refusal.Title, refusal.Text
	}
	return all
}

func TestEveryLanguageHasEveryText(t *testing.T) {
	english, _ := readTexts("en.json")
	want := sentences(english)
	for _, l := range loadCatalog().languages {
		file, err := readTexts(l.tag.String() + ".json")
		got := sentences(file)
		if err != nil || len(got) != len(want) {
			t.Fatalf("%s has %d texts of %d: %v", l.tag, len(got), len(want), err)
		}
		for name, text := range want {
			if got[name] == "" || !slices.Equal(gaps.FindAllString(got[name], -1), gaps.FindAllString(text, -1)) || l != In("en") && got[name] == text {
				t.Errorf("%s: %s is %q", l.tag, name, got[name])
			}
		}
		for unit := range units {
			for n := 1; n < 120; n++ {
				if words := l.when[unit][plural.Cardinal.MatchPlural(l.tag, n, 0, 0, 0, 0)]; words == (phrase{}) || gaps.MatchString(words.before+words.after) {
					t.Fatalf("%s has no words for %d %s", l.tag, n, units[unit].name)
				}
			}
		}
	}
}

func TestTheLanguageIsOneThatTheVisitorNamed(t *testing.T) {
	wanted := map[string]string{
		"": "en", "*": "en", "de-AT,de;q=0.9,en;q=0.8": "de", "en;q=0.5, fr-CA": "fr", "pt-PT": "pt", "es-419": "es", "sv,nl;q=0.7,en;q=0.3": "nl",
		"zh": "zh-Hans", "zh-CN": "zh-Hans", "zh-TW": "zh-Hant", "zh-HK": "zh-Hant", "uk": "en", "uk,pl;q=0.5": "pl", "de;q=0": "en",
		"<script>": "en", "ja," + strings.Repeat("xx-YY;q=0.1,", 1000): "ja", "ja," + strings.Repeat("sv;q=0.1,", 1000): "ja", strings.Repeat("a", 1000): "en",
	}
	for _, tag := range strings.Fields("en de fr es pt it nl pl ru tr ja ko") {
		wanted[tag] = tag
	}
	for header, want := range wanted {
		for range 2 {
			if got := In(header).tag.String(); got != want {
				t.Errorf("%.40q gets %s, want %s", header, got, want)
			}
		}
	}
}

func TestWaitsInWords(t *testing.T) {
	for _, c := range []struct {
		language string
		wait     time.Duration
		want     string
	}{
		{"en", time.Millisecond, "in 1 second"},
		{"en", 59*time.Second + 1, "in 1 minute"},
		{"en", 61 * time.Second, "in 61 seconds"},
		{"en", 10*time.Minute - 3*time.Second, "in 10 minutes"},
		{"en", time.Hour - time.Second, "in 1 hour"},
		{"en", 90 * time.Minute, "in 90 minutes"},
		{"en", 2*time.Hour - time.Second, "in 2 hours"},
		{"en", 24*time.Hour - time.Minute, "in 1 day"},
		{"en", 25 * time.Hour, "in 25 hours"},
		{"en", 400 * 24 * time.Hour, "in 400 days"},
		{"ru", 21 * time.Minute, "через 21 минуту"},
		{"ru", 22 * time.Minute, "через 22 минуты"},
		{"ru", 11 * time.Minute, "через 11 минут"},
		{"pl", 21 * time.Minute, "za 21 minut"},
		{"pl", 2 * time.Hour, "za 2 godziny"},
		{"ja", 2 * time.Hour, "2時間後"},
	} {
		if got := string(In(c.language).appendWhen(nil, phrase{}, c.wait)); got != c.want {
			t.Errorf("%v in %s is %q, want %q", c.wait, c.language, got, c.want)
		}
	}
}

func TestPagesAreSmallAndInert(t *testing.T) {
	refusal := Refusal{Wait: time.Hour, Address: netip.MustParseAddr("fe80::1%<b>"), Time: time.Date(2026, 3, 1, 13, 4, 5, 6, time.FixedZone("", 3600)), Notice: "<b>"}
	for _, l := range loadCatalog().languages {
		for cause := range causeNames {
			refusal.Cause = Cause(cause)
			// With its header, such a page leaves Go's HTTP/1 server in one write of 4 KiB.
			if page := string(l.AppendRefusal(nil, &refusal)); len(page) > 3200 || strings.Contains(page, "<b>") || !strings.Contains(page, ">2026-03-01 12:04:05 UTC<") {
				t.Errorf("%s: the page has %d bytes: %s", l.tag, len(page), page)
			}
		}
		// Caddy's templates handler may stand between us and the browser.
		start, rest := l.AppendChallenge(nil, &Challenge{})
		if page := string(start) + string(rest); len(page) > 14<<10 || strings.Contains(page, "{{") {
			t.Errorf("%s: the challenge has %d bytes, or the start of a template action", l.tag, len(page))
		}
	}
}
