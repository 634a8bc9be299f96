package verdict

// Result is how a decision is counted.
type Result uint8

// The results.
const (
	Allowed Result = iota
	Blocked
	WouldBlock
	Counted
	Exempt
	Full
	FailOpen
	// Challenged is a refusal that a pass would lift, and Passed one that it did.
	Challenged
	Passed
	ResultCount
)

func (r Result) String() string {
	return [...]string{"allowed", "blocked", "would_block", "counted", "exempt", "full", "fail_open", "challenged", "passed"}[r]
}

// Reason is why a policy objected to an event, or could not judge it.
type Reason uint8

// The reasons.
const (
	ReasonNone Reason = iota
	ReasonRateLimit
	ReasonDenyCIDR
	ReasonDenyUserAgent
	ReasonMissingUserAgent
	ReasonHoneypot
	ReasonOperatorBan
	ReasonStoreDown
	ReasonInternalError
	ReasonAddressDenied
	ReasonInvalidAddress
	ReasonLocationDenied
	ReasonLocationUnknown
	ReasonConcurrency
	ReasonBanned
	ReasonTableFull
	ReasonBodyTooLarge
	ReasonRepeatedField
	ReasonUnreadableBody
	ReasonNoClientHello
	ReasonUnderLoad
	ReasonPassRate
	ReasonBannedEverywhere
	ReasonDoubtfulBan
	ReasonOverload
	// ReasonOverloadWithoutPass is ReasonOverload for a browser that a pass would put first.
	ReasonOverloadWithoutPass
	ReasonCrawlerDenied
	ReasonImpostor
	ReasonNoAllowedCrawler
	ReasonRobotsTxt
	ReasonCount
)

var reasonNames = [ReasonCount]string{
	ReasonRateLimit:        "rate_limit",
	ReasonDenyCIDR:         "deny_cidr",
	ReasonDenyUserAgent:    "deny_user_agent",
	ReasonMissingUserAgent: "missing_user_agent",
	ReasonHoneypot:         "honeypot",
	ReasonOperatorBan:      "operator_ban",
	ReasonStoreDown:        "store_down",
	ReasonInternalError:    "internal_error",
	ReasonAddressDenied:    "address_denied",
	ReasonInvalidAddress:   "invalid_address",
	ReasonLocationDenied:   "location_denied",
	ReasonLocationUnknown:  "location_unknown",
	ReasonCrawlerDenied:    "crawler_denied",
	ReasonImpostor:         "impostor",
	ReasonNoAllowedCrawler: "no_allowed_crawler",
	ReasonRobotsTxt:        "robots_txt",
	ReasonConcurrency:      "concurrency",
	ReasonBanned:           "banned",
	ReasonBannedEverywhere: "banned_everywhere",
	ReasonDoubtfulBan:      "doubtful_ban",
	ReasonTableFull:        "table_full",
	ReasonBodyTooLarge:     "body_too_large",
	ReasonRepeatedField:    "repeated_field",
	ReasonUnreadableBody:   "unreadable_body",
	ReasonNoClientHello:    "no_client_hello",
	ReasonUnderLoad:        "under_load",
	ReasonPassRate:         "pass_rate",

	ReasonOverload:            "overload",
	ReasonOverloadWithoutPass: "overload",
}

func (r Reason) String() string { return reasonNames[r] }

// IsLimit reports whether waiting, rather than being someone else, would help.
func (r Reason) IsLimit() bool {
	return r == ReasonRateLimit || r == ReasonConcurrency || r == ReasonBanned || r == ReasonTableFull ||
		r == ReasonUnderLoad || r == ReasonPassRate || r == ReasonOverload
}

// IsBusy reports that the site lacks room, through no fault of the client's.
func (r Reason) IsBusy() bool {
	return r == ReasonOverload || r == ReasonStoreDown || r == ReasonTableFull || r == ReasonInternalError
}

// IsUnreadable reports a fault of the request itself.
func (r Reason) IsUnreadable() bool {
	return r == ReasonBodyTooLarge || r == ReasonRepeatedField || r == ReasonUnreadableBody
}

// IsBan reports a ban that holds whatever the policies at a gate say.
func (r Reason) IsBan() bool { return r == ReasonOperatorBan || r == ReasonBannedEverywhere }

// liftedByPass reports whether a pass answers the objection of a policy that challenges.
func (r Reason) liftedByPass() bool {
	switch r {
	case ReasonAddressDenied, ReasonInvalidAddress, ReasonLocationDenied, ReasonLocationUnknown,
		ReasonDenyCIDR, ReasonDenyUserAgent, ReasonMissingUserAgent, ReasonCrawlerDenied, ReasonImpostor, ReasonNoAllowedCrawler,
		ReasonRateLimit, ReasonConcurrency, ReasonTableFull, ReasonUnderLoad, ReasonOverloadWithoutPass:
		return true
	}
	return false
}
