package control

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/history"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// Status describes one policy, or for "" every policy, and what they depend on.
func (c *Control) Status(name string, scope api.HistoryScope) (api.Status, error) {
	policies, err := c.policiesNamed(name)
	if err = cmp.Or(err, setting.OneOf("history", scope, api.HistoryEach, api.HistoryTotal, api.HistoryNone)); err != nil {
		return api.Status{}, err
	}
	now := time.Now()
	view := c.overview(now)
	status := api.Status{
		Time: now.UTC(), Started: clock.Started.UTC().Truncate(time.Second), Policies: []api.PolicyStatus{}, Files: []api.FileStatus{}, Stores: []api.StoreStatus{},
		Overrides: api.OverrideTotals{Count: len(view.overrides), Limit: overridesPerKind, Shared: c.host.Stores[FleetStore] != nil, Problems: c.shared.ledger.Problems()},
	}
	var total [history.Slots]history.Counts
	sampled, sites := clock.Now(), c.sitesByLine()
	for _, p := range policies {
		state := p.State(sampled)
		s := p.status(view, &state)
		sites.describe(p.Place, &s)
		if scope == api.HistoryEach {
			s.History = datedMinutes(state.Minutes, sampled)
		}
		for i := range total {
			total[i].Add(state.Minutes[i])
		}
		status.Policies = append(status.Policies, s)
	}
	slices.SortStableFunc(status.Policies, func(a, b api.PolicyStatus) int { return cmp.Compare(urgency(b), urgency(a)) })
	if scope == api.HistoryTotal {
		status.History = datedMinutes(total, sampled)
	}
	for _, file := range c.host.Files.Status(now) {
		status.Files = append(status.Files, fileStatus(file, now))
	}
	for _, name := range slices.Sorted(maps.Keys(c.host.Stores)) {
		health := c.host.Stores[name].Health()
		status.Stores = append(status.Stores, api.StoreStatus{
			Name: name, Address: health.Address, Up: health.Up, Since: health.Since.UTC(), Error: health.LastError,
			Keys: health.Keys, MaxKeys: health.MaxKeys, Full: health.Full,
		})
	}
	c.addBans(&status)
	return status, nil
}

// urgency ranks a policy that does not judge as it should above one that judges nothing.
func urgency(s api.PolicyStatus) int {
	switch {
	case s.Fault && s.Condition != api.ConditionPending:
		return 3
	case s.Fault:
		return 2
	case s.Condition == api.ConditionNoRoutes:
		return 1
	}
	return 0
}

// overview is what conditions depend on beyond a policy itself. Its maps are
// by the policy's name, with "" for what concerns every policy.
type overview struct {
	applied
	ids              map[string][]string
	invalid, pending map[string]string
	exempting        map[string]bool
}

func (c *Control) overview(now time.Time) overview {
	view := overview{ids: map[string][]string{}, invalid: map[string]string{}, pending: map[string]string{}, exempting: map[string]bool{}}
	view.applied, _ = c.apply(now)
	backlog := c.shared.ledger.Backlog()
	for _, id := range slices.Sorted(maps.Keys(backlog.Removals)) {
		unsent := backlog.Removals[id]
		view.pending[unsent.Policy] = fmt.Sprintf("The removal of override %s is in force on this node, but has not reached %s yet.", id, unsent.Replica)
	}
	for _, o := range view.overrides {
		view.ids[o.Policy] = append(view.ids[o.Policy], o.ID)
		if o.State == api.StateInvalid {
			view.invalid[o.Policy] = fmt.Sprintf("Stored override %s was rejected (%s): undo it with `caddy guard overrides remove %[1]s`.", o.ID, o.Message)
		} else if unsent, pending := backlog.Overrides[o.ID]; pending {
			view.pending[o.Policy] = fmt.Sprintf("Override %s is in force on this node, but has not reached %s yet.", o.ID, unsent.Replica)
		}
	}
	if unreadable := c.shared.ledger.Unreadable(); unreadable != "" {
		view.invalid[""] = strings.ToUpper(unreadable[:1]) + unreadable[1:] + "."
	}
	for _, entry := range c.host.NeverBan {
		view.exempting[entry] = true
	}
	for _, p := range c.policies() {
		for _, entry := range p.Exempt {
			view.exempting[entry] = true
		}
	}
	return view
}

func (p policy) status(view overview, state *State) api.PolicyStatus {
	s := api.PolicyStatus{
		Name: p.Name, Kind: p.Kind, Mode: state.Effective.Mode, Origin: state.Origin, Inline: p.Inline,
		Effective: state.Effective, Configured: state.Configured, Overrides: view.ids[p.Name], Keys: state.Keys, Store: p.Store,
		Challenges: state.Challenges, UnderLoad: state.UnderLoad, Load: state.Load,
		Counts: api.RecentCounts{Minute: periodOf(state.Seconds[:]), Quarter: periodOf(state.Minutes[history.Slots-15:]), Hour: periodOf(state.Minutes[:])},
		Since:  clock.Wall(state.Since), Refusals: state.Refusals, WouldRefuse: state.WouldRefuse, Sites: state.Sites,
		Usage: p.hasPeriods(), UnknownTiers: state.UnknownTiers,
	}
	s.Condition, s.Message = p.condition(view, state)
	s.Message += describeUnknownTiers(s.UnknownTiers)
	s.Fault = !slices.Contains([]api.Condition{api.ConditionEnforcing, api.ConditionLogOnly, api.ConditionOff, api.ConditionNoRoutes}, s.Condition)
	return s
}

