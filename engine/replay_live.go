package engine

import (
	"fmt"
	"maps"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/replay"
)

// Replay runs a draft over the recent requests of a rate_limit or an
// abuse_defense, as if it had been enforced on them. It changes nothing.
func (e *Engine) Replay(request api.ReplayRequest) (api.LiveReplay, error) {
	return e.replayAt(Now(), request)
}

func (e *Engine) replayAt(now int64, request api.ReplayRequest) (api.LiveReplay, error) {
	if err := replay.Check(request); err != nil {
		return api.LiveReplay{}, err
	}
	named, err := e.control.Named(request.Policy)
	if err != nil {
		return api.LiveReplay{}, err
	}
	live := named.(controlled).Policy
	if why := live.whyNotRecorded(); why != "" {
		return api.LiveReplay{}, fmt.Errorf("%s keeps no recent requests: %s", live, why)
	}
	e.control.Restore()
	changes, err := e.control.Draft(request.Policy, request.Settings)
	if err != nil {
		return api.LiveReplay{}, err
	}
	gate, err := live.draftGate(changes)
	if err != nil {
		return api.LiveReplay{}, err
	}
	defer gate.engine.Close()
	p := gate.policies[0]
	var buffer [1]Decision
	draft := p.limiter.Draft(live.limiter, &gate.group, p.abuse == nil, func(ev Event) (Decision, *Hold) {
		decisions, hold := gate.Decide(&ev, buffer[:])
		return decisions[0], hold
	})
	draft.Settings = p.rules.settings(&p.configured)
	answer := replay.RunLive(request, live.limiter.Log(), draft, now)
	answer.Notes = append(answer.Notes, live.replayNotes()...)
	return answer, nil
}

func (p *Policy) whyNotRecorded() string {
	switch {
	case p.limiter == nil:
		return "only a rate_limit and an abuse_defense do; replay an access log instead, with `caddy guard replay <log> --config <file>`"
	case p.judgesConnections() || slices.Contains(p.attached[PlaneStream][:], true) && !slices.Contains(p.attached[PlaneHTTP][:], true):
		return "it counts no HTTP requests; try a draft in the mode log_only instead"
	case p.limiter.Log() == nil:
		return "recent_requests is off; remove that line from the guard global option, or replay an access log"
	}
	return ""
}

// draftGate returns a gate that enforces the policy with some changes. It is in
// an engine of its own, with empty buckets in memory.
func (p *Policy) draftGate(changes api.Settings) (*Gate, error) {
	tuned, err := p.tune(changes)
	if err != nil {
		return nil, err
	}
	private, err := newEngine(Config{Stores: unusedStores(maps.Keys(p.engine.stores)), RecentRequests: SizeOff}, Host{}, true)
	if err != nil {
		return nil, err
	}
	draft, err := private.define(p.Name(), p.config)
	if err != nil {
		private.Close()
		return nil, err
	}
	draft.configured, draft.exempt, *private.friends = *tuned, p.exempt, *p.engine.friends
	draft.configured.Mode, private.crawlers = ModeEnforce, p.engine.crawlers
	private.control.Borrow(p.engine.control)
	return (&Gate{kind: p.Kind()}).judgingBy(private, []*Policy{draft}), nil
}

func (p *Policy) replayNotes() []string {
	var notes []string
	if p.tuning.Load().Mode == ModeOff {
		notes = append(notes, "The policy is off, and keeps no requests while it is. Set its mode to log_only.")
	}
	if p.abuse != nil && p.abuse.honeypot != nil {
		notes = append(notes, "Request bodies are not kept, so the honeypot is not replayed.")
	}
	if slices.Contains(p.attached[PlaneStream][:], true) {
		notes = append(notes, "Its layer4 traffic is not kept, though it draws on the same quota.")
	}
	return append(notes, p.limiter.ReplayNotes()...)
}
