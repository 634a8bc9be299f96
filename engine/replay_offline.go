package engine

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
)

// sweepEvery is how many requests a rehearsal judges between reclaiming idle buckets.
const sweepEvery = 1 << 16

// UnrecordedError is what [Attributes] return, in a [Rehearsal], for a value
// that a record does not have. Its text says why, and is one of a fixed few.
type UnrecordedError string

func (e UnrecordedError) Error() string { return string(e) }

// Rehearsal puts recorded requests to a config, in an engine that is never
// started. Policies in log_only are enforced, and every count is in memory.
// It is for one goroutine.
type Rehearsal struct {
	engine   *Engine
	tally    replayTally
	policies map[*Policy]*rehearsed
	// readable is the gate that judges, less the policies that cannot.
	readable Gate
	buffer   [UsualDecisions]Decision
}

// rehearsed is what one policy made of the requests.
type rehearsed struct {
	results  [resultCount]uint64
	byReason [reasonCount]uint64
	// gaps counts requests by why they were not judged, or not in full.
	gaps map[string]uint64
}

// Outcome is how a recorded request ended.
type Outcome struct {
	Status int
	// Refused means that Status is a policy's, so the site's own is unknown.
	Refused bool
}

// NewRehearsal checks the config and reads its files. expand is [Host.Expand].
func NewRehearsal(config Config, expand func(string) (string, error)) (*Rehearsal, error) {
	// Only the names of stores matter, so their secrets need not be at hand.
	config.Stores = maps.Clone(config.Stores)
	for name := range config.Stores {
		config.Stores[name] = Store{Type: "redis", URL: "redis://unused.invalid"}
	}
	e, err := New(config, Host{Expand: expand})
	if err != nil {
		return nil, err
	}
	return &Rehearsal{engine: e, policies: map[*Policy]*rehearsed{}}, nil
}

// Engine is where directives are attached, before the first [Rehearsal.Begin].
func (r *Rehearsal) Engine() *Engine { return r.engine }

// Begin counts a request. Times must not go back.
func (r *Rehearsal) Begin(at int64) {
	if r.tally.requests%sweepEvery == 0 {
		for _, p := range r.engine.Policies() {
			if r.tally.requests == 0 {
				p.rehearse()
			} else if p.limiter != nil {
				p.limiter.core.Buckets.Sweep(at)
			}
		}
	}
	r.tally.saw(at)
}

func (p *Policy) rehearse() {
	if p.configured.mode == ModeLogOnly {
		p.configured.mode = ModeEnforce
	}
	if p.limiter != nil {
		p.limiter.core.Store = nil
	}
	if p.abuse != nil {
		p.abuse.recent = nil
	}
}

func (r *Rehearsal) of(p *Policy) *rehearsed {
	if r.policies[p] == nil {
		r.policies[p] = &rehearsed{gaps: map[string]uint64{}}
	}
	return r.policies[p]
}

// Skip records that a policy could not judge a number of requests, which is
// zero when that is not known either.
func (r *Rehearsal) Skip(p *Policy, why string, requests uint64) {
	if p.configured.mode != ModeOff {
		r.of(p).gaps[why] += requests
	}
}

// Judge puts a request to those of a gate's policies that the record suffices
// for; it passes the others. The decisions are valid until the next call.
func (r *Rehearsal) Judge(g *Gate, ev *Event, outcome Outcome) Decisions {
	policies := r.readable.policies[:0]
	for _, p := range g.policies {
		if why := p.unrecorded(ev); why != "" {
			r.Skip(p, why, 1)
		} else {
			policies = append(policies, p)
		}
	}
	r.readable = Gate{engine: g.engine, kind: g.kind, plane: g.plane, scope: g.scope, cost: g.cost, policies: policies}
	decisions, hold := r.readable.Decide(ev, r.buffer[:])
	hold.Settle(cmp.Or(outcome.Status, http.StatusOK), ev.Time)
	hold.Release()

	refusal := decisions.Refusal()
	if refusal != nil {
		r.tally.refuse(ev, refusal)
	}
	for i := range decisions {
		d := &decisions[i]
		counts := r.of(d.Policy)
		if d.Refused {
			counts.results[Blocked]++
			counts.byReason[d.Reason]++
			continue
		}
		counts.results[d.Result]++
		if refusal == nil && d.Result != Exempt {
			if why := d.Policy.passedUnchecked(ev, outcome); why != "" {
				r.Skip(d.Policy, why, 1)
			}
		}
	}
	return decisions
}

const concurrencyUnrecorded = "`concurrent` depends on how long requests take under the limit, which a log does not show"

// unrecorded says why the policy cannot judge the event at all, if it cannot.
func (p *Policy) unrecorded(ev *Event) string {
	var needed []*Attribute
	switch {
	case p.exempt.covers(ev.Client):
	case p.abuse != nil && p.configured.screens.readsAgent():
		return whyUnrecorded(ev, userAgent)
	case p.places != nil:
		for _, source := range p.places.locators {
			if source.headers != nil {
				needed = append(needed, source.headers.attributes[:]...)
			}
		}
		return whyUnrecorded(ev, needed...)
	case p.kind == KindRateLimit && p.configured.quota.Window == 0:
		return concurrencyUnrecorded
	case p.kind == KindRateLimit:
		_, _, err := p.limiter.keys.of(ev)
		if why, ok := errors.AsType[UnrecordedError](err); ok {
			return string(why)
		}
		return whyUnrecorded(ev, p.limiter.tierAttribute)
	}
	return ""
}

// passedUnchecked says which part of the policy could not judge an event that
// the rest of it let through.
func (p *Policy) passedUnchecked(ev *Event, outcome Outcome) string {
	switch {
	case p.abuse != nil:
		if why := whyUnrecorded(ev, p.abuse.honeypot); why != "" {
			return "its honeypot was not checked: " + why
		}
	case p.limiter == nil:
	case p.limiter.config.Concurrent > 0:
		return "only its rate was checked: " + concurrencyUnrecorded
	case outcome.Refused && len(p.limiter.countedStatuses) > 0:
		return "count_status needs the site's answer, and the request was refused before the site gave one"
	}
	return ""
}

// whyUnrecorded skips the attributes that are nil.
func whyUnrecorded(ev *Event, attributes ...*Attribute) string {
	for _, attribute := range attributes {
		if attribute == nil {
			continue
		}
		_, err := ev.attribute(attribute)
		if why, ok := errors.AsType[UnrecordedError](err); ok {
			return string(why)
		}
	}
	return ""
}
