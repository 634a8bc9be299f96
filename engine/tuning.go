package engine

import (
	"cmp"
	"fmt"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/denials"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/limiter"
)

// tuning holds the settings of a policy that an override can replace. Events
// read it through one atomic load, so it is immutable once a policy points to it.
type tuning struct {
	limiter.Terms
	// denyChecks are those of an abuse_defense.
	denyChecks *denials.Checks
	// changes is how this differs from the configured tuning.
	changes api.Settings
}

func (p *Policy) setTuning(t *tuning) {
	p.tuning.Store(t)
	if p.limiter != nil {
		p.limiter.SetTerms(&t.Terms)
	}
}

// tune compiles the policy's configured settings with some changes.
func (p *Policy) tune(changes api.Settings) (*tuning, error) {
	if api.IsZero(changes) {
		return &p.configured, nil
	}
	t := p.configured
	t.Mode, t.changes = cmp.Or(changes.Mode, t.Mode), changes
	_, rateErr := t.changedRate()
	err := firstError(
		oneOf("mode", changes.Mode, ModeEnforce, ModeLogOnly, ModeOff),
		between("burst", changes.Burst, 1, limit.MaxEvents),
		rateErr,
	)
	if err == nil {
		err = p.rules.tune(&t)
	}
	if err == nil && p.abuse != nil {
		err = limiter.CheckWindow(limiter.RateOf(t.Quota), "token_bucket")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p, err)
	}
	return &t, nil
}

// changedRate is the rate of the changes, or else the one that t has.
func (t *tuning) changedRate() (Rate, error) {
	if t.changes.Rate == "" {
		return limiter.RateOf(t.Quota), nil
	}
	return ParseRate(t.changes.Rate)
}

func (t *tuning) modeAndQuota() api.Settings {
	s := api.Settings{Mode: t.Mode, Burst: t.Quota.Burst}
	if t.Quota.Window != 0 {
		s.Rate = limiter.RateOf(t.Quota).String()
	}
	return s
}

func setsQuota(s api.Settings) bool { return s.Rate != "" || s.Burst != 0 }
