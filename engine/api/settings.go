// Package api has what the admin API sends and takes. The routes under /guard/,
// `caddy guard` and the dashboard all speak these types, so their JSON is a promise to users.
package api

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
)

// Kind is a kind of policy, spelled as its directive.
type Kind string

// Mode says whether a policy's refusals take effect.
type Mode string

// The modes. ModeLogOnly decides and spends as ModeEnforce does, but serves.
const (
	ModeEnforce Mode = "enforce"
	ModeLogOnly Mode = "log_only"
	ModeOff     Mode = "off"
)

// Settings are the options of a policy that an override can replace. In an
// override, a field that is absent stays as it is, and an empty list clears.
type Settings struct {
	Mode             Mode     `json:"mode,omitempty"`
	Rate             string   `json:"rate,omitempty"`
	Burst            int64    `json:"burst,omitempty"`
	DenyCIDR         []string `json:"deny_cidr,omitzero"`
	DenyUserAgent    []string `json:"deny_user_agent,omitzero"`
	RequireUserAgent *bool    `json:"require_user_agent,omitempty"`
}

// Overlay lays later settings over earlier ones.
func Overlay(s, later Settings) Settings {
	s.Mode, s.Rate, s.Burst = cmp.Or(later.Mode, s.Mode), cmp.Or(later.Rate, s.Rate), cmp.Or(later.Burst, s.Burst)
	s.RequireUserAgent = cmp.Or(later.RequireUserAgent, s.RequireUserAgent)
	if later.DenyCIDR != nil {
		s.DenyCIDR = later.DenyCIDR
	}
	if later.DenyUserAgent != nil {
		s.DenyUserAgent = later.DenyUserAgent
	}
	return s
}

// IsZero reports whether no field is set.
func IsZero(s Settings) bool { return reflect.ValueOf(s).IsZero() }

// Summary spells the fields that are set as the Caddyfile would, in one short line.
func (s Settings) Summary() string {
	var parts []string
	if s.Mode != "" {
		parts = append(parts, "mode "+string(s.Mode))
	}
	if s.Rate != "" {
		parts = append(parts, "rate "+s.Rate)
	}
	if s.Burst != 0 {
		parts = append(parts, fmt.Sprint("burst ", s.Burst))
	}
	for i, list := range [][]string{s.DenyCIDR, s.DenyUserAgent} {
		switch option := [...]string{"deny_cidr", "deny_user_agent"}[i]; {
		case list == nil:
		case len(list) == 0:
			parts = append(parts, "no "+option)
		case len(list) > 3:
			parts = append(parts, fmt.Sprintf("%s (%d entries)", option, len(list)))
		default:
			parts = append(parts, fmt.Sprintf("%s %.120s", option, strings.Join(list, " ")))
		}
	}
	if s.RequireUserAgent != nil {
		parts = append(parts, fmt.Sprint("require_user_agent ", *s.RequireUserAgent))
	}
	return strings.Join(parts, ", ")
}
