package tally

import (
	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

// DecisionCount counts one result of one policy at one kind of place.
type DecisionCount struct {
	Kind   api.Kind
	Policy string
	Plane  verdict.Plane
	Scope  verdict.Scope
	Result verdict.Result
	Count  uint64
}

// AbuseCount counts the requests of an abuse_defense by result and reason.
type AbuseCount struct {
	Policy string
	Result verdict.Result
	Reason verdict.Reason
	Count  uint64
}

// DecisionCounts includes the zeros wherever the policy is attached, so that
// an alert sees the first increment. Only a policy with a table can find it full.
func (t *Tally) DecisionCounts(p *verdict.Author, attached *[verdict.PlaneCount][verdict.ScopeCount]bool, hasTable bool) []DecisionCount {
	var counts []DecisionCount
	for plane := range verdict.PlaneCount {
		for scope := range verdict.ScopeCount {
			for result := range verdict.ResultCount {
				count := t.At(plane, scope, result)
				possible := hasTable || result != verdict.Full && (result != verdict.FailOpen || p.FailsOpen)
				if result == verdict.Challenged || result == verdict.Passed {
					possible = p.Challenges() || result == verdict.Challenged && p.HonoursPasses()
				}
				if count > 0 || attached[plane][scope] && possible {
					counts = append(counts, DecisionCount{p.Kind(), p.Name(), plane, scope, result, count})
				}
			}
		}
	}
	return counts
}

// AbuseCounts has the series of an abuse_defense, with the zeros of its usual reasons.
func (t *Tally) AbuseCounts(p *verdict.Author) []AbuseCount {
	served := t.Total(verdict.Allowed, verdict.Exempt, verdict.Full)
	counts := []AbuseCount{{p.Name(), verdict.Allowed, verdict.ReasonNone, served}}
	if passed := t.Total(verdict.Passed); passed > 0 || p.Challenges() {
		counts = append(counts, AbuseCount{p.Name(), verdict.Passed, verdict.ReasonNone, passed})
	}
	for _, result := range []verdict.Result{verdict.WouldBlock, verdict.Blocked, verdict.FailOpen, verdict.Challenged} {
		for reason := range verdict.ReasonCount {
			usual := result != verdict.FailOpen && verdict.ReasonRateLimit <= reason && reason <= verdict.ReasonHoneypot
			if result == verdict.Challenged {
				usual = (&verdict.Decision{Policy: p, Reason: reason}).Challengeable() && (usual || reason == verdict.ReasonUnderLoad)
			}
			if count := t.For(result, reason); count > 0 || usual {
				counts = append(counts, AbuseCount{p.Name(), result, reason, count})
			}
		}
	}
	return counts
}
