package engine

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// unstatedAgent is a User-Agent that is present and contains no denied text.
const unstatedAgent = "\x00"

// Explain puts a client to every policy, wherever it is attached, by the code
// that judges live traffic. It spends and counts nothing.
func (e *Engine) Explain(r ExplainRequest) (Explanation, error) {
	q, err := r.question()
	if err != nil {
		return Explanation{}, err
	}
	hashed, err := q.hashed()
	if err != nil {
		return Explanation{}, err
	}
	overrides := e.Overrides().Overrides
	out := Explanation{Address: q.address.String(), Location: e.locate(q), Policies: []Verdict{}, Overrides: []OverrideStatus{}}
	policies := e.Policies()
	order := []Kind{KindAbuseDefense, KindIPACL, KindGeoACL, KindRateLimit}
	slices.SortStableFunc(policies, func(a, b *Policy) int { return slices.Index(order, a.kind) - slices.Index(order, b.kind) })
	keys := map[string]bool{}
	for _, p := range policies {
		verdict := p.explain(q, hashed)
		keys[verdict.Key] = true
		out.Policies = append(out.Policies, verdict)
	}

	var ban *Override // the one that ends last
	for _, o := range overrides {
		holdsClient := coversAddress(o.Target, q.address) || slices.ContainsFunc(strings.Fields(o.Target), func(key string) bool { return keys[key] })
		if holdsClient || o.Policy != "" && o.State != stateUnused {
			out.Overrides = append(out.Overrides, o)
		}
		if holdsClient && o.Verb == verbBan && o.State != stateInvalid {
			if ban == nil || o.Expires.After(ban.Expires) {
				ban = &o.Override
			}
		}
	}
	if ban != nil {
		for i := range out.Policies {
			out.Policies[i].overrule(ban)
		}
	}
	return out, nil
}

// overrule puts an operator's ban in place of the policy's own verdict, and
// keeps in sight a refusal that lifting the ban would not end.
func (v *Verdict) overrule(ban *Override) {
	if v.Note = ""; v.Refused {
		v.Note = "without the ban it still refuses: " + v.Rule
		if v.Line != 0 {
			v.Note += fmt.Sprintf(" (%s:%d)", v.File, v.Line)
		}
	}
	// A list's refusal has no end to wait for.
	if !v.Refused || v.WaitSeconds > 0 {
		v.WaitSeconds = max(v.WaitSeconds, wholeSeconds(time.Until(ban.Expires)))
	}
	v.Result, v.Reason, v.Refused = Blocked.String(), ReasonOperatorBan.String(), true
	v.Rule, v.File, v.Line = fmt.Sprintf("ban %s (override %s)", ban.Target, ban.ID), "", 0
}

func (r ExplainRequest) question() (question, error) {
	q := question{key: r.Key, named: map[attributeName]string{}}
	addresses, err := parseAddresses(r.Address)
	// A network is what top shows for an IPv6 client; its first address stands for it.
	if q.address = parseNetwork(addresses).Addr(); !q.address.IsValid() {
		if looksLikeAddress(r.Address) && err != nil {
			return q, err
		}
		return q, optionError("address", "explain needs the client's address, such as 203.0.113.7: give a key beside it, with --key")
	}
	for _, text := range slices.Sorted(maps.Keys(r.Attributes)) {
		attribute, err := parseAttribute(text, 0)
		if err != nil {
			return q, fmt.Errorf("attributes: %w", err)
		}
		q.named[attribute.name()] = r.Attributes[text]
	}
	return q, nil
}

// locate asks every locator, the default one first.
func (e *Engine) locate(q question) *Place {
	all := placeList{wantsPlace: true, wantsASN: true}
	for _, name := range slices.Sorted(maps.Keys(e.locators)) {
		if name == defaultLocator {
			all.locators = slices.Insert(all.locators, 0, e.locators[name])
		} else {
			all.locators = append(all.locators, e.locators[name])
		}
	}
	return placeOf(all.locate(q.event(attributeName{}), true))
}

func placeOf(l Location) *Place {
	if l == (Location{}) {
		return nil
	}
	return &Place{l.Country(), l.Subdivision(), l.Continent(), l.ASN()}
}

