package respond

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/engine"
)

func TestAnErrandCannotChooseAPageByItsQuery(t *testing.T) {
	for _, c := range []struct {
		errand     engine.Errand
		sent, want string
	}{
		{engine.ErrandSiteFile, "/favicon.ico?p=1", "/favicon.ico"},
		{engine.ErrandWellKnown, "/.well-known/x?p=1&name=a", "/.well-known/x"},
		{engine.ErrandWellKnown, "/.well-known/webfinger?resource=a&p=1&rel=b", "/.well-known/webfinger?rel=b&resource=a"},
		{engine.ErrandWellKnown, "/.well-known/nostr.json?name=a&p=1", "/.well-known/nostr.json?name=a"},
	} {
		repl := caddy.NewReplacer()
		r := caddyhttp.PrepareRequest(httptest.NewRequest(http.MethodGet, c.sent, nil), repl, httptest.NewRecorder(), new(caddyhttp.Server))
		Confine(r, c.errand, nil)
		if original := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request); r.RequestURI != c.want || original.URL.RequestURI() != c.want {
			t.Errorf("%s goes on as %s, and to PHP as %s", c.sent, r.RequestURI, original.URL.RequestURI())
		}
	}
}
