package limiter

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/calendar"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/replay"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// The algorithms that change how a rate is read, as a config writes them.
const (
	TokenBucket = "token_bucket"
	FixedWindow = "fixed_window"
	// DefaultWindow is the algorithm of a limiter that names none.
	DefaultWindow = "paced_window"
)

const unlimited = api.Unlimited

// Rates say how a limiter reads a rate, and which events have one of their own.
type Rates struct {
	// Written is the algorithm as the config names it, and Burst its option `burst`.
	Written string
	Burst   int64
	// TierBy and RateFrom are nil without their options.
	TierBy, RateFrom *key.Attribute
	tiers            map[string]limit.Quota
	// tierSlots has the tiers with a `concurrent` of their own, and baseSlots is that of the others.
	tierSlots map[string]int64
	baseSlots int64
	// namesPlans means that the tier's values may be shown, as they are neither secrets nor keys.
	namesPlans bool
}

// RateOf is a quota without its burst.
func RateOf(quota limit.Quota) setting.Rate {
	return setting.Rate{Events: quota.Events, Window: quota.Window}
}

// Quota is a rate under the limiter's algorithm. burst may be zero.
func (r *Rates) Quota(rate setting.Rate, burst int64) limit.Quota {
	quota := limit.Quota{Events: rate.Events, Window: rate.Window}
	if r.Written == TokenBucket {
		quota.Burst = cmp.Or(burst, r.Burst, rate.Events)
	}
	return quota
}

// CheckWindow refuses a rate that only a calendar can have, for an algorithm that has none.
func CheckWindow(rate setting.Rate, algorithm string) error {
	if rate.Events > limit.MaxEvents && algorithm != FixedWindow && !calendar.IsNamed(rate.Window) {
		return setting.Problem("rate", fmt.Sprintf("%s is past the limit of a billion events in a rolling window: "+
			"use a shorter window, or a rate_limit with `algorithm fixed_window`, which takes a trillion", rate))
	}
	if !calendar.IsNamed(rate.Window) || algorithm == FixedWindow {
		return nil
	}
	return setting.Problem("rate", fmt.Sprintf("%s ends at the calendar's boundary, which only a rate_limit with `algorithm fixed_window` does, and this is %s: "+
		"for a rolling window write %d/%s", rate, algorithm, rate.Events, setting.Duration(rate.Window.Truncate(setting.Day))))
}

// parseQuota reads the rate of some of a limiter's events, which may be "unlimited".
func (r *Rates) parseQuota(text string, burst int64) (quota limit.Quota, err error) {
	if text == unlimited {
		return quota, nil
	}
	rate, err := setting.ParseRate(text)
	if err != nil {
		return quota, err
	}
	if quota = r.Quota(rate, burst); rate.Events == 0 {
		quota.Burst = 0 // a suspended plan gets no burst either
	}
	return quota, CheckWindow(rate, r.Written)
}

// ReadRateFrom reads the option `rate_from`.
func (r *Rates) ReadRateFrom(text string) error {
	attribute, err := key.ParseAttribute(text, 0)
	if err == nil && (attribute.Kind != key.AttributeHeader && !strings.HasPrefix(text, "{") || key.MayWait(&attribute) || strings.Contains(text, "|")) {
		err = errors.New("it takes one header or placeholder that your authentication sets, such as header:X-Rate: a client could choose anything else")
	}
	if err != nil {
		return setting.BadValue("rate_from", text, err)
	}
	r.RateFrom = &attribute
	return nil
}

// largestQuota is the most that any rate of the limiter admits at once, and
// whether some events have no rate at all.
func (r *Rates) largestQuota(base limit.Quota) (largest int64, unrated bool) {
	for _, quota := range append(slices.Collect(maps.Values(r.tiers)), base) {
		largest, unrated = max(largest, cmp.Or(quota.Burst, quota.Events)), unrated || quota.Window == 0
	}
	return largest, unrated
}

// BaseQuota compiles the base rate and burst that an operator sets.
func (l *Limiter) BaseQuota(rate setting.Rate, burst int64) (quota limit.Quota, err error) {
	switch {
	case burst != 0 && l.Written != TokenBucket:
		return quota, setting.Problem("burst", "it is the size of a token bucket, not of "+l.Written+": leave it out")
	case rate.Events == 0:
		return quota, setting.Problem("rate", "a rate of 0 admits no one: use `ban` to refuse clients, or `mode` with off to limit no one")
	}
	quota = l.Quota(rate, burst)
	return quota, cmp.Or(CheckWindow(rate, l.Written), l.checkCost(max(l.cost, l.largestCost), quota))
}

