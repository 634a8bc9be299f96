package engine

import (
	"fmt"
	"maps"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
)

// Kind is a kind of policy, spelled as its directive.
type Kind = api.Kind

// The kinds of policy, in the order in which they judge a request.
const (
	KindAbuseDefense Kind = "abuse_defense"
	KindIPACL        Kind = "ip_acl"
	KindGeoACL       Kind = "geo_acl"
	KindBotACL       Kind = "bot_acl"
	KindRateLimit    Kind = "rate_limit"
	KindLoadShed     Kind = "load_shed"
)

// kinds is the table of kinds, in the order in which they judge a request.
// Each row is in its kind's own file.
var kinds = []kindRow{abuseDefenseKind, ipACLKind, geoACLKind, botACLKind, rateLimitKind, loadShedKind}

// kindRow is what the engine knows of a kind before it has a policy of it.
type kindRow struct {
	kind Kind
	// example is the shortest directive that defines a policy inline.
	example string
	// defined returns a config's definitions of this kind.
	defined func(Config) []namedPolicy
	// entryAsName, if set, words the mistake of an entry written where a name belongs.
	entryAsName func(name string) error
}

// Kinds returns the kinds of policy, in the order in which they judge a request.
func Kinds() []Kind {
	all := make([]Kind, len(kinds))
	for i, row := range kinds {
		all[i] = row.kind
	}
	return all
}

// rank is a kind's index in the table.
func rank(kind Kind) int {
	return slices.IndexFunc(kinds, func(row kindRow) bool { return row.kind == kind })
}

// policyConfig is the definition of a policy of any kind.
type policyConfig interface {
	// Check finds the mistakes that show without files or other definitions.
	Check() error
	common() Common
	kind() Kind
	// build compiles the definition into the policy, and sets its rules.
	build(*Engine, *Policy) error
}

type namedPolicy struct {
	name   string
	config policyConfig
}

func (c Config) policies() (all []namedPolicy) {
	for _, row := range kinds {
		all = append(all, row.defined(c)...)
	}
	return all
}

func byName[C policyConfig](configs map[string]C) []namedPolicy {
	var named []namedPolicy
	for _, name := range slices.Sorted(maps.Keys(configs)) {
		named = append(named, namedPolicy{name, configs[name]})
	}
	return named
}

// rules is the part of a policy that its kind compiles, as everything but the
// request path sees it.
type rules interface {
	// fits reports why the policy cannot work at a placement.
	fits(at Placement) error
	// tune applies t.changes, but for the mode, to t.
	tune(t *tuning) error
	// settings spells a tuning in full, in the form that an override takes.
	settings(t *tuning) api.Settings
	// explain judges without spending, into d, and names the rule in v.
	explain(q control.Question, t *tuning, d *Decision, v *api.Verdict)
	// unrecorded says why a logged request cannot be judged at all, if it cannot.
	unrecorded(ev *Event) string
	// unchecked says which part of the policy could not judge a logged request
	// that the rest of it let through, if any.
	unchecked(ev *Event, outcome Outcome) string
}

// listRules has the answers that all access lists share.
type listRules struct{ policy *Policy }

func (l listRules) tune(t *tuning) error {
	if err := refuseDenyChecks(l.policy.Kind(), t.changes); err != nil || !setsQuota(t.changes) {
		return err
	}
	return fmt.Errorf("an access list has no rate: name a %s or an %s", KindRateLimit, KindAbuseDefense)
}

func (listRules) settings(t *tuning) api.Settings  { return t.modeAndQuota() }
func (listRules) unrecorded(*Event) string         { return "" }
func (listRules) unchecked(*Event, Outcome) string { return "" }

// judge decides for every kind but rate_limit, whose policies are charged as
// a group. With dryRun it spends and counts nothing.
//
// It is a switch, because a call through [rules] would move the event and the
// decision to the heap.
func (p *Policy) judge(ev *Event, settings *tuning, dryRun bool, d *Decision) {
	switch {
	case p.addresses != nil:
		p.addresses.judge(ev, settings.Mode, d)
		p.liftForPass(ev, settings.Mode, dryRun, d)
	case p.places != nil:
		p.places.judge(ev, settings.Mode, dryRun, d)
		p.liftForPass(ev, settings.Mode, dryRun, d)
	case p.crawlers != nil:
		p.crawlers.judge(ev, settings.Mode, dryRun, d)
	case p.abuse != nil:
		p.abuse.judge(ev, settings, dryRun, d)
	}
}
