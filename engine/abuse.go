package engine

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/caddyguard/caddy-guard/engine/internal/ipacl"
	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/recent"
)

// The bounds of the requests that each abuse_defense keeps for a live replay.
const (
	recentRequests = 100_000
	recentBytes    = 16 << 20
)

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
	// The most clients held in memory; a full table evicts. The default is
	// 100,000.
	MaxKeys int `json:"max_keys,omitempty"`
	// The store that holds the buckets. The default is this process's memory.
	Store string `json:"store,omitempty"`
}

func (AbuseDefense) kind() Kind { return KindAbuseDefense }

// Check finds the mistakes that show without other definitions.
func (c AbuseDefense) Check() error {
	if slices.ContainsFunc(c.DenyUserAgent, func(part string) bool { return strings.TrimSpace(part) == "" }) {
		return optionError("deny_user_agent", "an empty text would match every client: remove it, or use require_user_agent")
	}
	if c.Burst != 0 && c.Rate == (Rate{}) {
		return optionError("burst", "it needs a rate: add one such as `rate 20/s`")
	}
	return firstError(
		c.check(),
		checkAddresses("deny_cidr", c.DenyCIDR),
		between("burst", c.Burst, 1, limit.MaxEvents),
		between("max_keys", c.MaxKeys, 1, mostKeys),
	)
}

// bucket is the rate_limit that the defense's token bucket amounts to.
func (c AbuseDefense) bucket() RateLimit {
	config := RateLimit{
		Algorithm: "token_bucket", Keys: List{"client_ip"}, MaxKeys: c.MaxKeys, MaxKeysAction: "evict", Store: c.Store,
	}
	if c.Rate.Events > 0 {
		config.Rate, config.Burst = c.Rate, c.Burst
	}
	return config
}

func (c AbuseDefense) build(e *Engine, p *Policy) (err error) {
	p.configured.mode = cmp.Or(c.Mode, ModeLogOnly)
	if p.configured.screens, err = c.screens(); err != nil {
		return err
	}
	p.abuse = &abuseDefense{recent: acquireMemory(e, "recent", p.name, func() *recent.Ring {
		return recent.NewRing(recentRequests, recentBytes)
	})}
	if c.Honeypot != "" {
		p.abuse.honeypot = &Attribute{Kind: AttributeHoneypot, Name: c.Honeypot, MaxBody: defaultMaxBody}
	}
	return c.bucket().build(e, p)
}

// screens are the deny checks that come before the bucket.
type screens struct {
	networks     *iprange.Table
	agents       [][]byte
	requireAgent bool
}

func (c AbuseDefense) screens() (*screens, error) {
	networks, err := ipacl.NewSet(c.DenyCIDR)
	if err != nil {
		return nil, err
	}
	s := &screens{networks: networks, requireAgent: c.RequireUserAgent}
	for _, part := range c.DenyUserAgent {
		s.agents = append(s.agents, appendLower(nil, part))
	}
	return s, nil
}

var (
	userAgent     = &Attribute{Kind: AttributeHeader, Name: "User-Agent"}
	requestHost   = &Attribute{Kind: AttributeHost}
	requestMethod = &Attribute{Kind: AttributeMethod}
	requestPath   = &Attribute{Kind: AttributePath}
)

func (s *screens) readsAgent() bool { return len(s.agents) > 0 || s.requireAgent }

func (s *screens) objection(ev *Event) Reason {
	if s.networks.Lookup(ev.Client) != 0 {
		return ReasonDenyCIDR
	}
	if !s.readsAgent() {
		return ReasonNone
	}
	agent, _ := ev.attribute(userAgent) // reading a header cannot fail
	if s.requireAgent && strings.TrimSpace(agent) == "" {
		return ReasonMissingUserAgent
	}
	if len(s.agents) == 0 {
		return ReasonNone
	}
	var scratch [256]byte
	lowered := appendLower(scratch[:0], agent)
	for _, part := range s.agents {
		if bytes.Contains(lowered, part) {
			return ReasonDenyUserAgent
		}
	}
	return ReasonNone
}

// appendLower is [strings.ToLower] without an allocation for ASCII.
func appendLower(buffer []byte, text string) []byte {
	for i := range len(text) {
		c := text[i]
		if c >= utf8.RuneSelf {
			return append(buffer, strings.ToLower(text[i:])...)
		}
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		buffer = append(buffer, c)
	}
	return buffer
}

// abuseDefense is a compiled abuse_defense, less its limiter and screens.
type abuseDefense struct {
	honeypot *Attribute
	// recent is nil in a replay.
	recent *recent.Ring
}

func (a *abuseDefense) remember(ev *Event) {
	request := recent.Request{Time: ev.Time, Client: ev.Client}
	// Reading these cannot fail.
	request.UserAgent, _ = ev.attribute(userAgent)
	request.Host, _ = ev.attribute(requestHost)
	request.Method, _ = ev.attribute(requestMethod)
	request.Path, _ = ev.attribute(requestPath)
	a.recent.Add(&request)
}

func (a *abuseDefense) judge(ev *Event, settings *tuning, dryRun bool, d *Decision) {
	p := d.Policy
	if a.recent != nil && !dryRun {
		a.remember(ev)
	}
	if settings.rejected {
		d.Result, d.Reason = FailOpen, ReasonInvalidOverride
		return
	}
	if p.exempt.covers(ev.Client) {
		d.Result = Exempt
		return
	}
	if reason := settings.screens.objection(ev); reason != ReasonNone {
		d.object(reason, settings.mode)
		return
	}

	var charges [1]limit.Charge
	if p.limiter.prepare(ev, settings, 0, dryRun, d, &charges[0]) == toCharge {
		if !dryRun {
			limit.Take(ev.Time, charges[:])
		} else if limit.Peek(ev.Time, &charges[0]) != nil {
			charges[0].FailedOpen = true
		}
		p.limiter.conclude(&charges[0], d)
		if charges[0].Crossed && !dryRun {
			p.limiter.reportCrossing(ev, &charges[0], d)
		}
	}

	// Last, so that a flood is refused before its bodies are read.
	if a.honeypot != nil && !d.Objected() {
		if filled, _ := ev.attribute(a.honeypot); filled != "" { // a body that cannot be inspected passes
			d.object(ReasonHoneypot, settings.mode)
		}
	}
}
