package engine

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/calendar"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/distinct"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/limiter"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/recent"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/statuses"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

const (
	defaultMaxBody = 64 << 10
	mostBody       = 64 << 20
)

var rateLimitKind = kindRow{
	kind:    KindRateLimit,
	example: "rate_limit 100/m",
	defined: func(c Config) []namedPolicy { return byName(c.RateLimiters) },
}

// Unit is what a limiter counts as one event.
type Unit string

// The units. A UDP flow is one of UnitSessions.
const (
	UnitRequests    Unit = "requests"
	UnitConnections Unit = "connections"
	UnitSessions    Unit = "sessions"
	UnitDatagrams   Unit = "datagrams"
)

// RateLimit limits the rate and the concurrency of events for each key.
type RateLimit struct {
	Common
	// The limit, such as "600/m", "5/15m" or "20k/month".
	Rate Rate `json:"rate,omitzero"`
	// "sliding_window", "token_bucket", "sliding_log" or "fixed_window", which a rate
	// per week or month selects. The default is "paced_window", which
	// never refuses a client that kept within the limit.
	Algorithm string `json:"algorithm,omitempty"`
	// The size of a token bucket; setting it selects that algorithm.
	Burst int64 `json:"burst,omitempty"`
	// The IANA time zone of a fixed window's boundaries. The default is UTC.
	Timezone string `json:"timezone,omitempty"`
	// Whether counts survive a restart and a change of the limit. The default is
	// true for a fixed window.
	Persist *bool `json:"persist,omitempty"`
	// Up to five attributes that together name a bucket, such as "client_ip"
	// or "header:Authorization|client_ip". It is required, and [] is one bucket for everyone.
	Keys KeyList `json:"keys,omitzero"`
	// An attribute whose value is the key's plain name in usage, top, bans,
	// overrides and the access log. It must not be a secret.
	Label string `json:"label,omitempty"`
	// The leading bits of client_ip that count. The defaults are 32 and 64.
	IPv4Prefix int `json:"ipv4_prefix,omitempty"`
	IPv6Prefix int `json:"ipv6_prefix,omitempty"`
	// An event whose key has no value: "client_ip" (the default) counts it by its
	// address, "exempt" passes it uncounted, "shared" counts it in one extra bucket.
	MissingKey string `json:"missing_key,omitempty"`
	// The most keys held in memory. The default is 100,000.
	MaxKeys int `json:"max_keys,omitempty"`
	// A new key that does not fit: "evict" (the default) counts it in place of a
	// quiet one, "allow" passes it uncounted, "reject" refuses it.
	MaxKeysAction string `json:"max_keys_action,omitempty"`
	// "reject" (the default), "count" to serve the request with the header
	// X-Guard-Rate-Limited, "challenge", or on layer4 "close".
	Action Action `json:"action,omitempty"`
	// "none" (the default), "ietf" or "legacy".
	PolicyHeaders verdict.HeaderStyle `json:"policy_headers,omitempty"`
	// "requests", "connections", "sessions" or "datagrams". Unset, an event
	// is whichever of the first three the transport carries.
	Unit Unit `json:"unit,omitempty"`
	// The most events in flight for each key.
	Concurrent int64 `json:"concurrent,omitempty"`
	// Hold a request that would pass within this time, in order of arrival.
	Wait Duration `json:"wait,omitempty"`
	// The most requests that wait in this process. The default is 1,000.
	MaxWaiting int64 `json:"max_waiting,omitempty"`
	// How many events one event spends. The default is 1.
	Cost int64 `json:"cost,omitempty"`
	// Where the answer reports the cost, in place of cost: "llm_tokens", "response_header:<name>"
	// or "response_json:<dotted.path>". Several are added.
	CostFrom List `json:"cost_from,omitempty"`
	// What is reserved until the answer has reported its cost, and what an answer pays that
	// reports none. The default reserves little, and makes hanging up cost more than a usual call.
	Estimate int64 `json:"estimate,omitempty"`
	// Count only requests that end in these statuses, such as "401" or "4xx",
	// less exceptions such as "!422". Each request reserves its cost until its
	// status is known, unless the list ends in "after" or has only "404".
	CountStatus List `json:"count_status,omitempty"`
	// The statuses of a success, with which the key's counted failures are forgotten.
	ClearStatus List `json:"clear_status,omitempty"`
	// The statuses that give the client's address a count of its own at the key for 30 days.
	TrustStatus List `json:"trust_status,omitempty"`
	// Count only the values of this attribute, such as "path", that the key has
	// not shown in the window.
	Distinct string `json:"distinct,omitempty"`
	// How long a key that goes over its rate stays refused. With it the rate may
	// be "0/s", a trap.
	Ban Duration `json:"ban,omitempty"`
	// The bans of the second offence, the third and so on. The last repeats.
	LaterBans []Duration `json:"later_bans,omitempty"`
	// Refuse the banned client's address on every HTTP server and at every layer4 gate.
	BanEverywhere bool `json:"ban_everywhere,omitempty"`
	// How long after a ban ends its offence still counts. The default is 7d with
	// later_bans, and otherwise 1d.
	Forget Duration `json:"forget,omitempty"`
	// Picks the rate for each event.
	Tier *Tier `json:"tier,omitempty"`
	// A header or placeholder whose value, such as "3/h", is the event's rate.
	// Authentication must set it, and a client must be unable to.
	RateFrom string `json:"rate_from,omitempty"`
	// The most bytes of a body read for form: and json: attributes. The
	// default is 64 KiB.
	MaxBody int64 `json:"max_body,omitempty"`
	// The store that holds the counts. The default is this process's memory.
	Store string `json:"store,omitempty"`
	// While the store is down: "local" (the default), "allow" or "deny".
	OnStoreError string `json:"on_store_error,omitempty"`
}

