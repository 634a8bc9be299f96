package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/history"
	"github.com/caddyguard/caddy-guard/engine/internal/ledger"
)

// Status describes one policy, or for "" every policy, and what they depend on.
func (e *Engine) Status(policy string, scope HistoryScope) (Status, error) {
	policies, err := e.policiesNamed(policy)
	if err = firstError(err, oneOf("history", scope, historyEach, historyTotal, historyNone)); err != nil {
		return Status{}, err
	}
	now := time.Now()
	view := e.overview(now)
	status := Status{
		Time: now.UTC(), Policies: []PolicyStatus{}, Files: []FileStatus{}, Stores: []StoreStatus{},
		Overrides: OverrideTotals{len(view.overrides), ledger.MaxOverrides, e.stores[defaultStore] != nil, e.control.shared.ledger.Problems()},
	}
	var total [history.Slots]history.Counts
	sampled := Now()
	for _, p := range policies {
		s := p.status(view, sampled)
		p.stats.history.Sample(sampled, p.stats.outcomes)
		seconds, minutes := p.stats.history.Recent(sampled)
		s.Counts = RecentCounts{periodOf(seconds[:]), periodOf(minutes[history.Slots-15:]), periodOf(minutes[:])}
		if scope == historyEach {
			s.History = datedMinutes(minutes, sampled)
		}
		for i := range total {
			total[i].Add(minutes[i])
		}
		status.Policies = append(status.Policies, s)
	}
	if scope == historyTotal {
		status.History = datedMinutes(total, sampled)
	}
	for _, file := range e.files.Status(now) {
		age := max(int64(now.Sub(file.Timestamp)/time.Second), 0)
		status.Files = append(status.Files, FileStatus{file.Path, file.Entries, file.Timestamp.UTC(), age, file.Stale, file.LastError})
	}
	for _, name := range slices.Sorted(maps.Keys(e.stores)) {
		health := e.stores[name].client.Health()
		status.Stores = append(status.Stores, StoreStatus{name, health.Address, health.Up, health.Since.UTC(), health.LastError})
	}
	return status, nil
}

// overview is what conditions depend on beyond a policy itself. Its maps are
// by the policy's name, with "" for what concerns every policy.
type overview struct {
	applied
	ids              map[string][]string
	invalid, pending map[string]string
	exempting        map[string]bool
}

func (e *Engine) overview(now time.Time) overview {
	view := overview{ids: map[string][]string{}, invalid: map[string]string{}, pending: map[string]string{}, exempting: map[string]bool{}}
	view.applied, _ = e.applyOverrides(now)
	backlog := e.control.shared.ledger.Backlog()
	for _, id := range slices.Sorted(maps.Keys(backlog.Removals)) {
		unsent := backlog.Removals[id]
		view.pending[unsent.Policy] = fmt.Sprintf("The removal of override %s is in force on this node, but has not reached %s yet.", id, unsent.Replica)
	}
	for _, o := range view.overrides {
		view.ids[o.Policy] = append(view.ids[o.Policy], o.ID)
		if o.State == stateInvalid {
			view.invalid[o.Policy] = fmt.Sprintf("Stored override %s was rejected (%s): undo it with `caddy guard overrides remove %[1]s`.", o.ID, o.Message)
		} else if unsent, pending := backlog.Overrides[o.ID]; pending {
			view.pending[o.Policy] = fmt.Sprintf("Override %s is in force on this node, but has not reached %s yet.", o.ID, unsent.Replica)
		}
	}
	if view.unreadable != "" {
		view.invalid[""] = strings.ToUpper(view.unreadable[:1]) + view.unreadable[1:] + "."
	}
	for _, p := range e.Policies() {
		for _, entry := range p.config.common().Exempt {
			view.exempting[entry] = true
		}
	}
	return view
}

func (p *Policy) status(view overview, now int64) PolicyStatus {
	current := p.tuning.Load()
	s := PolicyStatus{
		Name: p.name, Kind: p.kind, Mode: current.mode, Origin: p.config.common().Origin.String(), Inline: p.inline(),
		Effective: p.settings(current), Configured: p.settings(&p.configured), Overrides: view.ids[p.name],
	}
	s.Condition, s.Message = p.condition(view, current, now)
	if l := p.limiter; l != nil {
		s.Store = l.config.Store
		s.Keys = &KeyUse{Used: l.core.Buckets.Len(), Capacity: cmp.Or(l.config.MaxKeys, defaultMaxKeys)}
		if l.core.Slots != nil {
			s.Keys.InFlight = l.core.Slots.InFlight()
		}
	}
	return s
}

func (p *Policy) isAttached() bool { return p.attached != [planeCount][scopeCount]bool{} }

func (p *Policy) condition(view overview, current *tuning, now int64) (Condition, string) {
	if cause := cmp.Or(view.invalid[p.name], view.invalid[""]); cause != "" {
		if current.rejected && p.kind == KindAbuseDefense {
			return conditionInvalidPolicy, cause + " Until then it serves every request."
		}
		return conditionInvalidPolicy, cause + " Its other settings still apply."
	}
	if cause := cmp.Or(view.pending[p.name], view.pending[""]); cause != "" {
		return conditionPending, cause
	}
	if !p.isAttached() {
		if view.exempting[p.name] {
			return conditionEnforcing, "It guards no route itself, and says whom other policies exempt."
		}
		return conditionNoRoutes, fmt.Sprintf("It is attached nowhere, so it judges nothing: add `%s %s` to a site.", p.kind, p.name)
	}
	var source string
	if current.mode != p.configured.mode {
		source = fmt.Sprintf(" An override sets this mode; the config says %s.", p.configured.mode)
	}
	if current.mode == ModeOff {
		return conditionOff, "It is switched off, and judges nothing." + source
	}
	if cause := p.hiddenIP(now); cause != "" {
		return conditionClientIPHidden, fmt.Sprintf("%s The mode is still %s.", cause, current.mode)
	}
	switch {
	case current.mode == ModeLogOnly:
		return conditionLogOnly, "It counts the clients that it would refuse, and serves them." + source
	case p.action == ActionCount:
		return conditionEnforcing, "It marks the requests that it objects to, and serves them." + source
	}
	return conditionEnforcing, "It refuses the clients that it objects to." + source
}

// outcomes are the running totals, in the order of the fields of [Counts].
func (s *stats) outcomes() history.Counts {
	return history.Counts{
		s.total(Allowed) + s.total(Exempt) + s.fullServed.Load(),
		s.total(WouldBlock) + s.total(Counted),
		s.total(Blocked) + s.fullRefused.Load(),
		s.total(FailOpen),
	}
}

func countsOf(c history.Counts) Counts { return Counts{c[0], c[1], c[2], c[3]} }

func periodOf(slots []history.Counts) Period {
	c := countsOf(history.Sum(slots))
	total := float64(max(c.Allowed+c.WouldBlock+c.Blocked+c.FailOpen, 1))
	return Period{c, float64(c.Blocked) / total, float64(c.WouldBlock) / total}
}

func datedMinutes(minutes [history.Slots]history.Counts, now int64) []Minute {
	latest := wallTime(now - now%int64(time.Minute)).Round(time.Minute)
	dated := make([]Minute, len(minutes))
	for i, counts := range minutes {
		dated[i] = Minute{latest.Add(time.Duration(i+1-len(minutes)) * time.Minute), countsOf(counts)}
	}
	return dated
}
