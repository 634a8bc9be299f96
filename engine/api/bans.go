package api

import "time"

// BanRequest picks bans. Every field is optional.
type BanRequest struct {
	// Policy leaves out the bans of other limiters, and those of operators.
	Policy string
	// Client is an address, a network or a hashed key. It picks the bans that
	// touch it, and those that were earned from it.
	Client string
	// Everywhere leaves out the bans that hold at one limiter only.
	Everywhere bool
	// Limit is the size of a page. The default is 100.
	Limit int
	// After is the Next of the page before.
	After string
}

// BanList is one page of bans, newest first.
type BanList struct {
	Bans []Ban `json:"bans"`
	// Total counts the bans on all pages. With over 100,000 records and no client or
	// search, it also counts those whose clients are exempt, as a status does.
	Total int `json:"total"`
	// Next asks for the next page, and is empty on the last.
	Next string `json:"next,omitempty"`
	// Problems are those of [BanTotals].
	Problems []string `json:"problems,omitempty"`
}

// BanTotals sums up the bans that limiters have made, and CrowdSec's decisions.
type BanTotals struct {
	// Count are running, and LogOnly would be.
	Count   int `json:"count"`
	LogOnly int `json:"log_only"`
	// Records also counts the ended bans whose offences are remembered.
	Records  int `json:"records"`
	Capacity int `json:"capacity"`
	// Shared means that a store named default carries them to other nodes.
	Shared bool `json:"shared"`
	// Problems say why bans cannot be held, saved, shared, told of, fetched or mirrored right now.
	Problems []string `json:"problems,omitempty"`
	// CrowdSec is set with that option. Its bans and captchas are part of Count.
	CrowdSec *CrowdSecStatus `json:"crowdsec,omitempty"`
	// NFTables is set with that option.
	NFTables *FirewallStatus `json:"nftables,omitempty"`
}

// FirewallStatus describes this process's table in nftables, whose family is inet.
type FirewallStatus struct {
	Table string `json:"table"`
	// Up means that the kernel took the latest changes.
	Up bool `json:"up"`
}

// CrowdSecStatus counts the decisions of a CrowdSec local API.
type CrowdSecStatus struct {
	Address string `json:"address"`
	// Up means that the last request was answered, and Updated is when one last was.
	Up       bool      `json:"up"`
	Updated  time.Time `json:"updated,omitzero"`
	Bans     int       `json:"bans"`
	Captchas int       `json:"captchas"`
	// Ignored counts those that do not hold, by a cause such as "scope Country".
	Ignored map[string]int `json:"ignored,omitempty"`
}

// Ban is a ban as the admin API, the event guard_ban and a webhook show it.
type Ban struct {
	// Client is an address, a network or a hashed key. Reset takes it.
	Client string `json:"client"`
	// Label is the plain name of the key, if its limiter has that option.
	Label string `json:"label,omitempty"`
	// Address is where the request that earned the ban came from.
	Address string `json:"address,omitempty"`
	// Policy is the limiter. It is empty for an operator's ban, which has the id
	// of its Override.
	Policy   string `json:"policy,omitempty"`
	Override string `json:"override,omitempty"`
	// Decision is the id of one of CrowdSec's, which has an Origin and a Scenario in place
	// of a policy. Captcha means that it only asks for a challenge pass.
	Decision int64  `json:"decision,omitempty"`
	Origin   string `json:"origin,omitempty"`
	Scenario string `json:"scenario,omitempty"`
	Captcha  bool   `json:"captcha,omitempty"`
	// Reason is "rate_limit", "trap", "operator_ban" or "crowdsec", and Rate what the client went over.
	Reason string `json:"reason"`
	Rate   string `json:"rate,omitempty"`
	// Everywhere means that it holds on every site and at every layer4 gate.
	Everywhere bool `json:"everywhere"`
	// LogOnly means that the limiter only shows the ban, and refuses nobody.
	LogOnly bool `json:"log_only,omitempty"`
	// Doubtful means that a page could have induced the offence. So the ban only asks
	// a challenge pass of the client's browsers, and its other programs are served.
	Doubtful bool `json:"doubtful,omitempty"`
	// Offence is 1 for the client's first ban since it was last forgotten.
	Offence int       `json:"offence,omitempty"`
	Start   time.Time `json:"start"`
	End     time.Time `json:"end"`
	// LeftSeconds is the time until End.
	LeftSeconds int64 `json:"left_seconds"`
	// Host and Path are those of the request that earned it, cut to length. The
	// client chose them.
	Host string `json:"host,omitempty"`
	Path string `json:"path,omitempty"`
}
