package limiter

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
	"github.com/caddyguard/caddy-guard/internal/cost"
	"github.com/caddyguard/caddy-guard/internal/throttle"
)

// Price is what an event is charged: a fixed cost, or an estimate that its
// answer corrects. Beside a limiter's name, what is unset is the limiter's own.
type Price struct {
	fixed, estimate int64
	source          *cost.Source
}

// ParsePrice reads the options `cost` and `estimate`.
func ParsePrice(fixed, estimate int64, from []string) (p Price, err error) {
	p = Price{fixed: fixed, estimate: estimate}
	if fixed != 0 && (estimate != 0 || len(from) > 0) {
		return p, setting.Problem("cost", "a fixed cost needs no estimate and reads no answer: keep either the number, or response_json:<path> with `estimate`")
	}
	if len(from) > 0 {
		if p.source, err = cost.Parse(from); err != nil {
			return p, setting.BadValue("cost", "", err)
		}
	}
	return p, cmp.Or(setting.Between("cost", fixed, 1, limit.MaxEvents), setting.Between("estimate", estimate, 1, limit.MaxEvents))
}

// upFront is what is spent on admission, or zero for the limiter's own.
func (p Price) upFront() int64 { return cmp.Or(p.fixed, p.estimate) }

// costSource is where the answer has the cost at a gate with this price, or nil.
func (r *Rule) costSource(at Price) *cost.Source {
	if at.fixed != 0 {
		return nil
	}
	return cmp.Or(at.source, r.Price.source)
}

// CheckPrice refuses a price that the limiter cannot charge.
func (r *Rule) CheckPrice(p Price, base limit.Quota) error {
	switch source := r.costSource(p); {
	case base.Window == 0 && p != (Price{}):
		return setting.Problem("cost", "the limiter has no rate to spend from: give it one, or name it in a directive without cost")
	case source == nil && p.estimate != 0:
		return setting.Problem("estimate", "it stands in for a cost from the answer, and there is none: add `cost llm_tokens` or `cost response_json:<path>`, or write `cost <n>`")
	case source != nil && (r.Distinct != nil || r.Counted != nil && r.Counted.After):
		return setting.Problem("cost", "a cost from the answer reserves its estimate, which `distinct` and `count_status ... after` do not: use two limiters")
	}
	err := r.checkCost(p.upFront(), base)
	if mistake, ok := errors.AsType[*setting.OptionError](err); ok && p.estimate != 0 {
		mistake.Option = "estimate"
	}
	return err
}

// checkCost refuses a cost that no rate of the limiter could ever admit.
func (r *Rule) checkCost(cost int64, base limit.Quota) error {
	if largest, unrated := r.largestQuota(base); cost > largest && !unrated && r.RateFrom == nil && (r.Ban == nil || !r.Ban.Trap) {
		return setting.Problem("cost", fmt.Sprintf("%d is more than the whole quota of %d, so nothing could pass: lower the cost or raise the limit", cost, largest))
	}
	return nil
}

// AttachAt checks and notes the price of a directive that applies the limiter, as its config loads.
func (l *Limiter) AttachAt(p Price, hasResponse bool) error {
	if l.costSource(p) != nil && !hasResponse {
		return errors.New("a cost from the answer needs an HTTP response, and there is none here: give it a fixed cost")
	}
	if l.costSource(p) != nil && l.costs == nil {
		l.costs = pool.Zero[costStats](l.Leases, "costs", l.Policy.String())
		l.charging |= verdict.FromAnswer
	}
	l.largestCost = max(l.largestCost, p.upFront())
	return l.CheckPrice(p, l.terms.Load().Quota)
}

// costStats is pooled under the limiter's name.
type costStats struct {
	reported, estimated atomic.Uint64
	// largest is the most that one answer has reported.
	largest  atomic.Int64
	warnings throttle.Throttle
}

// meteredCharge is a charge whose true cost its answer has yet to report.
type meteredCharge struct {
	limit.Charge
	limiter *Limiter
	source  *cost.Source
	suspect bans.Suspect
	// reserved is what was spent on admission, and estimate the option, or zero.
	reserved, estimate int64
	// open is false once it is settled, or its status has made it free.
	open, statusKnown, corrected bool
}

// CostSources says where the event's answer is to be read for [Hold.SettleCost].
func (h *Hold) CostSources() (sources []*cost.Source) {
	if h == nil {
		return nil
	}
	for i := range h.metered {
		if source := h.metered[i].source; !slices.Contains(sources, source) {
			sources = append(sources, source)
		}
	}
	return sources
}

