package limiter

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
	"github.com/caddyguard/caddy-guard/internal/throttle"
)

const (
	// DefaultMaxKeys and MostKeys are the default and the largest max_keys.
	DefaultMaxKeys, MostKeys = 100_000, 50_000_000
	// missesBeforeWarning is how many events may lack the key, before any had it,
	// until that looks like a mistake in the config.
	missesBeforeWarning = 10
)

// warnings keep the mistakes that only events show from flooding the log.
type warnings struct {
	ofKey          atomic.Bool
	misses         atomic.Int64
	ofRate, ofTier throttle.Throttle
}

// mayWait reports whether the client decides how long reading its event takes.
func (l *Limiter) mayWait() bool {
	return l.Keys.MayWait || l.TierBy != nil && key.MayWait(l.TierBy) || l.Distinct != nil && l.Distinct.Attribute.MayWait
}

// readKey returns the event's bucket.
func (l *Limiter) readKey(ev *verdict.Event, dryRun bool) (limit.Key, error) {
	bucket, unknown, err := l.Keys.Of(ev.Client, ev.Attributes)
	if l.Keys.MayWait {
		ev.Retime()
	}
	if !dryRun && (err != nil || unknown != nil || !l.sawKey.Load()) {
		l.watchKey(unknown, err)
	}
	switch {
	case err == nil || !errors.Is(err, key.ErrNoValue):
		return bucket, err
	case l.ShareMissing:
		return key.Missing, nil
	// A browser sends a preflight without the key's header or cookie, whatever its page does.
	case l.Keys.MissingByAddress && ev.Client.IsValid() && !browser.IsPreflight(ev.Attributes):
		return l.Keys.OfAddress(ev.Client), nil
	}
	return bucket, err
}

// readValue reads what the option `distinct` counts. Unless [distinct.Values.Claim]
// follows, it also makes the charge free for a known value.
func (l *Limiter) readValue(ev *verdict.Event, dryRun bool, s *step, charge *limit.Charge) error {
	x := l.Distinct
	value, unknown, err := x.Attribute.Of(ev.Client, ev.Attributes)
	if x.Attribute.MayWait {
		ev.Retime()
	}
	if unknown != nil && !dryRun {
		l.warnOfPlaceholder(unknown)
	}
	if errors.Is(err, key.ErrNoValue) {
		value = key.Missing
	} else if err != nil {
		return err
	}
	s.value = value
	if (dryRun || charge.Limiter.Spending == limit.Deferred) && x.Knows(ev.Time, charge, value) {
		charge.Cost = 0
	}
	return nil
}

// settleUnread decides on an event whose key, tier or value could not be read.
func (l *Limiter) settleUnread(err error, mode api.Mode, d *verdict.Decision) preparation {
	switch {
	case errors.Is(err, verdict.ErrNotApplicable):
		return absent
	case errors.Is(err, key.ErrNoValue):
		d.Result = verdict.Exempt
	case errors.Is(err, verdict.ErrBodyTooLarge):
		d.Object(verdict.ReasonBodyTooLarge, mode)
	case errors.Is(err, key.ErrRepeated):
		d.Object(verdict.ReasonRepeatedField, mode)
	case errors.Is(err, verdict.ErrUnreadableBody):
		d.Object(verdict.ReasonUnreadableBody, mode)
	case errors.Is(err, verdict.ErrNoClientHello):
		d.Object(verdict.ReasonNoClientHello, mode)
	default:
		*d = l.Policy.Fault(mode, err)
	}
	return settled
}

// watchKey warns, once, of a key that cannot be working as meant.
func (l *Limiter) watchKey(unknown *key.Attribute, err error) {
	if unknown != nil {
		l.warnOfPlaceholder(unknown)
	}
	if l.sawKey.Load() {
		return
	}
	if err == nil {
		l.sawKey.Store(true)
	} else if errors.Is(err, key.ErrNoValue) && l.warnings.misses.Add(1) == missesBeforeWarning && !l.warnings.ofKey.Swap(true) {
		l.Policy.Log.Warn("the key has been missing from every event so far: check its spelling; a key that authentication sets needs "+
			"the limiter after it inside `route`; Caddy drops request headers with '_' or '.' in the name", "key", l.Keys.String())
	}
}

func (l *Limiter) warnOfPlaceholder(attribute *key.Attribute) {
	// Caddy knows these only once someone has signed in, so an anonymous
	// request says nothing about the spelling.
	if strings.HasPrefix(attribute.Name, "http.auth.user.") {
		return
	}
	if !l.warnings.ofKey.Load() && !l.warnings.ofKey.Swap(true) {
		l.Policy.Log.Warn("Caddy does not know this placeholder here, so it counts as missing: check its spelling, and that whatever sets it runs first",
			"placeholder", attribute.String())
	}
}

// EachKey returns a group that has each limiter once for each key that the event has,
// as with a cookie that is sent twice, and the event as each of those reads it. For
// any usual event it returns nil.
func (g Group) EachKey(client netip.Addr, from key.Attributes) (each []*Limiter, readings []key.Attributes) {
	if !slices.ContainsFunc(g.Limiters, func(l *Limiter) bool { return l.Keys.Readings(client, from) != nil }) {
		return nil, nil
	}
	for _, l := range g.Limiters {
		own := l.Keys.Readings(client, from)
		if own == nil {
			own = []key.Attributes{from}
		}
		each, readings = append(each, slices.Repeat([]*Limiter{l}, len(own))...), append(readings, own...)
	}
	return each, readings
}

// keepGravest leaves one decision for each limiter of an event that had several keys.
func keepGravest(all verdict.Decisions) verdict.Decisions {
	kept := all[:0]
	for _, d := range all {
		if last := len(kept) - 1; last < 0 || kept[last].Policy != d.Policy {
			kept = append(kept, d)
		} else if isGraver(&d, &kept[last]) {
			kept[last] = d
		}
	}
	return kept
}

func isGraver(d, other *verdict.Decision) bool {
	switch {
	case d.Objected() != other.Objected():
		return d.Objected()
	case d.Objected():
		return d.Outranks(other)
	}
	return d.Quota.Window != 0 && (other.Quota.Window == 0 || d.Quota.Remaining < other.Quota.Remaining)
}
