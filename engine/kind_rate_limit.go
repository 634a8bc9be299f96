package engine

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/replay"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/statuses"
)

const (
	defaultMaxKeys = 100_000
	mostKeys       = 50_000_000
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

// HeaderStyle is the set of response headers that tell a client its quota.
type HeaderStyle string

// The styles.
const (
	HeadersNone   HeaderStyle = "none"
	HeadersIETF   HeaderStyle = "ietf"
	HeadersLegacy HeaderStyle = "legacy"
)

// RateLimit limits the rate and the concurrency of events for each key.
type RateLimit struct {
	Common
	// The limit, such as "600/m", "5/15m" or "1000/month".
	Rate Rate `json:"rate,omitzero"`
	// "sliding_window", "token_bucket", "sliding_log" or "fixed_window", which a rate
	// per week or month selects. The default is a window that
	// never refuses a client which kept within the limit.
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
	PolicyHeaders HeaderStyle `json:"policy_headers,omitempty"`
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
	// Where the answer reports the cost, in place of cost: "response_header:<name>"
	// or "response_json:<dotted.path>". Several are added.
	CostFrom List `json:"cost_from,omitempty"`
	// What is reserved until the answer has reported its cost. The default is 1.
	Estimate int64 `json:"estimate,omitempty"`
	// Count only requests that end in these statuses, such as "401" or "4xx",
	// less exceptions such as "!422". Each request reserves its cost until its
	// status is known, unless the list ends in "after" or has only "404".
	CountStatus List `json:"count_status,omitempty"`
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

var (
	algorithms = map[string]limit.Algorithm{
		"sliding_window": limit.SlidingWindow, "token_bucket": limit.TokenBucket, "sliding_log": limit.SlidingLog,
		fixedWindow: limit.FixedWindow,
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
func priceBesideNames(d Directive) (price, error) {
	_, options, inline := d.parts()
	if limiter, ok := options.(RateLimit); ok && !inline {
		return limiter.price()
	}
	return price{}, nil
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

// defaultWindow is what messages call the algorithm that has no name to write.
const defaultWindow = "the default window"

func (c RateLimit) algorithm() string {
	if c.Algorithm == "" && c.Burst > 0 {
		return "token_bucket"
	}
	if c.Algorithm == "" && c.namesCalendarWindow() {
		return fixedWindow
	}
	return cmp.Or(c.Algorithm, defaultWindow)
}

func (c RateLimit) sendsQuota() bool { return c.PolicyHeaders != "" && c.PolicyHeaders != HeadersNone }

// countsBy returns the algorithm that keeps the counts, and its name among the
// limiter's keys in a store. Those names are part of the store's layout: the
// default goes by sliding_window, whose values it shares, and a rate of one event
// by token_bucket, which gives that rate the same answers. Memory counts it so too,
// or the two would differ while an override raises it.
func (c RateLimit) countsBy() (algorithm limit.Algorithm, storedAs string) {
	switch written := c.algorithm(); {
	case written != defaultWindow:
		return algorithms[written], written
	case c.Rate.Events == 1 && c.Tier == nil && !c.keepsWindows():
		return limit.TokenBucket, "token_bucket"
	}
	return limit.PacedWindow, "sliding_window"
}

// quota is a rate under this limiter's algorithm; burst may be unset.
func (c RateLimit) quota(rate Rate, burst int64) limit.Quota {
	quota := limit.Quota{Events: rate.Events, Window: rate.Window}
	if c.algorithm() == "token_bucket" {
		quota.Burst = cmp.Or(burst, c.Burst, rate.Events)
	}
	return quota
}

// Check finds the mistakes that show wherever the limiter is attached.
func (c RateLimit) Check() error {
	if err := firstError(
		c.check(),
		oneOf("algorithm", c.Algorithm, slices.Sorted(maps.Keys(algorithms))...),
		oneOf("missing_key", c.MissingKey, "client_ip", "exempt", "shared"),
		oneOf("max_keys_action", c.MaxKeysAction, slices.Sorted(maps.Keys(whenFull))...),
		oneOf("action", c.Action, ActionReject, ActionCount, ActionClose, ActionChallenge),
		oneOf("policy_headers", c.PolicyHeaders, HeadersNone, HeadersIETF, HeadersLegacy),
		oneOf("unit", c.Unit, UnitRequests, UnitConnections, UnitSessions, UnitDatagrams),
		oneOf("on_store_error", c.OnStoreError, slices.Sorted(maps.Keys(onStoreError))...),
		between("burst", c.Burst, 1, limit.MaxEvents),
		between("ipv4_prefix", c.IPv4Prefix, 1, 32),
		between("ipv6_prefix", c.IPv6Prefix, 1, 128),
		between("max_keys", c.MaxKeys, 1, mostKeys),
		between("concurrent", c.Concurrent, 1, limit.MaxEvents),
		between("max_body", c.MaxBody, 1, mostBody),
		c.checkCombinations(),
		c.checkWait(),
	); err != nil {
		return err
	}
	if c.Keys == nil {
		return optionError("keys", `it is missing: write "keys": ["client_ip"] to limit each client, or "keys": [] for one count that everyone shares`)
	}
	compiled, err := c.compile()
	if err != nil {
		return err
	}
	if c.MissingKey != "client_ip" && !slices.ContainsFunc(compiled.keys.Attributes(), func(a Attribute) bool { return a.Kind == AttributeClientIP }) {
		const unused = "it applies to the client_ip attribute, which the key does not have: add client_ip to the key, or remove it"
		if c.IPv4Prefix != 0 {
			return optionError("ipv4_prefix", unused)
		}
		if c.IPv6Prefix != 0 {
			return optionError("ipv6_prefix", unused)
		}
	}
	if c.MaxBody != 0 && !slices.ContainsFunc(compiled.attributes(), func(a Attribute) bool { return key.ReadsBody(&a) }) {
		return optionError("max_body", "it applies to form: and json: attributes, and there is none: use Caddy's request_body to limit bodies")
	}
	return firstError(c.checkBan(&compiled.keys), compiled.checkPrice(compiled.price, c.quota(c.Rate, 0)))
}

func (c RateLimit) checkCombinations() error {
	if c.Rate == (Rate{}) {
		if c.Concurrent == 0 {
			return optionError("rate", "the limiter limits nothing: give it a rate such as 100/m, or `concurrent <n>`")
		}
		for _, option := range []struct {
			name string
			set  bool
		}{
			{"algorithm", c.Algorithm != ""}, {"burst", c.Burst != 0}, {"cost", c.Cost != 0},
			{"count_status", len(c.CountStatus) > 0}, {"ban", c.Ban != 0}, {"tier", c.Tier != nil},
			{"policy_headers", c.sendsQuota()}, {"timezone", c.Timezone != ""}, {"rate_from", c.RateFrom != ""}, {"persist", c.Persist != nil}, {"distinct", c.Distinct != ""},
		} {
			if option.set {
				return optionError(option.name, "it needs a rate: add one such as `rate 100/m`")
			}
		}
	} else if c.Rate.Events == 0 && c.Ban == 0 {
		return optionError("rate", "a rate of 0 admits no one: add `ban` to make it a trap, use `ip_acl deny all` to refuse everyone, or `mode off` to limit no one")
	}
	switch {
	case c.Burst != 0 && c.algorithm() != "token_bucket":
		return optionError("burst", "it is the size of a token bucket, not of "+c.Algorithm+": remove burst or algorithm")
	case c.Ban != 0 && c.Action == ActionCount:
		return optionError("ban", "action count refuses no one, so it cannot ban: remove one of them")
	case c.Ban != 0 && c.Action == ActionChallenge:
		return optionError("ban", "no pass lifts a ban, so nobody would get a challenge: put the ban on a second limiter with a higher rate")
	case c.OnStoreError != "" && c.Store == "":
		return optionError("on_store_error", "there is no store: add `store <name>`, or remove it")
	case c.sendsQuota() && c.Unit != "" && c.Unit != UnitRequests:
		return optionError("policy_headers", "`unit "+string(c.Unit)+"` has no response to carry them: remove one of the two")
	case c.Unit == UnitDatagrams && c.Store != "":
		return optionError("store", "a round trip for each datagram is too slow: remove the store, or use `unit sessions`")
	case c.Unit == UnitDatagrams && c.Concurrent != 0:
		return optionError("concurrent", "datagrams are never in flight: cap flows in a second limiter with `unit sessions`")
	}
	return nil
}

// compile parses the options into a limiter that has no state yet.
func (c RateLimit) compile() (*limiter, error) {
	maxBody := cmp.Or(c.MaxBody, defaultMaxBody)
	prefixes := key.Prefixes{V4: cmp.Or(c.IPv4Prefix, key.UsualPrefixes.V4), V6: cmp.Or(c.IPv6Prefix, key.UsualPrefixes.V6)}
	keys, err := key.Parse(c.Keys, prefixes, maxBody)
	if err != nil {
		return nil, err
	}
	keys.MissingByAddress = len(c.Keys) > 0 && (c.MissingKey == "" || c.MissingKey == "client_ip")
	l := &limiter{
		config:       c,
		keys:         keys,
		cost:         cmp.Or(c.Cost, c.Estimate, 1),
		shareMissing: c.MissingKey == "shared",
	}
	if l.price, err = c.price(); err != nil {
		return nil, err
	}
	if l.counted, err = statuses.Parse(c.CountStatus); err != nil {
		return nil, err
	}
	if err := c.compileDistinct(l, maxBody); err != nil {
		return nil, err
	}
	if err := firstError(c.compileCalendar(l), c.compileRateFrom(l)); err != nil {
		return nil, err
	}
	if c.Tier != nil {
		err = c.compileTiers(l, maxBody)
	}
	return l, err
}

func (c RateLimit) build(e *Engine, p *Policy) error {
	compiled, err := c.compile()
	if err != nil {
		return err
	}
	p.action = cmp.Or(c.Action, ActionReject)
	p.configured.quota = c.quota(c.Rate, 0)
	limits := fmt.Sprintf("%s %d", c.Rate, p.configured.quota.Burst)
	if c.outlastsLimit() {
		limits = "per " + setting.Per(c.Rate)
	} else if c.keepsWindows() {
		limits += " in each window"
	}
	if err := compiled.open(e, p, limits); err != nil {
		return err
	}
	compiled.openWindows()
	return nil
}

func (l *limiter) fits(at Placement) error {
	if l.policy.action == ActionClose && at.Plane == PlaneHTTP {
		return errors.New("`action close` is for layer4: use reject on HTTP")
	}
	return firstError(at.fitsUnit(l.policy), at.fitsLimiter(l))
}

func (l *limiter) tune(t *tuning) error {
	if err := refuseDenyChecks(KindRateLimit, t.changes); err != nil || !setsQuota(t.changes) {
		return err
	}
	if algorithm := l.config.algorithm(); t.changes.Burst != 0 && algorithm != "token_bucket" {
		return optionError("burst", "it is the size of a token bucket, not of "+algorithm+": leave it out")
	}
	rate, err := t.changedRate()
	if err != nil {
		return err
	}
	if rate.Events == 0 {
		return optionError("rate", "a rate of 0 admits no one: use `ban` to refuse clients, or `mode` with off to limit no one")
	}
	if err := checkWindow(rate, l.config.algorithm()); err != nil {
		return err
	}
	t.quota = l.config.quota(rate, t.changes.Burst)
	return l.checkCost(max(l.cost, l.policy.largestCost), t.quota)
}

func (*limiter) settings(t *tuning) api.Settings { return t.modeAndQuota() }

const concurrencyUnrecorded = "`concurrent` depends on how long requests take under the limit, which a log does not show"

func (l *limiter) unrecorded(ev *Event) string {
	if l.policy.configured.quota.Window == 0 {
		return concurrencyUnrecorded
	}
	_, _, err := l.keys.Of(ev.Client, ev.Attributes)
	if why, ok := errors.AsType[UnrecordedError](err); ok {
		return string(why)
	}
	if l.distinct != nil {
		_, _, err := l.distinct.Attribute.Of(ev.Client, ev.Attributes)
		if why, ok := errors.AsType[UnrecordedError](err); ok {
			return string(why)
		}
	}
	return cmp.Or(replay.WhyUnrecorded(ev.Attributes, l.rateFrom), replay.WhyUnrecorded(ev.Attributes, l.tierAttribute))
}

func (l *limiter) unchecked(_ *Event, outcome Outcome) string {
	switch {
	case l.config.Concurrent > 0:
		return "only its rate was checked: " + concurrencyUnrecorded
	case l.metered:
		return "a cost from the answer is not recorded, so such a request was charged its estimate"
	case outcome.Refused && l.counted != nil:
		return "count_status needs the site's answer, and the request was refused before the site gave one"
	}
	return ""
}