// Without `estimate`, what a call reserves and what it pays for reporting nothing are apart. A
// large reservation would refuse honest parallel calls, and a small price would reward hanging up.
const (
	mostReservedTokens = 4000
	// unreportedTokens is about the longest answer that a model gives.
	unreportedTokens = 64_000
)

func sizeOf(quota limit.Quota) int64 { return cmp.Or(quota.Burst, quota.Events) }

// reserveTokens sets the cost on admission for llm_tokens without an estimate. A small quota has room for twenty calls at once.
func (l *Limiter) reserveTokens(at Price, charge *limit.Charge) {
	if source := l.costSource(at); source != nil && source.LLM && at.estimate == 0 && l.Price.estimate == 0 {
		charge.Cost = min(max(sizeOf(charge.Quota)/20, 1), mostReservedTokens)
	}
}

// unreported is the price of an answer that has not given its whole cost.
func (m *meteredCharge) unreported(report cost.Report) int64 {
	size := sizeOf(m.Quota)
	if size == limit.Unlimited {
		size, _ = m.limiter.largestQuota(m.limiter.terms.Load().Quota)
	}
	switch {
	case m.estimate != 0:
		return m.estimate
	case m.source.InTokens && report.Broken:
		return max(report.Guess, m.reserved)
	case report.Broken, !m.source.LLM && !report.Avoidable:
		return m.reserved
	case m.source.InTokens:
		return max(min(unreportedTokens, size), report.Guess, m.reserved)
	}
	// The unit is unknown, so the limiter goes by what it has seen.
	return max(min(m.limiter.costs.largest.Load(), size), size/100, m.reserved)
}

// SettleCost replaces the estimate by what the answer reported. It follows
// [Hold.Settle]. An answer that was cut short pays the estimate at least.
func (h *Hold) SettleCost(source *cost.Source, report cost.Report, status int, now int64) {
	for i := range h.metered {
		m := &h.metered[i]
		if m.source != source || !m.open {
			continue
		}
		m.open = false
		l, actual := m.limiter, report.Cost
		switch estimate := m.unreported(report); {
		case report.Free:
			actual = 0
		case report.Found && report.Whole, report.Found && !report.Session && actual > estimate:
			l.costs.reported.Add(uint64(min(actual, limit.MaxEvents)))
			if !report.Session && actual > l.costs.largest.Load() {
				l.costs.largest.Store(actual)
			}
		default:
			// A session's earlier messages have not paid for its last one.
			if report.Session {
				l.costs.reported.Add(uint64(min(actual, limit.MaxEvents)))
				actual += estimate
			} else {
				actual = estimate
			}
			l.costs.estimated.Add(uint64(estimate))
			m.warnOfSilence(report, status, now)
		}
		actual = min(actual, limit.MaxEvents)
		h.following.Priced(l.recent, now, actual)
		m.correct(&verdict.Event{Client: h.client, Time: now}, actual)
		if b := h.billOf(l, m.Key); b != nil {
			b.close(actual)
		}
	}
}

func (m *meteredCharge) warnOfSilence(report cost.Report, status int, now int64) {
	if l := m.limiter; status == http.StatusOK && (report.Whole || report.Problem != "") && l.costs.warnings.Once(now, time.Hour) {
		l.Policy.Log.Warn("a successful answer reported no cost, so it paid the estimate", "cost", m.source.Text,
			"detail", cmp.Or(report.Problem, "check the spelling; an OpenAI stream has usage only if the request sets stream_options.include_usage"))
	}
}

// ChargeSoFar charges what a WebSocket's messages have reported in all, and keeps its
// reservation for the next one. It reports whether the session must end for want of quota.
func (h *Hold) ChargeSoFar(source *cost.Source, reported, now int64) (spent bool) {
	for i := range h.metered {
		m := &h.metered[i]
		if m.source != source || !m.open {
			continue
		}
		l := m.limiter
		excess := m.correct(&verdict.Event{Client: h.client, Time: now}, min(reported+m.reserved, limit.MaxEvents))
		over := excess.Verdict == limit.OverRate || excess.Verdict == limit.Banned || m.Cost == limit.MaxEvents
		spent = spent || over && !m.Shadow && !l.Policy.MarksRequests()
		if b := h.billOf(l, m.Key); b != nil {
			b.Period = l.periodAt(now)
			b.enter(min(reported, limit.MaxEvents))
		}
	}
	return spent
}

func (m *meteredCharge) correct(ev *verdict.Event, actual int64) (excess limit.Charge) {
	defer m.limiter.contain()
	excess = limit.Correct(ev.Time, &m.Charge, actual)
	m.Cost, m.corrected = actual, true
	if excess.Spent {
		m.limiter.reportLate(ev, m.suspect, &excess)
	}
	return excess
}
