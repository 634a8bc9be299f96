package limiter

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
	"github.com/caddyguard/caddy-guard/internal/suggest"
)

// ReadTiers reads the option `tier`. It follows the rule's keys and its own `concurrent`.
func (r *Rule) ReadTiers(by string, rates map[string]string, bursts, concurrent map[string]int64, maxBody int64) error {
	if strings.Contains(by, "|") {
		return setting.Problem("tier", "it takes one attribute and no alternatives: combine them into one placeholder with Caddy's map")
	}
	attribute, err := key.ParseAttribute(by, maxBody)
	if err != nil {
		return setting.BadValue("tier", by, err)
	}
	if len(rates)+len(concurrent) == 0 {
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
	r.TierBy, r.baseSlots = &attribute, r.Concurrent
	r.namesPlans = attribute.Kind != key.AttributeClientIP && !key.IsSecret(&attribute) &&
		!slices.ContainsFunc(r.Keys.Attributes(), func(a key.Attribute) bool { return key.NameOf(&a) == key.NameOf(&attribute) })
	r.tiers, err = byTier(&attribute, rates, func(value, rate string) (limit.Quota, error) { return r.parseQuota(rate, bursts[value]) })
	if err != nil {
		return err
	}
	r.tierSlots, err = byTier(&attribute, concurrent, func(_ string, slots int64) (int64, error) {
		if slots < 1 || slots > limit.MaxEvents {
			return 0, fmt.Errorf("concurrent %d is outside the limits: write 1 to %d", slots, limit.MaxEvents)
		}
		r.Concurrent = max(r.Concurrent, slots)
		return slots, nil
	})
	return err
}

// byTier compiles what is written for each value, under the spelling that events have.
func byTier[Written, Compiled any](by *key.Attribute, written map[string]Written, compile func(string, Written) (Compiled, error)) (map[string]Compiled, error) {
	all := map[string]Compiled{}
	for _, value := range slices.Sorted(maps.Keys(written)) {
		compiled, mistake := compile(value, written[value])
		spelled, err := tierValue(by, value)
		if _, repeated := all[spelled]; err == nil && repeated {
			err = fmt.Errorf("%q is the same value as another here: keep one of them", value)
		}
		if err = cmp.Or(mistake, err); err != nil {
			return nil, setting.BadValue("tier", value, err)
		}
		all[spelled] = compiled
	}
	return all, nil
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

// readTier returns the event's value of the tier's attribute.
func (l *Limiter) readTier(ev *verdict.Event, dryRun bool) (string, error) {
	if l.TierBy.Kind == key.AttributeClientIP {
		return ev.Client.String(), nil
	}
	value, err := ev.Read(l.TierBy)
	if errors.Is(err, key.ErrUnknownPlaceholder) {
		if !dryRun {
			l.warnOfPlaceholder(l.TierBy)
		}
		return "", nil
	}
	return key.Normalize(l.TierBy, value), err
}

// tierQuota reports false for a value that gets the base rate.
func (l *Limiter) tierQuota(value string, overrides *control.InForce) (quota limit.Quota, own bool) {
	if quota, own = overrides.QuotaOfTier(value); !own {
		quota, own = l.tiers[value]
	}
	return quota, own
}

// slotsOf is the cap on the events in flight of a tier's value, or zero for none.
func (r *Rule) slotsOf(value string) int64 { return cmp.Or(r.tierSlots[value], r.baseSlots) }

const (
	mostUnknownTiers = 8
	// unknownFor is how long a value is shown after its last event.
	unknownFor = time.Hour
)

// unknownTiers are some of the values that events have brought and the tier lacks. Usually one
// is the free plan, which is meant to get the base rate. Those that look like a typo keep their place.
type unknownTiers struct {
	adding sync.Mutex
	values [mostUnknownTiers]atomic.Pointer[unknownTier]
}

type unknownTier struct {
	value, like    string
	events, lastAt atomic.Int64
}

func (u *unknownTiers) count(now int64, value string) bool {
	for i := range u.values {
		if known := u.values[i].Load(); known != nil && known.value == value {
			known.events.Add(1)
			known.lastAt.Store(now)
			return true
		}
	}
	return false
}

// noteUnknownTier is for an event that gets the base rate although it names a plan.
func (l *Limiter) noteUnknownTier(now int64, value string) {
	u := &l.unknownTiers
	if value = plainText(value); value == "" || u.count(now, value) || !u.adding.TryLock() {
		return
	}
	defer u.adding.Unlock()
	added := &unknownTier{value: strings.Clone(value)}
	// Among many tiers, comparing each invented value would cost more than the request.
	if len(l.tiers) <= 64 {
		added.like, _ = suggest.Closest(value, slices.AppendSeq(slices.Collect(maps.Keys(l.tiers)), maps.Keys(l.tierSlots)))
	}
	for i := range u.values {
		held := u.values[i].Load()
		if held != nil && now-held.lastAt.Load() < int64(unknownFor) && !u.yields(i, added) {
			continue
		}
		u.values[i].Store(added)
		u.count(now, value)
		if added.like != "" && l.warnings.ofTier.Once(now, time.Minute) {
			l.Policy.Log.Warn("a tier's value is unknown, so it gets the base rate", "attribute", l.TierBy.String(), "value", value, "like", added.like)
		}
		return
	}
}

// yields reports whether a value gives its place to a likely typo, for which there is no free one.
func (u *unknownTiers) yields(i int, to *unknownTier) bool {
	return to.like != "" && u.values[i].Load().like == "" && u.values[mostUnknownTiers-1].Load() != nil
}

// UnknownTiers lists the values of the last hour, likely typos first.
func (l *Limiter) UnknownTiers(now int64) (all []api.UnknownTier) {
	for i := range l.unknownTiers.values {
		if u := l.unknownTiers.values[i].Load(); u != nil && now-u.lastAt.Load() < int64(unknownFor) {
			all = append(all, api.UnknownTier{Value: u.value, Like: u.like, Requests: u.events.Load()})
		}
	}
	slices.SortStableFunc(all, func(a, b api.UnknownTier) int {
		return cmp.Or(cmp.Compare(b.Like, a.Like), cmp.Compare(b.Requests, a.Requests))
	})
	return all
}
