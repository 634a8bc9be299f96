package control

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/billing"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// grant is a top-up as gates read it.
type grant struct {
	setting.Rate
	// until is on the events' clock.
	until int64
}

// Grant adds to what a key may use until its period ends, whatever its plan is or becomes.
func (c *Control) Grant(r api.GrantRequest) (api.OverrideStatus, error) {
	p, err := c.calendarQuota(r.Policy)
	switch {
	case err != nil:
		return api.OverrideStatus{}, err
	case r.Key == "":
		return api.OverrideStatus{}, setting.Problem("key", "it is missing: say whose quota grows, as in `--key acme`")
	case r.Amount < 1 || r.Amount > setting.MaxCount:
		return api.OverrideStatus{}, setting.Problem("amount", "it must be from 1 to a trillion: to take a grant back, use `caddy guard overrides remove`")
	}
	shown, err := p.showKey(r.Key)
	if err != nil {
		return api.OverrideStatus{}, err
	}
	c.Advance(time.Now())
	a, keys := p.Account, p.keysShownAs(shown)
	p.catchUp()
	notes := p.notesOnUnseen(keys, r.Key)
	last, seen := a.Book.Latest(keys[0])
	quota := a.Quota(keys[0], last.Terms)
	// The period is that of the key's plan. A rate that is set for the key may be a passing one.
	window := quota.Window
	if _, set := c.InForce().For(p.Name).QuotaOfKey(keys[0]); set && window < p.Limiter.OwnWindow || window == 0 {
		window = p.Limiter.OwnWindow
	}
	if quota.Window < window {
		notes = append(notes, "the key is unlimited or has a rate per a shorter time, so the grant counts only once that changes")
	}
	if p.Store != "" && c.host.Stores[FleetStore] == nil {
		notes = append(notes, fmt.Sprintf("only a store named %q, or a shared storage, carries a grant to other nodes: rename the store %q, or grant on each node", FleetStore, p.Store))
	}
	now := time.Now().UnixMicro()
	status, err := c.addOverride(api.Override{
		Verb: api.VerbGrant, Policy: p.Name, CountsAs: a.CountsAs, Key: shown, Grant: setting.Rate{Events: r.Amount, Window: window}, Reason: r.Reason,
		Expires: time.UnixMicro(a.Periods.Calendar.At(now, window).End).UTC(),
	}, 0)
	if err != nil {
		return status, err
	}
	// The period's row keeps the grant after the override has ended.
	if seen {
		last.Events, last.Window, last.Granted = quota.Events, quota.Window, c.InForce().For(p.Name).Granted(keys[0], quota.Window, clock.Now())
		a.Book.Jot(billing.Note{Period: a.Periods.At(now), Key: keys[0], Terms: last.Terms, Notable: true})
	}
	status.Notes = notes
	return status, nil
}

func (b *overrideBuilder) compileGrant(o api.Override) error {
	p, err := named(b.policies, o.Policy)
	hasItsCounts := func(p policy) bool { return p.hasPeriods() && p.Account.CountsAs == o.CountsAs }
	if err != nil || !hasItsCounts(p) {
		if heir := slices.IndexFunc(b.policies, hasItsCounts); heir >= 0 {
			p, err = b.policies[heir], nil
		}
	}
	switch {
	case err != nil:
		return err
	case o.Target != "" || o.Tier != "" || !api.IsZero(o.Settings) || o.Grant.Events == 0 || o.Expires.IsZero():
		return errors.New("a grant takes a key, an amount and an end, and nothing else")
	case !p.hasPeriods():
		return fmt.Errorf("%s is no longer a quota on a calendar", p)
	}
	keys, own := p.keysShownAs(o.Key), b.of(p.Name)
	if len(keys) == 0 {
		return fmt.Errorf("%s no longer counts by such a key", p)
	}
	for _, k := range keys {
		own.grants[k] = append(own.grants[k], grant{o.Grant, o.Expires.UnixNano() - int64(clock.Skew())})
	}
	return nil
}

// Granted is what operators have added to a key's rate of this window. A grant for a
// month is not added to each day, nor to "unlimited", whose window is zero.
func (in *InForce) Granted(k limit.Key, window time.Duration, now int64) (sum int64) {
	if in == nil {
		return 0
	}
	for _, g := range in.grants[k] {
		if g.Window <= window && now < g.until {
			sum = min(sum+g.Events, limit.MaxFixedCount/2)
		}
	}
	return sum
}
