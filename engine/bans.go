package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/crowdsec"
	"github.com/caddyguard/caddy-guard/engine/internal/notify"
	"github.com/caddyguard/caddy-guard/engine/internal/passes"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/tally"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// engineBans has the rules by which an engine bans. A closed engine is given those
// of the running one, so that it keeps no limiter of its own alive.
type engineBans struct{ current atomic.Pointer[banRules] }

// banRules are those of one config, with its limiters that have `ban` by name.
type banRules struct {
	bans.Rules
	policies map[string]*Policy
	passes   *passes.Desk
	// crowdSec is nil without that option. crowdSecPolicy answers for its decisions.
	crowdSec       *crowdsec.Bouncer
	crowdSecPolicy *Policy
	crowdSecKey    string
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
	return e.control.InForce().BansAnyone() || e.BansEverywhere() || e.bans.rules().crowdSec != nil
}

// Banned refuses an event that no gate has judged, if an operator has banned its
// client, a ban holds everywhere or CrowdSec wants a pass of it. A transport puts every
// HTTP request to it, with or without a gate. It counts the refusal as one at a listener.
func (e *Engine) Banned(ev *Event) (d Decision, banned bool) {
	e.control.Restore()
	e.friends.VouchedBy(ev) // a crawler's proof should be there before it offends
	p, d := e.banOf(ev, e.operator, true)
	if rules := e.bans.rules(); p == nil && rules.captcha(ev, false, &d) {
		p = rules.crowdSecPolicy
	}
	if p != nil {
		p.record(PlaneHTTP, ScopeListener, ev, &d)
	}
	return d, d.Refused
}

// standIn answers in logs and metrics for bans that no policy of the config has made.
func (e *Engine) standIn(name string, kind Kind) *Policy {
	p := &Policy{Author: verdict.NewAuthor(name, kind, e.host.Log), config: IPACL{}, engine: e}
	p.tally = pool.Memory(e.leases, "stand-in's stats", name, tally.New)
	return p
}

// newOperator stands for `caddy guard ban`, where no gate's policy can.
func (e *Engine) newOperator() *Policy {
	return e.standIn(verdict.ReasonOperatorBan.String(), KindIPACL)
}

// banOf returns the refusal of a client whose ban holds at every gate, and the policy that
// answers for it, or nil. That is operator for an operator's ban. Only a caller that can
// show a challenge asks for doubtful bans too.
func (e *Engine) banOf(ev *Event, operator *Policy, doubtfulToo bool) (p *Policy, d Decision) {
	rules, address := e.bans.rules(), ev.Address()
	switch standing, decided := rules.HoldingEverywhere(ev.Time, address), rules.crowdSec.Ban(ev.Time, address); {
	case e.control.InForce().Bans(address):
		p, d = operator, Decision{Result: Blocked, Reason: verdict.ReasonOperatorBan, Wait: e.control.InForce().BanLeft(address)}
		if d.Wait > 0 {
			d.Wait = max(d.Wait, decided, standing.Full.Left)
		}
	case decided > standing.Full.Left:
		p, d = rules.crowdSecPolicy, Decision{Result: Blocked, Reason: verdict.ReasonBannedEverywhere, Wait: decided}
	case standing.Full.Left > 0:
		p, d = rules.policies[standing.Full.Policy], Decision{Result: Blocked, Reason: verdict.ReasonBannedEverywhere, Wait: standing.Full.Left}
	case doubtfulToo && standing.Doubtful.Left > 0 && rules.passes.Doubts(ev):
		p, d = rules.policies[standing.Doubtful.Policy], Decision{Result: verdict.Challenged, Reason: verdict.ReasonDoubtfulBan, Wait: standing.Doubtful.Left}
	default:
		return nil, d
	}
	d.Policy, d.Refused = &p.Author, true
	return p, d
}

// loadingBanRules returns the engine's own rules, to add to while it loads.
func (e *Engine) loadingBanRules() *banRules {
	if e.bans.current.Load() == nil {
		host := &bans.Host{IsProxy: e.host.IsProxy, IsFriend: e.friends.Spares, OnBan: e.host.OnBan}
		e.bans.current.Store(&banRules{Rules: bans.Rules{Host: host, Places: e.banPlaces}, policies: map[string]*Policy{}})
	}
	return e.bans.current.Load()
}

// bansOf readies the table of bans for a limiter that has `ban`.
func (e *Engine) bansOf(p *Policy) *bans.Rules {
	rules := e.loadingBanRules()
	if rules.Keeper == nil {
		rules.Keeper = pool.Memory(e.leases, "bans", "", bans.NewKeeper)
	}
	e.asksForPasses(p)
	rules.policies[p.Name()], rules.passes = p, e.challenges
	return &rules.Rules
}

func (e *Engine) addWebhook(address string) error {
	address, err := e.expand("notify", address)
	if err != nil {
		return err
	}
	identity := sha256.Sum256([]byte(address))
	webhook, err := pool.Acquire(e.leases, "notify", string(identity[:]), func() (*notify.Webhook, error) {
		return notify.New(address, e.host.ProcessLog)
	}, (*notify.Webhook).Close)
	if err != nil {
		return fmt.Errorf("notify: %w", err)
	}
	if rules := e.loadingBanRules(); !slices.Contains(rules.Webhooks, bans.Webhook(webhook)) {
		rules.Webhooks, e.webhooks = append(rules.Webhooks, webhook), append(e.webhooks, webhook)
	}
	return nil
}

func (e *Engine) banPlaces() bans.Places {
	places := bans.Places{Log: e.host.Log, Storage: e.storage, Lifted: e.control.ClearLifted}
	if fleet := e.stores[defaultStore]; fleet != nil {
		places.Fleet = fleet.Log("bans")
	}
	return places
}

// keepBans saves and shares the table until ctx ends. What outlives a config follows
// this one only once it is the running one.
func (e *Engine) keepBans(ctx context.Context) {
	if rules := e.bans.rules(); rules.crowdSec != nil && e.control.AwaitCommit(ctx) {
		rules.crowdSec.Follow(rules.crowdSecKey)
	}
	if e.firewall != nil {
		e.running.Go(func() { e.mirrorBans(ctx) })
	}
	switch rules := e.bans.rules(); {
	case rules.Keeper == nil && len(rules.Webhooks) > 0 && !slices.ContainsFunc(e.Policies(), func(p *Policy) bool { return p.shedding != nil }):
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
	return counts, &BanTable{rules.Keeper.Len(), len(e.control.BanProblems()), rules.Keeper.Displaced(), rules.Keeper.Unsaved() != ""}
}
