package engine

import (
	"cmp"
	"iter"
	"maps"
	"net/http"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/limiter"
	"github.com/caddyguard/caddy-guard/engine/internal/replay"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// sweepEvery is how many requests a rehearsal judges between reclaiming idle buckets.
const sweepEvery = 1 << 16

// UnrecordedError is what [Attributes] return, in a [Rehearsal], for a value
// that a record does not have. Its text says why, and is one of a fixed few.
type UnrecordedError = replay.UnrecordedError

// Rehearsal puts recorded requests to a config, in an engine that is never
// started. Policies in log_only are enforced, and every count is in memory.
// It is for one goroutine.
type Rehearsal struct {
	engine *Engine
	counts replay.Counts
	buffer [UsualDecisions]Decision
}

// Outcome is how a recorded request ended.
type Outcome struct {
	Status int
	// Refused means that Status is a policy's, so the site's own is unknown.
	Refused bool
}

// NewRehearsal checks the config and reads its files. expand is [Host.Expand].
func NewRehearsal(config Config, expand func(string) (string, error)) (*Rehearsal, error) {
	return newRehearsal(config, Host{Expand: expand})
}

func newRehearsal(config Config, host Host) (*Rehearsal, error) {
	config.Stores, config.RecentRequests = unusedStores(maps.Keys(config.Stores)), SizeOff
	// A replay tells nobody and a log holds no pass, so these secrets need not be at hand.
	config.Notify, config.Challenge = nil, Challenge{}
	e, err := newEngine(config, host, true)
	if err != nil {
		return nil, err
	}
	return &Rehearsal{engine: e}, nil
}

// unusedStores stand in for a config's in a replay. Only their names matter, so
// their secrets need not be at hand.
func unusedStores(names iter.Seq[string]) map[string]Store {
	stores := map[string]Store{}
	for name := range names {
		stores[name] = Store{Type: "redis", URL: "redis://unused.invalid"}
	}
	return stores
}

// Engine is where directives are attached, before the first [Rehearsal.Begin].
func (r *Rehearsal) Engine() *Engine { return r.engine }

// Begin counts a request. Times must not go back.
func (r *Rehearsal) Begin(at int64) {
	if earlier := r.counts.Begin(at); earlier%sweepEvery == 0 {
		for _, p := range r.engine.Policies() {
			if p.limiter != nil {
				p.limiter.Sweep(at)
			}
		}
	}
}

// Skip records that a policy could not judge a number of requests, which is
// zero when that is not known either.
func (r *Rehearsal) Skip(p *Policy, why string, requests uint64) {
	if p.configured.Mode != ModeOff {
		r.counts.Of(p.Name()).Gaps[why] += requests
	}
}

// Judge puts a request to those of a gate's policies that the record suffices
// for; it passes the others. The decisions are valid until the next call.
func (r *Rehearsal) Judge(g *Gate, ev *Event, outcome Outcome) Decisions {
	if g.peeks {
		return nil
	}
	g = g.current()
	r.counts.Meet(r.engine.crawlers, ev)
	var unjudged []*Policy
	for _, p := range g.policies {
		if why := p.rules.unrecorded(ev); why != "" && !p.exempt.Covers(ev.Client) {
			r.Skip(p, why, 1)
			unjudged = append(unjudged, p)
		}
	}
	if unjudged != nil {
		g = g.judgingBy(g.engine, slices.DeleteFunc(slices.Clone(g.policies), func(p *Policy) bool { return slices.Contains(unjudged, p) }))
	}
	decisions, hold := g.Decide(ev, r.buffer[:])
	if outcome.Status == limiter.StatusClientLeft {
		hold.SettleAbandoned(outcome.Status, ev.Time)
	} else {
		hold.Settle(cmp.Or(outcome.Status, http.StatusOK), ev.Time)
	}
	hold.Release()

	r.counts.Add(ev, decisions)
	for i := range decisions {
		if d := &decisions[i]; decisions.Refusal() == nil && d.Result != verdict.Exempt {
			p := r.engine.policies[d.Policy.Name()]
			if why := p.rules.unchecked(ev, outcome); why != "" {
				r.Skip(p, why, 1)
			}
		}
	}
	return decisions
}

// Banned is [Engine.Banned] for a recorded request, which then goes no further.
func (r *Rehearsal) Banned(ev *Event) bool {
	r.counts.Meet(r.engine.crawlers, ev)
	d, banned := r.engine.Banned(ev)
	if banned {
		r.counts.Add(ev, Decisions{d})
	}
	return banned
}

// Report adds up the requests so far.
func (r *Rehearsal) Report() api.OfflineReplay {
	policies := r.engine.Policies()
	for _, p := range policies {
		exempts := func(other *Policy) bool { return slices.Contains(other.config.common().Exempt, p.Name()) }
		if !slices.Contains(p.attached[PlaneHTTP][:], true) && !slices.ContainsFunc(policies, exempts) && !slices.Contains(r.engine.friends.Names(), p.Name()) {
			r.Skip(p, "no HTTP route uses it, and an access log has no layer4 traffic", 0)
		}
		counts := r.counts.Of(p.Name())
		counts.Kind, counts.Off, counts.AsMatcher = p.Kind(), p.configured.Mode == ModeOff, p.tally.Decided()-counts.Judged
	}
	return r.counts.Report()
}