// Tier gives some values of an attribute their own rate.
type Tier struct {
	// The attribute, spelled as in a key.
	Attribute string `json:"attribute"`
	// A rate, or "unlimited", for each value. Others get the base rate.
	Rates map[string]string `json:"rates"`
	// The size of the token bucket for a value. The default is the base burst.
	Bursts map[string]int64 `json:"bursts,omitempty"`
	// The most events in flight for a value. The default is the limiter's own.
	Concurrent map[string]int64 `json:"concurrent,omitempty"`
}

var (
	algorithms = map[string]limit.Algorithm{
		"sliding_window": limit.SlidingWindow, "token_bucket": limit.TokenBucket, "sliding_log": limit.SlidingLog,
		limiter.FixedWindow: limit.FixedWindow, limiter.DefaultWindow: limit.PacedWindow,
	}
	whenFull     = map[string]limit.WhenFull{"allow": limit.PassUncounted, "reject": limit.RefuseNew, "evict": limit.Evict}
	onStoreError = map[string]limit.OnStoreError{"allow": limit.FailOpen, "local": limit.FailLocal, "deny": limit.FailClosed}
)

// RateLimitDirective attaches limiters, which are charged all or nothing.
// Beside their names, "cost", "cost_from" and "estimate" replace those of each.
type RateLimitDirective struct {
	Attachment
	RateLimit
	// Only set the quota placeholders of the named limiters: spend nothing and refuse nobody.
	Peek bool `json:"peek,omitempty"`
}

func (d RateLimitDirective) parts() (Attachment, policyConfig, bool) {
	return d.Attachment, d.RateLimit, !reflect.DeepEqual(d.RateLimit, RateLimit{Common: Common{Origin: d.Origin}, Cost: d.Cost, CostFrom: d.CostFrom, Estimate: d.Estimate})
}

// IsEmpty reports whether nothing but the origin is set.
func (d RateLimitDirective) IsEmpty() bool {
	return reflect.DeepEqual(d, RateLimitDirective{RateLimit: RateLimit{Common: Common{Origin: d.Origin}}})
}

// priceBesideNames is the price that a directive sets for the limiters it names.
func priceBesideNames(d Directive) (limiter.Price, error) {
	_, options, inline := d.parts()
	if c, ok := options.(RateLimit); ok && !inline {
		return limiter.ParsePrice(c.Cost, c.Estimate, c.CostFrom)
	}
	return limiter.Price{}, nil
}

// peeks reports a directive that only looks at the limiters that it names.
func peeks(d Directive) bool {
	only, ok := d.(interface{ onlyPeeks() bool })
	return ok && only.onlyPeeks()
}

func (d RateLimitDirective) onlyPeeks() bool { return d.Peek }

func (RateLimit) kind() Kind { return KindRateLimit }

// nameParts put the window and the key into a derived name, so that `rate_limit 10/s`
// keeps its name when `rate_limit 100/m` is put before it, and when its number changes.
func (c RateLimit) nameParts() []string {
	parts := []string{"concurrent"}
	if c.Rate != (Rate{}) {
		parts[0] = "per-" + setting.Per(c.Rate)
	}
	if !slices.Equal(c.Keys, KeyList{"client_ip"}) {
		keys := strings.NewReplacer("{", "", "}", "").Replace(strings.Join(c.Keys, "-"))
		parts = append(parts, "by-"+cmp.Or(keys, "none"))
	}
	return parts
}

func (c RateLimit) algorithm() string {
	if c.Algorithm == "" && c.Burst > 0 {
		return "token_bucket"
	}
	if c.Algorithm == "" && c.namesCalendarWindow() {
		return limiter.FixedWindow
	}
	return cmp.Or(c.Algorithm, limiter.DefaultWindow)
}

