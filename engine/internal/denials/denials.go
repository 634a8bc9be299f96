// Package denials has the checks that an abuse_defense makes before its bucket.
package denials

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"github.com/caddyguard/caddy-guard/engine/internal/ipacl"
	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// Checks is immutable.
type Checks struct {
	networks     *iprange.Table
	agents       [][]byte
	requireAgent bool
}

// New compiles the networks to deny, and the texts that a User-Agent must not contain in any case.
func New(networks, agents []string, requireAgent bool) (*Checks, error) {
	table, err := ipacl.NewSet(networks)
	if err != nil {
		return nil, err
	}
	c := &Checks{networks: table, requireAgent: requireAgent}
	for _, part := range agents {
		c.agents = append(c.agents, appendLower(nil, part))
	}
	return c, nil
}

// OfAddress returns the checks that need no User-Agent.
func (c *Checks) OfAddress() *Checks { return &Checks{networks: c.networks} }

// ReadsAgent reports whether any check is of the User-Agent.
func (c *Checks) ReadsAgent() bool { return len(c.agents) > 0 || c.requireAgent }

// Objection is the reason of the first check that the event fails, if any.
func (c *Checks) Objection(ev *verdict.Event) verdict.Reason {
	if c.networks.Lookup(ev.Client) != 0 {
		return verdict.ReasonDenyCIDR
	}
	if !c.ReadsAgent() {
		return verdict.ReasonNone
	}
	agent, _ := ev.Read(key.UserAgent) // reading a header cannot fail
	if c.requireAgent && strings.TrimSpace(agent) == "" {
		return verdict.ReasonMissingUserAgent
	}
	if len(c.agents) == 0 {
		return verdict.ReasonNone
	}
	var scratch [256]byte
	lowered := appendLower(scratch[:0], agent)
	for _, part := range c.agents {
		if bytes.Contains(lowered, part) {
			return verdict.ReasonDenyUserAgent
		}
	}
	return verdict.ReasonNone
}

// appendLower is [strings.ToLower] without an allocation for ASCII.
func appendLower(buffer []byte, text string) []byte {
	for i := range len(text) {
		c := text[i]
		if c >= utf8.RuneSelf {
			return append(buffer, strings.ToLower(text[i:])...)
		}
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		buffer = append(buffer, c)
	}
	return buffer
}
