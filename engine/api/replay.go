package api

import (
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// ReplayRequest asks what a limiter or an abuse_defense would have refused with other
// settings. Those that are unset stay as they are now.
type ReplayRequest struct {
	Policy string `json:"policy"`
	Settings
	// Last is how far back to look. The default is 15 minutes.
	Last setting.Duration `json:"last,omitempty"`
}

// LiveReplay is the answer to a [ReplayRequest].
type LiveReplay struct {
	Policy string `json:"policy"`
	// Draft is the settings that were run, in full.
	Draft Settings `json:"draft"`
	ReplaySummary
	Clients     int     `json:"clients"`
	LastSeconds float64 `json:"last_seconds"`
	// CoveredSeconds is how far back the policy's requests are all still held, at most Last.
	CoveredSeconds float64 `json:"covered_seconds"`
	// Truncated means that the oldest requests within Last are no longer held.
	Truncated bool `json:"truncated"`
	// Peak and Suggested leave out the requests that are exempt, denied by a list, on a tier of
	// their own or not counted for their status.
	Peak      *Peak       `json:"peak,omitempty"`
	Suggested *Suggestion `json:"suggested,omitempty"`
}

// Peak is the most requests that one client made in any second and any minute.
type Peak struct {
	// Client made the requests of PerMinute.
	Client    string `json:"client"`
	PerSecond int64  `json:"per_second"`
	PerMinute int64  `json:"per_minute"`
}

// Suggestion is a limit that leaves headroom above the [Peak]. Burst is zero
// unless the policy is a token bucket.
type Suggestion struct {
	Rate  setting.Rate `json:"rate"`
	Burst int64        `json:"burst"`
}

// ReplaySummary is what a live and an offline replay both report.
type ReplaySummary struct {
	Requests uint64 `json:"requests"`
	// From and To are the times of the first and the last request.
	From        time.Time `json:"from,omitzero"`
	To          time.Time `json:"to,omitzero"`
	SpanSeconds float64   `json:"span_seconds"`
	// WouldBlock counts requests, each under one reason of ByReason.
	WouldBlock uint64            `json:"would_block"`
	ByReason   map[string]uint64 `json:"by_reason"`
	TopClients []ReplayClient    `json:"top_clients"`
	// WouldChallenge is the part of WouldBlock that a pass would lift.
	WouldChallenge uint64 `json:"would_challenge,omitempty"`
	// Notes say, in sentences, where the replay may differ from enforcing.
	Notes []string `json:"notes"`
}

// ReplayClient is a client that a replay refused.
type ReplayClient struct {
	// Client is an IPv4 address or an IPv6 /64, or in a live replay of a limiter its key.
	Client string `json:"client"`
	// Address is where a key that is no address last came from.
	Address string `json:"address,omitempty"`
	// Requests is counted in a live replay only.
	Requests   uint64 `json:"requests,omitempty"`
	WouldBlock uint64 `json:"would_block"`
	// The rest describes its last refused request.
	Policy     string   `json:"policy"`
	Reason     string   `json:"reason"`
	UserAgent  string   `json:"user_agent"`
	Host       string   `json:"host"`
	Method     string   `json:"method"`
	Path       string   `json:"path"`
	Challenged bool     `json:"challenged,omitempty"`
	Crawler    *Crawler `json:"crawler,omitempty"`
}

// OfflineReplay is the result of a replay of access logs.
type OfflineReplay struct {
	ReplaySummary
	Policies []ReplayedPolicy `json:"policies"`
	Unjudged []Unjudged       `json:"unjudged"`
	// Crawlers are those among the requests that met a policy, the busiest first.
	Crawlers []CrawlerCount `json:"crawlers,omitempty"`
}

// ReplayedPolicy counts one policy's decisions in an offline replay.
type ReplayedPolicy struct {
	Policy string `json:"policy"`
	Kind   Kind   `json:"kind"`
	Off    bool   `json:"off,omitempty"`
	// Judged includes the three counts after it.
	Judged     uint64 `json:"judged"`
	WouldBlock uint64 `json:"would_block"`
	// Counted were marked by `action count`, and served.
	Counted uint64 `json:"counted"`
	// Exempt were exempt, or lacked the key.
	Exempt   uint64            `json:"exempt"`
	ByReason map[string]uint64 `json:"by_reason"`
	// WouldChallenge is the part of WouldBlock that a pass would lift.
	WouldChallenge uint64 `json:"would_challenge,omitempty"`
	// AsMatcher counts the times that it chose a route, which refuses nothing.
	AsMatcher uint64 `json:"as_matcher,omitempty"`
}

// Unjudged is a policy that let requests pass for lack of something.
type Unjudged struct {
	Policy string `json:"policy"`
	Reason string `json:"reason"`
	// Requests is zero where a log does not show how many.
	Requests uint64 `json:"requests,omitempty"`
}
