package limiter

import (
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/statuses"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// An address stays trusted for trustLasts after a success, which renews that at most once in renewTrust.
const trustLasts, renewTrust = 30 * setting.Day, setting.Day

// Successes are the options `clear_status` and `trust_status`. Each is nil if it is not set.
type Successes struct{ Clears, Trusts *statuses.Set }

func (s *Successes) heedsSuccess() bool { return s.Clears != nil || s.Trusts != nil }

// trust says whether a key has succeeded at an event's address.
type trust uint8

const (
	stranger trust = iota
	trusted
	trustedLately
)

// markOf is the charge that makes a pair of a key and an address trusted. As with a
// value of `distinct`, it is one event in a window, so it is bounded and stored as any count is.
func (l *Limiter) markOf(pair limit.Key) limit.Charge {
	return limit.Charge{Limiter: l.trusted, Key: pair, Quota: limit.Quota{Events: 1, Window: trustLasts}, Cost: 1}
}

func (l *Limiter) pairOf(bucket limit.Key, ev *verdict.Event) (pair limit.Key, ok bool) {
	// A request without the key is counted by its address already.
	if l.trusted == nil || !key.IsHashed(bucket) || bucket == key.Missing || !ev.Client.IsValid() {
		return pair, false
	}
	return key.OfPair(bucket, l.Keys.OfAddress(ev.Client)), true
}

// setApartIfTrusted gives an address at which the key has succeeded a count that strangers cannot use up.
func (l *Limiter) setApartIfTrusted(ev *verdict.Event, s *step, d *verdict.Decision, charge *limit.Charge) {
	pair, ok := l.pairOf(charge.Key, ev)
	if !ok {
		return
	}
	mark := l.markOf(pair)
	_ = limit.Peek(ev.Time, &mark) // memory answers for a store that does not
	if mark.Verdict != limit.OverRate {
		return
	}
	charge.Key, d.Bucket, s.trust = pair, pair, trusted
	if mark.Wait > trustLasts-renewTrust {
		s.trust = trustedLately
	}
}

// attempt is an admitted event whose status may be a success.
type attempt struct {
	limiter *Limiter
	charge  limit.Charge
	// pair is to be trusted after a success, if marks is set.
	pair  limit.Key
	marks bool
}

func (l *Limiter) attemptOf(ev *verdict.Event, s *step, charge *limit.Charge) attempt {
	a := attempt{limiter: l, charge: *charge, pair: charge.Key, marks: s.trust == trusted}
	if s.trust == stranger {
		a.pair, a.marks = l.pairOf(charge.Key, ev)
	}
	return a
}

// AwaitsSuccess reports whether a status could clear failures or earn trust.
func (h *Hold) AwaitsSuccess() bool { return h != nil && h.attempts != nil }

// RuleOutSuccess keeps the status that follows from doing either.
func (h *Hold) RuleOutSuccess() {
	if h != nil {
		h.attempts = nil
	}
}

// settle follows the refund of what the event had reserved.
func (a *attempt) settle(now int64, status int) {
	l, c := a.limiter, &a.charge
	defer l.contain()
	// A key that had nothing else counted needs no round trip to a store.
	wasClean := c.Spent && c.Remaining+c.Cost >= max(c.Quota.Events, c.Quota.Burst)
	if l.Clears != nil && l.Clears.Has(status) && !wasClean {
		_, _ = limit.Reset(c.Limiter, c.Key) // while a store is down, the failures that it has run out by themselves
	}
	if a.marks && l.Trusts.Has(status) {
		_, _ = limit.Reset(l.trusted, a.pair) // a mark that is not renewed now is at the next success
		limit.Take(now, []limit.Charge{l.markOf(a.pair)})
	}
}
