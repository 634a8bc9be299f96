package engine

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/limiter"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

const (
	longestBan                     = Duration(365 * setting.Day)
	longestWait                    = Duration(10 * time.Minute)
	defaultMaxWaiting, mostWaiting = 1000, 100_000
)

// Check finds the mistakes that show wherever the limiter is attached.
func (c RateLimit) Check() error {
	if err := firstError(
		c.check(),
		oneOf("algorithm", c.Algorithm, slices.Sorted(maps.Keys(algorithms))...),
		oneOf("missing_key", c.MissingKey, "client_ip", "exempt", "shared"),
		oneOf("max_keys_action", c.MaxKeysAction, slices.Sorted(maps.Keys(whenFull))...),
		oneOf("action", c.Action, ActionReject, ActionCount, ActionClose, ActionChallenge),
		oneOf("policy_headers", c.PolicyHeaders, verdict.HeadersNone, HeadersIETF, verdict.HeadersLegacy),
		oneOf("unit", c.Unit, UnitRequests, UnitConnections, UnitSessions, UnitDatagrams),
		oneOf("on_store_error", c.OnStoreError, slices.Sorted(maps.Keys(onStoreError))...),
		between("burst", c.Burst, 1, limit.MaxEvents),
		between("ipv4_prefix", c.IPv4Prefix, 1, 32),
		between("ipv6_prefix", c.IPv6Prefix, 1, 128),
		between("max_keys", c.MaxKeys, 1, limiter.MostKeys),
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
	rule, base, err := c.compile()
	if err != nil {
		return err
	}
	if c.MissingKey != "client_ip" && !slices.ContainsFunc(rule.Keys.Attributes(), func(a Attribute) bool { return a.Kind == AttributeClientIP }) {
		const unused = "it applies to the client_ip attribute, which the key does not have: add client_ip to the key, or remove it"
		if c.IPv4Prefix != 0 {
			return optionError("ipv4_prefix", unused)
		}
		if c.IPv6Prefix != 0 {
			return optionError("ipv6_prefix", unused)
		}
	}
	if rule.Trusts != nil && (len(c.Keys) == 0 || rule.Keys.AlwaysHasAddress()) {
		return optionError("trust_status", "it sets an account's own addresses apart from strangers': key on the account alone, as in `key form:email`, or remove it")
	}
	if c.MaxBody != 0 && !slices.ContainsFunc(rule.Attributes(), func(a Attribute) bool { return key.ReadsBody(&a) }) {
		return optionError("max_body", "it applies to form: and json: attributes, and there is none: use Caddy's request_body to limit bodies")
	}
	return firstError(c.checkBan(&rule.Keys), rule.CheckPrice(rule.Price, base))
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
			{"count_status", len(c.CountStatus) > 0}, {"trust_status", len(c.TrustStatus) > 0}, {"ban", c.Ban != 0}, {"tier", c.Tier != nil && len(c.Tier.Rates) > 0},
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
	case len(c.ClearStatus) > 0 && len(c.CountStatus) == 0:
		return optionError("clear_status", "it forgets failures, and every request is counted: add `count_status <status>...`, or remove it")
	case len(c.TrustStatus) > 0 && (c.algorithm() == limiter.FixedWindow || c.isTrap()):
		return optionError("trust_status", "a calendar's quota and a trap have no count for each address: remove it")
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
	case c.Unit == UnitDatagrams && (c.Concurrent != 0 || c.Tier != nil && len(c.Tier.Concurrent) > 0):
		return optionError("concurrent", "datagrams are never in flight: cap flows in a second limiter with `unit sessions`")
	}
	return nil
}

func (c RateLimit) checkBan(keys *key.Spec) error {
	if c.Ban == 0 {
		switch {
		case c.Forget != 0:
			return optionError("forget", "it says how long a ban is remembered, and there is none: add `ban <duration>...`, or remove it")
		case len(c.LaterBans) > 0 || c.BanEverywhere:
			return optionError("ban", "the first ban has no duration: give one such as 1h")
		}
		return nil
	}
	for _, d := range c.banDurations() {
		if err := between("ban", cmp.Or(d, Off), Duration(time.Second), longestBan); err != nil {
			return err
		}
	}
	switch {
	case c.BanEverywhere && !slices.ContainsFunc(keys.Parts, func(part []Attribute) bool { return part[0].Kind == AttributeClientIP }):
		return optionError("ban", "everywhere bans the client's address, so the key must always have it: "+
			"add client_ip to the key as an attribute of its own, or remove everywhere")
	case c.isTrap() && (len(c.CountStatus) > 0 || c.Distinct != "" || c.Burst != 0):
		return optionError("rate", "a rate of 0 is a trap, which bans at the first request and counts nothing: "+
			"remove count_status, distinct and burst, or give a rate such as 1/h")
	}
	return between("forget", c.Forget, Duration(time.Second), longestBan)
}

func (c RateLimit) checkWait() error {
	switch {
	case c.Wait == 0 && c.MaxWaiting != 0:
		return optionError("max_waiting", "nobody waits: add `wait <duration>`, or remove it")
	case c.Wait != 0 && c.Action != "" && c.Action != ActionReject:
		return optionError("wait", "it delays what `action reject` would refuse, and the action is "+string(c.Action)+": remove one of them")
	case c.Wait != 0 && (c.Distinct != "" || c.isTrap()):
		return optionError("wait", "a trap, or a limiter with `distinct`, has no line to wait in: remove it")
	}
	return firstError(between("wait", c.Wait, Duration(time.Millisecond), longestWait), between("max_waiting", c.MaxWaiting, 1, mostWaiting))
}
