package host

import (
	"context"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/proxyprotocol"
)

func newContext(t *testing.T) caddy.Context {
	ctx, cancel := caddy.NewContext(caddy.Context{Context: context.Background()})
	t.Cleanup(cancel)
	return ctx
}

func errorOf[T any](_ T, err error) error { return err }

func TestThisCaddyHasAllThatWeRelyOn(t *testing.T) {
	for _, err := range []error{
		CheckRoutes(newContext(t)),
		CheckHeaders(),
		CheckTemplates(),
		CheckWrappers(newContext(t)),
		errorOf(HasCompiled(new(caddyhttp.Server))),
		errorOf(ProxiesOf(new(caddyhttp.Server))),
		PrependRoute(new(caddyhttp.Server), new(trialModule)),
		errorOf(TrustsProxies(new(caddyhttp.Server))),
		errorOf(SiteKeys(httpcaddyfile.Helper{})),
	} {
		if err != nil {
			t.Error(err)
		}
	}
}

// otherHeaders stands in for a `header` directive with a writer of another type.
type otherHeaders struct{}

func (otherHeaders) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	return next.ServeHTTP(&caddyhttp.ResponseWriterWrapper{ResponseWriter: w}, r)
}

// hidingWrapper stands in for a listener wrapper whose field has another name.
type (
	hidingWrapper struct{}
	renamedConn   net.Conn
	hidingConn    struct{ renamedConn }
)

func (hidingWrapper) WrapListener(inner net.Listener) net.Listener {
	conn, _ := inner.Accept()
	return trialListener{conn: hidingConn{conn}}
}

func TestAnotherCaddyIsReportedWithTheVersionAndTheFeature(t *testing.T) {
	ctx := newContext(t)
	missing := &struct{}{}
	retyped := &struct {
		trustedProxies, primaryHandlerChain, errorHandlerChain func()
		parentBlock                                            *caddyfile.ServerBlock
	}{nil, nil, nil, nil}
	reordered := &struct{ primaryHandlerChain, errorHandlerChain caddyhttp.Handler }{wrappedChain{}, nil}
	loading := func(before, after func(*caddyhttp.Route)) error {
		return checkRoutes(func(routes caddyhttp.RouteList) error {
			before(&routes[0])
			defer after(&routes[0])
			return routes.Provision(ctx)
		})
	}
	nothing := func(*caddyhttp.Route) {}

	for _, c := range []struct {
		err            error
		feature, cause string
	}{
		{errorOf(loadedProxies(missing)), "trusted_proxies", "no field trustedProxies"},
		{errorOf(loadedProxies(retyped)), "trusted_proxies", "has the type func()"},
		{errorOf(siteKeys(missing)), "naming an inline policy", "no field parentBlock"},
		{errorOf(siteKeys(retyped)), "naming an inline policy", "has the type *caddyfile.ServerBlock"},
		{checkNotCompiled(missing), "listener wrapper", "no field primaryHandlerChain"},
		{checkNotCompiled(retyped), "listener wrapper", "has the type func()"},
		{checkNotCompiled(reordered), "listener wrapper", "compiles a server's routes before"},
		{wrapCompiledErrorRoutes(missing, nil), "named route", "no field errorHandlerChain"},
		{wrapCompiledErrorRoutes(retyped, nil), "named route", "has the type func()"},
		{wrapCompiledErrorRoutes(reordered, nil), "named route", "compiles error routes after"},
		{checkWrapper(hidingWrapper{}), "socket under", "hidingConn hides"},
		{checkTemplates(otherHeaders{}), "`templates`", "writer has changed"},
		{checkHeaders(otherHeaders{}), "no-store", "writer has changed"},
		{loading(func(r *caddyhttp.Route) { r.Handlers = nil }, nothing), "attaching policies", "drops"},
		{loading(func(r *caddyhttp.Route) { r.MatcherSets = nil }, nothing), "attaching policies", "drops"},
		{loading(nothing, func(r *caddyhttp.Route) { r.MatcherSetsRaw = caddyhttp.RawMatcherSets{nil} }), "attaching policies", "does not show"},
	} {
		for _, want := range []string{c.feature, c.cause, "does not work with Caddy ", "build with Caddy v2."} {
			if c.err == nil || !strings.Contains(c.err.Error(), want) {
				t.Errorf("got the error %v, want one with %q", c.err, want)
			}
		}
	}
}
