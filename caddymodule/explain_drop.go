package caddymodule

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/logwalk"
	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/engine/api"
)

// dropsBanned reports whether the server of a request has drop_banned.
func (s *serverFronts) dropsBanned(r *http.Request) bool {
	server, _ := r.Context().Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	return slices.Contains(s.dropping, server)
}

// explainDrop adds what [dropBannedListener] does to the connection. The policies
// stay listed, since they say what is left once the ban is lifted. visit is nil if
// no URL was given.
func explainDrop(e api.Explanation, inquiry *engine.Inquiry, visit *logwalk.Visit) api.Explanation {
	peer, banned := inquiry.BannedPeer()
	if !banned {
		return e
	}
	const refused = "refused"
	cause := fmt.Sprintf("%s is banned, and drop_banned resets its TCP connections before any request", peer)
	if visit == nil {
		cause += ", on the servers that have that option"
	}
	mayBeProxied := visit != nil && visit.Lacks(logwalk.Peer) != ""
	if mayBeProxied {
		cause += ", unless it comes through a proxy: give --peer <address>"
	}
	switch {
	case e.Result == refused:
		e.Notes = append(e.Notes, cause+".")
	case mayBeProxied:
		e.Result, e.Summary = "unknown", fmt.Sprintf("It is unknown whether %s is refused: %s. Through a proxy: %s", e.Address, cause, e.Summary)
	default:
		e.Result, e.Summary, e.AnsweredBy = refused, fmt.Sprintf("%s is refused: %s.", e.Address, cause), ""
	}
	return e
}
