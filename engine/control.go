package engine

import (
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/redisstore"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// The requests and answers of an operator's commands. They are the JSON of the
// admin API, and are described where they are defined.
type (
	Condition      = control.Condition
	Counts         = control.Counts
	ExplainRequest = control.ExplainRequest
	Explanation    = control.Explanation
	FileStatus     = control.FileStatus
	HistoryScope   = control.HistoryScope
	KeyUse         = control.KeyUse
	Minute         = control.Minute
	ModeRequest    = control.ModeRequest
	Override       = control.Override
	OverrideList   = control.OverrideList
	OverrideState  = control.OverrideState
	OverrideStatus = control.OverrideStatus
	OverrideTotals = control.OverrideTotals
	Period         = control.Period
	Place          = control.Place
	PolicyStatus   = control.PolicyStatus
	QuotaLeft      = control.QuotaLeft
	RecentCounts   = control.RecentCounts
	ResetRequest   = control.ResetRequest
	ResetResult    = control.ResetResult
	SetRequest     = control.SetRequest
	Status         = control.Status
	StoreStatus    = control.StoreStatus
	TargetRequest  = control.TargetRequest
	Top            = control.Top
	TopClient      = control.TopClient
	Verb           = control.Verb
	Verdict        = control.Verdict
)

// Settings are the options of a policy that an override can replace. In an
// override, a field that is absent stays as it is, and an empty list clears.
type Settings = setting.Settings

// VerdictUnknown is the result of a [Verdict] whose policy needs a value that was not given.
const VerdictUnknown = control.VerdictUnknown

// Classes of error that an operator's request can meet. Any other error is a
// mistake in the request.
var (
	ErrNotFound         = control.ErrNotFound
	ErrTooManyOverrides = control.ErrTooManyOverrides
)

// Status describes one policy, or for "" every policy, and what they depend on.
func (e *Engine) Status(policy string, scope HistoryScope) (Status, error) {
	return e.control.Status(policy, scope)
}

// Top lists the clients that one policy, or for "" every policy, has objected
// to most. With most zero it lists 20.
func (e *Engine) Top(policy string, most int) (Top, error) {
	return e.control.Top(policy, most)
}

// Explain puts a client to every policy, wherever it is attached, by the code
// that judges live traffic. It spends and counts nothing.
func (e *Engine) Explain(r ExplainRequest) (Explanation, error) {
	return e.control.Explain(r)
}

// Reset clears a client's buckets and bans, here and on every node.
func (e *Engine) Reset(r ResetRequest) (ResetResult, error) {
	return e.control.Reset(r)
}

// Ban refuses addresses at every gate, whatever the modes and exemptions.
func (e *Engine) Ban(r TargetRequest) (OverrideStatus, error) {
	return e.control.Ban(r)
}

// Exempt lifts the limits, and no access list, for addresses or a key.
func (e *Engine) Exempt(r TargetRequest) (OverrideStatus, error) {
	return e.control.Exempt(r)
}

// Set replaces some of a policy's settings. Its counts stay.
func (e *Engine) Set(r SetRequest) (OverrideStatus, error) {
	return e.control.Set(r)
}

// SetMode replaces a policy's mode.
func (e *Engine) SetMode(r ModeRequest) (OverrideStatus, error) {
	return e.control.SetMode(r)
}

// RemoveOverride undoes an override.
func (e *Engine) RemoveOverride(id, reason string) (OverrideStatus, error) {
	return e.control.RemoveOverride(id, reason)
}

// Overrides lists the overrides that have not expired.
func (e *Engine) Overrides() OverrideList {
	return e.control.Overrides()
}

func (e *Engine) newControl(config Config) *control.Control {
	stores := map[string]*redisstore.Store{}
	for name, s := range e.stores {
		stores[name] = s.client
	}
	return control.New(control.Host{
		Log: e.host.Log, Storage: e.storage, Committed: e.host.Committed,
		Files: e.files, Stores: stores, FleetTimeout: time.Duration(config.Stores[control.FleetStore].Timeout),
		Policies: e.controlled, Locate: e.locate, Bans: func() *bans.Rules { return &e.bans.rules().Rules },
		ReasonName: func(reason uint8) string { return Reason(reason).String() },
	}, acquireMemory(e, "overrides", "", control.NewShared))
}
