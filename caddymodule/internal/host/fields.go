package host

import (
	"iter"
	"net/http"
	"reflect"
	"sync"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"

	"github.com/caddyguard/caddy-guard/internal/unexported"
)

// TrustsProxies reports whether a server has trusted_proxies. Caddy clears the
// exported field as it loads it.
func TrustsProxies(server *caddyhttp.Server) (bool, error) {
	if server.TrustedProxiesRaw != nil || server.TrustedProxiesUnix {
		return true, nil
	}
	return loadedProxies(server)
}

func loadedProxies[Server any](server *Server) (bool, error) {
	source, err := unexported.Field[caddyhttp.IPRangeSource](server, "trustedProxies")
	if err != nil {
		return false, unexported.Caddy.Unsupported("checking trusted_proxies for mistakes", err)
	}
	return *source != nil, nil
}

// SiteKeys returns the addresses of the site block around a directive. All
// directives of one site get the same slice.
func SiteKeys(h httpcaddyfile.Helper) ([]caddyfile.Token, error) { return siteKeys(&h) }

func siteKeys[Helper any](h *Helper) ([]caddyfile.Token, error) {
	block, err := unexported.Field[caddyfile.ServerBlock](h, "parentBlock")
	if err != nil {
		return nil, unexported.Caddy.Unsupported("naming an inline policy after its site", err)
	}
	return block.Keys, nil
}

// HeaderWriter is the writer of a `header` directive that deletes or defers
// anything. It applies all of the directive's lines as the status is written.
type HeaderWriter struct {
	http.ResponseWriter
	// Next is where it keeps the writer that it writes to.
	Next *http.ResponseWriter
}

// deferredHeaders is a `header` directive that wraps the writer and changes nothing.
var deferredHeaders = headers.Handler{Response: &headers.RespHeaderOps{HeaderOps: new(headers.HeaderOps), Deferred: true}}

// headerWriterType is not exported by Caddy, so a trial shows it.
var headerWriterType = sync.OnceValue(func() (found reflect.Type) {
	plain, r := trialRequest()
	_ = deferredHeaders.ServeHTTP(plain, r, caddyhttp.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) error {
		found = reflect.TypeOf(w)
		return nil
	})) // it returns only the error of the next handler
	return found
})

// HeaderWriters returns those among w and the writers that it wraps, in the
// order in which a response passes them.
func HeaderWriters(w http.ResponseWriter) (found []HeaderWriter) {
	for layer := range layers(w) {
		if reflect.TypeOf(layer) != headerWriterType() {
			continue
		}
		if next := nextOf(layer); next != nil { // CheckHeaders has reported a nil at load
			found = append(found, HeaderWriter{layer, next})
		}
	}
	return found
}

// layers yields w and the writers under it, as long as they wrap another.
func layers(w http.ResponseWriter) iter.Seq[http.ResponseWriter] {
	return func(yield func(http.ResponseWriter) bool) {
		for {
			wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
			if !ok || !yield(w) {
				return
			}
			w = wrapper.Unwrap()
		}
	}
}

// nextOf returns where one of Caddy's writers keeps the writer that it writes to, or nil.
func nextOf(w http.ResponseWriter) *http.ResponseWriter {
	embedded, err := unexported.Field[*caddyhttp.ResponseWriterWrapper](w, "ResponseWriterWrapper")
	if err != nil {
		return nil
	}
	return &(*embedded).ResponseWriter
}
