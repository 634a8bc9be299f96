package api

import (
	"time"
)

// Status is what `caddy guard status` reports about one node.
type Status struct {
	Time time.Time `json:"time"`
	// Started is when the process began. No count reaches further back.
	Started time.Time `json:"started"`
	// Policies have those with a fault first, and are otherwise sorted by name.
	Policies  []PolicyStatus `json:"policies"`
	Files     []FileStatus   `json:"files"`
	Stores    []StoreStatus  `json:"stores"`
	Overrides OverrideTotals `json:"overrides"`
	// Bans is set if a limiter has `ban`, and with `crowdsec` or `nftables`.
	Bans *BanTotals `json:"bans,omitempty"`
	// History is the sum over Policies, for the scope "total".
	History []Minute `json:"history,omitempty"`
}

// HistoryScope says which per-minute counts a [Status] carries: "true"
// for each policy's, "total" for their sum, and "false" or unset for none.
type HistoryScope string

// The scopes.
const (
	HistoryNone  HistoryScope = "false"
	HistoryEach  HistoryScope = "true"
	HistoryTotal HistoryScope = "total"
)

// Condition is the one word for the state of a policy, such as "Enforcing".
type Condition string

// The conditions. Of several, a policy reports the one that says most about its requests.
const (
	ConditionInvalidPolicy   Condition = "InvalidPolicy"
	ConditionPending         Condition = "Pending"
	ConditionNoRoutes        Condition = "NoRoutes"
	ConditionOff             Condition = "Off"
	ConditionShedding        Condition = "Shedding"
	ConditionStoreDown       Condition = "StoreDown"
	ConditionSourceMissing   Condition = "SourceMissing"
	ConditionSourceHeld      Condition = "SourceHeld"
	ConditionClientIPHidden  Condition = "ClientIPHidden"
	ConditionSecretNotStored Condition = "SecretNotStored"
	ConditionTableFull       Condition = "TableFull"
	ConditionCountsNotSaved  Condition = "CountsNotSaved"
	ConditionLogOnly         Condition = "LogOnly"
	ConditionEnforcing       Condition = "Enforcing"
)

// PolicyStatus is the state of one policy.
type PolicyStatus struct {
	Name      string    `json:"name"`
	Kind      Kind      `json:"kind"`
	Mode      Mode      `json:"mode"`
	Condition Condition `json:"condition"`
	// Message explains the condition in a sentence or two.
	Message string `json:"message"`
	// Fault means that the condition is one to act on.
	Fault bool `json:"fault,omitempty"`
	// Origin is "file:line", or empty for a config that was written as JSON.
	Origin string `json:"origin,omitempty"`
	Inline bool   `json:"inline,omitempty"`
	// OneLine means that it has no block, and Matcher is the one on its line. SharedWith
	// counts the other sites that import that line, and so would change with it.
	OneLine    bool   `json:"one_line,omitempty"`
	Matcher    string `json:"matcher,omitempty"`
	SharedWith int    `json:"shared_with,omitempty"`
	// Shorthand is the directive that stands for the policy, such as "protect_login".
	Shorthand string `json:"shorthand,omitempty"`
	// Effective is Configured with the overrides applied.
	Effective  Settings `json:"effective"`
	Configured Settings `json:"configured"`
	// Overrides are the ids of the overrides that name this policy.
	Overrides []string     `json:"overrides,omitempty"`
	Counts    RecentCounts `json:"counts"`
	// Since is when the policy's counts began. Refusals and WouldRefuse count
	// from then, by reason.
	Since       time.Time         `json:"since"`
	Refusals    map[string]uint64 `json:"refusals,omitempty"`
	WouldRefuse map[string]uint64 `json:"would_refuse,omitempty"`
	// Sites are those in which a directive applies it.
	Sites []string `json:"sites,omitempty"`
	// Usage is set for a calendar quota, whose usage can be listed.
	Usage bool `json:"usage,omitempty"`
	// UnknownTiers are up to eight values that got the base rate because no tier has them.
	UnknownTiers []UnknownTier `json:"unknown_tiers,omitempty"`
	// Keys is set for a policy that has buckets.
	Keys  *KeyUse `json:"keys,omitempty"`
	Store string  `json:"store,omitempty"`
	// Load is set for a load_shed.
	Load *Load `json:"load,omitempty"`
	// Bans counts its running bans, or in log_only those that it would have made.
	Bans int `json:"bans,omitempty"`
	// History is the last 60 minutes, oldest first, if it was asked for.
	History []Minute `json:"history,omitempty"`
	// Challenges is set for the action "challenge", and UnderLoad while a key of
	// such a limiter has been over within the last minute.
	Challenges bool `json:"challenges,omitempty"`
	UnderLoad  bool `json:"under_load,omitempty"`
}

