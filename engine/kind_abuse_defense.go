package engine

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/denials"
	"github.com/caddyguard/caddy-guard/engine/internal/feed"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/limiter"
	"github.com/caddyguard/caddy-guard/engine/internal/recent"
	"github.com/caddyguard/caddy-guard/engine/internal/replay"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

var abuseDefenseKind = kindRow{
	kind:    KindAbuseDefense,
	example: "abuse_defense",
	defined: func(c Config) []namedPolicy { return byName(c.AbuseDefenses) },
}

// AbuseDefense bundles an app's deny checks with a token bucket per client.
// It starts in log_only, and on any fault it serves the request.
type AbuseDefense struct {
	Common
	// The rate at which a client's bucket refills. Unset or "0/s" leaves just
	// the deny checks.
	Rate Rate `json:"rate,omitzero"`
	// The size of the bucket. The default is the rate's number.
	Burst int64 `json:"burst,omitempty"`
	// Addresses and networks to refuse.
	DenyCIDR List `json:"deny_cidr,omitempty"`
	// Refuse a User-Agent that contains one of these, in any case.
	DenyUserAgent List `json:"deny_user_agent,omitempty"`
	// Refuse a request without a User-Agent.
	RequireUserAgent bool `json:"require_user_agent,omitempty"`
	// A form or JSON field that people leave empty. A request that fills it
	// is told that it succeeded.
	Honeypot string `json:"honeypot,omitempty"`
	// "reject" (the default) or "challenge".
	Action Action `json:"action,omitempty"`
	// The most clients held in memory; a full table evicts. The default is
	// 100,000.
	MaxKeys int `json:"max_keys,omitempty"`
	// The store that holds the buckets. The default is this process's memory.
	Store string `json:"store,omitempty"`
}

// AbuseDefenseDirective attaches an abuse_defense.
type AbuseDefenseDirective struct {
	Attachment
	AbuseDefense
}

func (d AbuseDefenseDirective) parts() (Attachment, policyConfig, bool) {
	// With no options at all it still records traffic for a replay.
	bare := len(d.Policies) == 0 && len(d.Paths) == 0
	return d.Attachment, d.AbuseDefense, bare || !reflect.DeepEqual(d.AbuseDefense, AbuseDefense{Common: Common{Origin: d.Origin}})
}

func (AbuseDefense) kind() Kind { return KindAbuseDefense }

// Check finds the mistakes that show without other definitions.
func (c AbuseDefense) Check() error {
	if slices.ContainsFunc(c.DenyUserAgent, func(part string) bool { return strings.TrimSpace(part) == "" }) {
		return optionError("deny_user_agent", "an empty text would match every client: remove it, or use require_user_agent")
	}
	if err := limiter.CheckWindow(c.Rate, "token_bucket"); err != nil {
		return err
	}
	if c.Burst != 0 && c.Rate == (Rate{}) {
		return optionError("burst", "it needs a rate: add one such as `rate 20/s`")
	}
	return firstError(
		c.check(),
		oneOf("action", c.Action, ActionReject, ActionChallenge),
		feed.CheckAddresses("deny_cidr", c.DenyCIDR),
		between("burst", c.Burst, 1, limit.MaxEvents),
		between("max_keys", c.MaxKeys, 1, limiter.MostKeys),
	)
}

// bucket is the rate_limit that the defense's token bucket amounts to.
func (c AbuseDefense) bucket() RateLimit {
	config := RateLimit{
		Algorithm: "token_bucket", Keys: KeyList{"client_ip"}, MaxKeys: c.MaxKeys, Store: c.Store, Action: c.Action,
	}
	if c.Rate.Events > 0 {
		config.Rate, config.Burst = c.Rate, c.Burst
	}
	return config
}

func (c AbuseDefense) build(e *Engine, p *Policy) (err error) {
	p.configured.Mode = cmp.Or(c.Mode, ModeLogOnly)
	if p.configured.denyChecks, err = c.denyChecks(); err != nil {
		return err
	}
	p.abuse = &abuseDefense{policy: p}
	if c.Honeypot != "" {
		p.abuse.honeypot = &Attribute{Kind: AttributeHoneypot, Name: c.Honeypot, MaxBody: defaultMaxBody}
	}
	err = c.bucket().build(e, p)
	p.rules = p.abuse
	return err
}

func (c AbuseDefense) denyChecks() (*denials.Checks, error) {
	return denials.New(c.DenyCIDR, c.DenyUserAgent, c.RequireUserAgent)
}

// abuseDefense is a compiled abuse_defense, less its limiter and deny checks.
type abuseDefense struct {
	policy   *Policy
	honeypot *Attribute
}

