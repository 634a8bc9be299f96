package engine

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/recent"
	"github.com/caddyguard/caddy-guard/engine/internal/replay"
	"github.com/caddyguard/caddy-guard/internal/cost"
)

// openLog gives a policy that counts its part of the process's ring.
func (e *Engine) openLog(p *Policy) {
	if p.limiter == nil || e.ringSize == SizeOff || p.judgesConnections() {
		return
	}
	ring := acquireMemory(e, "recent", fmt.Sprint(int64(e.ringSize)), func() *recent.Ring { return recent.NewRing(int64(e.ringSize)) })
	// Requests that were kept under another key say nothing about this one.
	identity := fmt.Sprint(int64(e.ringSize), " ", p.limiter.core.SlotSpace)
	p.recent, _ = acquire(e, "recent log", identity, func() (*recent.Log, error) { return ring.NewLog(Now()), nil }, (*recent.Log).Close) // it cannot fail
}

// remember keeps a request that the gate's limiters have judged. It returns the
// request's hold, which a limiter may need to learn how the request ends.
func (g *Gate) remember(ev *Event, arrived int64, decisions Decisions, hold *Hold) *Hold {
	for i := range decisions {
		d := &decisions[i]
		p := d.Policy
		if p.recent == nil {
			continue
		}
		var entry recent.Entry
		entry.Time, entry.Client, entry.Cost = ev.Time, ev.Client, g.cost
		entry.Key, entry.Keyed, entry.Value = d.key, d.keyed, d.value
		entry.Quota, entry.OwnQuota = d.ownQuota, d.hasOwnQuota
		for j := range decisions {
			entry.RefusedBeside = entry.RefusedBeside || j != i && decisions[j].Refused
		}
		l := p.limiter
		if l.wait != nil {
			entry.Time = arrived
		}
		entry.Signs = d.signs
		entry.Navigation = p.challenge != nil && browser.IsNavigation(ev.Attributes)
		if d.Refused || entry.RefusedBeside || !d.keyed || l.counted == nil && l.core.Concurrent == 0 && !l.metered {
			p.recent.Add(&entry)
			continue
		}
		if hold == nil {
			hold = &Hold{}
		}
		hold.following.Add(p.recent, &entry, l.counted != nil, ev.Time-entry.Time)
	}
	return hold
}

// Replay runs a draft over the recent requests of a rate_limit or an
// abuse_defense, as if it had been enforced on them. It changes nothing.
func (e *Engine) Replay(request api.ReplayRequest) (api.LiveReplay, error) {
	return e.replayAt(Now(), request)
}

func (e *Engine) replayAt(now int64, request api.ReplayRequest) (api.LiveReplay, error) {
	if err := replay.Check(request); err != nil {
		return api.LiveReplay{}, err
	}
	named, err := e.control.Named(request.Policy)
	if err != nil {
		return api.LiveReplay{}, err
	}
	live := named.(controlled).Policy
	if why := live.whyNotRecorded(); why != "" {
		return api.LiveReplay{}, fmt.Errorf("%s keeps no recent requests: %s", live, why)
	}
	e.control.Restore()
	changes, err := e.control.Draft(request.Policy, request.Settings)
	if err != nil {
		return api.LiveReplay{}, err
	}
	gate, err := live.draftGate(changes)
	if err != nil {
		return api.LiveReplay{}, err
	}
	defer gate.engine.Close()
	answer := replay.RunLive(request, live.recent, gate.asDraft(), now)
	answer.Notes = append(answer.Notes, live.replayNotes()...)
	return answer, nil
}

func (p *Policy) whyNotRecorded() string {
	switch {
	case p.limiter == nil:
		return "only a rate_limit and an abuse_defense do; replay an access log instead, with `caddy guard replay <log> --config <file>`"
	case p.judgesConnections() || slices.Contains(p.attached[PlaneStream][:], true) && !slices.Contains(p.attached[PlaneHTTP][:], true):
		return "it counts no HTTP requests; try a draft in the mode log_only instead"
	case p.recent == nil:
		return "recent_requests is off; remove that line from the guard global option, or replay an access log"
	}
	return ""
}

