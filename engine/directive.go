package engine

import (
	"errors"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// Attachment says which policies a directive applies. A directive either
// names policies, or defines one inline with the options beside these.
type Attachment struct {
	// The names of the policies to apply. Each must allow.
	Policies List `json:"policies,omitempty"`
	// Replacements for the directive's policies on some paths. The longest
	// pattern wins.
	Paths []PathRule `json:"paths,omitempty"`
	// The name of an inline policy. The default is derived from its place.
	Name string `json:"name,omitempty"`
	// On a layer4 handler, the protocol in which to word a refusal:
	// "postgres", "mysql" or "clickhouse".
	RefuseAs string `json:"refuse_as,omitempty"`
}

// PathRule replaces a directive's policies for the paths that match.
type PathRule struct {
	// A pattern of Caddy's path matcher.
	Path string `json:"path"`
	// The policies that apply instead, or "none".
	Policies List `json:"policies"`
}

// IsNone reports whether the rule clears the directive's policies.
func (r PathRule) IsNone() bool { return len(r.Policies) == 1 && r.Policies[0] == "none" }

// Check finds the mistakes that show without the policies.
func (r PathRule) Check() error {
	if !strings.HasPrefix(r.Path, "/") && !strings.HasPrefix(r.Path, "*") {
		return &OptionError{"path", r.Path, fmt.Errorf("the pattern %q can match nothing: start it with / or *", r.Path)}
	}
	if _, err := path.Match(r.Path, ""); err != nil {
		return &OptionError{"path", r.Path, fmt.Errorf("the pattern %q is malformed: close or escape its '['", r.Path)}
	}
	if _, query, _ := strings.Cut(r.Path, "?"); strings.Contains(query, "=") {
		return &OptionError{"path", r.Path, fmt.Errorf("the pattern %q has a query, which is no part of a path: "+
			"remove it, or use a separate directive with Caddy's query matcher", r.Path)}
	}
	if len(r.Policies) == 0 || slices.Contains(r.Policies, "none") && !r.IsNone() {
		return &OptionError{"path", r.Path, fmt.Errorf("write `path %s <name>...` or `path %[1]s none`", r.Path)}
	}
	return nil
}

// excludeEachOther reports whether no path can match both patterns. It goes by
// the text before the first wildcard, so it may miss a case but invents none.
func excludeEachOther(a, b string) bool {
	start := func(pattern string) (text string, whole bool) {
		if i := strings.IndexAny(pattern, `*?[{%\`); i >= 0 {
			return strings.ToLower(pattern[:i]), false
		}
		return strings.ToLower(pattern), true
	}
	if strings.Contains(a, "//") || strings.Contains(b, "//") {
		return false // Caddy cleans the path differently for these
	}
	aText, aWhole := start(a)
	bText, bWhole := start(b)
	return aText != bText && (aWhole || !strings.HasPrefix(bText, aText)) && (bWhole || !strings.HasPrefix(aText, bText))
}

// Directive is one of the four directive types below.
type Directive interface {
	// parts returns the attachment and the options beside it. inline reports
	// whether those define a policy.
	parts() (attachment Attachment, options policyConfig, inline bool)
}

// IPACLDirective attaches ip_acls.
type IPACLDirective struct {
	Attachment
	IPACL
}

// GeoACLDirective attaches geo_acls.
type GeoACLDirective struct {
	Attachment
	GeoACL
}

// RateLimitDirective attaches limiters, which are charged all or nothing.
// Beside their names, "cost" replaces the cost of each.
type RateLimitDirective struct {
	Attachment
	RateLimit
}

// AbuseDefenseDirective attaches an abuse_defense.
type AbuseDefenseDirective struct {
	Attachment
	AbuseDefense
}

func (d IPACLDirective) parts() (Attachment, policyConfig, bool) {
	return d.Attachment, d.IPACL, !reflect.DeepEqual(d.IPACL, IPACL{Common: Common{Origin: d.Origin}})
}

func (d GeoACLDirective) parts() (Attachment, policyConfig, bool) {
	return d.Attachment, d.GeoACL, !reflect.DeepEqual(d.GeoACL, GeoACL{Common: Common{Origin: d.Origin}})
}

func (d RateLimitDirective) parts() (Attachment, policyConfig, bool) {
	return d.Attachment, d.RateLimit, !reflect.DeepEqual(d.RateLimit, RateLimit{Common: Common{Origin: d.Origin}, Cost: d.Cost})
}

func (d AbuseDefenseDirective) parts() (Attachment, policyConfig, bool) {
	// With no options at all it still records traffic for a replay.
	bare := len(d.Policies) == 0 && len(d.Paths) == 0
	return d.Attachment, d.AbuseDefense, bare || !reflect.DeepEqual(d.AbuseDefense, AbuseDefense{Common: Common{Origin: d.Origin}})
}

// IsEmpty reports whether nothing but the origin is set.
func (d RateLimitDirective) IsEmpty() bool {
	return reflect.DeepEqual(d, RateLimitDirective{RateLimit: RateLimit{Common: Common{Origin: d.Origin}}})
}

// CheckDirective finds the mistakes that show without the rest of the config.
func CheckDirective(d Directive) error {
	a, options, inline := d.parts()
	kind := options.kind()
	switch {
	case slices.Contains(a.Policies, "none"):
		return fmt.Errorf("none clears nothing here, because separate directives always add: "+
			"put it inside the directive that it should lift, as in `%s <name> { path /public/* none }`", kind)
	case inline && len(a.Policies) > 0:
		return errors.New("it both names policies and has options of its own: move the options to the definition, or use a second directive")
	case !inline && a.Name != "":
		return optionError("name", "it names an inline policy, and this directive defines none: remove it")
	case !inline && len(a.Policies) == 0 && !slices.ContainsFunc(a.Paths, func(r PathRule) bool { return !r.IsNone() }):
		return fmt.Errorf("it applies no policy: name one, or write one inline such as `%s`", map[Kind]string{
			KindIPACL: "ip_acl allow private", KindGeoACL: "geo_acl allow US", KindRateLimit: "rate_limit 100/m", KindAbuseDefense: "abuse_defense",
		}[kind])
	}
	if err := firstError(oneOf("refuse_as", a.RefuseAs, "postgres", "mysql", "clickhouse"), checkNames(a.Policies)); err != nil {
		return err
	}
	for i, rule := range a.Paths {
		if err := firstError(rule.Check(), checkNames(rule.Policies)); err != nil {
			return err
		}
		if matcher := options.common().Origin.Matcher; strings.HasPrefix(matcher, "/") && !rule.IsNone() && excludeEachOther(matcher, rule.Path) {
			return &OptionError{"path", rule.Path, fmt.Errorf("%s is outside the directive's matcher %s, so it would never apply: "+
				"write the whole path, or use a separate directive", rule.Path, matcher)}
		}
		if slices.ContainsFunc(a.Paths[:i], func(r PathRule) bool { return strings.EqualFold(r.Path, rule.Path) }) {
			return &OptionError{"path", rule.Path, fmt.Errorf("%s is listed twice: name all its policies on one line", rule.Path)}
		}
	}
	if a.Name != "" {
		if err := CheckName(a.Name); err != nil {
			return &OptionError{"name", a.Name, err}
		}
	}
	if inline {
		return options.Check()
	}
	return between("cost", costBesideNames(d), 1, limit.MaxEvents)
}

func checkNames(names List) error {
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			return fmt.Errorf("%q is named twice: remove one", name)
		}
	}
	return nil
}

// costBesideNames is the cost that a directive sets for the limiters it names.
func costBesideNames(d Directive) int64 {
	_, options, inline := d.parts()
	if limiter, ok := options.(RateLimit); ok && !inline {
		return limiter.Cost
	}
	return 0
}