// QuotaFor compiles the rate that an operator sets for a tier, or with none for a key,
// and spells the tier as events do.
func (l *Limiter) QuotaFor(tier string, changes api.Settings) (spelled string, quota limit.Quota, err error) {
	switch {
	case changes.Burst != 0 && (l.Written != TokenBucket || changes.Rate == unlimited):
		err = setting.Problem("burst", "it is the size of a token bucket, and there is none: leave it out")
	case tier != "" && l.TierBy == nil:
		err = setting.Problem("tier", "the limiter has no tiers: leave it out, or use --key")
	case tier != "":
		spelled, err = tierValue(l.TierBy, tier)
	}
	if err = cmp.Or(err, setting.Between("burst", changes.Burst, 1, limit.MaxEvents)); err != nil {
		return "", quota, err
	}
	quota, err = l.parseQuota(changes.Rate, changes.Burst)
	if err == nil && quota.Events > 0 && l.cost > max(quota.Events, quota.Burst) {
		err = fmt.Errorf("a request costs %d, so nothing could pass: give a higher rate, or 0/m to suspend", l.cost)
	}
	return spelled, quota, err
}

// readPlan picks an event's own rate, if it has one: that set for its key, that which it
// brings, or its tier's. It also picks its cap on events in flight.
func (l *Limiter) readPlan(ev *verdict.Event, bucket limit.Key, overrides *control.InForce, dryRun bool, s *step) error {
	s.ownQuota, s.hasOwnQuota = overrides.QuotaOfKey(bucket)
	if recorded, ok := ev.Attributes.(*replay.Recorded); ok {
		if !s.hasOwnQuota {
			s.ownQuota, s.hasOwnQuota = recorded.Quota, recorded.OwnQuota
		}
		return nil
	}
	if !s.hasOwnQuota && l.RateFrom != nil {
		s.ownQuota, s.hasOwnQuota = l.broughtQuota(ev, dryRun)
	}
	if l.TierBy == nil || s.hasOwnQuota && len(l.tierSlots) == 0 {
		return nil
	}
	value, err := l.readTier(ev, dryRun)
	s.slots = l.slotsOf(value)
	if !s.hasOwnQuota {
		s.ownQuota, s.hasOwnQuota = l.tierQuota(value, overrides)
	}
	if !s.hasOwnQuota && l.namesPlans && !dryRun && l.tierSlots[value] == 0 {
		l.noteUnknownTier(ev.Time, value)
	}
	return err
}

// fitToPlan adapts a charge to a tier's own cap, and has a calendar count an unlimited
// plan. Such an event is over no quota, so neither a full table nor a store refuses it for one.
func (l *Limiter) fitToPlan(s *step, charge *limit.Charge) {
	core := *charge.Limiter
	core.Concurrent, charge.Limiter = s.slots, &core
	if charge.Quota.Window != 0 || l.Calendar == nil {
		return
	}
	charge.Quota, core.Ban, core.WhenFull = limit.Quota{Events: limit.Unlimited, Window: l.periods.Window}, 0, limit.Evict
	if s.slots == 0 {
		core.OnStoreError = limit.FailLocal
	}
}

func (l *Limiter) broughtQuota(ev *verdict.Event, dryRun bool) (quota limit.Quota, ok bool) {
	text, err := ev.Read(l.RateFrom)
	if errors.Is(err, key.ErrUnknownPlaceholder) && !dryRun {
		l.warnOfPlaceholder(l.RateFrom)
	}
	if text = strings.TrimSpace(text); text == "" {
		return quota, false
	}
	// The error quotes the value, whose length a client may have chosen.
	const longest = 40
	quota, err = l.parseQuota(text[:min(len(text), longest)], 0)
	if err != nil && !dryRun && l.warnings.ofRate.Once(ev.Time, time.Minute) {
		l.Policy.Log.Warn("rate_from has a malformed value, so it is ignored", "attribute", l.RateFrom.String(), "error", err.Error())
	}
	return quota, err == nil
}