func (a *abuseDefense) judge(ev *Event, settings *tuning, dryRun bool, d *Decision) {
	p := a.policy
	if log := p.limiter.Log(); log != nil && !dryRun {
		navigation := p.Challenges() && browser.IsNavigation(ev.Attributes)
		replay.RecordWithTexts(log, recent.Entry{Time: ev.Time, Client: ev.Client, Navigation: navigation}, ev.Attributes)
	}
	if p.exempt.Admits(ev) {
		d.Result = verdict.Exempt
		return
	}

	if reason := settings.denyChecks.Objection(ev); reason != verdict.ReasonNone {
		d.Object(reason, settings.Mode)
		p.liftForPass(ev, settings.Mode, dryRun, d)
	} else {
		p.limiter.TakeAlone(ev, &settings.Terms, dryRun, d)
	}
	// Last, so that a flood is refused before its bodies are read.
	if a.honeypot != nil && !d.Objected() {
		if filled, _ := ev.Read(a.honeypot); filled != "" { // a body that cannot be inspected passes
			d.Object(verdict.ReasonHoneypot, settings.Mode)
		}
	}
}

func (*abuseDefense) fits(at Placement) error {
	if at.Plane != PlaneHTTP {
		return errors.New("abuse_defense reads HTTP requests: use ip_acl and rate_limit on layer4")
	}
	return nil
}

func setsDenyChecks(s api.Settings) bool {
	return s.DenyCIDR != nil || s.DenyUserAgent != nil || s.RequireUserAgent != nil
}

// refuseDenyChecks is for the other kinds.
func refuseDenyChecks(kind Kind, changes api.Settings) error {
	if !setsDenyChecks(changes) {
		return nil
	}
	return fmt.Errorf("deny_cidr, deny_user_agent and require_user_agent are options of abuse_defense, not of %s: leave them out", kind)
}

func (a *abuseDefense) tune(t *tuning) (err error) {
	config, changed := a.policy.config.(AbuseDefense), a.settings(t)
	config.DenyCIDR, config.DenyUserAgent, config.RequireUserAgent = changed.DenyCIDR, changed.DenyUserAgent, *changed.RequireUserAgent
	if err := config.Check(); err != nil {
		return err
	}
	if config.Rate, err = t.changedRate(); err == nil && setsDenyChecks(t.changes) {
		t.denyChecks, err = config.denyChecks()
	}
	config.Burst = cmp.Or(t.changes.Burst, config.Burst)
	bucket := config.bucket()
	t.Quota = new(limiter.Rates{Written: limiter.TokenBucket}).Quota(bucket.Rate, bucket.Burst)
	return err
}

// settings has every field of the deny checks, set or not.
func (a *abuseDefense) settings(t *tuning) api.Settings {
	c := a.policy.config.(AbuseDefense)
	s := api.Settings{DenyCIDR: List{}, DenyUserAgent: List{}}
	s = api.Overlay(s, api.Settings{DenyCIDR: c.DenyCIDR, DenyUserAgent: c.DenyUserAgent, RequireUserAgent: &c.RequireUserAgent})
	s = api.Overlay(s, t.changes)
	base := t.modeAndQuota()
	s.Mode, s.Rate, s.Burst = base.Mode, cmp.Or(base.Rate, "0/s"), base.Burst
	return s
}

func (a *abuseDefense) explain(q control.Question, t *tuning, d *Decision, v *api.Verdict) {
	answers := q.Answers(nil)
	agent, _ := answers.Attribute(key.UserAgent) // reading a header cannot fail
	missing := answers.Missing(*key.UserAgent)
	if missing != "" && t.denyChecks.ReadsAgent() {
		// The other checks may still refuse, whatever the User-Agent is.
		t = new(*t)
		t.denyChecks = t.denyChecks.OfAddress()
		defer func() {
			if !d.Objected() && d.Result != FailOpen && !a.policy.exempt.Covers(q.Address) {
				v.Result, v.Needs, v.Note = api.VerdictUnknown, "header:User-Agent", missing
			}
		}()
	}
	a.policy.judge(limiter.EventOf(answers), t, true, d)
	switch effective := a.settings(t); d.Reason {
	case verdict.ReasonDenyCIDR:
		denies := func(entry string) bool { return control.CoversAddress(entry, q.Address) }
		v.Rule = "deny_cidr " + firstEntry(effective.DenyCIDR, denies) + overridden(t.changes.DenyCIDR != nil)
	case verdict.ReasonDenyUserAgent:
		denies := func(part string) bool { return strings.Contains(strings.ToLower(agent), strings.ToLower(part)) }
		v.Rule = "deny_user_agent " + firstEntry(effective.DenyUserAgent, denies) + overridden(t.changes.DenyUserAgent != nil)
	case verdict.ReasonMissingUserAgent:
		v.Rule = "require_user_agent" + overridden(t.changes.RequireUserAgent != nil)
	case verdict.ReasonHoneypot:
		v.Rule = "honeypot " + a.honeypot.Name
	default:
		v.Rule = a.policy.limiter.Spell(&t.Terms, setsQuota(t.changes))
	}
}

func (a *abuseDefense) unrecorded(ev *Event) string {
	if !a.policy.configured.denyChecks.ReadsAgent() {
		return ""
	}
	return replay.WhyUnrecorded(ev.Attributes, key.UserAgent)
}

func (a *abuseDefense) unchecked(ev *Event, _ Outcome) string {
	if why := replay.WhyUnrecorded(ev.Attributes, a.honeypot); why != "" {
		return "its honeypot was not checked: " + why
	}
	return ""
}
