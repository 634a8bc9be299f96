package setting

import "fmt"

// Origin is a place in a Caddyfile. It puts a file and line into errors that
// only show at load, and names inline policies.
type Origin struct {
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
	// The first address of the enclosing site block.
	Site string `json:"site,omitempty"`
	// Its further addresses, with spaces between.
	OtherSites string `json:"other_sites,omitempty"`
	// The directive's matcher as written, such as "/api/*" or "@api".
	Matcher string `json:"matcher,omitempty"`
	// Set for a rate that is written without a block.
	OneLine bool `json:"one_line,omitempty"`
	// The directive that stands for this one, such as "protect_login".
	Shorthand string `json:"shorthand,omitempty"`
}

// String is "file:line", or empty for a config that was written as JSON.
func (o Origin) String() string {
	if o.Line == 0 {
		return ""
	}
	return fmt.Sprintf("%s:%d", o.File, o.Line)
}

// At is the suffix with which Caddy's own errors name a line.
func (o Origin) At() string {
	if o.Line == 0 {
		return ""
	}
	return ", at " + o.String()
}

// Wrap puts the subject before an error and the place after it.
func (o Origin) Wrap(subject string, err error) error {
	return fmt.Errorf("%s: %w%s", subject, err, o.At())
}
