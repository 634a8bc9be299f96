package api

// UnbanRequest asks for all of a client's bans to be lifted.
type UnbanRequest struct {
	// Target is an address, a network, a key, or the form that top shows.
	Target string `json:"target"`
	Reason string `json:"reason,omitempty"`
}

// UnbanResult is what was lifted on the node that was asked.
type UnbanResult struct {
	// Target is an address, a network or hashed keys.
	Target string `json:"target"`
	// Bans are the newest 100 of the Total that were lifted.
	Bans  []Ban `json:"bans"`
	Total int   `json:"total"`
	// Pending means that a store has yet to hear of it.
	Pending bool `json:"pending"`
	// Notes say what still refuses the client.
	Notes []string `json:"notes,omitempty"`
}

// BanSearch picks bans. It is a request's body, since Caddy logs URLs and Search may be a secret.
type BanSearch struct {
	// Search is an address, a network, a key, or a part of a ban's address, policy, host or path.
	Search string `json:"search,omitempty"`
	// These are as in a [BanRequest].
	Policy string `json:"policy,omitempty"`
	Limit  int    `json:"limit,omitempty"`
	After  string `json:"after,omitempty"`
}