// Counts are a policy's decisions over some time. Allowed includes exempt
// clients, and WouldBlock those marked by `action count`.
type Counts struct {
	Allowed    uint64 `json:"allowed"`
	WouldBlock uint64 `json:"would_block"`
	Blocked    uint64 `json:"blocked"`
	FailOpen   uint64 `json:"fail_open"`
	// Challenged and Passed are part of no other count.
	Challenged uint64 `json:"challenged"`
	Passed     uint64 `json:"passed"`
}

// Period is [Counts] with the shares, from 0 to 1, that were objected to.
type Period struct {
	Counts
	BlockRate      float64 `json:"block_rate"`
	WouldBlockRate float64 `json:"would_block_rate"`
}

// RecentCounts cover the last 1, 15 and 60 minutes.
type RecentCounts struct {
	Minute  Period `json:"1m"`
	Quarter Period `json:"15m"`
	Hour    Period `json:"60m"`
}

// Minute is the counts of the minute that starts at Time.
type Minute struct {
	Time time.Time `json:"time"`
	Counts
}

// KeyUse is how full a limiter's table in this process is.
type KeyUse struct {
	Used     int   `json:"used"`
	Capacity int   `json:"capacity"`
	InFlight int64 `json:"in_flight"`
	// Waiting is the requests that `wait` holds.
	Waiting int64 `json:"waiting,omitempty"`
}

// FileStatus describes the data that is serving from one file, URL or DNS name.
type FileStatus struct {
	Path       string    `json:"path"`
	Entries    int       `json:"entries"`
	Timestamp  time.Time `json:"timestamp"`
	AgeSeconds int64     `json:"age_seconds"`
	Stale      bool      `json:"stale"`
	// Error is why the file on disk, or the last answer, is not the one serving.
	Error string `json:"error,omitempty"`
	// Missing means that an optional source has no data yet.
	Missing bool `json:"missing,omitempty"`
	// Held means that an answer looked wrong, and waits to be accepted.
	Held bool `json:"held,omitempty"`
	// NextFetch is when a URL or DNS name is asked again.
	NextFetch time.Time `json:"next_fetch,omitzero"`
}

// StoreStatus is the health of a store. It holds no credential.
type StoreStatus struct {
	Name    string    `json:"name"`
	Address string    `json:"address"`
	Up      bool      `json:"up"`
	Since   time.Time `json:"since"`
	Error   string    `json:"error,omitempty"`
	// Keys is about how many the fleet has in the store.
	Keys    int64 `json:"keys"`
	MaxKeys int64 `json:"max_keys"`
	// Full means that a new key found no room in the last minute.
	Full bool `json:"full,omitempty"`
}

// OverrideTotals sums up the overrides.
type OverrideTotals struct {
	Count int `json:"count"`
	// Limit is the room for each kind: bans of addresses, of networks, and each other verb.
	Limit int `json:"limit"`
	// Shared means that a store named default carries them to other nodes.
	Shared bool `json:"shared"`
	// Problems say why overrides cannot be read, saved or shared right now.
	Problems []string `json:"problems,omitempty"`
}

// Top lists the clients that were objected to most.
type Top struct {
	Clients []TopClient `json:"clients"`
	// Takers are those who use the overloaded upstreams most.
	Takers []Taker `json:"takers,omitempty"`
	// Crawlers are those that each bot_acl has seen, served or not, the busiest first.
	Crawlers []CrawlerCount `json:"crawlers,omitempty"`
}

// TopClient is one client of one policy. Its counts are never too high: they
// start at FirstSeen, when it last entered the summary.
type TopClient struct {
	Policy string `json:"policy"`
	// Client is an address, a network or a hashed key. Reset and exempt take it.
	Client string `json:"client"`
	// Label is the plain name of the key, if its limiter has that option.
	Label string `json:"label,omitempty"`
	// Address is where the client last came from. Ban and explain take it.
	Address    string `json:"address,omitempty"`
	Blocked    uint64 `json:"blocked"`
	WouldBlock uint64 `json:"would_block"`
	// Crawler and Reason are those of the latest objection.
	Crawler   *Crawler  `json:"crawler,omitempty"`
	Reason    string    `json:"reason"`
	FirstSeen time.Time `json:"first_seen"`
	LastSeen  time.Time `json:"last_seen"`
}
