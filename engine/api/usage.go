package api

const (
	// MostUsagePerPage is the largest Limit of a [UsageRequest].
	MostUsagePerPage = 100_000
	// OtherKeys is the Key of the row that sums the keys for which a full table had no place.
	OtherKeys = "others"
	// Unlimited is the Rate of a key that has none.
	Unlimited = "unlimited"
)

// UsageRequest picks the usage of one calendar quota. Only Policy is required.
type UsageRequest struct {
	Policy string `json:"policy"`
	// Key is the value that the limiter counts by, or the form that a list shows.
	Key string `json:"key,omitempty"`
	// Period is such as "2026-12", "2026-W49" or "2026-12-07".
	Period string `json:"period,omitempty"`
	// Search is a part of a label, a plan, a key's value, or the start of a key as it is shown.
	Search string `json:"search,omitempty"`
	// Limit is the size of a page. The default is 100.
	Limit int `json:"limit,omitempty"`
	// After is the Next of the page before. The pages of one list show one moment.
	After string `json:"after,omitempty"`
}

// UsageList is one page of usage: the newest period first, and in each the key that has used most.
type UsageList struct {
	Policy string `json:"policy"`
	// Periods are the running one and the three before it.
	Periods []string `json:"periods"`
	Usage   []Usage  `json:"usage"`
	// Total counts the rows on all pages.
	Total int `json:"total"`
	// Next asks for the next page, and is empty on the last.
	Next string `json:"next,omitempty"`
	// Problems say why some usage may be missing. Like Notes, they are on the first page.
	Problems []string `json:"problems,omitempty"`
	Notes    []string `json:"notes,omitempty"`
}

// Usage is what one key has used in one period.
type Usage struct {
	Label string `json:"label"`
	// Key is an address, a network, a hashed key or [OtherKeys].
	Key    string `json:"key"`
	Period string `json:"period"`
	Used   int64  `json:"used"`
	// Limit includes Granted. It is null if Rate is unlimited, or is per another time than the period.
	Limit   *int64 `json:"limit"`
	Granted int64  `json:"granted"`
	// Plan is the key's value of the limiter's tier.
	Plan string `json:"plan"`
	Rate string `json:"rate"`
}

// GrantRequest adds to one key's quota for the running period.
type GrantRequest struct {
	Policy string `json:"policy"`
	Key    string `json:"key"`
	Amount int64  `json:"amount"`
	Reason string `json:"reason,omitempty"`
}

// UnknownTier is a value that requests have brought within the last hour, and the limiter's tier lacks.
type UnknownTier struct {
	Value    string `json:"value"`
	Requests int64  `json:"requests"`
	// Like is the tier that it may be a typo of.
	Like string `json:"like,omitempty"`
}
