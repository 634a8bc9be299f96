package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/challenge"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/passes"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

const (
	defaultDifficulty = 16
	defaultLifetime   = Duration(24 * time.Hour)
	// longestLifetime is the longest that browsers keep a cookie.
	longestLifetime = Duration(400 * 24 * time.Hour)
	shortSecret     = 16
)

// defaultPassRate is 600 a minute, with room for a page of many images at once.
var defaultPassRate = Rate{Events: 1200, Window: 2 * time.Minute}

// What a transport needs to show a challenge. Each is described where it is defined.
type (
	Challenger = challenge.Challenger
	Errand     = browser.Errand
)

// The values that go with those.
const (
	PassCookie, AttributePlainPath, ReasonBanned = challenge.CookieName, key.AttributePlainPath, verdict.ReasonBanned
	NoErrand, ErrandPreflight                    = browser.NoErrand, browser.Preflight
	ErrandSiteFile, ErrandWellKnown              = browser.SiteFile, browser.WellKnown
)

// ShowsPage reports whether a browser will show the answer to a request to a person.
func ShowsPage(request Attributes) bool { return browser.ShowsPage(request) }

// Challenge holds the settings that all policies with the action "challenge"
// share. Every field is optional.
type Challenge struct {
	// The leading zero bits that a solution's SHA-256 must have, 1 to 32. Each
	// one doubles the work. The default is 16.
	Difficulty int `json:"difficulty,omitempty"`
	// How long a pass lasts after it was last renewed. The default is 24 hours.
	Lifetime Duration `json:"lifetime,omitempty"`
	// The limit for each pass. The default is "1200/2m". All the passes
	// that one address has earned share ten times this.
	Rate Rate `json:"rate,omitzero"`
	// Domains whose hosts all share one pass. By default each host has its own.
	Domain List `json:"domain,omitempty"`
	// How long a browser without JavaScript waits for a pass that has a tenth
	// of the rate, 1 second to 10 minutes. By default it gets none.
	WithoutScript Duration `json:"without_script,omitempty"`
	// Signs puzzles, so nodes that share it share passes. It takes placeholders
	// such as {env.NAME}. The default is generated, and kept in Caddy's storage.
	Secret string `json:"secret,omitempty"`
	// An HTML file to send in place of the built-in page. It has
	// {guard.challenge} once, where the progress bar and the script go.
	Template string `json:"template,omitempty"`
	// Where this was written. The Caddyfile adapter fills it in.
	Origin Origin `json:"origin,omitzero"`
}

// Check finds the mistakes that show without reading the template.
func (c Challenge) Check() error {
	if c.Rate != (Rate{}) && c.Rate.Events == 0 {
		return optionError("rate", "a pass with a rate of 0 admits no one: raise it, or use `action reject`")
	}
	_, err := c.domains()
	return firstError(
		err,
		between("without_script", c.WithoutScript, Duration(time.Second), Duration(10*time.Minute)),
		between("difficulty", c.Difficulty, 1, challenge.MostDifficulty),
		between("lifetime", c.Lifetime, Duration(time.Second), longestLifetime),
	)
}

func (c Challenge) domains() (domains challenge.Domains, _ error) {
	for _, text := range c.Domain {
		domain, err := challenge.ParseDomain(text)
		if err != nil {
			return nil, setting.BadValue("domain", text, err)
		}
		domains = append(domains, domain)
	}
	return domains, nil
}

// compile reads the template and the secret, even if no policy challenges yet.
func (c Challenge) compile(e *Engine) (*passes.Desk, error) {
	if err := c.Check(); err != nil {
		return nil, err
	}
	compiled := &passes.Desk{Rate: cmp.Or(c.Rate, defaultPassRate)}
	compiled.Difficulty = cmp.Or(c.Difficulty, defaultDifficulty)
	compiled.Lifetime = time.Duration(cmp.Or(c.Lifetime, defaultLifetime))
	compiled.WithoutScript = time.Duration(c.WithoutScript)
	compiled.Domains, _ = c.domains() // Check has seen to them
	if c.Secret != "" {
		secret, err := e.expand("secret", c.Secret)
		if err != nil {
			return nil, err
		}
		if len(secret) < shortSecret {
			e.host.Log.Warn("the challenge secret is short enough to be guessed from one puzzle, and passes could then be forged: " +
				"use one from `openssl rand -hex 16`, or remove it to have one generated")
		}
		compiled.Secret = challenge.NewSecret(secret)
	}
	if c.Template == "" {
		return compiled, nil
	}
	path, err := e.expand("template", c.Template)
	if err != nil {
		return nil, err
	}
	file, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("template: %w: name an HTML file that Caddy can read, from its working directory", err)
	}
	if compiled.Template, err = challenge.ParseTemplate(file); err != nil {
		return nil, fmt.Errorf("template %s: %w", path, err)
	}
	return compiled, nil
}

func (e *Engine) loadChallenge(config Challenge) (err error) {
	if e.challenges, err = config.compile(e); err != nil {
		return config.Origin.Wrap("challenge", err)
	}
	return nil
}

// Challenger is nil unless a policy can ask for a pass.
func (e *Engine) Challenger() *Challenger {
	if !e.challenges.IsOpen() {
		return nil
	}
	return &e.challenges.Challenger
}

// asksForPasses readies the challenge for a policy that can ask for a pass.
func (e *Engine) asksForPasses(p *Policy) {
	desk := e.challenges
	p.Challenger = &desk.Challenger
	if desk.IsOpen() {
		return
	}
	if desk.Secret == nil {
		desk.Secret, desk.Storage = pool.Memory(e.leases, "challenge secret", "", challenge.GenerateSecret), e.storage
	}
	var fleet limit.Store
	if store := e.stores[defaultStore]; store != nil && !e.rehearses {
		fleet = store
	}
	desk.Open(e.leases, fleet)
}

// liftForPass withdraws the objection of a list from the holder of a pass, and from what cannot carry one.
func (p *Policy) liftForPass(ev *Event, mode Mode, dryRun bool, d *Decision) {
	if d.Reason != verdict.ReasonNone && d.Challengeable() {
		p.engine.challenges.Lift(ev, mode, dryRun, p.inForce(), d)
	}
}

func (at Placement) fitsChallenge(p *Policy) error {
	switch {
	case !p.Challenges():
		return nil
	case at.Plane != PlaneHTTP:
		return errors.New("`action challenge` needs a browser, and layer4 has none: use a policy that rejects")
	case at.Matcher:
		return errors.New("a matcher only chooses a route, so it cannot show a challenge: use the directive, or a policy without `action challenge`")
	case p.judgesConnections():
		return errors.New("`action challenge` answers a request, and `source peer` and `unit connections` judge before there is one: remove one of them")
	}
	return nil
}

// keepSecret saves a generated secret once the config is the running one.
func (e *Engine) keepSecret(ctx context.Context) {
	if c := e.challenges; c.Storage != nil {
		c.Secret.Restore(c.Storage)
		e.running.Go(func() { c.Secret.Keep(ctx, c.Storage, e.host.Committed, e.host.Log) })
	}
}

// secretStored is nil unless the secret belongs in storage.
func (e *Engine) secretStored() *bool {
	c := e.challenges
	if c.Storage == nil {
		return nil
	}
	return new(c.Secret.Problem() == "")
}
