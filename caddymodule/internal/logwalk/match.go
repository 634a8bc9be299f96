package logwalk

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/tidwall/gjson"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/pathmatch"
)

const matcherNamespace = "http.matchers."

// plainMatchers are those whose needs follow from their name and placeholders.
var plainMatchers = map[string][]Need{
	"host": {Host}, "method": {Method}, "path": {URI}, "query": {URI}, "url_pattern": {Host, URI, connection},
	"protocol": {connection}, "tls": {connection}, "client_ip": nil, "remote_ip": {Peer}, "ip_acl": nil,
}

// Matchers are a route's matcher sets, with what each matcher needs of a log.
type Matchers struct {
	sets [][]matcher
	// loaded is as Caddy would hold them.
	loaded caddyhttp.MatcherSets
}

type matcher struct {
	// alone is a set of this one matcher. It is a part of the loaded set, so that widening shows in both.
	alone caddyhttp.MatcherSet
	name  string
	needs []Need
}

// match spares the commonest matchers what they are known not to need.
func (m *matcher) match(v *Visit) (bool, error) {
	switch reused := v.server.reused; m.name {
	case "host", "method", "path", "query", "header", "client_ip", "remote_ip":
		reused.onlyReading = true
		defer func() { reused.onlyReading = false }()
	case "path_regexp", "header_regexp":
	default:
		v.LoadHeaders() // it may read some beyond its needs
	}
	return m.alone.MatchWithError(v.Request)
}

// LoadMatchers provisions Caddy's matchers and ours. Those of other plugins
// are only decoded, and never match or fail to.
func (l *Loader) LoadMatchers(ctx caddy.Context, raw caddyhttp.RawMatcherSets) (Matchers, error) {
	var m Matchers
	for _, rawSet := range raw {
		var set []matcher
		var loaded caddyhttp.MatcherSet
		for _, name := range slices.Sorted(maps.Keys(rawSet)) {
			needs, foreign := l.matcherNeeds(name, gjson.ParseBytes(rawSet[name]))
			module, err := loadMatcher(ctx, name, rawSet[name], foreign)
			if err != nil {
				return m, fmt.Errorf("matcher %s: %w", name, err)
			}
			set, loaded = append(set, matcher{name: name, needs: needs}), append(loaded, module)
		}
		for i := range set {
			set[i].alone = loaded[i : i+1]
		}
		m.sets, m.loaded = append(m.sets, set), append(m.loaded, loaded)
	}
	return m, nil
}

// WidenForZone has the matchers read paths and hosts as those of a running zone do.
func (m *Matchers) WidenForZone(ctx caddy.Context) {
	pathmatch.WidenPaths(m.loaded)
	pathmatch.WidenHosts(ctx, m.loaded)
}

func loadMatcher(ctx caddy.Context, name string, raw json.RawMessage, foreign bool) (caddy.Module, error) {
	if !foreign {
		module, err := ctx.LoadModuleByID(matcherNamespace+name, raw)
		if err != nil {
			return nil, err
		}
		return module.(caddy.Module), nil
	}
	info, err := caddy.GetModule(matcherNamespace + name)
	if err != nil {
		return nil, err
	}
	module := info.New()
	return module, json.Unmarshal(raw, &module)
}

// matcherNeeds takes no config for a matcher that an expression calls.
func (l *Loader) matcherNeeds(name string, config gjson.Result) (needs []Need, foreign bool) {
	if plain, ok := plainMatchers[name]; ok {
		return slices.Concat(plain, Placeholders(config.Raw)), false
	}
	switch name {
	case "geo_acl":
		return l.GeoNeeds, false
	case "bot_acl":
		return []Need{Header("User-Agent")}, false
	case "path_regexp":
		return []Need{URI}, false
	case "file":
		return append([]Need{{kind: needsDisk}, URI}, Placeholders(config.Raw)...), false
	case "header", "header_regexp":
		return headerNeeds(name, config), false
	case "vars", "vars_regexp":
		return variableNeeds(name, config), false
	case "expression":
		return l.expressionNeeds(cmp.Or(config.Str, config.Get("expr").Str))
	case "not":
		for _, set := range config.Array() {
			sets := set.Map()
			for _, inner := range slices.Sorted(maps.Keys(sets)) {
				more, isForeign := l.matcherNeeds(inner, sets[inner])
				needs, foreign = append(needs, more...), foreign || isForeign
			}
		}
		return needs, foreign
	}
	return []Need{never("the %s matcher belongs to another plugin", name)}, true
}

func headerNeeds(matcher string, config gjson.Result) (needs []Need) {
	if !config.Exists() {
		return []Need{Header(anyHeader)}
	}
	config.ForEach(func(name, values gjson.Result) bool {
		need := Header(name.Str)
		if matcher == "header" {
			if wanted := values.Array(); need != Host && (len(wanted) == 0 || len(wanted) == 1 && wanted[0].Str == "*") {
				need.kind = needsHeaderPresence
			}
			needs = append(needs, Placeholders(values.Raw)...)
		}
		needs = append(needs, need)
		return true
	})
	return needs
}

func variableNeeds(matcher string, config gjson.Result) (needs []Need) {
	if !config.Exists() {
		return []Need{never("an expression calls %s, which cannot be followed", matcher)}
	}
	config.ForEach(func(name, values gjson.Result) bool {
		if placeholder, braced := strings.CutPrefix(name.Str, "{"); braced {
			needs = append(needs, Placeholder(strings.TrimSuffix(placeholder, "}")))
		} else {
			needs = append(needs, Placeholder("http.vars."+name.Str))
		}
		if matcher == "vars" {
			needs = append(needs, Placeholders(values.Raw)...)
		}
		return true
	})
	return needs
}

var (
	calledFunction = regexp.MustCompile(`(\w+)\s*\(`)
	readsRequest   = regexp.MustCompile(`\(\s*req\s*[,)]`)
)

func (l *Loader) expressionNeeds(expression string) (needs []Need, foreign bool) {
	needs = Placeholders(expression)
	if readsRequest.MatchString(expression) {
		needs = append(needs, never("an expression reads %s by itself", "the request"))
	}
	for _, call := range calledFunction.FindAllStringSubmatch(expression, -1) {
		if _, err := caddy.GetModule(matcherNamespace + call[1]); err != nil {
			continue // one of CEL's own functions
		}
		more, isForeign := l.matcherNeeds(call[1], gjson.Result{})
		needs, foreign = append(needs, more...), foreign || isForeign
	}
	for _, secret := range []string{"authorization", "proxy-authorization", "cookie"} {
		if slices.Contains(needs, Header(anyHeader)) && strings.Contains(strings.ToLower(expression), secret) {
			needs = append(needs, Header(secret))
		}
	}
	return needs, foreign
}

// Match reports whether any set matches. If that depends on something that is not
// known, it reports true and says why it cannot tell.
func (m *Matchers) Match(v *Visit) (matches bool, whyUnknown string) {
sets:
	for _, set := range m.sets {
		var setUnknown string
		for i := range set {
			why := v.Lacks(set[i].needs...)
			if why == "" {
				matches, err := set[i].match(v)
				if err != nil {
					why = "the " + set[i].name + " matcher failed"
				} else if !matches {
					continue sets
				}
			}
			setUnknown = cmp.Or(setUnknown, why)
		}
		if setUnknown == "" {
			return true, ""
		}
		whyUnknown = cmp.Or(whyUnknown, setUnknown)
	}
	return len(m.sets) == 0 || whyUnknown != "", whyUnknown
}
