package engine

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/recent"
)

const defaultReplaySpan = Duration(15 * time.Minute)

// ReplayRequest asks what an abuse_defense would have refused with other
// settings. Those that are unset stay as they are now.
type ReplayRequest struct {
	Policy string `json:"policy"`
	Settings
	// Last is how far back to look. The default is 15 minutes.
	Last Duration `json:"last,omitempty"`
}

// LiveReplay is the answer to a [ReplayRequest].
type LiveReplay struct {
	Policy string `json:"policy"`
	// Draft is the settings that were run, in full.
	Draft Settings `json:"draft"`
	ReplaySummary
	Clients     int     `json:"clients"`
	LastSeconds float64 `json:"last_seconds"`
	// Truncated means that the oldest requests within Last are no longer held.
	Truncated bool `json:"truncated"`
	// Peak and Suggested leave out the requests that are exempt or denied by a list.
	Peak      *Peak       `json:"peak,omitempty"`
	Suggested *Suggestion `json:"suggested,omitempty"`
}

// Replay runs a draft over an abuse_defense's recent requests, as if it had
// been enforced on them. It changes nothing.
func (e *Engine) Replay(request ReplayRequest) (LiveReplay, error) {
	return e.replayAt(Now(), request)
}

func (e *Engine) replayAt(now int64, request ReplayRequest) (LiveReplay, error) {
	last := cmp.Or(request.Last, defaultReplaySpan)
	switch {
	case request.Policy == "":
		return LiveReplay{}, optionError("policy", "it is missing: name an abuse_defense")
	case request.Mode != "":
		return LiveReplay{}, optionError("mode", "a draft is always replayed as if enforced: remove it")
	case last < 0:
		return LiveReplay{}, optionError("last", "it must be a positive duration, such as 15m")
	}
	live, err := e.policyNamed(request.Policy)
	if err != nil {
		return LiveReplay{}, err
	}
	if live.kind != KindAbuseDefense {
		return LiveReplay{}, fmt.Errorf("%s keeps no recent requests, only an abuse_defense does: "+
			"replay an access log instead, with `caddy guard replay <log> --config <file>`", live)
	}
	e.restoreOverrides()
	draft, err := live.retune(request.Settings)
	if err != nil {
		return LiveReplay{}, err
	}
	gate, err := live.understudy(*draft)
	if err != nil {
		return LiveReplay{}, err
	}
	defer gate.engine.Close()

	snapshot := live.abuse.recent.Snapshot()
	defer snapshot.Close()
	from := now - int64(last)
	answer := replayRecent(gate, snapshot, from)
	answer.Policy, answer.LastSeconds = live.name, roundedSeconds(int64(last))
	answer.Draft = live.settings(draft)
	answer.Draft.Mode = ""
	answer.Truncated = snapshot.DroppedUntil != 0 && snapshot.DroppedUntil >= from
	answer.Notes = append(answer.Notes, live.replayNotes(answer.Truncated)...)
	return answer, nil
}

// understudy returns a gate that enforces a tuning in the policy's place. It
// is in an engine of its own, with empty buckets in memory.
func (p *Policy) understudy(settings tuning) (*Gate, error) {
	private, err := New(Config{}, Host{})
	if err != nil {
		return nil, err
	}
	draft, err := private.define(p.name, AbuseDefense{MaxKeys: p.limiter.config.MaxKeys})
	if err != nil {
		return nil, err
	}
	settings.mode = ModeEnforce
	draft.configured, draft.exempt, draft.abuse.recent = settings, p.exempt, nil
	private.restoreOverrides() // or the first decision would, and drop those that it is lent
	private.incident.Store(p.engine.incident.Load())
	gate := &Gate{engine: private, kind: KindAbuseDefense}
	gate.add(draft)
	return gate, nil
}

func replayRecent(gate *Gate, snapshot *recent.Snapshot, from int64) LiveReplay {
	var tally replayTally
	var cutAgents uint64
	var buffer [1]Decision
	var current recentAttributes
	requests, limited := map[netip.Prefix]uint64{}, arrivals{}
	for current.Request = range snapshot.Since(from) {
		ev := Event{Client: current.Client, Time: current.Time, Attributes: &current}
		client := clientOf(ev.Client)
		requests[client]++
		tally.saw(ev.Time)
		decisions, _ := gate.Decide(&ev, buffer[:]) // an abuse_defense holds nothing
		d := &decisions[0]
		if d.Refused {
			tally.refuse(&ev, d)
		} else if current.UserAgentCut {
			cutAgents++
		}
		if d.keyed && d.Result != Exempt {
			limited[client] = append(limited[client], ev.Time)
		}
	}
	answer := LiveReplay{Clients: len(requests)}
	answer.ReplaySummary = tally.summary(func(client netip.Prefix) uint64 { return requests[client] })
	answer.Peak, answer.Suggested = limited.suggest()
	if answer.Suggested != nil && answer.SpanSeconds < time.Minute.Seconds() {
		answer.Notes = append(answer.Notes, "The requests span less than a minute, so the suggested rate may be too low.")
	}
	if cutAgents > 0 && len(gate.policies[0].configured.screens.agents) > 0 {
		answer.note("Some user agents were too long to keep whole, so deny_user_agent saw only their start (requests: %d).", cutAgents)
	}
	return answer
}

func (p *Policy) replayNotes(truncated bool) []string {
	var notes []string
	if truncated {
		notes = append(notes, "Older requests are no longer in memory, so the span is shorter than was asked for. An access log reaches further back.")
	}
	if p.tuning.Load().mode == ModeOff {
		notes = append(notes, "The policy is off, and keeps no requests while it is. Set its mode to log_only.")
	}
	if p.abuse.honeypot != nil {
		notes = append(notes, "Request bodies are not kept, so the honeypot is not replayed.")
	}
	if p.limiter.core.Store != nil {
		notes = append(notes, "Only this node's requests are replayed. Enforcing counts those of every node that shares the store.")
	}
	return notes
}

// recentAttributes answers for a request out of a ring.
type recentAttributes struct{ recent.Request }

func (a *recentAttributes) Attribute(attribute *Attribute) (string, error) {
	switch attribute {
	case userAgent:
		return a.UserAgent, nil
	case requestHost:
		return a.Host, nil
	case requestMethod:
		return a.Method, nil
	case requestPath:
		return a.Path, nil
	}
	return "", nil
}
