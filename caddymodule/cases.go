package caddymodule

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/cases"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/describe"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/logwalk"
	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/engine/api"
)

// casesBegin is where the cases' clock starts, so that a run gives the same result on any
// day. It is in the middle of a week and of a month in every time zone.
var casesBegin = time.Date(2026, time.January, 14, 12, 0, 0, 0, time.UTC)

// RunCases judges cases by the HTTP policies of a JSON config, in order and on one clock.
// Like [ReplayLogs], it is for a command. It fetches nothing: copies has what
// stands in for the answer of a URL, by the URL's name.
func RunCases(configJSON []byte, all []cases.Case, copies map[string][]byte) (*cases.Report, error) {
	run := &caseRun{now: casesBegin.UnixNano()}
	offline, err := loadOffline(configJSON, "", run, func(config engine.Config) (*engine.Rehearsal, error) {
		return engine.NewTrial(config, expandAtLoad, copies)
	})
	if err != nil {
		return nil, err
	}
	defer offline.rehearsal.Engine().Close()
	run.offlineConfig = offline
	offline.servers.Front = run.front

	report := &cases.Report{Cases: len(all), Failures: []cases.Failure{}}
	if report.Notes, err = offline.rehearsal.Unfetched(); err != nil {
		return nil, err
	}
	for i := range all {
		if failure := run.judge(&all[i]); failure != nil {
			report.Failures = append(report.Failures, *failure)
		}
	}
	return report, nil
}

// caseRun stands in for the handlers and matchers on the way of each case's requests.
type caseRun struct {
	*offlineConfig
	now int64
	caseRequest
}

// caseRequest is what the policies have made of one request.
type caseRequest struct {
	visit *logwalk.Visit
	holds []*engine.Hold
	// refusal is set once a policy has turned the request away.
	refusal *cases.Outcome
	// matched is set once a policy has chosen a route.
	matched bool
	// problem is why the request cannot be judged.
	problem string
	// verdicts are kept only if explains is set.
	explains bool
	verdicts []api.Verdict
}

// judge returns nil for a case that passes.
func (r *caseRun) judge(c *cases.Case) *cases.Failure {
	r.now += int64(c.After)
	failure := &cases.Failure{Name: c.Name, Line: c.Line, Request: fmt.Sprintf("%s %s from %s", c.Request.Method, c.URL, c.Request.Client), Expected: c.Expect}
	var got cases.Outcome
	for n := 1; n <= c.Repeat; n++ {
		r.caseRequest = caseRequest{explains: n == c.Repeat, verdicts: []api.Verdict{}}
		if got = r.send(c); r.problem != "" {
			failure.Problem, failure.Policies = r.problem, []api.Verdict{}
			return failure
		}
		if got.Refused && failure.FirstRefused == 0 {
			failure.FirstRefused = n
		}
	}
	if got.Meets(c.Expect) {
		return nil
	}
	failure.Got, failure.Policies = got.String(), r.verdicts
	return failure
}

// send takes one request to its answer, and then settles what waited for that.
func (r *caseRun) send(c *cases.Case) cases.Outcome {
	r.rehearsal.Begin(r.now)
	way, err := r.servers.Walk(c.Request, func(v *logwalk.Visit) {
		r.visit = v
		caddyhttp.SetVar(v.Request.Context(), standInVar, r)
	})
	if err != nil {
		r.problem = err.Error()
	} else if way.Unsure != "" && r.refusal == nil {
		r.problem = cmp.Or(r.problem, "its way is not known: "+way.Unsure)
	}

	got := cases.Outcome{Status: cmp.Or(c.Status, way.Status, http.StatusOK)}
	switch {
	case r.refusal != nil:
		got = *r.refusal
	case way.Aborted:
		got = cases.Outcome{Refused: r.matched}
	case way.Status >= http.StatusBadRequest:
		// The config's own error refuses the request only if a policy had a say in the route to it.
		got = cases.Outcome{Status: way.Status, Refused: r.matched && way.Status != c.Status}
	}
	status := got.Status
	if r.refusal != nil || way.Aborted {
		status = uncountedStatus
	}
	for _, hold := range slices.Backward(r.holds) {
		hold.Settle(status, r.now)
		hold.Release()
	}
	return got
}

