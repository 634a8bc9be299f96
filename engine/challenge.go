package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/challenge"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/passes"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

const (
	defaultDifficulty = 16
	defaultLifetime   = Duration(24 * time.Hour)
	// longestLifetime is the longest that browsers keep a cookie.
	longestLifetime = Duration(400 * 24 * time.Hour)
	shortSecret     = 16
)

var defaultPassRate = Rate{Events: 600, Window: time.Minute}

// Challenge holds the settings that all policies with the action "challenge"
// share. Every field is optional.
type Challenge struct {
	// The leading zero bits that a solution's SHA-256 must have, 1 to 32. Each
	// one doubles the work. The default is 16.
	Difficulty int `json:"difficulty,omitempty"`
	// How long a pass lasts. The default is 24 hours.
	Lifetime Duration `json:"lifetime,omitempty"`
	// The limit for each pass. The default is "600/m".
	Rate Rate `json:"rate,omitzero"`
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
	return firstError(
		between("difficulty", c.Difficulty, 1, challenge.MostDifficulty),
		between("lifetime", c.Lifetime, Duration(time.Second), longestLifetime),
	)
}

// compile reads the template and the secret, even if no policy challenges yet.
func (c Challenge) compile(e *Engine) (*passes.Desk, error) {
	if err := c.Check(); err != nil {
		return nil, err
	}
	compiled := &passes.Desk{Rate: cmp.Or(c.Rate, defaultPassRate)}
	compiled.Difficulty = cmp.Or(c.Difficulty, defaultDifficulty)
	compiled.Lifetime = time.Duration(cmp.Or(c.Lifetime, defaultLifetime))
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
	if compiled.Page, err = challenge.TemplatePage(file, compiled.Difficulty, compiled.Lifetime); err != nil {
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

// asksForPasses readies the challenge for a policy that can ask for a pass.
func (e *Engine) asksForPasses(p *Policy) {
	desk := e.challenges
	if p.Page = desk.PageFor; desk.IsOpen() {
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

// liftForPass withdraws the objection of a list from the holder of a pass.
func (p *Policy) liftForPass(ev *Event, mode Mode, dryRun bool, d *Decision) {
	if d.Reason != verdict.ReasonNone && d.Challengeable() {
		p.engine.challenges.JudgeHolder(ev, mode, dryRun, p.inForce(), d)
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
