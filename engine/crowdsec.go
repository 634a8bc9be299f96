package engine

import (
	"net/netip"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/crowdsec"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// CrowdSec is a local API whose bans hold everywhere, and whose captchas become challenges.
type CrowdSec struct {
	// The URL of the local API, such as "http://127.0.0.1:8080".
	URL string `json:"url"`
	// The key that `cscli bouncers add` printed. Both fields take placeholders such as {env.NAME}.
	Key string `json:"key"`
	// Where this was written. The Caddyfile adapter fills it in.
	Origin Origin `json:"origin,omitzero"`
}

// Check finds the mistakes that show before placeholders are resolved.
func (c CrowdSec) Check() error {
	if _, err := crowdsec.ParseURL(c.URL); err != nil && !strings.Contains(c.URL, "{") {
		return err
	}
	return crowdsec.CheckKey(c.Key)
}

func (e *Engine) addCrowdSec(c CrowdSec) (err error) {
	if c.URL, err = e.expand("url", c.URL); err != nil {
		return err
	}
	if c.Key, err = e.expand("key", c.Key); err != nil {
		return err
	}
	stream, err := crowdsec.ParseURL(c.URL)
	if err = firstError(err, crowdsec.CheckKey(c.Key)); err != nil {
		return err
	}
	feed, _ := pool.Acquire(e.leases, crowdsec.Name, stream.String(), func() (*crowdsec.Feed, error) {
		return crowdsec.NewFeed(stream, e.host.ProcessLog), nil // which cannot fail
	}, (*crowdsec.Feed).Close)
	p := e.standIn(crowdsec.Name, crowdsec.Name)
	p.Action = ActionChallenge
	p.shapeRefusals()
	p.attached[PlaneHTTP][ScopeListener] = true
	rules := e.loadingBanRules()
	rules.passes, rules.crowdSecPolicy, rules.crowdSecKey = e.challenges, p, c.Key
	rules.crowdSec = &crowdsec.Bouncer{Feed: feed, Spares: func(client netip.Addr) bool {
		return rules.IsFriend(client) || e.control.InForce().For(crowdsec.Name).ExemptsAddress(client) || rules.IsProxy != nil && rules.IsProxy(client)
	}}
	return nil
}

// captcha judges a request whose client CrowdSec wants challenged, and reports whether it is one.
func (r *banRules) captcha(ev *Event, dryRun bool, d *Decision) bool {
	if ev.Attributes == nil || !r.crowdSec.Captcha(ev.Time, ev.Address()) {
		return false
	}
	d.Policy = &r.crowdSecPolicy.Author
	d.Object(verdict.ReasonAddressDenied, ModeEnforce)
	r.passes.Lift(ev, ModeEnforce, dryRun, nil, d)
	return true
}

// addCrowdSecMetrics does nothing without that option.
func (r *banRules) addCrowdSecMetrics(m *Metrics) {
	if r.crowdSec != nil {
		m.CrowdSec, m.Decisions = r.crowdSec.Status(Now()), append(m.Decisions, r.crowdSecPolicy.decisionCounts()...)
	}
}
