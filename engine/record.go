package engine

import (
	"runtime/debug"
	"sync/atomic"

	"github.com/caddyguard/caddy-guard/engine/internal/history"
	"github.com/caddyguard/caddy-guard/engine/internal/hitters"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/internal/throttle"
)

// stats is what a policy has decided. It is pooled under the policy's kind
// and name, so it keeps counting across reloads.
type stats struct {
	decisions [planeCount][scopeCount][resultCount]atomic.Uint64
	// since is when counting began.
	since             int64
	byReason          reasonCounts
	crossings, faults throttle.Throttle
	// fullRefused and fullServed split the result Full by what the client got.
	fullRefused, fullServed atomic.Uint64
	history                 history.History
	// hitters is made on the first objection.
	hitters atomic.Pointer[hitters.Summary]
}

// reasonCounts makes a result's counters on its first use, since most policies have few results.
type reasonCounts [resultCount]atomic.Pointer[[reasonCount]atomic.Uint64]

func (c *reasonCounts) add(result Result, reason Reason) {
	if c[result].Load() == nil {
		c[result].CompareAndSwap(nil, new([reasonCount]atomic.Uint64))
	}
	c[result].Load()[reason].Add(1)
}

func (c *reasonCounts) of(result Result, reason Reason) uint64 {
	if counts := c[result].Load(); counts != nil {
		return counts[reason].Load()
	}
	return 0
}

func newStats() *stats { return &stats{since: Now()} }

// reasons counts the refusals by reason, or else the objections that were served.
func (s *stats) reasons(refused bool) map[string]uint64 {
	counts := map[string]uint64{}
	for result := range resultCount {
		if served := result == WouldBlock || result == Counted; served == refused || result == FailOpen || result == Passed {
			continue
		}
		for reason := range reasonCount {
			if count := s.byReason.of(result, reason); count > 0 {
				counts[reason.String()] += count
			}
		}
	}
	return counts
}

// record is the one place where decisions are counted and logged.
func (g *Gate) record(ev *Event, d *Decision) {
	if d.pending {
		return
	}
	p := d.Policy
	n := p.stats.decisions[g.plane][g.scope][d.Result].Add(1)
	if p.survey != nil && g.plane == PlaneHTTP {
		if weight := p.survey.Weight(n, ev.Client); weight != 0 {
			p.samplePeer(ev, weight)
		}
	}
	if d.Result == Full && d.Refused {
		p.stats.fullRefused.Add(1)
	} else if d.Result == Full {
		p.stats.fullServed.Add(1)
	}
	if d.Reason != ReasonNone {
		g.recordReason(ev, d)
	}
}

func (g *Gate) recordReason(ev *Event, d *Decision) {
	p := d.Policy
	if d.Objected() {
		p.noteHitter(ev, d)
		if p.challenge != nil {
			p.challenge.noteObjection(ev, d)
		}
	}
	p.stats.byReason.add(d.Result, d.Reason)
	if g.engine.debug && d.Objected() {
		p.log.Debug("policy objected", "kind", string(p.kind), "result", d.Result.String(), "reason", d.Reason.String(),
			"client_ip", ev.Client.String(), "plane", g.plane.String(), "scope", g.scope.String())
	}
}

// fault decides in place of a policy that broke: lists refuse, limiters serve.
func (p *Policy) fault(d *Decision, mode Mode, cause error) {
	*d = Decision{Policy: p, Result: FailOpen, Reason: ReasonInternalError}
	if p.limiter == nil {
		d.object(ReasonInternalError, mode)
	}
	if omitted, ok := p.stats.faults.Admit(Now(), 1); ok {
		p.log.Error("internal fault while judging", "error", cause.Error(), "result", d.Result.String(),
			"omitted", omitted, "stack", string(debug.Stack()))
	}
}

// noteHitter enters an objection in the policy's summary.
func (p *Policy) noteHitter(ev *Event, d *Decision) {
	address := ev.Client
	if p.addresses != nil && d.Reason != ReasonInternalError {
		address = p.addresses.addressOf(ev)
	}
	if !address.IsValid() {
		address = ev.Peer
	}
	prefixes := key.UsualPrefixes
	if p.limiter != nil {
		prefixes = p.limiter.keys.Prefixes
	}
	k := d.key
	// Where all share one bucket, it is still of interest who they are.
	if !d.keyed || k == key.Everyone {
		if !address.IsValid() {
			return
		}
		k = prefixes.OfAddress(address)
	}
	summary := p.stats.hitters.Load()
	if summary == nil {
		p.stats.hitters.CompareAndSwap(nil, hitters.New())
		summary = p.stats.hitters.Load()
	}
	summary.Add(hitters.Hit{Key: k, Address: address, Time: ev.Time, Bits: uint8(prefixes.BitsOf(k)), Reason: uint8(d.Reason), Refused: d.Refused})
}

// outcomes are the running totals, in the order of the fields of [Counts].
func (s *stats) outcomes() history.Counts {
	return history.Counts{
		s.total(Allowed) + s.total(Exempt) + s.fullServed.Load(),
		s.total(WouldBlock) + s.total(Counted),
		s.total(Blocked) + s.fullRefused.Load(),
		s.total(FailOpen),
		s.total(Challenged),
		s.total(Passed),
	}
}
