package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/notify"
)

// engineBans has the rules by which an engine bans. A closed engine is given those
// of the running one, so that it keeps no limiter of its own alive.
type engineBans struct{ current atomic.Pointer[banRules] }

// banRules are those of one config, with its limiters that have `ban` by name.
type banRules struct {
	bans.Rules
	policies map[string]*Policy
}

var noBanRules = banRules{Rules: bans.Rules{Host: new(bans.Host)}}

func (b *engineBans) rules() *banRules { return cmp.Or(b.current.Load(), &noBanRules) }

// BansEverywhere reports whether a limiter has `ban ... everywhere`.
func (e *Engine) BansEverywhere() bool {
	rules := e.bans.current.Load()
	return rules != nil && rules.Everywhere() != ""
}

// MayBan reports whether [Engine.Banned] could refuse anyone right now.
func (e *Engine) MayBan() bool {
	e.control.Restore()
	return e.control.InForce().BansAnyone() || e.BansEverywhere()
}

// Banned refuses an event that no gate has judged, if an operator has banned its
// client or a ban holds everywhere. A transport puts every HTTP request to it, with
// or without a gate. It counts the refusal as one at a listener.
func (e *Engine) Banned(ev *Event) (d Decision, banned bool) {
	e.control.Restore()
	g := Gate{engine: e, scope: ScopeListener}
	if g.banned(ev) {
		d = Decision{Policy: e.operator, Result: Blocked, Reason: ReasonOperatorBan, Refused: true}
	} else if !e.bans.refuse(ev, &d, true) {
		return d, false
	}
	g.record(ev, &d)
	return d, true
}

// newOperator stands for `caddy guard ban` in logs and metrics, where no gate's policy can.
func (e *Engine) newOperator() *Policy {
	p := &Policy{name: ReasonOperatorBan.String(), kind: KindIPACL, config: IPACL{}, engine: e, log: e.host.Log}
	p.stats = acquireMemory(e, "operator's stats", "", newStats)
	return p
}

// refuse fills in the decision if a ban of the event's client holds everywhere. Only
// a caller that can show a challenge asks for doubtful bans too.
func (b *engineBans) refuse(ev *Event, d *Decision, doubtfulToo bool) bool {
	rules, address := b.rules(), ev.Client
	if !address.IsValid() {
		address = ev.Peer
	}
	switch standing := rules.HoldingEverywhere(ev.Time, address); {
	case standing.Full.Left > 0:
		*d = Decision{Policy: rules.policies[standing.Full.Policy], Result: Blocked, Reason: ReasonBannedEverywhere, Refused: true, Wait: standing.Full.Left}
	case doubtfulToo && standing.Doubtful.Left > 0 && rules.policies[standing.Doubtful.Policy].engine.challenges.doubts(ev):
		*d = Decision{Policy: rules.policies[standing.Doubtful.Policy], Result: Challenged, Reason: ReasonDoubtfulBan, Refused: true}
	default:
		return false
	}
	return true
}

// doubts reports whether a doubtful ban that holds everywhere turns the event away. The calls
// of an app to its API are left alone, since the app may be on a site that shows no puzzle.
func (c *challenges) doubts(ev *Event) bool {
	signs := browser.SignsOf(ev.Attributes)
	return signs.Has(browser.Induced) && !signs.Has(browser.Consented) && !browser.IsPreflight(ev.Attributes) && !c.vouchesFor(ev)
}

// loadingBanRules returns the engine's own rules, to add to while it loads.
func (e *Engine) loadingBanRules() *banRules {
	if e.bans.current.Load() == nil {
		host := &bans.Host{IsProxy: e.host.IsProxy, IsFriend: e.friends.covers, OnBan: e.host.OnBan}
		e.bans.current.Store(&banRules{bans.Rules{Host: host, Places: e.banPlaces}, map[string]*Policy{}})
	}
	return e.bans.current.Load()
}

func (e *Engine) addBanRule(p *Policy, rule *bans.Rule) {
	rules := e.loadingBanRules()
	if rules.Keeper == nil {
		rules.Keeper = acquireMemory(e, "bans", "", bans.NewKeeper)
	}
	rules.policies[p.name] = p
	rules.Add(rule)
}

func (e *Engine) addWebhook(address string) error {
	address, err := e.expand("notify", address)
	if err != nil {
		return err
	}
	identity := sha256.Sum256([]byte(address))
	webhook, err := acquire(e, "notify", string(identity[:]), func() (*notify.Webhook, error) {
		return notify.New(address, e.host.ProcessLog)
	}, (*notify.Webhook).Close)
	if err != nil {
		return fmt.Errorf("notify: %w", err)
	}
	if rules := e.loadingBanRules(); !slices.Contains(rules.Webhooks, bans.Webhook(webhook)) {
		rules.Webhooks = append(rules.Webhooks, webhook)
	}
	return nil
}

func (e *Engine) banPlaces() bans.Places {
	places := bans.Places{Log: e.host.Log, Storage: e.storage, Lifted: e.control.ClearLifted}
	if fleet := e.stores[defaultStore]; fleet != nil {
		places.Fleet = fleet.client.Log("bans")
	}
	return places
}

// keepBans saves and shares the table until ctx ends.
func (e *Engine) keepBans(ctx context.Context) {
	switch rules := e.bans.rules(); {
	case rules.Keeper == nil && len(rules.Webhooks) > 0:
		e.host.Log.Warn("notify tells of the bans that limiters make, and no limiter has `ban`: add it to one, or remove notify")
	case rules.Keeper != nil && e.control.AwaitCommit(ctx):
		rules.Keeper.Run(ctx, e.banPlaces())
	}
}

// BanCount is about the bans of one limiter.
type BanCount struct {
	Policy string
	// Running hold now, wherever they were earned. Made were earned in this process.
	Running int
	Made    uint64
	// Mode is ModeEnforce, or ModeLogOnly for the bans that the limiter only shows.
	Mode Mode
}

// BanTable is the state of the table of bans.
type BanTable struct {
	Records, Problems int
	// Displaced counts the running bans that were dropped for lack of room.
	Displaced uint64
	// Unsaved is set while a restart would lose bans.
	Unsaved bool
}

func (e *Engine) banMetrics() (counts []BanCount, table *BanTable) {
	rules := e.bans.rules()
	if rules.Keeper == nil {
		return nil, nil
	}
	running := e.control.CountBans()
	for rule := range rules.All() {
		counts = append(counts,
			BanCount{rule.Policy, running[rule.Policy].Enforced, rule.Stats.Made.Load(), ModeEnforce},
			BanCount{rule.Policy, running[rule.Policy].LogOnly, rule.Stats.Shown.Load(), ModeLogOnly})
	}
	return counts, &BanTable{rules.Keeper.Len(), len(rules.Problems()), rules.Keeper.Displaced(), rules.Keeper.Unsaved() != ""}
}