func describeUnknownTiers(unknown []api.UnknownTier) string {
	if len(unknown) == 0 {
		return ""
	}
	values := make([]string, len(unknown))
	for i, u := range unknown {
		if values[i] = fmt.Sprintf("%q", u.Value); u.Like != "" {
			values[i] += fmt.Sprintf(" (did you mean %q?)", u.Like)
		}
	}
	return " These tier values are unknown, and get the base rate: " + strings.Join(values, ", ") + "."
}

// condition puts what happens to requests before what has become of an override, which it then adds.
func (p policy) condition(view overview, state *State) (api.Condition, string) {
	condition, message := p.ownCondition(view, state)
	ofOverrides, cause := api.ConditionPending, cmp.Or(view.pending[p.Name], view.pending[""])
	if invalid := cmp.Or(view.invalid[p.Name], view.invalid[""]); invalid != "" {
		ofOverrides, cause = api.ConditionInvalidPolicy, invalid+" The config and the other overrides still apply."
	}
	switch {
	case cause == "":
		return condition, message
	case condition == state.Trouble.Condition:
		return condition, message + " " + cause
	}
	return ofOverrides, cause
}

func (p policy) ownCondition(view overview, state *State) (api.Condition, string) {
	if !p.Attached {
		switch {
		case (p.NamesProxies || view.exempting[p.Name]) && slices.Contains([]api.Condition{api.ConditionSourceMissing, api.ConditionSourceHeld}, state.Trouble.Condition):
			return state.Trouble.Condition, state.Trouble.Message
		case p.NamesProxies:
			return api.ConditionEnforcing, "It guards no route itself, and says which proxies are trusted."
		case view.exempting[p.Name]:
			return api.ConditionEnforcing, "It guards no route itself, and says whom other policies exempt."
		}
		return api.ConditionNoRoutes, fmt.Sprintf("It is attached nowhere, so it judges nothing: add `%s %s` to a site.", p.Kind, p.Name)
	}
	mode := state.Effective.Mode
	var source string
	if mode != state.Configured.Mode {
		source = fmt.Sprintf(" An override sets this mode; the config says %s.", state.Configured.Mode)
	}
	if mode == api.ModeOff {
		return api.ConditionOff, "It is switched off, and judges nothing." + source
	}
	switch {
	case state.Load != nil && state.Load.Shedding && mode == api.ModeLogOnly:
		return api.ConditionShedding, "The upstream is overloaded. In the mode log_only it counts the requests that it would shed, and serves them." + source
	case state.Load != nil && state.Load.Shedding:
		return api.ConditionShedding, "The upstream is overloaded, so each free place goes to the client who has used least. `caddy guard top` shows who takes most." + source
	case state.Trouble != Trouble{}:
		return state.Trouble.Condition, fmt.Sprintf("%s The mode is still %s.", state.Trouble.Message, mode)
	case mode == api.ModeLogOnly && state.Challenges:
		return api.ConditionLogOnly, "It counts the clients that it would challenge, and serves them." + source
	case mode == api.ModeLogOnly:
		return api.ConditionLogOnly, "It counts the clients that it would refuse, and serves them." + source
	case state.Load != nil:
		return api.ConditionEnforcing, "The upstream keeps up, so it refuses nobody." + source
	case state.UnderLoad:
		return api.ConditionEnforcing, "Its limit was exceeded within the last minute, so it challenges browsers that have no pass." + source
	case state.Challenges:
		return api.ConditionEnforcing, "It challenges the clients that it objects to, and serves those with a pass." + source
	case state.Marks:
		return api.ConditionEnforcing, "It marks the requests that it objects to, and serves them." + source
	}
	return api.ConditionEnforcing, "It refuses the clients that it objects to." + source
}

func countsOf(c history.Counts) api.Counts {
	return api.Counts{Allowed: c[0], WouldBlock: c[1], Blocked: c[2], FailOpen: c[3], Challenged: c[4], Passed: c[5]}
}

func periodOf(slots []history.Counts) api.Period {
	c := countsOf(history.Sum(slots))
	total := float64(max(c.Allowed+c.WouldBlock+c.Blocked+c.FailOpen+c.Challenged+c.Passed, 1))
	return api.Period{Counts: c, BlockRate: float64(c.Blocked) / total, WouldBlockRate: float64(c.WouldBlock) / total}
}

func datedMinutes(minutes [history.Slots]history.Counts, now int64) []api.Minute {
	latest := clock.Wall(now - now%int64(time.Minute)).Round(time.Minute)
	dated := make([]api.Minute, len(minutes))
	for i, counts := range minutes {
		dated[i] = api.Minute{Time: latest.Add(time.Duration(i+1-len(minutes)) * time.Minute), Counts: countsOf(counts)}
	}
	return dated
}
