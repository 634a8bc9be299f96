package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/suggest"
)

// notFoundError is an [ErrNotFound] with a message of its own.
type notFoundError string

func (e notFoundError) Error() string { return string(e) }
func (notFoundError) Unwrap() error   { return ErrNotFound }

// policyNamed finds the policy that an operator names.
func (e *Engine) policyNamed(name string) (*Policy, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if p, ok := e.policies[name]; ok {
		return p, nil
	}
	fix := "the running config has none"
	if len(e.policies) > 0 {
		fix = suggest.Fix(fmt.Sprintf("%.200s", name), slices.Sorted(maps.Keys(e.policies)))
	}
	return nil, notFoundError(fmt.Sprintf("no policy is named %.200q: %s", name, fix))
}

// policiesNamed is the one policy with this name, or all of them for "".
func (e *Engine) policiesNamed(name string) ([]*Policy, error) {
	if name == "" {
		return e.Policies(), nil
	}
	p, err := e.policyNamed(name)
	return []*Policy{p}, err
}

// with lays later settings over these.
func (s Settings) with(later Settings) Settings {
	s.Mode, s.Rate, s.Burst = cmp.Or(later.Mode, s.Mode), cmp.Or(later.Rate, s.Rate), cmp.Or(later.Burst, s.Burst)
	s.RequireUserAgent = cmp.Or(later.RequireUserAgent, s.RequireUserAgent)
	if later.DenyCIDR != nil {
		s.DenyCIDR = later.DenyCIDR
	}
	if later.DenyUserAgent != nil {
		s.DenyUserAgent = later.DenyUserAgent
	}
	return s
}

func (s Settings) setsScreens() bool {
	return s.DenyCIDR != nil || s.DenyUserAgent != nil || s.RequireUserAgent != nil
}

func (s Settings) setsQuota() bool { return s.Rate != "" || s.Burst != 0 }

// retune compiles the settings in force with an operator's further changes.
func (p *Policy) retune(changes Settings) (*tuning, error) {
	t, err := p.tune(p.tuning.Load().changes.with(changes))
	if err == nil && changes.Burst != 0 && changes.Rate == "" && t.quota.Window == 0 {
		return nil, fmt.Errorf("%s: burst: it needs a rate, and the policy has none: give one such as 20/s", p)
	}
	return t, err
}

// tune compiles the policy's configured settings with some changes.
func (p *Policy) tune(changes Settings) (*tuning, error) {
	t := p.configured
	t.mode, t.changes = cmp.Or(changes.Mode, t.mode), changes
	err := firstError(
		oneOf("mode", changes.Mode, ModeEnforce, ModeLogOnly, ModeOff),
		between("burst", changes.Burst, 1, limit.MaxEvents),
	)
	rate := Rate{t.quota.Events, t.quota.Window}
	if err == nil && changes.Rate != "" {
		rate, err = ParseRate(changes.Rate)
	}
	switch {
	case err != nil:
	case p.kind == KindAbuseDefense:
		err = p.tuneDefense(&t, rate)
	case changes.setsScreens():
		err = fmt.Errorf("deny_cidr, deny_user_agent and require_user_agent are options of abuse_defense, not of %s: leave them out", p.kind)
	case changes.setsQuota() && p.limiter == nil:
		err = fmt.Errorf("an access list has no rate: name a %s or an %s", KindRateLimit, KindAbuseDefense)
	case changes.setsQuota():
		err = p.tuneLimiter(&t, rate)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p, err)
	}
	return &t, nil
}

func (p *Policy) tuneDefense(t *tuning, rate Rate) (err error) {
	config := p.config.(AbuseDefense)
	settings := config.screenSettings().with(t.changes)
	config.DenyCIDR, config.DenyUserAgent, config.RequireUserAgent = settings.DenyCIDR, settings.DenyUserAgent, *settings.RequireUserAgent
	if err := config.Check(); err != nil {
		return err
	}
	if t.changes.setsScreens() {
		t.screens, err = config.screens()
	}
	config.Rate, config.Burst = rate, cmp.Or(t.changes.Burst, config.Burst)
	bucket := config.bucket()
	t.quota = bucket.quota(bucket.Rate, 0)
	return err
}

func (p *Policy) tuneLimiter(t *tuning, rate Rate) error {
	l := p.limiter
	if algorithm := l.config.algorithm(); t.changes.Burst != 0 && algorithm != "token_bucket" {
		return optionError("burst", "it is the size of a token bucket, not of "+algorithm+": leave it out")
	}
	if rate.Events == 0 {
		return optionError("rate", "a rate of 0 admits no one: use `ban` to refuse clients, or `mode` with off to limit no one")
	}
	t.quota = l.config.quota(rate, t.changes.Burst)
	return l.checkCost(max(l.cost, p.largestCost), t.quota)
}

// screenSettings has every field of the deny checks, set or not.
func (c AbuseDefense) screenSettings() Settings {
	return Settings{DenyCIDR: List{}, DenyUserAgent: List{}}.with(
		Settings{DenyCIDR: c.DenyCIDR, DenyUserAgent: c.DenyUserAgent, RequireUserAgent: &c.RequireUserAgent})
}

// settings spells a tuning out in full, in the form that an override takes.
func (p *Policy) settings(t *tuning) Settings {
	var s Settings
	if config, ok := p.config.(AbuseDefense); ok {
		s = config.screenSettings().with(t.changes)
		s.Rate = "0/s"
	}
	s.Mode, s.Burst = t.mode, t.quota.Burst
	if t.quota.Window != 0 {
		s.Rate = Rate{t.quota.Events, t.quota.Window}.String()
	}
	return s
}