// draftGate returns a gate that enforces the policy with some changes. It is in
// an engine of its own, with empty buckets in memory.
func (p *Policy) draftGate(changes api.Settings) (*Gate, error) {
	tuned, err := p.tune(changes)
	if err != nil {
		return nil, err
	}
	private, err := New(Config{Stores: unusedStores(maps.Keys(p.engine.stores)), RecentRequests: SizeOff}, Host{})
	if err != nil {
		return nil, err
	}
	draft, err := private.define(p.name, p.config)
	if err != nil {
		private.Close()
		return nil, err
	}
	draft.configured, draft.exempt, draft.largestCost = *tuned, p.exempt, p.largestCost
	draft.configured.mode = ModeEnforce
	draft.enforceInMemory()
	*private.friends = *p.engine.friends
	private.control.Borrow(p.engine.control)
	gate := &Gate{engine: private, kind: p.kind}
	if p.limiter.metered {
		// The log has the costs, so any source will do.
		draft.limiter.metered, draft.limiter.costs, gate.price.source = true, new(costStats), new(cost.Source)
	}
	gate.add(draft)
	return gate, nil
}

// asDraft makes the gate of [Policy.draftGate] judge recorded requests.
func (g *Gate) asDraft() replay.Draft {
	g = g.current()
	p, request := g.policies[0], new(replay.Recorded)
	l := p.limiter
	draft := replay.Draft{Settings: p.rules.settings(&p.configured), Prefixes: l.keys.Prefixes, Wait: l.wait, Current: request}
	draft.LargestCost = p.largestCost
	if l.config.algorithm() != "token_bucket" {
		draft.Window = cmp.Or(p.configured.quota.Window, time.Minute)
	}
	if l.counted != nil {
		draft.Counts = l.counted.Has
	}
	if p.abuse == nil {
		l.keys.Recorded = request.Bucket
	}
	if l.distinct != nil {
		l.distinct.Attribute.Recorded = request.DistinctValue
	}
	var buffer [1]Decision
	draft.Judge = func() replay.Judgement {
		g.cost = request.Cost
		decisions, hold := g.Decide(&Event{Client: request.Client, Time: request.Time, Attributes: request}, buffer[:])
		d, judged := &decisions[0], replay.Judgement{Hold: hold}
		judged.Price = func(actual, now int64) {
			for _, source := range hold.CostSources() {
				hold.SettleCost(source, cost.Report{Cost: actual, Found: true, Whole: true}, http.StatusOK, now)
			}
		}
		if d.Objected() {
			judged.Refusal, judged.Challenged, judged.LacksSlot = d.Reason.String(), d.challengeable(), d.Reason == ReasonConcurrency
		}
		if d.keyed && d.Result != Exempt && !d.hasOwnQuota {
			judged.Cost = cmp.Or(g.cost, l.cost)
		}
		return judged
	}
	return draft
}

func (p *Policy) replayNotes() []string {
	var notes []string
	if p.tuning.Load().mode == ModeOff {
		notes = append(notes, "The policy is off, and keeps no requests while it is. Set its mode to log_only.")
	}
	if p.abuse != nil && p.abuse.honeypot != nil {
		notes = append(notes, "Request bodies are not kept, so the honeypot is not replayed.")
	}
	if p.limiter.metered {
		notes = append(notes, "A request that was over the limit at the time pays the estimate, since its answer was not read.")
	}
	if p.MarksRequests() {
		notes = append(notes, "Its action is count, so the requests that it would block are marked and served.")
	}
	if slices.Contains(p.attached[PlaneStream][:], true) {
		notes = append(notes, "Its layer4 traffic is not kept, though it draws on the same quota.")
	}
	if p.limiter.core.Store != nil {
		notes = append(notes, "Only this node's requests are replayed. Enforcing counts those of every node that shares the store.")
	}
	return notes
}
