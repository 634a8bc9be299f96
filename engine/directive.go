package engine

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/internal/urlpath"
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
	// A pattern of Caddy's path matcher. It applies if any usual upstream would read
	// the request's path so, and with "none" only if all would.
	Path string `json:"path"`
	// The policies that apply instead, or "none".
	Policies List `json:"policies"`
}

// IsNone reports whether the rule clears the directive's policies.
func (r PathRule) IsNone() bool { return len(r.Policies) == 1 && r.Policies[0] == "none" }

// Check finds the mistakes that show without the policies.
func (r PathRule) Check() error {
	if !strings.HasPrefix(r.Path, "/") && !strings.HasPrefix(r.Path, "*") {
		return setting.BadValue("path", r.Path, fmt.Errorf("the pattern %q can match nothing: start it with / or *", r.Path))
	}
	if _, err := path.Match(r.Path, ""); err != nil {
		return setting.BadValue("path", r.Path, fmt.Errorf("the pattern %q is malformed: close or escape its '['", r.Path))
	}
	if _, query, _ := strings.Cut(r.Path, "?"); strings.Contains(query, "=") {
		return setting.BadValue("path", r.Path, fmt.Errorf("the pattern %q has a query, which is no part of a path: "+
			"remove it, or use a separate directive with Caddy's query matcher", r.Path))
	}
	if len(r.Policies) == 0 || slices.Contains(r.Policies, "none") && !r.IsNone() {
		return setting.BadValue("path", r.Path, fmt.Errorf("write `path %s <name>...` or `path %[1]s none`", r.Path))
	}
	return nil
}

// Directive attaches policies of one kind. Each kind has its type, such as [IPACLDirective].
type Directive interface {
	// parts returns the attachment and the options beside it. inline reports
	// whether those define a policy.
	parts() (attachment Attachment, options policyConfig, inline bool)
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
	case inline && peeks(d):
		return optionError("peek", "it stands beside the name of a limiter that counts elsewhere: define that in the guard global option")
	case !inline && a.Name != "":
		return optionError("name", "it names an inline policy, and this directive defines none: remove it")
	case !inline && len(a.Policies) == 0 && !slices.ContainsFunc(a.Paths, func(r PathRule) bool { return !r.IsNone() }):
		return fmt.Errorf("it applies no policy: name one, or write one inline such as `%s`", kinds[rank(kind)].example)
	}
	if err := firstError(oneOf("refuse_as", a.RefuseAs, "postgres", "mysql", "clickhouse"), checkNames(a.Policies)); err != nil {
		return err
	}
	for i, rule := range a.Paths {
		if err := firstError(rule.Check(), checkNames(rule.Policies)); err != nil {
			return err
		}
		if matcher := options.common().Origin.Matcher; strings.HasPrefix(matcher, "/") && !rule.IsNone() && urlpath.ExcludeEachOther(matcher, rule.Path) {
			return setting.BadValue("path", rule.Path, fmt.Errorf("%s is outside the directive's matcher %s, so it would never apply: "+
				"write the whole path, or use a separate directive", rule.Path, matcher))
		}
		if slices.ContainsFunc(a.Paths[:i], func(r PathRule) bool { return strings.EqualFold(r.Path, rule.Path) }) {
			return setting.BadValue("path", rule.Path, fmt.Errorf("%s is listed twice: name all its policies on one line", rule.Path))
		}
	}
	if a.Name != "" && !isDerived(a.Name) {
		if err := CheckName(a.Name); err != nil {
			return setting.BadValue("name", a.Name, err)
		}
	}
	if inline {
		return options.Check()
	}
	_, err := priceBesideNames(d)
	return err
}

func checkNames(names List) error {
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			return fmt.Errorf("%q is named twice: remove one", name)
		}
	}
	return nil
}
