package engine

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/succession"
)

// defineInline defines the policy that a directive writes in place, under the
// given name or one derived from its place.
func (e *Engine) defineInline(name string, config policyConfig, at Placement) (*Policy, error) {
	candidate := name
	if name == "" {
		candidate = derivedName(config, at)
	}
	for base, n := candidate, 2; ; n++ {
		existing, taken := e.policies[candidate]
		if taken && existing.isCopyOf(config, at, name != "") {
			existing.owners = append(existing.owners, at.Server)
			return existing, nil
		}
		if !taken || name != "" {
			break
		}
		candidate = fmt.Sprintf("%s#%d", base, n)
	}
	origin := config.common().Origin
	place := succession.Place{Site: origin.Site, OtherSites: strings.Fields(origin.OtherSites), Route: strings.TrimPrefix(at.Label, origin.Site), Inline: true, Unnamed: name == ""}
	p, err := e.defineAt(place, candidate, config)
	if err != nil {
		return nil, err
	}
	p.owners = []string{at.Server}
	return p, e.resolveExemptions(p)
}

// isCopyOf reports whether config is this inline policy once more: Caddy
// provisions a site once for each of its servers, and a named matcher once
// for each use.
func (p *Policy) isCopyOf(config policyConfig, at Placement, named bool) bool {
	if !p.inline() || !reflect.DeepEqual(p.config, config) {
		return false
	}
	if !slices.Contains(p.owners, at.Server) {
		return true
	}
	fromCaddyfile := config.common().Origin.Line != 0
	return at.Matcher && (fromCaddyfile || named || p.limiter == nil)
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_.:/@*\[\]-]+`)

// derivedName depends on the directive's own place and options alone.
func derivedName(config policyConfig, at Placement) string {
	parts := []string{cmp.Or(at.Label, at.Plane.String()), string(config.kind())}
	if named, ok := config.(interface{ nameParts() []string }); ok {
		parts = append(parts, named.nameParts()...)
	}
	return unsafeInName.ReplaceAllString(strings.Join(parts, ":"), "_")
}

// isDerived reports a name that an unnamed limiter could have. Another may take it, and its counts with it.
func isDerived(name string) bool {
	base, _, _ := strings.Cut(name, "#")
	return strings.Contains(base, ":"+string(KindRateLimit)+":") && !unsafeInName.MatchString(base+strings.TrimPrefix(name[len(base):], "#"))
}
