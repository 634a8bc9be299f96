package limiter

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/recent"
	"github.com/caddyguard/caddy-guard/engine/internal/replay"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
	"github.com/caddyguard/caddy-guard/internal/cost"
)

func (l *Limiter) openRecent() {
	if l.Recent == nil {
		return
	}
	// Requests that were kept under another key say nothing about this one.
	identity := fmt.Sprintf("%p %s", l.Recent, l.main.SlotSpace)
	l.recent, _ = pool.Acquire(l.Leases, "recent log", identity, func() (*recent.Log, error) { return l.Recent.NewLog(clock.Now()), nil }, (*recent.Log).Close) // it cannot fail
}

// Log has the limiter's recent requests. It is nil if none are kept.
func (l *Limiter) Log() *recent.Log { return l.recent }

// remember keeps a request that the group has judged. It returns the request's
// hold, which a limiter may need to learn how the request ends.
func (g *Group) remember(ev *verdict.Event, arrived int64, decisions verdict.Decisions, steps []step, hold *Hold) *Hold {
	if !g.Remembers {
		return hold
	}
	for i := range steps {
		d, s := &decisions[i], &steps[i]
		l := s.limiter
		// Of an event with several keys, the first stands for all.
		if l.recent == nil || i > 0 && steps[i-1].limiter == l {
			continue
		}
		var entry recent.Entry
		entry.Time, entry.Client, entry.Cost = ev.Time, ev.Client, g.Price.upFront()
		if l.costs != nil {
			entry.Cost = d.Cost
		}
		entry.Key, entry.Keyed, entry.Value = d.Bucket, d.Keyed, s.value
		entry.Quota, entry.OwnQuota, entry.Signs = s.ownQuota, s.hasOwnQuota, s.signs
		for j := range decisions {
			entry.RefusedBeside = entry.RefusedBeside || j != i && decisions[j].Refused
		}
		if l.turn != nil {
			entry.Time = arrived
		}
		entry.Navigation = l.load != nil && browser.IsNavigation(ev.Attributes)
		if d.Refused || entry.RefusedBeside || !d.Keyed || l.Counted == nil && l.Concurrent == 0 && l.costs == nil {
			l.recent.Add(&entry)
			continue
		}
		if hold == nil {
			hold = &Hold{}
		}
		hold.following.Add(l.recent, &entry, l.Counted != nil, ev.Time-entry.Time)
	}
	return hold
}

// Draft turns a limiter that nothing else uses into a draft of a live one. decide puts
// an event to the draft's gate, whose group is g.
func (l *Limiter) Draft(live *Limiter, g *Group, keysRecorded bool, decide func(verdict.Event) (verdict.Decision, *Hold)) replay.Draft {
	request := new(replay.Recorded)
	draft := replay.Draft{Prefixes: l.Keys.Prefixes, Wait: l.turn, Current: request, LargestCost: live.largestCost}
	if l.Written != TokenBucket {
		draft.Window = cmp.Or(l.terms.Load().Quota.Window, time.Minute)
	}
	if l.Counted != nil {
		draft.Counts = l.Counted.Has
	}
	if keysRecorded {
		l.Keys.Recorded = request.Bucket
	}
	if l.Distinct != nil {
		l.Distinct.Attribute.Recorded = request.DistinctValue
	}
	if live.costs != nil {
		// The log has the costs, so any source will do.
		l.costs, g.Price.source = new(costStats), new(cost.Source)
	}
	draft.Judge = func() replay.Judgement {
		g.Price.estimate = request.Cost
		d, hold := decide(verdict.Event{Client: request.Client, Time: request.Time, Attributes: request})
		judged := replay.Judgement{Hold: hold, Crawler: d.Crawler, Price: func(actual, now int64) {
			for _, source := range hold.CostSources() {
				hold.SettleCost(source, cost.Report{Cost: actual, Found: true, Whole: true}, http.StatusOK, now)
			}
		}}
		if d.Objected() {
			judged.Refusal, judged.Challenged, judged.LacksSlot = d.Reason.String(), d.Challengeable(), d.Reason == verdict.ReasonConcurrency
		}
		if _, keyHasOwn := l.Overrides().QuotaOfKey(d.Bucket); d.Keyed && d.Result != verdict.Exempt && !request.OwnQuota && !keyHasOwn {
			judged.Cost = l.Cost(g.Price)
		}
		return judged
	}
	return draft
}

// ReplayNotes say what a live replay of the limiter leaves out.
func (l *Limiter) ReplayNotes() (notes []string) {
	if l.costs != nil {
		notes = append(notes, "A request that was over the limit at the time pays the estimate, since its answer was not read.")
	}
	if len(l.tierSlots) > 0 {
		notes = append(notes, "A request's tier is not kept, so each is given the largest `concurrent` of any tier.")
	}
	if l.Policy.MarksRequests() {
		notes = append(notes, "Its action is count, so the requests that it would block are marked and served.")
	}
	if l.Store != nil {
		notes = append(notes, "Only this node's requests are replayed. Enforcing counts those of every node that shares the store.")
	}
	return notes
}

const concurrencyUnrecorded = "`concurrent` depends on how long requests take under the limit, which a log does not show"

// Unrecorded says why a logged request cannot be judged at all, if it cannot.
func (l *Limiter) Unrecorded(ev *verdict.Event) string {
	if l.terms.Load().Quota.Window == 0 {
		return concurrencyUnrecorded
	}
	specs := []*key.Spec{&l.Keys}
	if l.Distinct != nil {
		specs = append(specs, &l.Distinct.Attribute)
	}
	for _, spec := range specs {
		_, _, err := spec.Of(ev.Client, ev.Attributes)
		if why, ok := errors.AsType[replay.UnrecordedError](err); ok {
			return string(why)
		}
	}
	return cmp.Or(replay.WhyUnrecorded(ev.Attributes, l.RateFrom), replay.WhyUnrecorded(ev.Attributes, l.TierBy))
}

// Unchecked says which part of the limiter could not judge a logged request that the
// rest let through, if any. refused means that the log has a policy's status, not the site's.
func (l *Limiter) Unchecked(refused bool) string {
	switch {
	case l.Concurrent > 0:
		return "only its rate was checked: " + concurrencyUnrecorded
	case l.costs != nil:
		return "a cost from the answer is not recorded, so such a request was charged its estimate"
	case refused && l.Counted != nil:
		return "count_status needs the site's answer, and the request was refused before the site gave one"
	}
	return ""
}
