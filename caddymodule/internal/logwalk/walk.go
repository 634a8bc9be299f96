// Package logwalk takes logged requests through a config's HTTP routes, to
// find the handlers that each would reach. It asks Caddy's own matchers and
// applies rewrites, and runs no handler.
//
// Where the way depends on something that the log lacks, it goes on in doubt:
// the checkpoints that it then reaches are told why they may not apply.
package logwalk

import (
	"cmp"
	"net/http"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/accesslog"
)

// Checkpoint stands for a guard handler. With a doubt, it must not refuse.
type Checkpoint func(v *Visit, doubt string) (refused bool)

// Visit is one logged request on its way through the routes.
type Visit struct {
	Record *accesslog.Record
	// Request is rebuilt from Record, and has the context that Caddy gives one.
	Request *http.Request

	// Each of these is a reason, or "" while the thing is known.
	methodUnknown, uriUnknown string
	mayHaveEnded              string

	changedHeaders []string
	// groups holds the route groups that are used up, or the doubt that they are.
	groups      map[string]string
	invocations int
}

// step does what a handler does to the way of a request, and reports whether
// the request ends there. doubt is that of the routes around it.
type step func(v *Visit, doubt string) (ends bool)

type route struct {
	matchers Matchers
	group    string
	terminal bool
	steps    []step
}

// walk reports whether the request ends in these routes, given that it gets to them.
func (v *Visit) walk(routes []route, doubt string) (ends bool) {
	for i := range routes {
		r := &routes[i]
		groupDoubt, used := v.groups[r.group]
		if used && groupDoubt == "" {
			continue
		}
		matches, matchDoubt := r.matchers.Match(v)
		if !matches {
			continue
		}
		own := cmp.Or(matchDoubt, groupDoubt)
		if r.group != "" {
			if v.groups == nil {
				v.groups = map[string]string{}
			}
			v.groups[r.group] = cmp.Or(doubt, matchDoubt)
		}
		if v.take(r.steps, cmp.Or(doubt, own)) || r.terminal {
			if own == "" {
				return true
			}
			v.mayEnd(own)
		}
	}
	return false
}

func (v *Visit) take(steps []step, doubt string) (ends bool) {
	for _, next := range steps {
		if next(v, doubt) {
			return true
		}
	}
	return false
}

// mayEnd puts everything after this point in doubt.
func (v *Visit) mayEnd(why string) { v.mayHaveEnded = cmp.Or(v.mayHaveEnded, why) }

func (c Checkpoint) step(v *Visit, doubt string) bool { return c(v, cmp.Or(doubt, v.mayHaveEnded)) }
