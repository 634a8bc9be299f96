package control

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// isNarrow reports a rate that is set for one tier or key of a policy.
func isNarrow(o api.Override) bool { return o.Tier != "" || o.Key != "" }

// showKey gives the form in which a policy's key is stored: an address, or else hashed.
func (p policy) showKey(text string) (string, error) {
	if p.Keys == nil || len(p.Keys.Parts) == 0 {
		return "", setting.Problem("key", fmt.Sprintf("%s has no keys: leave it out", p))
	}
	addresses, _ := parseAddresses(text) // what is not an address is a key's value
	if k, ok := p.Keys.OfNetwork(parseNetwork(addresses)); ok {
		return p.Keys.Show(k), nil
	}
	keys, err := hashedKeysOf([]policy{p}, Question{Key: text})
	if err == nil && len(keys) == 0 {
		err = setting.Problem("key", fmt.Sprintf("%s counts by %s: give one client's address, or the hashed key that `caddy guard explain` shows", p, p.Keys.String()))
	}
	return key.ShowHashed(keys...), err
}

// compileNarrow enters the rate of a tier or a key.
func (b *overrideBuilder) compileNarrow(p policy, o api.Override) error {
	switch {
	case o.Tier != "" && o.Key != "":
		return errors.New("a rate is for a tier or for a key: give one of them")
	case o.Verb != api.VerbSet || o.Rate == "" || !reflect.DeepEqual(o.Settings, api.Settings{Rate: o.Rate, Burst: o.Burst}):
		return errors.New("a tier or a key takes a rate, and beside it only a burst: set the rest in a command of its own")
	}
	tier, quota, err := p.TryFor(o.Tier, o.Settings)
	if err != nil {
		return fmt.Errorf("%s: %w", p, err)
	}
	if o.Tier != "" {
		b.of(p.Name).tiers[tier] = quota
		return nil
	}
	keys, _ := key.ParseHashed(o.Key)
	if k, ok := p.Keys.OfNetwork(parseNetwork(o.Key)); ok {
		keys = append(keys, k)
	}
	if len(keys) == 0 {
		return fmt.Errorf("%s no longer counts by such a key", p)
	}
	for _, k := range keys {
		b.of(p.Name).keys[k] = quota
	}
	return nil
}

// of returns the builder of what holds for one policy alone.
func (b *overrideBuilder) of(name string) *overrideBuilder {
	if b.byPolicy == nil {
		b.byPolicy = map[string]*overrideBuilder{}
	}
	if b.byPolicy[name] == nil {
		b.byPolicy[name] = &overrideBuilder{tiers: map[string]limit.Quota{}, keys: map[limit.Key]limit.Quota{}, grants: map[limit.Key][]grant{}}
	}
	return b.byPolicy[name]
}

// limitingPolicy finds the policy that an exemption is confined to.
func limitingPolicy(policies []policy, name string) (policy, error) {
	p, err := named(policies, name)
	if err == nil && p.Keys == nil && p.SharesBy == nil {
		err = fmt.Errorf("%s has no limit to lift: change its entries, or use `mode` with log_only", p)
	}
	return p, err
}

// For returns the overrides as one policy sees them.
func (in *InForce) For(name string) *InForce {
	if in != nil && in.byPolicy[name] != nil {
		return in.byPolicy[name]
	}
	return in
}

// QuotaOfKey returns the rate that an operator has set for a key.
func (in *InForce) QuotaOfKey(k limit.Key) (quota limit.Quota, ok bool) {
	if in != nil {
		quota, ok = in.keys[k]
	}
	return quota, ok
}

// QuotaOfTier is QuotaOfKey for a tier's value.
func (in *InForce) QuotaOfTier(value string) (quota limit.Quota, ok bool) {
	if in != nil {
		quota, ok = in.tiers[value]
	}
	return quota, ok
}