func (c RateLimit) sendsQuota() bool {
	return c.PolicyHeaders != "" && c.PolicyHeaders != verdict.HeadersNone
}

// countsBy returns the algorithm that keeps the counts, and its name among the
// limiter's keys in a store. Those names are part of the store's layout: the
// default goes by sliding_window, whose values it shares, and a rate of one event
// by token_bucket, which gives that rate the same answers. Memory counts it so too,
// or the two would differ while an override raises it.
func (c RateLimit) countsBy() (algorithm limit.Algorithm, storedAs string) {
	switch written := c.algorithm(); {
	case written != limiter.DefaultWindow:
		return algorithms[written], written
	case c.Rate.Events == 1 && c.Tier == nil && !c.keepsWindows():
		return limit.TokenBucket, "token_bucket"
	}
	return limit.PacedWindow, "sliding_window"
}

// namesCalendarWindow reports a rate per week or month, a tier's included.
func (c RateLimit) namesCalendarWindow() bool {
	if c.Tier != nil {
		for _, text := range c.Tier.Rates {
			if rate, _ := ParseRate(text); calendar.IsNamed(rate.Window) { // compileTiers reports the error
				return true
			}
		}
	}
	return calendar.IsNamed(c.Rate.Window)
}

func (c RateLimit) persists() bool {
	if c.Persist != nil {
		return *c.Persist
	}
	return c.algorithm() == limiter.FixedWindow
}

// outlastsLimit reports whether counts stay when the rate's number changes.
func (c RateLimit) outlastsLimit() bool { return c.persists() || c.algorithm() == limiter.FixedWindow }

// keepsWindows reports whether a key has a count for each window.
func (c RateLimit) keepsWindows() bool { return c.outlastsLimit() || c.RateFrom != "" }

// isTrap reports the rate 0/s, which the first event is over.
func (c RateLimit) isTrap() bool { return c.Rate.Window != 0 && c.Rate.Events == 0 }

func (c RateLimit) banDurations() []Duration { return append([]Duration{c.Ban}, c.LaterBans...) }

// compile parses the options, and returns the base quota beside the rest.
func (c RateLimit) compile() (rule limiter.Rule, base limit.Quota, err error) {
	rule = limiter.Rule{
		ShareMissing: c.MissingKey == "shared", Rates: limiter.Rates{Written: c.algorithm(), Burst: c.Burst}, Ban: c.ban(),
		KeepsWindows: c.keepsWindows(), Persists: c.persists(), Concurrent: c.Concurrent,
		MaxKeys: cmp.Or(c.MaxKeys, limiter.DefaultMaxKeys), WhenFull: whenFull[cmp.Or(c.MaxKeysAction, "evict")],
		Wait: time.Duration(c.Wait), MaxWaiting: cmp.Or(c.MaxWaiting, defaultMaxWaiting),
		StoreName: c.Store, OnStoreError: onStoreError[cmp.Or(c.OnStoreError, "local")],
	}
	if c.sendsQuota() {
		rule.Headers = c.PolicyHeaders
	}
	base = rule.Quota(c.Rate, 0)
	rule.Algorithm, rule.StoredAs = c.countsBy()
	rule.Limits = c.limits(base)

	maxBody := cmp.Or(c.MaxBody, defaultMaxBody)
	prefixes := key.Prefixes{V4: cmp.Or(c.IPv4Prefix, key.UsualPrefixes.V4), V6: cmp.Or(c.IPv6Prefix, key.UsualPrefixes.V6)}
	rule.Keys, err = key.Parse(c.Keys, prefixes, maxBody)
	rule.Keys.MissingByAddress = len(c.Keys) > 0 && (c.MissingKey == "" || c.MissingKey == "client_ip")
	if err == nil {
		rule.Price, err = limiter.ParsePrice(c.Cost, c.Estimate, c.CostFrom)
	}
	if err == nil {
		rule.Counted, err = statuses.Parse(c.CountStatus)
	}
	if err == nil {
		rule.Clears, err = statuses.ParseSuccesses("clear_status", c.ClearStatus, rule.Counted)
	}
	if err == nil {
		rule.Trusts, err = statuses.ParseSuccesses("trust_status", c.TrustStatus, rule.Counted)
	}
	if err == nil && c.Distinct != "" {
		rule.Distinct, err = distinct.Parse(c.Distinct, &rule.Keys, maxBody)
	}
	if err == nil {
		rule.Calendar, err = c.calendar()
	}
	if err == nil && c.RateFrom != "" {
		err = rule.ReadRateFrom(c.RateFrom)
	}
	if err == nil && c.Tier != nil {
		err = rule.ReadTiers(c.Tier.Attribute, c.Tier.Rates, c.Tier.Bursts, c.Tier.Concurrent, maxBody)
	}
	if err == nil && c.Label != "" {
		err = rule.ReadLabel(c.Label, maxBody)
	}
	return rule, base, err
}

