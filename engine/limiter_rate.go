package engine

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/replay"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

func (c RateLimit) compileRateFrom(l *limiter) error {
	if c.RateFrom == "" {
		return nil
	}
	attribute, err := key.ParseAttribute(c.RateFrom, 0)
	if err == nil && (attribute.Kind != AttributeHeader && !strings.HasPrefix(c.RateFrom, "{") || key.MayWait(&attribute) || strings.Contains(c.RateFrom, "|")) {
		err = errors.New("it takes one header or placeholder that your authentication sets, such as header:X-Rate: a client could choose anything else")
	}
	if err != nil {
		return setting.BadValue("rate_from", c.RateFrom, err)
	}
	l.rateFrom = &attribute
	return nil
}

// parseQuota reads the rate of some of a limiter's events, which may be "unlimited".
func (c *RateLimit) parseQuota(text string, burst int64) (quota limit.Quota, err error) {
	if text == unlimited {
		return quota, nil
	}
	rate, err := ParseRate(text)
	if err != nil {
		return quota, err
	}
	if quota = c.quota(rate, burst); rate.Events == 0 {
		quota.Burst = 0 // a suspended plan gets no burst either
	}
	return quota, checkWindow(rate, c.algorithm())
}

// ownQuota picks an event's rate: that set for its key, that which it brings, or
// its tier's. It reports false for an event that gets the base rate.
func (l *limiter) ownQuota(ev *Event, bucket limit.Key, overrides *control.InForce, dryRun bool) (quota limit.Quota, own bool, err error) {
	if quota, own = overrides.QuotaOfKey(bucket); own {
		return quota, true, nil
	}
	if recorded, ok := ev.Attributes.(*replay.Recorded); ok {
		return recorded.Quota, recorded.OwnQuota, nil
	}
	if l.rateFrom != nil {
		quota, own = l.broughtQuota(ev, dryRun)
	}
	if !own && l.tierAttribute != nil {
		return l.tierQuota(ev, overrides, dryRun)
	}
	return quota, own, nil
}

func (l *limiter) broughtQuota(ev *Event, dryRun bool) (quota limit.Quota, ok bool) {
	text, err := ev.attribute(l.rateFrom)
	if errors.Is(err, ErrUnknownPlaceholder) && !dryRun {
		l.warnOfPlaceholder(l.rateFrom)
	}
	if text = strings.TrimSpace(text); text == "" {
		return quota, false
	}
	// The error quotes the value, whose length a client may have chosen.
	const longest = 40
	if quota, err = l.config.parseQuota(text[:min(len(text), longest)], 0); err != nil && !dryRun {
		if last := l.warnedOfRateAt.Load(); ev.Time-last > int64(time.Minute) && l.warnedOfRateAt.CompareAndSwap(last, ev.Time) {
			l.policy.log.Warn("rate_from has a malformed value, so it is ignored", "attribute", l.rateFrom.String(), "error", err.Error())
		}
	}
	return quota, err == nil
}

// inForce returns the overrides that bear on the policy's clients.
func (p *Policy) inForce() *control.InForce { return p.engine.control.InForce().For(p.name) }

func (p controlled) TryFor(tier string, changes api.Settings) (spelled string, quota limit.Quota, err error) {
	if p.kind != KindRateLimit || p.isZone() || p.configured.quota.Window == 0 {
		return "", quota, errors.New("only a rate_limit with a rate can have one for a tier or a key: leave out --tier and --key, or use `exempt --policy`")
	}
	switch l := p.limiter; {
	case changes.Burst != 0 && (l.config.algorithm() != "token_bucket" || changes.Rate == unlimited):
		err = optionError("burst", "it is the size of a token bucket, and there is none: leave it out")
	case tier != "" && l.tierAttribute == nil:
		err = optionError("tier", "the limiter has no tiers: leave it out, or use --key")
	case tier != "":
		spelled, err = tierValue(l.tierAttribute, tier)
	}
	if err = firstError(err, between("burst", changes.Burst, 1, limit.MaxEvents)); err != nil {
		return "", quota, err
	}
	if quota, err = p.limiter.config.parseQuota(changes.Rate, changes.Burst); err == nil && quota.Events > 0 {
		if cost := p.limiter.cost; cost > max(quota.Events, quota.Burst) {
			err = fmt.Errorf("a request costs %d, so nothing could pass: give a higher rate, or 0/m to suspend", cost)
		}
	}
	return spelled, quota, err
}

// peekGroup is all that a gate with `peek` does. Its decisions have only a quota,
// which is empty for a client without a limit, and they are not counted.
func (g *Gate) peekGroup(ev *Event, decisions Decisions) Decisions {
	for _, p := range g.policies {
		decisions = append(decisions, Decision{Policy: p, Result: Exempt})
		if settings := p.tuning.Load(); settings.mode != ModeOff {
			p.limiter.peekQuota(ev, settings, &decisions[len(decisions)-1])
		}
	}
	return decisions
}

func (l *limiter) peekQuota(ev *Event, settings *tuning, d *Decision) {
	defer func() {
		if cause := recover(); cause != nil {
			l.policy.fault(d, ModeEnforce, fmt.Errorf("panic: %v", cause))
		}
	}()
	var charge limit.Charge
	full := Decision{Policy: l.policy}
	if l.prepare(ev, settings, 1, true, &full, &charge) == toCharge && charge.Quota.Window != 0 {
		// Only the rate is asked about, and prepare has seen to a ban.
		plain := *charge.Limiter
		plain.Concurrent, plain.Ban, plain.WhenFull = 0, 0, limit.Evict
		charge.Limiter = &plain
		_ = limit.Peek(ev.Time, &charge) // the verdict is then that of on_store_error
		l.conclude(&charge, &full)
	}
	if d.Quota = full.Quota; d.Quota.Window == 0 && full.Reason != ReasonNone {
		d.Result = FailOpen
	}
}

// Peeks reports whether the gate only looks at its limiters.
func (g *Gate) Peeks() bool { return g.current().peeks }
