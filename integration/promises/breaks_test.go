package promises

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// breaks lists every promise that was broken on purpose. Stored data has no such list.
var breaks = []deliberateBreak{
	{changelog: "A limiter in JSON without `keys`", upgrade: withEmptyKeys},
	{changelog: "A request without the limiter's key", lost: `: decisions (\S+:by-\S+|monthly|tokens) route (exempt|allowed): `},
}

// withEmptyKeys gives `"keys": []` to each limiter of a JSON config that has none.
func withEmptyKeys(config string) string {
	var visit func(value gjson.Result, isLimiter, holdsLimiters bool)
	visit = func(value gjson.Result, isLimiter, holdsLimiters bool) {
		isLimiter = isLimiter || value.Get("handler").Str == "rate_limit"
		if isLimiter && (value.Get("rate").Exists() || value.Get("concurrent").Exists()) && !value.Get("keys").Exists() {
			config = strings.Replace(config, value.Raw, `{"keys":[],`+value.Raw[1:], 1)
		} else if value.IsObject() || value.IsArray() {
			for name, inner := range value.ForEach {
				visit(inner, holdsLimiters, name.Str == "rate_limiters" || name.Str == "rate_limit")
			}
		}
	}
	if gjson.Valid(config) {
		visit(gjson.Parse(config), false, false)
	}
	return config
}

// deliberateBreak is one row of "Before you upgrade" in CHANGELOG.md.
type deliberateBreak struct {
	// changelog is some words of that row.
	changelog string
	// upgrade, if set, makes the edit that the row asks for. It gets every released
	// config, as a Caddyfile or as JSON, and returns the others unchanged.
	upgrade func(config string) string
	// lost, if set, is a regular expression for what no longer holds: a name in
	// surface.json, or "<config's name>: <verdict>" from configs.json.
	lost string
}

func TestTheChangelogTellsOfEveryBreak(t *testing.T) {
	changelog := readFile(t, "../../CHANGELOG.md")
	for _, b := range breaks {
		if b.changelog == "" || !strings.Contains(changelog, b.changelog) {
			t.Errorf("CHANGELOG.md does not say %q", b.changelog)
		}
	}
}

// upgraded returns a released config as its user has it after following the changelog.
func upgraded(config string) string {
	for _, b := range breaks {
		if b.upgrade != nil {
			config = b.upgrade(config)
		}
	}
	return config
}

// broken returns the promised lines that got lacks, and that no break accounts for.
func broken(prefix string, promised, got []string) []string {
	return slices.DeleteFunc(missing(promised, got), func(line string) bool {
		return slices.ContainsFunc(breaks, func(b deliberateBreak) bool {
			return b.lost != "" && regexp.MustCompile(b.lost).MatchString(prefix+line)
		})
	})
}
