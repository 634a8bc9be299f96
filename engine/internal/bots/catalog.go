package bots

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/source"
	"github.com/caddyguard/caddy-guard/engine/internal/textfile"
)

const (
	mostCatalogBytes = 8 << 20
	mostCatalogNames = 2000
)

// catalogFormat reads ai.robots.txt's robots.json into an index that has the table too.
var catalogFormat = source.Format[index]{
	ID: "catalog of crawlers", MaxBytes: mostCatalogBytes, Parse: parseCatalog, Empty: builtIn, EditedByHand: true,
}

var (
	usableName = regexp.MustCompile(`^[A-Za-z0-9][\w .!/-]{1,62}[A-Za-z0-9]$`)
	// tellingName could be nothing but a robot's, wherever it stands.
	tellingName = regexp.MustCompile(`(?i)^.{3,}(bot|crawl|spider|scrap|fetcher|agent|-user)`)
	version     = regexp.MustCompile(`[ /]v?\d[\d.]*$`)
)

// people are User-Agents that no name in a catalog may match, whatever its publisher thinks.
var people = []string{
	"Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36 Edg/140.0.0.0",
	"Mozilla/5.0 (X11; Linux x86_64; rv:142.0) Gecko/20100101 Firefox/142.0",
	"Mozilla/5.0 (compatible; MSIE 10.0; Windows NT 6.2; Trident/6.0)",
	"Mozilla/5.0 (compatible; Konqueror/4.5; Linux) KHTML/4.5.4 (like Gecko)",
	"Opera/9.80 (Android; Opera Mini/36.2.2254/119.132; U; en) Presto/2.12.423 Version/12.16",
	"Lynx/2.9.0 libwww-FM/2.14",
}

func parseCatalog(path string, data []byte) (*index, source.Info, error) {
	names, err := catalogNames(data)
	if err != nil {
		return nil, source.Info{}, fmt.Errorf("%s: %w", path, err)
	}
	crawlers, info := slices.Clone(table), source.Info{}
	var skipped []string
	for _, written := range names {
		text := version.ReplaceAllString(strings.TrimSpace(written), "")
		name := strings.ToLower(strings.ReplaceAll(text, " ", "-"))
		if !tellingName.MatchString(text) {
			text = "^" + text
		}
		c := row(name, ai, nobody, text)
		if !usableName.MatchString(strings.TrimPrefix(text, "^")) || matchesPeople(c) {
			skipped = append(skipped, fmt.Sprintf("%.40q", written))
			continue
		}
		info.Entries++
		// The table knows better: the catalog also lists Applebot, and Facebook's link previews.
		if !isEntry(name) && builtIn().claim(strings.TrimPrefix(text, "^")) == nil {
			crawlers = append(crawlers, c)
		}
	}
	if len(skipped) > 0 {
		info.Warnings = []string{fmt.Sprintf("the catalog has %d names that are no product token or would match a browser, so they are skipped: %s",
			len(skipped), strings.Join(skipped[:min(len(skipped), 5)], ", "))}
	}
	return newIndex(crawlers), info, nil
}

func matchesPeople(c *crawler) bool {
	x := newIndex([]*crawler{c})
	return slices.ContainsFunc(people, func(agent string) bool { return x.claim(agent) != nil })
}

func catalogNames(data []byte) ([]string, error) {
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, err
	}
	const fix = `use ai.robots.txt's robots.json, or the same shape: {"ExampleBot": {"operator": "Example"}}`
	var catalog map[string]struct {
		Operator json.RawMessage `json:"operator"`
	}
	if err := json.Unmarshal([]byte(text), &catalog); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("line %d is not valid JSON (%w): %s", 1+strings.Count(text[:syntax.Offset], "\n"), err, fix)
		}
		return nil, errors.New("it is not a JSON object with an object for each crawler: " + fix)
	}
	if len(catalog) > mostCatalogNames {
		return nil, fmt.Errorf("it has %d names, and the limit is %d: remove some", len(catalog), mostCatalogNames)
	}
	// A server's error can have this shape too, as {"error": {"code": 429}} has.
	for _, about := range catalog {
		if about.Operator != nil {
			return slices.Sorted(maps.Keys(catalog)), nil
		}
	}
	return nil, errors.New("it names no crawler with an operator: " + fix)
}