// front is [dropBannedListener] and [banCheck].
func (r *caseRun) front(v *logwalk.Visit, _ string) bool {
	event := r.event(nil)
	if r.app.fronts.dropsBanned(v.Request) {
		if d, banned := r.app.engine.Banned(&engine.Event{Peer: event.Peer, Time: r.now}); banned {
			return r.refuse(&event, &d, true)
		}
	}
	d, banned := r.app.engine.Banned(&event)
	return banned && r.refuse(&event, &d, false)
}

// pass is [guard.ServeHTTP]. atAccept is set for a gate that judges connections, and so sends no answer.
func (r *caseRun) pass(g *guard, zones map[string]walkedZone, whyUnknown string, atAccept bool) (refused bool) {
	if r.refusal != nil {
		return true // by a matcher
	}
	if len(g.paths) > 0 {
		whyUnknown = cmp.Or(whyUnknown, r.visit.Lacks(logwalk.URI))
	}
	if whyUnknown != "" {
		r.problem = cmp.Or(r.problem, "it is not known whether the request gets to a policy: "+whyUnknown)
		return false
	}
	describe.DropForgedMarks(r.visit.Request)
	gate := g.gateFor(r.visit.Request)
	if gate == nil {
		return false
	}
	event := r.event(zones)
	decisions := r.decide(gate, &event, false)
	if gate.Kind() == engine.KindRateLimit {
		describe.NotesOf(r.visit.Request).Quota(r.visit.Request, decisions, gate.Peeks())
	}
	if refusal := decisions.Refusal(); refusal != nil {
		return r.refuse(&event, refusal, atAccept)
	}
	describe.Served(r.visit.Request, decisions)
	return false
}

// match is [gateMatcher.MatchWithError].
func (r *caseRun) match(gate *engine.Gate) bool {
	r.matched = true
	return r.decide(gate, new(r.event(nil)), true).Refusal() == nil
}

func (r *caseRun) decide(gate *engine.Gate, event *engine.Event, asMatcher bool) engine.Decisions {
	decisions, hold := gate.Decide(event, nil)
	if hold != nil {
		r.holds = append(r.holds, hold)
	}
	// Later matchers and keys may read what this sets.
	describe.Locations(r.visit.Request, decisions)
	for i := range decisions {
		if decisions[i].Reason == engine.ReasonInternalError {
			r.problem = cmp.Or(r.problem, decisions[i].Policy.String()+" had an internal fault")
		}
		if r.explains && !gate.Peeks() {
			verdict := r.rehearsal.Explain(event, &decisions[i])
			verdict.AsMatcher = asMatcher
			r.verdicts = append(r.verdicts, verdict)
		}
	}
	return decisions
}

func (r *caseRun) refuse(event *engine.Event, d *engine.Decision, drops bool) bool {
	r.refusal = &cases.Outcome{Refused: true}
	if answer := d.Refusal(); !drops && answer.Action != engine.ActionDrop {
		r.refusal.Status, r.refusal.Challenged = answer.Status, d.Challengeable()
	}
	if r.explains {
		r.verdicts = []api.Verdict{r.rehearsal.Explain(event, d)}
	}
	return true
}

func (r *caseRun) event(zones map[string]walkedZone) engine.Event {
	event := loggedEvent(r.visit, zones)
	event.Time, event.Attributes = r.now, caseAttributes{walkedAttributes{r.visit, zones}, r}
	return event
}

// caseAttributes fail the case if a policy reads what the case does not give.
type caseAttributes struct {
	walkedAttributes
	run *caseRun
}

func (a caseAttributes) Attribute(attribute *engine.Attribute) (string, error) {
	value, err := a.walkedAttributes.Attribute(attribute)
	if why, ok := errors.AsType[engine.UnrecordedError](err); ok {
		a.run.problem = cmp.Or(a.run.problem, "a policy cannot judge it: "+string(why))
	}
	return value, err
}
