package verdict

import (
	"fmt"
	"log/slog"
	"runtime/debug"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/calendar"
	"github.com/caddyguard/caddy-guard/engine/internal/challenge"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/internal/throttle"
)

// Action is what a policy does with a client it objects to.
type Action string

// The actions. Each kind of policy takes some of them.
const (
	ActionReject Action = "reject"
	ActionDrop   Action = "drop"
	ActionCount  Action = "count"
	ActionClose  Action = "close"
	// ActionChallenge refuses a client until its browser has earned a pass.
	ActionChallenge Action = "challenge"
)

// Author is the part of a policy that its decisions refer to: what it is called, and
// how it answers. It is fixed once the policy has loaded.
type Author struct {
	// Action is what becomes of an objection in the mode enforce.
	Action Action
	// SharesLocation is set if the policy wants its placeholders on allowed events too.
	SharesLocation bool
	// FailsOpen is set for a policy that serves when it breaks. Access lists refuse.
	FailsOpen bool
	// Prefixes group the addresses in the policy's keys.
	Prefixes key.Prefixes
	// Calendar is set if the policy's windows follow one.
	Calendar *calendar.Calendar
	// Denied answers a client for who it is, OverLimit for how much it sent, and
	// Challenged one that a pass would let in but that cannot show the page.
	Denied, OverLimit, Challenged Refusal
	// Challenger is set if the policy can ask for a pass.
	Challenger *challenge.Challenger
	Log        *slog.Logger

	name   string
	kind   api.Kind
	faults *throttle.Throttle
}

// NewAuthor describes a policy that rejects with 403, until its fields say otherwise.
func NewAuthor(name string, kind api.Kind, log *slog.Logger) Author {
	return Author{name: name, kind: kind, Log: log, Action: ActionReject, Prefixes: key.UsualPrefixes, Denied: forbidden, faults: new(throttle.Throttle)}
}

// Name is the policy's name, written or derived.
func (a *Author) Name() string { return a.name }

// Kind is the policy's directive.
func (a *Author) Kind() api.Kind { return a.kind }

func (a *Author) String() string { return fmt.Sprintf("%s %q", a.kind, a.name) }

// Challenges reports whether the policy has the action "challenge".
func (a *Author) Challenges() bool { return a.Action == ActionChallenge }

// HonoursPasses reports whether a pass can change what the policy decides.
func (a *Author) HonoursPasses() bool { return a.Challenger != nil }

// MarksRequests reports whether the policy tells the upstream of an objection
// instead of refusing.
func (a *Author) MarksRequests() bool { return a.Action == ActionCount }

// Fault decides in place of a policy that broke, and logs the cause.
func (a *Author) Fault(mode api.Mode, cause error) Decision {
	d := Decision{Policy: a, Result: FailOpen, Reason: ReasonInternalError}
	if !a.FailsOpen {
		d.Object(ReasonInternalError, mode)
	}
	if omitted, ok := a.faults.Admit(clock.Now(), 1); ok {
		a.Log.Error("internal fault while judging", "error", cause.Error(), "result", d.Result.String(),
			"omitted", omitted, "stack", string(debug.Stack()))
	}
	return d
}
