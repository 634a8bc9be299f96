// Package site describes where in a layer4 config a matcher or handler stands.
package site

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/mholt/caddy-l4/layer4"
)

// Site is the place of one matcher or handler.
type Site struct {
	// Listen is the server's addresses, as written.
	Listen []string
	// Streams and Datagrams say what those addresses carry.
	Streams, Datagrams bool
	// UnixOnly is set if none of them can be reached over a network.
	UnixOnly bool
	// IdleTimeout is how long the server keeps a UDP flow that is silent.
	IdleTimeout time.Duration
	// InListener is set inside the listener wrapper of an HTTP server, and
	// Wrappers then holds all of that server's.
	InListener bool
	Wrappers   []json.RawMessage
	// InTee is set inside the branch of a tee handler.
	InTee bool
	// Matchers holds the matcher sets of each route around the module, the
	// outermost first.
	Matchers [][]caddy.ModuleMap
	// Before holds each list of routes around the module, the outermost first,
	// up to the route that leads to it. That route has only the handlers that
	// run before the module.
	Before [][]layer4.Route
}

// Matches reports whether a route around the module needs this matcher to match.
func (s Site) Matches(matcher string) bool {
	return slices.ContainsFunc(s.Matchers, func(sets []caddy.ModuleMap) bool {
		return len(sets) > 0 && !slices.ContainsFunc(sets, func(set caddy.ModuleMap) bool { return set[matcher] == nil })
	})
}

// CutBefore shortens the innermost route of Before to its first n handlers.
func (s Site) CutBefore(n int) {
	if route := s.innermost(); route != nil {
		route.HandlersRaw = route.HandlersRaw[:min(n, len(route.HandlersRaw))]
	}
}

// Handlers returns the handlers of the innermost route of Before.
func (s Site) Handlers() []json.RawMessage {
	if route := s.innermost(); route != nil {
		return route.HandlersRaw
	}
	return nil
}

func (s Site) innermost() *layer4.Route {
	if len(s.Before) == 0 {
		return nil
	}
	routes := s.Before[len(s.Before)-1]
	return &routes[len(routes)-1]
}
