package control

import "github.com/caddyguard/caddy-guard/engine/api"

// Place is where a policy is written in a Caddyfile. It is zero for a config in JSON.
type Place struct {
	File string
	Line int
	// Site and Matcher are those of an inline policy.
	Site, Matcher string
	OneLine       bool
	Shorthand     string
}

// sitesByLine has, for each line that defines a policy, the sites that have one from it.
// Several do if the line is in a snippet or a file that they import.
type sitesByLine map[Place]map[string]bool

func (c *Control) sitesByLine() sitesByLine {
	sites := sitesByLine{}
	for _, p := range c.policies() {
		if line := (Place{File: p.Place.File, Line: p.Place.Line}); p.Place.Site != "" {
			if sites[line] == nil {
				sites[line] = map[string]bool{}
			}
			sites[line][p.Place.Site] = true
		}
	}
	return sites
}

// describe tells an operator what editing a policy's line takes, and what else it changes.
func (sites sitesByLine) describe(at Place, s *api.PolicyStatus) {
	s.OneLine, s.Matcher, s.Shorthand = at.OneLine, at.Matcher, at.Shorthand
	s.SharedWith = max(len(sites[Place{File: at.File, Line: at.Line}])-1, 0)
}