// limits is the part of the counts' identity that the rate gives. It is stored, so it must not change.
func (c RateLimit) limits(base limit.Quota) string {
	switch {
	case c.outlastsLimit():
		return "per " + setting.Per(c.Rate)
	case c.keepsWindows():
		return fmt.Sprintf("%s %d in each window", c.Rate, base.Burst)
	}
	return fmt.Sprintf("%s %d", c.Rate, base.Burst)
}

func (c RateLimit) calendar() (*calendar.Calendar, error) {
	switch algorithm := c.algorithm(); {
	case algorithm == limiter.FixedWindow:
		zone, err := calendar.In(c.Timezone)
		if err != nil {
			return nil, setting.BadValue("timezone", c.Timezone, err)
		}
		return zone, nil
	case c.Timezone != "":
		return nil, optionError("timezone", "it places a calendar's boundaries, and "+algorithm+" has none: add `algorithm fixed_window`, or remove it")
	}
	return nil, limiter.CheckWindow(c.Rate, c.algorithm())
}

func (c RateLimit) ban() *limiter.Ban {
	if c.Ban == 0 {
		return nil
	}
	// Offences are remembered for longer where the next ban depends on them.
	ban := &limiter.Ban{Everywhere: c.BanEverywhere, Trap: c.isTrap(), Terms: bans.Terms{Forget: setting.Day}}
	if len(c.LaterBans) > 0 {
		ban.Forget = 7 * setting.Day
	}
	ban.Forget = cmp.Or(time.Duration(c.Forget), ban.Forget)
	for _, d := range c.banDurations() {
		ban.Durations = append(ban.Durations, time.Duration(d))
	}
	return ban
}

func (c RateLimit) build(e *Engine, p *Policy) error {
	rule, base, err := c.compile()
	if err != nil {
		return err
	}
	p.Action, p.configured.Quota = cmp.Or(c.Action, ActionReject), base
	return e.openLimiter(p, rule)
}

// openLimiter gives a policy the limiter that counts for it.
func (e *Engine) openLimiter(p *Policy, rule limiter.Rule) error {
	host := limiter.Host{
		Policy: &p.Author, Exempt: &p.exempt, Friends: e.friends, Overrides: p.inForce, Leases: e.leases, Passes: e.challenges,
		Storage: e.storage, Rehearses: e.rehearses, OnCrossing: e.host.OnCrossing, Exiting: e.host.Exiting,
		Succession: e.succession, Place: p.place, Wrap: p.wrap, InFleet: e.stores[defaultStore] != nil,
	}
	if rule.StoreName != "" {
		store, err := e.storeNamed(rule.StoreName)
		if err != nil {
			return err
		}
		if !e.rehearses {
			host.Store = store
		}
	}
	if rule.Ban != nil {
		host.Bans = e.bansOf(p)
	}
	if e.ringSize != SizeOff && !p.judgesConnections() {
		host.Recent = pool.Memory(e.leases, "recent", fmt.Sprint(int64(e.ringSize)), func() *recent.Ring { return recent.NewRing(int64(e.ringSize)) })
	}
	p.FailsOpen, p.Prefixes, p.Calendar = true, rule.Keys.Prefixes, rule.Calendar
	p.limiter, p.rules = limiter.Open(rule, host, &p.configured.Terms), limiterRules{p}
	return nil
}

// limiterRules are those of a rate_limit or a zone.
type limiterRules struct{ policy *Policy }

func (r limiterRules) fits(at Placement) error {
	if r.policy.Action == ActionClose && at.Plane == PlaneHTTP {
		return errors.New("`action close` is for layer4: use reject on HTTP")
	}
	return firstError(at.fitsUnit(r.policy), r.policy.limiter.Fits(at.Plane, at.Matcher, at.hasRequest(r.policy)))
}

func (r limiterRules) tune(t *tuning) error {
	if err := refuseDenyChecks(KindRateLimit, t.changes); err != nil || !setsQuota(t.changes) {
		return err
	}
	rate, err := t.changedRate()
	if err == nil {
		t.Quota, err = r.policy.limiter.BaseQuota(rate, t.changes.Burst)
	}
	return err
}

func (limiterRules) settings(t *tuning) api.Settings { return t.modeAndQuota() }

func (r limiterRules) explain(q control.Question, t *tuning, d *Decision, v *api.Verdict) {
	r.policy.limiter.Explain(q, &t.Terms, setsQuota(t.changes), d, v)
}

func (r limiterRules) unrecorded(ev *Event) string { return r.policy.limiter.Unrecorded(ev) }

func (r limiterRules) unchecked(_ *Event, outcome Outcome) string {
	return r.policy.limiter.Unchecked(outcome.Refused)
}
