package caddymodule

import (
	"cmp"
	"net/http"
	"slices"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/describe"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/respond"
	"github.com/caddyguard/caddy-guard/engine"
)

// prepareHost checks that this version of Caddy can carry a policy at the place
// being loaded, and readies the error routes there for refusals.
func (app *App) prepareHost(ctx caddy.Context) error {
	checkHost.Do(func() { hostProblem = cmp.Or(host.CheckRoutes(ctx), host.CheckHeaders(), host.CheckTemplates()) })
	if err := cmp.Or(hostProblem, host.CheckServer(ctx)); err != nil {
		return err
	}
	return host.PrependErrorRoute(ctx, respond.ErrorPageHeaders{})
}

// The Caddy in this binary does not change, so it is tried out once.
var (
	checkHost   sync.Once
	hostProblem error
)

// checkProxyTrust warns of server options that undermine the policies.
func (app *App) checkProxyTrust(ctx caddy.Context, policies []*engine.Policy) {
	server := host.Server(ctx)
	if server == nil {
		return
	}
	switch trusts, err := host.TrustsProxies(server); {
	case err != nil:
		app.warnOnce(nil, err.Error())
	case !trusts && slices.ContainsFunc(policies, (*engine.Policy).TrustsHeaders):
		app.warnOnce(server, "a header locator is believed only from a trusted proxy, and this server trusts none, "+
			"so no client has a location: add trusted_proxies to the server's options")
	}
}

// warnOnce names the server, unless the warning is about none.
func (app *App) warnOnce(server *caddyhttp.Server, text string) {
	warning := serverWarning{server, text}
	if app.warned[warning] {
		return
	}
	app.warned[warning] = true
	if server == nil {
		app.logger.Warn(text)
	} else {
		app.logger.Warn(text, zap.Strings("listen", server.Listen))
	}
}

// markFilter is a matcher that is always true, and drops a client's own
// X-Guard headers on the way. It covers the requests that pass by the policies
// that set marks.
type markFilter struct{}

// MatchWithError implements [caddyhttp.RequestMatcherWithError].
func (markFilter) MatchWithError(r *http.Request) (bool, error) {
	describe.DropForgedMarks(r)
	return true, nil
}
