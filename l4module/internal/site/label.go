package site

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
)

// maxRouteLabel is how much of one route's matchers a label spells out.
const maxRouteLabel = 60

// Label names the site by its listen addresses and the matchers of the routes
// around it, as in "layer4/:443/tls-sni-db.example.com". It does not depend on
// any other route. For a matcher, isSelf recognises its own JSON: only the set
// that holds it counts, so that each use of that set gets the same label.
func (s Site) Label(isSelf func(module string, config json.RawMessage) bool) string {
	parts := []string{"layer4", strings.Join(slices.Sorted(slices.Values(s.Listen)), "_")}
	for depth, sets := range s.Matchers {
		var alternatives []string
		for _, set := range sets {
			describer := describer{isSelf: isSelf}
			words := strings.Join(describer.set(set), "-")
			if describer.sawSelf && depth == len(s.Matchers)-1 {
				alternatives = []string{words}
				break
			}
			alternatives = append(alternatives, words)
		}
		if route := strings.Join(alternatives, "-or-"); route != "" {
			parts = append(parts, shorten(route))
		}
	}
	return strings.Join(parts, "/")
}

func shorten(text string) string {
	if len(text) <= maxRouteLabel {
		return text
	}
	return fmt.Sprintf("%.*s-%08x", maxRouteLabel, text, crc32.ChecksumIEEE([]byte(text)))
}

// describer puts one matcher set into words.
type describer struct {
	isSelf  func(module string, config json.RawMessage) bool
	sawSelf bool
}

func (d *describer) set(set caddy.ModuleMap) (words []string) {
	for _, module := range slices.Sorted(maps.Keys(set)) {
		config := set[module]
		switch {
		case d.isSelf != nil && d.isSelf(module, config):
			d.sawSelf = true
		case module == "not":
			var negated []caddy.ModuleMap
			_ = json.Unmarshal(config, &negated) // caddy-l4 reports a malformed matcher
			for _, inner := range negated {
				if inner := d.set(inner); len(inner) > 0 {
					words = append(append(words, module), inner...)
				}
			}
		case module == "ip_acl" || module == "geo_acl" || module == "rate_limit":
			// An inline policy's options, and its line number, change freely.
			var guard struct{ Policies json.RawMessage }
			_ = json.Unmarshal(config, &guard)
			words = append(append(words, module), flatten(guard.Policies)...)
		default:
			words = append(append(words, module), flatten(config)...)
		}
	}
	return words
}

// flatten lists the keys and values of a JSON value, whatever its key order.
func flatten(value json.RawMessage) (words []string) {
	var object map[string]json.RawMessage
	var array []json.RawMessage
	switch {
	case len(value) == 0:
	case json.Unmarshal(value, &object) == nil:
		for _, key := range slices.Sorted(maps.Keys(object)) {
			words = append(append(words, key), flatten(object[key])...)
		}
	case json.Unmarshal(value, &array) == nil:
		for _, element := range array {
			words = append(words, flatten(element)...)
		}
	default:
		words = append(words, strings.Trim(string(value), `"`))
	}
	return words
}
