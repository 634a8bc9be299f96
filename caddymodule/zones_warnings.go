package caddymodule

import (
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/pathmatch"
	"github.com/caddyguard/caddy-guard/engine"
)

// zoneWarnings are the mistakes in a zone that only a request can show: any
// earlier handler may define a placeholder or change the path. Each is logged
// once a load. A zone in a replay has none.
type zoneWarnings struct {
	warn                      func(problem error)
	warnedOfKey, warnedOfPath atomic.Bool
}

func (w *zoneWarnings) noteUnknown(placeholder *engine.Attribute) {
	if w != nil && !w.warnedOfKey.Load() && !w.warnedOfKey.Swap(true) {
		w.warn(fmt.Errorf("its key has an unrecognized placeholder %s, so such requests share one bucket: "+
			"check the spelling, and that whatever sets it runs first", placeholder))
	}
}

// checkRewrite is for a request that the zone did not match.
func (w *zoneWarnings) checkRewrite(r *http.Request, sets caddyhttp.MatcherSets) {
	if w.warnedOfPath.Load() {
		return
	}
	original, ok := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request)
	if !ok || original.URL == nil || original.URL.Path == r.URL.Path || matchesPath(sets, r) {
		return
	}
	sent := r.WithContext(r.Context())
	if sent.URL = original.URL; matchesPath(sets, sent) && !w.warnedOfPath.Swap(true) {
		w.warn(fmt.Errorf("its match names the path that the client sent, which a rewrite or handle_path has changed to %.100q, "+
			"so the zone limits nothing there: match the changed path, or put rate_limit before the rewrite", r.URL.Path))
	}
}

// matchesPath asks the path matchers alone, and lets them set no placeholder.
func matchesPath(sets caddyhttp.MatcherSets, r *http.Request) bool {
	return slices.ContainsFunc(sets, func(set caddyhttp.MatcherSet) bool {
		for _, matcher := range set {
			widened, ok := matcher.(*pathmatch.Widened)
			if !ok {
				continue
			}
			switch m := widened.Written.(type) {
			case *caddyhttp.MatchPath:
				if m.Match(r) {
					return true
				}
			case *caddyhttp.MatchPathRE:
				if m.MatchRegexp.Match(caddyhttp.CleanPath(r.URL.Path, true), caddy.NewEmptyReplacer()) {
					return true
				}
			}
		}
		return false
	})
}
