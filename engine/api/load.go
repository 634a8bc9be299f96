package api

import "time"

// Load is what a load_shed knows of its upstream.
type Load struct {
	// Shedding means that requests are held back, or in log_only would be. Since is when that began.
	Shedding bool      `json:"shedding"`
	Since    time.Time `json:"since,omitzero"`
	// Capacity is how many requests the upstream was last found to bear at once. It is
	// zero until the first overload.
	Capacity int `json:"capacity"`
	// InFlight are the requests that have had no first byte yet, and Waiting those that have no place yet.
	InFlight int `json:"in_flight"`
	Waiting  int `json:"waiting"`
	// Shares and Takers say who has the upstream's time during an overload. Takers have the largest first.
	Shares LoadShares `json:"shares,omitzero"`
	Takers []Taker    `json:"takers,omitempty"`
}

// LoadShares are parts of the upstream's recent time, from 0 to 1.
type LoadShares struct {
	// Regular is the clients known from calm times, and the holders of a pass.
	Regular float64 `json:"regular"`
	// Returning is those that have asked before during this overload, and New those that have not.
	Returning float64 `json:"returning"`
	New       float64 `json:"new"`
}

// Taker is one of those who use an overloaded upstream most.
type Taker struct {
	Policy string `json:"policy"`
	// Client is an address, a network or a hashed key.
	Client string `json:"client"`
	// Share is its part of the upstream's recent time, from 0 to 1.
	Share    float64 `json:"share"`
	InFlight int     `json:"in_flight"`
	Waiting  int     `json:"waiting"`
}
