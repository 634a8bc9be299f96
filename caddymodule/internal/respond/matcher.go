package respond

import (
	"errors"
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
)

// A matcher refuses banned clients and early data, but has no response writer.
// So its route gets two additions: a matcher that makes the route match when
// the request is refused, and a first handler that then sends the answer.

// matcherAnswerVar holds a request's *matcherAnswer.
const matcherAnswerVar = "guard_matcher_answer"

// matcherAnswer is the answer that a matcher leaves for its route's first
// handler. It is an error too, for a matcher that belongs to a handler, as in
// handle_response, and so to no route that can be made to match.
type matcherAnswer struct {
	Answer
	refused bool
}

func (a *matcherAnswer) Error() string { return a.message }

func matcherAnswerOf(r *http.Request) *matcherAnswer {
	left, _ := caddyhttp.GetVar(r.Context(), matcherAnswerVar).(*matcherAnswer)
	return left
}

// PrepareMatcher makes the additions for the matcher that is being loaded. mayRefuse
// tells, without counting anything, whether that matcher could refuse a request.
func PrepareMatcher(ctx caddy.Context, mayRefuse func(*http.Request) bool) {
	for _, route := range host.LoadingRoutes(ctx) {
		host.PrependAlternative(route, matchRefused{mayRefuse, route})
		host.PrependHandler(route, matcherResponder{})
	}
}

// FromMatcher returns the error, if any, that a refusing matcher returns.
func FromMatcher(r *http.Request, a Answer) error {
	left := matcherAnswerOf(r)
	if left == nil {
		return caddyhttp.Error(a.status, &matcherAnswer{a, true})
	}
	if !left.refused {
		*left = matcherAnswer{a, true}
	}
	return nil
}

// matchRefused is true if one of its route's own matchers refuses the request.
type matchRefused struct {
	mayRefuse func(*http.Request) bool
	route     *caddyhttp.Route
}

// MatchWithError implements [caddyhttp.RequestMatcherWithError].
func (m matchRefused) MatchWithError(r *http.Request) (bool, error) {
	if !m.mayRefuse(r) {
		return false, nil
	}
	// The route's other matchers decide whether ours is asked at all.
	left := new(matcherAnswer)
	caddyhttp.SetVar(r.Context(), matcherAnswerVar, left)
	matches, err := host.WrittenMatchers(m.route).AnyMatchWithError(r)
	if left.refused {
		return true, nil
	}
	caddyhttp.SetVar(r.Context(), matcherAnswerVar, nil)
	return matches, err
}

// matcherResponder sends the answer of a matcher that has refused the request.
type matcherResponder struct{}

func (matcherResponder) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	if left := matcherAnswerOf(r); left != nil {
		caddyhttp.SetVar(r.Context(), matcherAnswerVar, nil)
		return left.Send(w, r)
	}
	return SendIfMatcherRefused(w, r, next.ServeHTTP(w, r))
}

// SendIfMatcherRefused sends the answer that a matcher has returned as its error. It returns any other error as it is.
func SendIfMatcherRefused(w http.ResponseWriter, r *http.Request, err error) error {
	if refused, ok := errors.AsType[*matcherAnswer](err); ok {
		return refused.Send(w, r)
	}
	return err
}
