package control

import (
	"fmt"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/history"
	"github.com/caddyguard/caddy-guard/engine/internal/hitters"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/suggest"
)

// Policy is all that incident control sees of a policy.
type Policy interface {
	// Facts is cheap enough to ask of every policy for each command.
	Facts() Facts
	// State reads what changes while serving. now is on the events' clock.
	State(now int64) State
	// Hitters returns the clients that the policy objected to most, in any order.
	Hitters() []hitters.Hitter
	// Explain judges a client by the code that judges live traffic, and spends nothing.
	Explain(Question) api.Verdict
	// Try returns the settings that changes to the config would give, or why they cannot work.
	Try(changes api.Settings) (effective api.Settings, err error)
	// TryFor compiles the rate of a tier, or with none of a key, and spells the tier as events do.
	TryFor(tier string, changes api.Settings) (spelled string, quota limit.Quota, err error)
	// Apply puts changes in force that passed Try.
	Apply(changes api.Settings)
}

// Facts are what a config says of a policy.
type Facts struct {
	Name string
	Kind api.Kind
	// Rank is the place of its kind in the order of judging.
	Rank     int
	Inline   bool
	Attached bool
	Place    Place
	// NamesProxies says that a server trusts the addresses which it allows.
	NamesProxies bool
	// Crawlers, if set, counts those that a bot_acl has seen.
	Crawlers func() []api.CrawlerCount
	// Exempt is the option as it was written.
	Exempt []string
	// Keys and Limiter are nil for a policy that keeps no counts.
	Keys    *key.Spec
	Limiter *limit.Limiter
	// SharesBy says who a client is to a load_shed.
	SharesBy *key.Spec
	// Apart has the buckets of the events that are not counted with the rest.
	Apart []*limit.Limiter
	// ForgetLoad, if set, ends the minute in which a key's navigations are challenged.
	ForgetLoad func(limit.Key)
	// Account is nil for a policy that keeps no counts.
	Account *Account
	// Store is the name of the limiter's store, if it has one.
	Store string
}

// State is a policy at one moment.
type State struct {
	Origin                string
	Effective, Configured api.Settings
	// Marks means that it tells the upstream of an objection, and serves.
	Marks        bool
	Trouble      Trouble
	Keys         *api.KeyUse
	Load         *api.Load
	Sites        []string
	UnknownTiers []api.UnknownTier
	// Refusals and WouldRefuse count objections by reason, from Since on.
	Since                 int64
	Refusals, WouldRefuse map[string]uint64
	// Challenges and UnderLoad are those of [PolicyStatus].
	Challenges, UnderLoad bool
	// Seconds and Minutes are its latest counts, oldest first, in the order of the fields of [Counts].
	Seconds, Minutes [history.Slots]history.Counts
}

// Trouble is why a policy that judges does not do so as it was meant to. The
// zero value is no trouble.
type Trouble struct {
	Condition api.Condition
	// Message gives the cause, what happens meanwhile, and the fix.
	Message string
}

// policy is a [Policy] with its facts at hand.
type policy struct {
	Policy
	Facts
}

func (p policy) String() string { return fmt.Sprintf("%s %q", p.Kind, p.Name) }

func (c *Control) policies() []policy {
	all := c.host.Policies()
	policies := make([]policy, len(all))
	for i, p := range all {
		policies[i] = policy{p, p.Facts()}
	}
	return policies
}

// notFoundError is an [ErrNotFound] with a message of its own.
type notFoundError string

func (e notFoundError) Error() string { return string(e) }

func (notFoundError) Unwrap() error { return api.ErrNotFound }

// named finds the policy that an operator names, among policies sorted by name.
func named(policies []policy, name string) (policy, error) {
	if p, err := exactly(policies, name); err == nil {
		return p, nil
	}
	fix := "the running config has none"
	if len(policies) > 0 {
		names := make([]string, len(policies))
		for i, p := range policies {
			names[i] = p.Name
		}
		fix = suggest.Fix(fmt.Sprintf("%.200s", name), names)
	}
	return policy{}, notFoundError(fmt.Sprintf("no policy is named %.200q: %s", name, fix))
}

// Named finds the policy that an operator names.
func (c *Control) Named(name string) (Policy, error) {
	p, err := named(c.policies(), name)
	return p.Policy, err
}

// policiesNamed is the one policy with this name, or all of them for "".
func (c *Control) policiesNamed(name string) ([]policy, error) {
	if name == "" {
		return c.policies(), nil
	}
	p, err := named(c.policies(), name)
	return []policy{p}, err
}
