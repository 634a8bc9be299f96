// Package logwalk takes requests through a config's HTTP routes, to find the
// handlers that each would reach: logged requests and test cases through a config that
// is not running, or one that an operator describes through the running config. It asks
// Caddy's own matchers and applies rewrites, and runs no handler that answers.
//
// Where the way depends on something that is not known, the walk goes on, and
// the checkpoints that it then reaches are told why it is unknown whether they apply.
package logwalk

import (
	"cmp"
	"net/http"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/accesslog"
)

// Checkpoint stands for a guard handler. whyUnknown is set if it is not known
// that the request gets there, and then it must not refuse.
type Checkpoint func(v *Visit, whyUnknown string) (refused bool)

// Visit is one request on its way through the routes.
type Visit struct {
	Record *accesslog.Record
	// Request is rebuilt from Record, and has the context that Caddy gives one. A logged
	// header is in it once [Visit.Lacks] has been asked about that header.
	Request *http.Request

	server *server
	// loadedHeader is the one logged header that Request has so far, or anyHeader for all.
	loadedHeader string

	// Each of these is a reason, or "" while the thing is known.
	methodUnknown, uriUnknown string
	mayHaveEnded              string

	// described is nil for a logged request.
	described *described
	// answeredBy is the handler that ended the walk, if that is known.
	answeredBy string
	// status and aborted are that handler's answer to a case, if the config spells it out.
	status  int
	aborted bool

	changedHeaders []string
	// copied has the headers that forward_auth has set, and whether the log has their values.
	copied map[string]bool
	// userUnknown is set after authentication, if the log does not say who signed in.
	userUnknown bool
	// groups holds the route groups that are used up, with "" or why that is unknown.
	groups      map[string]string
	invocations int
}

// step does what a handler does to the way of a request, and reports whether
// the request ends there. whyUnknown is that of the routes around it.
type step func(v *Visit, whyUnknown string) (ends bool)

type route struct {
	matchers Matchers
	group    string
	terminal bool
	steps    []step
}

// walk reports whether the request ends in these routes, given that it gets to them.
func (v *Visit) walk(routes []route, whyUnknown string) (ends bool) {
	for i := range routes {
		r := &routes[i]
		groupUnknown, used := v.groups[r.group]
		if used && groupUnknown == "" {
			continue
		}
		matches, matchUnknown := r.matchers.Match(v)
		if !matches {
			continue
		}
		own := cmp.Or(matchUnknown, groupUnknown)
		if r.group != "" {
			if v.groups == nil {
				v.groups = map[string]string{}
			}
			v.groups[r.group] = cmp.Or(whyUnknown, matchUnknown)
		}
		if v.take(r.steps, cmp.Or(whyUnknown, own)) || r.terminal {
			if own == "" {
				return true
			}
			v.mayEnd(own)
		}
	}
	return false
}

func (v *Visit) take(steps []step, whyUnknown string) (ends bool) {
	for _, next := range steps {
		if next(v, whyUnknown) {
			return true
		}
	}
	return false
}

// mayEnd makes it unknown whether anything after this point is reached.
func (v *Visit) mayEnd(why string) { v.mayHaveEnded = cmp.Or(v.mayHaveEnded, why) }

func (c Checkpoint) step(v *Visit, whyUnknown string) bool {
	return c(v, cmp.Or(whyUnknown, v.mayHaveEnded))
}
