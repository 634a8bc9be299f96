package api

import "time"

// Proof says what is known of a client's claim to be a crawler.
type Proof string

// The proofs.
const (
	// ProofRanges and ProofDNS verify the claim.
	ProofRanges Proof = "ranges"
	ProofDNS    Proof = "dns"
	// ProofImpostor means that the claim was checked, and is false.
	ProofImpostor Proof = "impostor"
	// ProofPending means that a list or an answer from DNS is lacking.
	ProofPending Proof = "pending"
	// ProofClaimed means that nothing verifies or refutes the claim.
	ProofClaimed Proof = "claimed"
)

// Verifies reports whether the client is who it says.
func (p Proof) Verifies() bool { return p == ProofRanges || p == ProofDNS }

// Crawler is who a client claims to be, and whether its address agrees.
type Crawler struct {
	Name     string `json:"name"`
	Category string `json:"category"`
	Proof    Proof  `json:"proof"`
}

// String is a form such as "googlebot (search, verified by dns)". A nil Crawler gives "".
func (c *Crawler) String() string {
	if c == nil {
		return ""
	}
	proof := string(c.Proof)
	if c.Proof.Verifies() {
		proof = "verified by " + proof
	}
	return c.Name + " (" + c.Category + ", " + proof + ")"
}

// CrawlerCount is the requests of one crawler that had one proof.
type CrawlerCount struct {
	Crawler
	// Policy is the bot_acl that saw them. A replay leaves it out.
	Policy   string `json:"policy,omitempty"`
	Requests uint64 `json:"requests"`
	// Denied is how many of them were refused, or would have been.
	Denied   uint64    `json:"denied"`
	LastSeen time.Time `json:"last_seen"`
}