func (p *Policy) explain(q question, hashed []limit.Key) Verdict {
	settings, origin := p.tuning.Load(), p.config.common().Origin
	v := Verdict{Policy: p.name, Kind: p.kind, Mode: settings.mode, Attached: p.isAttached(), File: origin.File, Line: origin.Line}
	if settings.mode == ModeOff {
		v.Result, v.Rule = verdictOff, "mode off"
		return v
	}

	d := Decision{Policy: p}
	if p.kind == KindRateLimit {
		if judged := p.limiter.peek(q, hashed, settings, &d); !judged {
			v.Result, v.Rule = VerdictUnknown, p.limiter.rule(settings, Quota{})
			v.Note = cmp.Or(p.refusedKeyNote(q), "it needs the key: give --key, or --attribute <name>=<value> for each part")
			return v
		}
		if d.keyed && !isHashed(d.key) && q.key == "" {
			v.Note = p.refusedKeyNote(q)
		}
	} else {
		q, v.Note = p.fillIn(q, settings)
		p.judge(q.event(attributeName{}), settings, true, &d)
	}

	v.Result, v.Reason, v.Refused = d.Result.String(), d.Reason.String(), d.Refused
	v.Key, v.Location, v.WaitSeconds = d.Key(), placeOf(d.Location), wholeSeconds(d.Wait)
	if d.Quota.Window != 0 {
		v.Quota = &QuotaLeft{Rate{d.Quota.Limit, d.Quota.Window}.String(), d.Quota.Remaining, wholeSeconds(d.Quota.Reset)}
	}
	p.nameRule(q, settings, &d, &v)
	return v
}

// fillIn notes what the policy reads that the question does not say, and
// keeps a User-Agent that was not given from counting as missing.
func (p *Policy) fillIn(q question, settings *tuning) (filled question, note string) {
	if p.TrustsHeaders() && len(q.named) == 0 {
		return q, "it reads the location from a proxy's header: give that with --attribute header:<name>=<value>"
	}
	if _, given := q.named[userAgent.name()]; given || p.kind != KindAbuseDefense {
		return q, ""
	}
	q.named = map[attributeName]string{userAgent.name(): unstatedAgent}
	if s := p.settings(settings); len(s.DenyUserAgent) > 0 || *s.RequireUserAgent {
		note = "its user agent checks were left out: give --user-agent"
	}
	return q, note
}

func (p *Policy) refusedKeyNote(q question) string {
	keys := p.refusedKeysFrom(netip.PrefixFrom(q.address, q.address.BitLen()))
	if len(keys) == 0 {
		return ""
	}
	return "it objected to a key from this address: look at it with --key " + anyKey.show(keys[0])
}

// peek is a dry run of what a gate does with the limiter. It reports false if
// the question lacks the key.
func (l *limiter) peek(q question, hashed []limit.Key, settings *tuning, d *Decision) (judged bool) {
	var keyed attributeName
	if open := q.openPart(&l.keys); len(open) > 0 {
		keyed = open[0].name()
	}
	ev := q.event(keyed)
	key, _, err := l.keys.of(ev)
	reader := l
	// A key that is given hashed stands in for any that would be hashed.
	if len(hashed) > 0 && len(l.keys.parts) > 0 && (err != nil || isHashed(key)) {
		reader = &limiter{policy: l.policy, core: l.core, cost: l.cost, tierAttribute: l.tierAttribute, tiers: l.tiers}
	} else if err != nil && !l.policy.exempt.covers(q.address) && !l.policy.engine.incident.Load().exemptsAddress(q.address) {
		return false
	}

	var charge limit.Charge
	next := reader.prepare(ev, settings, 0, true, d, &charge)
	if reader != l && d.keyed {
		d.key, charge.Key = hashed[0], hashed[0]
		if l.policy.engine.incident.Load().exemptsKey(d.key) {
			d.Result, next = Exempt, settled
		}
	}
	if next == toCharge {
		// Beside its error, Peek gives the answer of on_store_error.
		_ = limit.Peek(ev.Time, &charge)
		l.conclude(&charge, d)
	}
	return true
}

// wholeSeconds rounds up, as Retry-After does.
func wholeSeconds(d time.Duration) int64 { return int64((max(d, 0) + time.Second - 1) / time.Second) }
