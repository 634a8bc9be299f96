package engine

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
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/internal/cost"
)

// price is what an event is charged: a fixed cost, or an estimate that its
// answer corrects. Beside a limiter's name, what is unset is the limiter's own.
type price struct {
	fixed, estimate int64
	source          *cost.Source
}

func (c RateLimit) price() (p price, err error) {
	p = price{fixed: c.Cost, estimate: c.Estimate}
	if c.Cost != 0 && (c.Estimate != 0 || len(c.CostFrom) > 0) {
		return p, optionError("cost", "a fixed cost needs no estimate and reads no answer: keep either the number, or response_json:<path> with `estimate`")
	}
	if len(c.CostFrom) > 0 {
		if p.source, err = cost.Parse(c.CostFrom); err != nil {
			return p, setting.BadValue("cost", "", err)
		}
	}
	return p, firstError(between("cost", c.Cost, 1, limit.MaxEvents), between("estimate", c.Estimate, 1, limit.MaxEvents))
}

// upFront is what is spent on admission, or zero for the limiter's own.
func (p price) upFront() int64 { return cmp.Or(p.fixed, p.estimate) }

// costSource is where the answer has the cost at a gate with this price, or nil.
func (l *limiter) costSource(at price) *cost.Source {
	if at.fixed != 0 {
		return nil
	}
	return cmp.Or(at.source, l.price.source)
}

// checkPrice refuses a price that the limiter cannot charge.
func (l *limiter) checkPrice(p price, base limit.Quota) error {
	switch source := l.costSource(p); {
	case base.Window == 0 && p != (price{}):
		return optionError("cost", "the limiter has no rate to spend from: give it one, or name it in a directive without cost")
	case source == nil && p.estimate != 0:
		return optionError("estimate", "it stands in for a cost from the answer, and there is none: add `cost response_json:<path>`, or write `cost <n>`")
	case source != nil && (l.distinct != nil || l.counted != nil && l.counted.After):
		return optionError("cost", "a cost from the answer reserves its estimate, which `distinct` and `count_status ... after` do not: use two limiters")
	}
	err := l.checkCost(p.upFront(), base)
	if mistake, ok := errors.AsType[*OptionError](err); ok && p.estimate != 0 {
		mistake.Option = "estimate"
	}
	return err
}

// attachPrice checks the price of a directive that applies the limiter.
func (l *limiter) attachPrice(p price, at Placement) error {
	if l.costSource(p) != nil {
		if l.costs == nil {
			l.costs = acquireZero[costStats](l.policy.engine, "costs", l.policy.String())
		}
		if l.metered = true; !at.hasRequest(l) {
			return errors.New("a cost from the answer needs an HTTP response, and there is none here: give it a fixed cost")
		}
	}
	return l.checkPrice(p, l.policy.configured.quota)
}

// CostCount is what a limiter has charged for answers in this process.
type CostCount struct {
	// Estimated is what those paid that reported nothing, or were cut short.
	Reported, Estimated uint64
}

func (l *limiter) costCount() *CostCount {
	if !l.metered {
		return nil
	}
	return &CostCount{l.costs.reported.Load(), l.costs.estimated.Load()}
}

// costStats is pooled under the limiter's name.
type costStats struct {
	reported, estimated atomic.Uint64
	warnedAt            atomic.Int64
}

// meteredCharge is a charge whose true cost its answer has yet to report.
type meteredCharge struct {
	limit.Charge
	limiter *limiter
	source  *cost.Source
	offence *bans.Offence
	// open is false once it is settled or refunded.
	open, corrected bool
}

func (h *Hold) meter(l *limiter, source *cost.Source, ev *Event, d *Decision, charge *limit.Charge) {
	h.metered = append(h.metered, meteredCharge{Charge: *charge, limiter: l, source: source, offence: l.bans.offence(ev, d, charge), open: true})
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

// SettleCost replaces the estimate by what the answer reported. It follows
// [Hold.Settle]. An answer that was cut short pays the estimate at least.
func (h *Hold) SettleCost(source *cost.Source, report cost.Report, status int, now int64) {
	for i := range h.metered {
		m := &h.metered[i]
		if m.source != source || !m.open || h.wasRefunded(m.limiter.policy) {
			continue
		}
		m.open = false
		if actual := min(report.Cost, limit.MaxEvents); report.Found && (report.Whole || actual > m.Cost) {
			m.limiter.costs.reported.Add(uint64(actual))
			h.following.Priced(m.limiter.policy.recent, now, actual)
			m.correct(&Event{Client: h.client, Time: now}, actual)
			continue
		}
		m.limiter.costs.estimated.Add(uint64(m.Cost))
		if status == http.StatusOK && (report.Whole || report.Problem != "") {
			m.warnOfSilence(report, now)
		}
	}
}

func (h *Hold) wasRefunded(p *Policy) bool {
	return slices.ContainsFunc(h.charges, func(c heldCharge) bool { return c.policy == p.name && c.refunded })
}

func (m *meteredCharge) correct(ev *Event, actual int64) {
	l := m.limiter
	d := Decision{Policy: l.policy, key: m.Key, keyed: true}
	defer func() {
		if cause := recover(); cause != nil {
			l.policy.fault(&d, ModeEnforce, fmt.Errorf("panic: %v", cause))
		}
	}()
	excess := limit.Correct(ev.Time, &m.Charge, actual)
	if m.corrected = true; excess.Spent {
		if l.conclude(&excess, &d); excess.Verdict == limit.OverRate {
			l.bans.offend(ev.Time, m.offence, &excess, &d)
		}
		l.report(ev, &excess, &d)
	}
}

func (m *meteredCharge) warnOfSilence(report cost.Report, now int64) {
	warnedAt := &m.limiter.costs.warnedAt
	if last := warnedAt.Load(); now-last > int64(time.Hour) && warnedAt.CompareAndSwap(last, now) {
		m.limiter.policy.log.Warn("a successful answer reported no cost, so it paid the estimate", "cost", m.source.Text,
			"detail", cmp.Or(report.Problem, "check the spelling; an OpenAI stream has usage only if the request sets stream_options.include_usage"))
	}
}
