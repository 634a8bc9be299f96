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
	// DefaultWindow is what messages call the algorithm that has no name to write.
	DefaultWindow = "the default window"
)

const unlimited = "unlimited"

// Rates say how a limiter reads a rate, and which events have one of their own.
type Rates struct {
	// Written is the algorithm as the config names it, and Burst its option `burst`.
	Written string
	Burst   int64
	// TierBy and RateFrom are nil without their options.
	TierBy, RateFrom *key.Attribute
	tiers            map[string]limit.Quota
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

// CheckWindow refuses a rate per week or month for an algorithm that has no calendar.
func CheckWindow(rate setting.Rate, algorithm string) error {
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

// ReadTiers reads the option `tier`.
func (r *Rates) ReadTiers(by string, rates map[string]string, bursts map[string]int64, maxBody int64) error {
	if strings.Contains(by, "|") {
		return setting.Problem("tier", "it takes one attribute and no alternatives: combine them into one placeholder with Caddy's map")
	}
	attribute, err := key.ParseAttribute(by, maxBody)
	if err != nil {
		return setting.BadValue("tier", by, err)
	}
	if len(rates) == 0 {
		return setting.Problem("tier", "no value has a rate: open a block with lines such as `pro 600/m` and `enterprise unlimited`")
	}
	for _, value := range slices.Sorted(maps.Keys(bursts)) {
		if rate := rates[value]; rate == "" || rate == unlimited || r.Written != TokenBucket {
			return setting.BadValue("tier", value, fmt.Errorf("the burst of %q needs a rate for that value and a token bucket: add them, or remove it", value))
		}
		if err := setting.Between("tier", bursts[value], 1, limit.MaxEvents); err != nil {
			return err
		}
	}
	r.TierBy, r.tiers = &attribute, map[string]limit.Quota{}
	for _, value := range slices.Sorted(maps.Keys(rates)) {
		quota, quotaErr := r.parseQuota(rates[value], bursts[value])
		spelled, err := tierValue(&attribute, value)
		if _, repeated := r.tiers[spelled]; err == nil && repeated {
			err = fmt.Errorf("%q is the same value as another here: keep one of them", value)
		}
		if err = cmp.Or(quotaErr, err); err != nil {
			return setting.BadValue("tier", value, err)
		}
		r.tiers[spelled] = quota
	}
	return nil
}

// tierValue spells a written value as events will, and refuses one that no event has.
func tierValue(a *key.Attribute, value string) (string, error) {
	switch {
	case a.Kind == key.AttributeClientIP:
		if address := key.ParseAddress(value); address.IsValid() {
			return address.String(), nil
		}
		return "", fmt.Errorf("%q is not one address: for a network, `exempt` it here and give it a limiter with Caddy's client_ip matcher", value)
	case a.Kind == key.AttributeMethod:
		return strings.ToUpper(value), nil
	case strings.Contains(value, "*") && (a.Kind == key.AttributePath || a.Kind == key.AttributeHost || a.Kind == key.AttributeSNI):
		return "", fmt.Errorf("a tier's value is compared whole, so %q is not a pattern: give it a limiter with a matcher", value)
	}
	return key.Normalize(a, value), nil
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

// ownQuota picks an event's rate: that set for its key, that which it brings, or
// its tier's. It reports false for an event that gets the base rate.
func (l *Limiter) ownQuota(ev *verdict.Event, bucket limit.Key, overrides *control.InForce, dryRun bool) (quota limit.Quota, own bool, err error) {
	if quota, own = overrides.QuotaOfKey(bucket); own {
		return quota, true, nil
	}
	if recorded, ok := ev.Attributes.(*replay.Recorded); ok {
		return recorded.Quota, recorded.OwnQuota, nil
	}
	if l.RateFrom != nil {
		quota, own = l.broughtQuota(ev, dryRun)
	}
	if !own && l.TierBy != nil {
		return l.tierQuota(ev, overrides, dryRun)
	}
	return quota, own, nil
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

func (l *Limiter) tierQuota(ev *verdict.Event, overrides *control.InForce, dryRun bool) (quota limit.Quota, own bool, err error) {
	var value string
	if l.TierBy.Kind == key.AttributeClientIP {
		value = ev.Client.String()
	} else if value, err = ev.Read(l.TierBy); errors.Is(err, key.ErrUnknownPlaceholder) {
		if !dryRun {
			l.warnOfPlaceholder(l.TierBy)
		}
		return quota, false, nil
	}
	value = key.Normalize(l.TierBy, value)
	if quota, own = overrides.QuotaOfTier(value); !own {
		quota, own = l.tiers[value]
	}
	return quota, own, err
}
