package pages

import (
	"embed"
	"encoding/json"
	"hash/maphash"
	"html"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/text/feature/plural"
	"golang.org/x/text/language"
)

// Each file has all the texts of one language, and is named after it. The translations are model-written.
//
//go:embed texts/*.json
var textFiles embed.FS

// texts is the content of one file.
type texts struct {
	Check    map[string]string
	Refusals map[string]struct{ Title, Text string }
	Details  map[string]string
	// When has a phrase such as "in {n} minutes" for each unit and plural form.
	When map[string]map[string]string
}

// Language has the fixed parts of every page in one language.
type Language struct {
	tag       language.Tag
	when      [len(units)][plural.Many + 1]phrase
	challenge challengeParts
	refusal   refusalParts
}

// phrase is escaped text around a gap.
type phrase struct{ before, after string }

func phraseOf(text, gap string) phrase {
	before, after, _ := strings.Cut(html.EscapeString(text), gap)
	return phrase{before, after}
}

var pluralForms = map[string]plural.Form{"other": plural.Other, "one": plural.One, "few": plural.Few, "many": plural.Many}

func newLanguage(tag language.Tag, t texts) *Language {
	l := &Language{tag: tag, challenge: newChallengeParts(tag, t), refusal: newRefusalParts(tag, t)}
	for i, unit := range units {
		for form := range l.when[i] {
			l.when[i][form] = phraseOf(t.When[unit.name]["other"], "{n}")
		}
		for form, text := range t.When[unit.name] {
			l.when[i][pluralForms[form]] = phraseOf(text, "{n}")
		}
	}
	return l
}

// catalog has English first, which a browser gets if it asks for none of the others.
type catalog struct {
	languages []*Language
	matcher   language.Matcher
}

func readTexts(name string) (t texts, err error) {
	file, err := textFiles.ReadFile("texts/" + name)
	if err == nil {
		err = json.Unmarshal(file, &t)
	}
	return t, err
}

var loadCatalog = sync.OnceValue(func() (c catalog) {
	files, _ := textFiles.ReadDir("texts") // a test reads each of these embedded files
	var tags []language.Tag
	for _, file := range files {
		t, _ := readTexts(file.Name())
		tag, at := language.MustParse(strings.TrimSuffix(file.Name(), ".json")), len(tags)
		if tag == language.English {
			at = 0
		}
		tags, c.languages = slices.Insert(tags, at, tag), slices.Insert(c.languages, at, newLanguage(tag, t))
	}
	c.matcher = language.NewMatcher(tags)
	return c
})

// match takes only a language that the visitor has named. Left to itself, the matcher would
// guess that a reader of Ukrainian wants Russian.
func (c catalog) match(acceptLanguage string) *Language {
	wanted, _, err := language.ParseAcceptLanguage(acceptLanguage)
	if err != nil {
		// One unknown tag fails the whole header, and browsers put the favourite first.
		first, _, _ := strings.Cut(acceptLanguage, ",")
		wanted, _, _ = language.ParseAcceptLanguage(first) // a malformed one names none
	}
	for _, tag := range wanted {
		_, index, confidence := c.matcher.Match(tag)
		named, _ := tag.Base()
		if offered, _ := c.languages[index].tag.Base(); confidence != language.No && named == offered {
			return c.languages[index]
		}
	}
	return c.languages[0]
}

// longestHeader bounds the work that a header causes, and the memory of recentChoices.
const longestHeader = 128

// recentChoices spare most requests the matching, which takes longer than the rest of a refusal.
var (
	recentChoices [512]atomic.Pointer[choice]
	choiceSeed    = maphash.MakeSeed()
)

type choice struct {
	header   string
	language *Language
}

// In returns the language that an Accept-Language header asks for.
func In(acceptLanguage string) *Language {
	if len(acceptLanguage) > longestHeader {
		acceptLanguage = acceptLanguage[:max(strings.LastIndexByte(acceptLanguage[:longestHeader], ','), 0)]
	}
	slot := &recentChoices[maphash.String(choiceSeed, acceptLanguage)%uint64(len(recentChoices))]
	known := slot.Load()
	if known == nil || known.header != acceptLanguage {
		known = &choice{strings.Clone(acceptLanguage), loadCatalog().match(acceptLanguage)}
		slot.Store(known)
	}
	return known.language
}

var units = [...]struct {
	name   string
	length time.Duration
}{{"seconds", time.Second}, {"minutes", time.Minute}, {"hours", time.Hour}, {"days", 24 * time.Hour}}

// appendWhen completes a sentence with words such as "in 10 minutes". It rounds up, so that
// nobody comes back too soon, and takes a larger unit only where that does not double the wait.
func (l *Language) appendWhen(page []byte, sentence phrase, wait time.Duration) []byte {
	unit, count := 0, max((wait+time.Second-1)/time.Second, 1)
	for unit+1 < len(units) {
		perLarger := units[unit+1].length / units[unit].length
		if count != perLarger && count < 2*perLarger {
			break
		}
		unit, count = unit+1, (count+perLarger-1)/perLarger
	}
	words := l.when[unit][plural.Cardinal.MatchPlural(l.tag, int(count), 0, 0, 0, 0)]
	page = strconv.AppendInt(appendAll(page, sentence.before, words.before), int64(count), 10)
	return appendAll(page, words.after, sentence.after)
}
