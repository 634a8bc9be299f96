package api

import (
	"errors"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// Classes of error that an operator's request can meet. Any other error is a
// mistake in the request.
var (
	ErrNotFound         = errors.New("not found")
	ErrTooManyOverrides = errors.New("too many overrides")
)

// ExplainRequest describes a client to [Control.Explain].
type ExplainRequest struct {
	Address string `json:"address"`
	// Key is the value that limiters count by, such as an API key, or the
	// hashed form that top shows.
	Key string `json:"key,omitempty"`
	// Attributes gives values by name, spelled as in a key:
	// "header:User-Agent", "host", "{http.auth.user.id}".
	Attributes map[string]string `json:"attributes,omitempty"`
	// URL confines the explanation to the policies on that request's way.
	URL string `json:"url,omitempty"`
	// Method goes with URL. The default is GET.
	Method string `json:"method,omitempty"`
	// Headers are the request's. An empty value says that the client sends none.
	Headers map[string]string `json:"headers,omitempty"`
	// Peer is the address that the connection comes from, if that is a proxy's.
	Peer string `json:"peer,omitempty"`
}

// Explanation is what every policy would say to a client's next request.
type Explanation struct {
	Address string `json:"address"`
	// URL and Method are set if they were asked about. Policies is then those
	// on the request's way, in order, up to the first that refuses.
	URL    string `json:"url,omitempty"`
	Method string `json:"method,omitempty"`
	// Result is "refused", "passes" or "unknown", and Summary says it in a sentence or two.
	Result  string `json:"result"`
	Summary string `json:"summary"`
	// AnsweredBy is the handler that answers a request which passes, such as
	// "reverse_proxy" or "static_response 403", if that is known.
	AnsweredBy string    `json:"answered_by,omitempty"`
	Notes      []string  `json:"notes,omitempty"`
	Location   *Place    `json:"location,omitempty"`
	Crawler    *Crawler  `json:"crawler,omitempty"`
	Policies   []Verdict `json:"policies"`
	// Overrides are those that bear on the client or on any policy.
	Overrides []OverrideStatus `json:"overrides"`
	// Bans are those that limiters have put on the client.
	Bans []Ban `json:"bans,omitempty"`
}

// Place is a location in JSON.
type Place struct {
	Country     string `json:"country,omitempty"`
	Subdivision string `json:"subdivision,omitempty"`
	Continent   string `json:"continent,omitempty"`
	ASN         uint32 `json:"asn,omitempty"`
}

// Results of a [Verdict] beside those of a decision.
const (
	VerdictOff = "off"
	// VerdictNotApplicable is for a zone whose matchers leave the request out. It is never shown.
	VerdictNotApplicable = "not_applicable"
	// VerdictUnknown means that the policy needs a value that was not given.
	VerdictUnknown = "unknown"
)

// Verdict is one policy's part of an [Explanation].
type Verdict struct {
	Policy string `json:"policy"`
	Kind   Kind   `json:"kind"`
	Mode   Mode   `json:"mode"`
	// Attached is false for a policy that no route applies.
	Attached bool   `json:"attached"`
	Result   string `json:"result"`
	Reason   string `json:"reason,omitempty"`
	Refused  bool   `json:"refused"`
	// Rule is what decided. File and Line are its place in a list file, or
	// else that of the policy in the Caddyfile.
	Rule     string `json:"rule"`
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
	Location *Place `json:"location,omitempty"`
	// Key names the client's bucket, in the form that reset takes.
	Key   string     `json:"key,omitempty"`
	Quota *QuotaLeft `json:"quota,omitempty"`
	// WaitSeconds is how long until the client would pass, a ban included.
	WaitSeconds int64  `json:"wait_seconds,omitempty"`
	Note        string `json:"note,omitempty"`
	// Needs is what an unknown result lacks: "a key", "the peer", or an attribute
	// as a key spells it. Note has the flag that supplies it.
	Needs string `json:"needs,omitempty"`
	// AsMatcher means that the policy chooses a route here, and so refuses nothing itself.
	AsMatcher bool `json:"as_matcher,omitempty"`
	// Unsure is why it is not known whether the request gets to the policy.
	Unsure string `json:"unsure,omitempty"`
	// NeverPasses is set for a rate of zero, such as a trap's, where waiting does not help.
	NeverPasses bool `json:"never_passes,omitempty"`
	// Refusals counts how often the policy has refused the client lately, as far as top knows.
	Refusals    uint64    `json:"refusals,omitempty"`
	LastRefused time.Time `json:"last_refused,omitzero"`
	// MerelyWould means that the policy would refuse the client, but nothing shows that they have met.
	MerelyWould bool `json:"merely_would,omitempty"`
}

// QuotaLeft is the state of a client's bucket.
type QuotaLeft struct {
	Rate      string `json:"rate"`
	Remaining int64  `json:"remaining"`
	// ResetSeconds is how long until there is more.
	ResetSeconds int64 `json:"reset_seconds"`
}

// ResetRequest asks [Control.Reset] to clear a client's buckets and bans.
type ResetRequest struct {
	// Target is an address, a key, or the form that top shows.
	Target string `json:"target"`
	// Key goes with an address, for limiters that count by both.
	Key string `json:"key,omitempty"`
	// Policy confines the reset to one policy.
	Policy string `json:"policy,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// ResetResult is what a reset did on the node that was asked.
type ResetResult struct {
	// Target is an address, a network or hashed keys.
	Target string `json:"target"`
	// Cleared names the policies that held counts or a ban for the target.
	Cleared []string `json:"cleared"`
	// Lifted holds the ids of the operator's bans that were removed.
	Lifted []string `json:"lifted,omitempty"`
	// Unbanned counts the running bans that were ended, those in Lifted too.
	Unbanned int `json:"unbanned"`
	// Pending means that a store has yet to hear of the reset.
	Pending bool     `json:"pending"`
	Notes   []string `json:"notes,omitempty"`
}

// TargetRequest asks for a ban or an exemption.
type TargetRequest struct {
	// Target is an address, a CIDR or a range; to exempt, also a key.
	Target string `json:"target"`
	// Policy confines an exemption to one limiter.
	Policy string           `json:"policy,omitempty"`
	For    setting.Duration `json:"for"`
	Reason string           `json:"reason,omitempty"`
}

// SetRequest replaces some of a policy's settings in one step.
type SetRequest struct {
	Policy string `json:"policy"`
	// Tier or Key confines a rate to one value of the limiter's tier, or to one of its keys.
	Tier string `json:"tier,omitempty"`
	Key  string `json:"key,omitempty"`
	Settings
	// For is how long it lasts. Unset is until it is removed.
	For    setting.Duration `json:"for,omitempty"`
	Reason string           `json:"reason,omitempty"`
}

// ModeRequest is a [SetRequest] for the mode alone.
type ModeRequest struct {
	Policy string           `json:"policy"`
	Mode   Mode             `json:"mode"`
	For    setting.Duration `json:"for,omitempty"`
	Reason string           `json:"reason,omitempty"`
}

// Verb is the command that made an override: "ban", "exempt", "set", "mode" or "grant".
type Verb string

// The verbs.
const (
	VerbBan    Verb = "ban"
	VerbExempt Verb = "exempt"
	VerbSet    Verb = "set"
	VerbMode   Verb = "mode"
	VerbGrant  Verb = "grant"
)

// Override is an operator's change to the running config, as it is stored.
// It never changes once made.
type Override struct {
	ID   string `json:"id"`
	Verb Verb   `json:"verb"`
	// Target is the addresses of a ban or an exemption, or else its hashed
	// keys with spaces setting.Between.
	Target string `json:"target,omitempty"`
	Policy string `json:"policy,omitempty"`
	// Tier or Key confines a rate. A key is an address, a network or hashed.
	Tier string `json:"tier,omitempty"`
	Key  string `json:"key,omitempty"`
	Settings
	// Grant is what a grant adds to the key's quota, with the window that it was made for.
	Grant setting.Rate `json:"grant,omitzero"`
	// CountsAs lets a grant follow its quota's counts when an edit renames the limiter.
	CountsAs string `json:"counts_as,omitempty"`
	Reason   string `json:"reason,omitempty"`
	// Node is the host name of the node that was asked.
	Node    string    `json:"node,omitempty"`
	Created time.Time `json:"created"`
	// Expires is zero for an override that lasts until it is removed.
	Expires time.Time `json:"expires,omitzero"`
}

// OverrideState says what has become of an override on this node:
// "active", "pending", "unused", "invalid" or "removed".
type OverrideState string

// The states.
const (
	StateActive OverrideState = "active"
	// StatePending is in force here, but not yet saved or shared.
	StatePending OverrideState = "pending"
	// StateUnused names a policy that this node does not have.
	StateUnused OverrideState = "unused"
	// StateInvalid was rejected by this node.
	StateInvalid OverrideState = "invalid"
	// StateRemoved is only seen in the answer to a removal.
	StateRemoved OverrideState = "removed"
)

// OverrideStatus is an override and its state.
type OverrideStatus struct {
	Override
	State OverrideState `json:"state"`
	// Label is the plain name of the key, if its limiter has that option.
	Label string `json:"label,omitempty"`
	// Notes, in the answer to a command, are for whoever gave it, as that its key has never been seen.
	Notes []string `json:"notes,omitempty"`
	// Message explains a state that is not the usual one.
	Message string `json:"message,omitempty"`
	// Replaced, in the answer to a command, holds the ids of the older
	// overrides that it removed, as pointless or to make room.
	Replaced []string `json:"replaced,omitempty"`
}

// OverrideList is every override, oldest first.
type OverrideList struct {
	Overrides []OverrideStatus `json:"overrides"`
	// Problems are those of [OverrideTotals].
	Problems []string `json:"problems,omitempty"`
}

// RefreshRequest asks for URLs and DNS names to be fetched now.
type RefreshRequest struct {
	// Policy names a policy or a locator. Unset, everything is fetched.
	Policy string `json:"policy,omitempty"`
	// Accept takes the answers that are held, or would be. If some sources are held, only those are fetched.
	Accept bool `json:"accept,omitempty"`
}

// RefreshResult has one entry for each URL or DNS name that was asked.
type RefreshResult struct {
	Sources []RefreshedSource `json:"sources"`
}

// RefreshedSource is the state of a source after a fetch.
type RefreshedSource struct {
	FileStatus
	// Result is "updated", "unchanged", "held" or "failed".
	Result string `json:"result"`
}
