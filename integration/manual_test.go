package integration

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	guardfile "github.com/caddyguard/caddy-guard/caddyfile"
	"github.com/caddyguard/caddy-guard/caddymodule"
	"github.com/caddyguard/caddy-guard/engine"
)

func readProjectFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join("..", path))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// projectFiles returns the paths, from the root, that match the patterns.
func projectFiles(t *testing.T, patterns ...string) []string {
	t.Helper()
	var paths []string
	for _, pattern := range patterns {
		matches, err := filepath.Glob(filepath.Join("..", pattern))
		if err != nil || len(matches) == 0 {
			t.Fatalf("nothing matches %s: %v", pattern, err)
		}
		for _, match := range matches {
			paths = append(paths, filepath.ToSlash(match[len("../"):]))
		}
	}
	return paths
}

func manualPages(t *testing.T) []string {
	return projectFiles(t, "README.md", "CONTRIBUTING.md", "docs/*.md", "examples/README.md")
}

func fencedBlocks(page, language string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```").FindAllStringSubmatch(page, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func TestManualCaddyfilesAdaptAndAreFormatted(t *testing.T) {
	t.Parallel()
	blocks := 0
	for _, page := range manualPages(t) {
		for _, block := range fencedBlocks(readProjectFile(t, page), "caddyfile") {
			blocks++
			if _, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(block), nil); err != nil {
				t.Errorf("%s: %v\n%s", page, err, block)
			}
			if formatted := string(caddyfile.Format([]byte(block))); formatted != block {
				t.Errorf("%s: caddy fmt would make a block:\n%s", page, formatted)
			}
		}
	}
	if blocks < 20 {
		t.Errorf("found only %d Caddyfiles in the manual", blocks)
	}
}

// A JSON block that is a handler, or holds the guard app, has only real fields.
func TestManualJSONHasOnlyRealFields(t *testing.T) {
	t.Parallel()
	for _, page := range manualPages(t) {
		for _, block := range fencedBlocks(readProjectFile(t, page), "json") {
			var object struct {
				Apps    struct{ Guard json.RawMessage }
				Handler string
			}
			if !json.Valid([]byte(block)) {
				t.Errorf("%s: not JSON:\n%s", page, block)
			}
			_ = json.Unmarshal([]byte(block), &object) // other shapes are not checked
			id, config := "guard", object.Apps.Guard
			if object.Handler != "" {
				id, config = "http.handlers."+object.Handler, regexp.MustCompile(`"handler":\s*"\w+",`).ReplaceAll([]byte(block), nil)
			}
			if module, err := caddy.GetModule(id); err == nil && config != nil {
				if err := caddy.StrictUnmarshalJSON(config, module.New()); err != nil {
					t.Errorf("%s: %v\n%s", page, err, block)
				}
			}
		}
	}
}

// jsonFields lists a config's field names, those of embedded structs too.
func jsonFields(config reflect.Type) (names []string) {
	for _, field := range reflect.VisibleFields(config) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			names = append(names, name)
		}
	}
	return names
}

func TestEveryOptionIsInTheManual(t *testing.T) {
	t.Parallel()
	const sharedPage = "docs/attaching.md"
	keywords := guardfile.Keywords()
	shared := jsonFields(reflect.TypeFor[engine.Common]())
	for _, topic := range []struct {
		block, page string
		config      reflect.Type
	}{
		{"guard", sharedPage, reflect.TypeFor[engine.Config]()},
		{"a directive", sharedPage, reflect.TypeFor[engine.Attachment]()},
		{"ip_acl", "docs/ip_acl.md", reflect.TypeFor[engine.IPACL]()},
		{"geo_acl", "docs/geo_acl.md", reflect.TypeFor[engine.GeoACL]()},
		{"geo_locator", "docs/geo_acl.md", reflect.TypeFor[engine.GeoLocator]()},
		{"bot_acl", "docs/bot_acl.md", reflect.TypeFor[engine.BotACL]()},
		{"crawlers", "docs/bot_acl.md", reflect.TypeFor[engine.Crawlers]()},
		{"ban_scanners", "docs/protect.md", reflect.TypeFor[struct{}]()},
		{"protect_login", "docs/protect.md", reflect.TypeFor[struct{}]()},
		{"rate_limit", "docs/rate_limit.md", reflect.TypeFor[engine.RateLimit]()},
		{"abuse_defense", "docs/abuse_defense.md", reflect.TypeFor[engine.AbuseDefense]()},
		{"load_shed", "docs/load_shed.md", reflect.TypeFor[engine.LoadShed]()},
		{"challenge", "docs/challenge.md", reflect.TypeFor[engine.Challenge]()},
		{"store", "docs/clusters.md", reflect.TypeFor[engine.Store]()},
		{"", "docs/from-caddy-ratelimit.md", reflect.TypeFor[caddymodule.Zones]()},
		{"", "docs/from-caddy-ratelimit.md", reflect.TypeFor[caddymodule.Zone]()},
	} {
		for _, option := range slices.Concat(keywords[topic.block], jsonFields(topic.config)) {
			page := topic.page
			if slices.Contains(shared, option) {
				page = sharedPage
			}
			if !regexp.MustCompile("[`\"]" + option + "[`\" ]").MatchString(readProjectFile(t, page)) {
				t.Errorf("%s does not document `%s`", page, option)
			}
		}
		delete(keywords, topic.block)
	}
	if len(keywords) > 0 {
		t.Errorf("no page is checked for %v", keywords)
	}
}

func TestManualLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	notInAnchor := regexp.MustCompile(`[^\w -]`)
	for _, page := range append(manualPages(t), projectFiles(t, "docs/recipes/*.md")...) {
		for _, link := range regexp.MustCompile(`\]\(([^):]+)\)`).FindAllStringSubmatch(readProjectFile(t, page), -1) {
			file, anchor, _ := strings.Cut(link[1], "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(filepath.Join("..", target)); err != nil {
				t.Errorf("%s: %v", page, err)
				continue
			}
			if anchor != "" && !slices.ContainsFunc(strings.Split(readProjectFile(t, target), "\n"), func(line string) bool {
				heading := notInAnchor.ReplaceAllString(strings.ToLower(strings.TrimLeft(line, "# ")), "")
				return strings.HasPrefix(line, "#") && strings.ReplaceAll(heading, " ", "-") == anchor
			}) {
				t.Errorf("%s: %s has no heading #%s", page, target, anchor)
			}
		}
	}
	readme, index := readProjectFile(t, "README.md"), readProjectFile(t, "examples/README.md")
	for _, page := range projectFiles(t, "docs/*.md") {
		if !strings.Contains(readme, "("+page+")") {
			t.Errorf("the README does not list %s", page)
		}
	}
	for _, example := range projectFiles(t, "examples/*") {
		if name := filepath.Base(example); name != "README.md" && !strings.Contains(index, "("+name+")") {
			t.Errorf("examples/README.md does not list %s", name)
		}
	}
}
