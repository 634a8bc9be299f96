// Package distinct remembers the values that each key of a limiter has shown, so
// that an event with a known value costs nothing. Each value is a bucket of one
// event a window in a limiter of its own, so it is bounded, refunded and kept in
// a store as any bucket is.
package distinct

import (
	"errors"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// PerKey sizes the table of values by the limiter's max_keys.
const PerKey = 4

// Values is the option `distinct` of one limiter.
type Values struct {
	Attribute key.Spec
	// Shown has a bucket for each pair of a key and a value. The limiter sets it.
	Shown *limit.Limiter
}

// Parse reads the option, for a limiter with these keys.
func Parse(option string, keys *key.Spec, maxBody int64) (*Values, error) {
	attribute, err := key.Parse([]string{option}, keys.Prefixes, maxBody)
	if mistake, ok := errors.AsType[*setting.OptionError](err); ok {
		return nil, setting.BadValue("distinct", option, mistake.Err)
	}
	for i := range keys.Parts {
		if part := (key.Spec{Parts: keys.Parts[i : i+1]}); part.String() == attribute.String() {
			return nil, setting.Problem("distinct", option+" is part of the key, so each key has one value of it and is never limited: take it out of the key")
		}
	}
	// A known cookie beside a new one must not make the new one free.
	attribute.Together = true
	return &Values{Attribute: attribute}, err
}

// chargeFor is what makes a value known to the key of a charge.
func (v *Values) chargeFor(charge *limit.Charge, value limit.Key) limit.Charge {
	return limit.Charge{Limiter: v.Shown, Key: key.OfPair(charge.Key, value), Quota: limit.Quota{Events: 1, Window: charge.Quota.Window}, Cost: 1}
}

// Knows reports whether the key of a charge has shown the value. It changes nothing.
func (v *Values) Knows(now int64, charge *limit.Charge, value limit.Key) bool {
	shown := v.chargeFor(charge, value)
	_ = limit.Peek(now, &shown) // memory answers for a store that does not
	return shown.Verdict == limit.OverRate
}

// Claim comes just before a charge is spent. Of parallel events with one value, it
// leaves the cost to one. The charge that it returns is Spent if the value is new,
// and must be refunded unless the event counts.
func (v *Values) Claim(now int64, charge *limit.Charge, value limit.Key) limit.Charge {
	if charge.Cost == 0 || charge.Quota.Window == 0 {
		return limit.Charge{}
	}
	if charge.Limiter.Spending == limit.OnAdmission && !hasRoom(now, *charge) {
		// The value must not be known even for a moment, or a twin of the event would pass.
		if v.Knows(now, charge, value) {
			charge.Cost = 0
		}
		return limit.Charge{}
	}
	claimed := [1]limit.Charge{v.chargeFor(charge, value)}
	if !limit.Take(now, claimed[:]) {
		charge.Cost = 0
	}
	return claimed[0]
}

func hasRoom(now int64, charge limit.Charge) bool {
	_ = limit.Peek(now, &charge) // the verdict is then that of on_store_error
	return charge.Verdict == limit.Within
}
