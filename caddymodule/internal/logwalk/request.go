package logwalk

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/accesslog"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/describe"
)

// reusedRequest is the one request of a server, which stands for each of its records in
// turn, and is that request's context. To have Caddy prepare a new one for each
// record, with all of its headers, takes a third of a replay's time.
type reusedRequest struct {
	// Context is the one that Caddy prepared.
	context.Context
	request *http.Request
	// blank is the request as it was prepared.
	blank http.Request
	// shared has Caddy's placeholders, which read the request. own adds those that are set on
	// this visit, and is nil until something gets it that might set one.
	shared, own *caddy.Replacer
	// onlyReading is set while a matcher runs that sets none.
	onlyReading bool
	// vars are those of this visit once hasVars is set. Most visits never ask for them.
	vars    map[string]any
	hasVars bool
	tls     tls.ConnectionState
	url     url.URL
	visit   Visit
}

func newReusedRequest(server *caddyhttp.Server) *reusedRequest {
	placeholders := caddy.NewReplacer()
	request := caddyhttp.PrepareRequest(&http.Request{URL: new(url.URL), Header: http.Header{}, Body: http.NoBody}, placeholders, nil, server)
	r := &reusedRequest{Context: request.Context(), request: request, shared: placeholders, vars: map[string]any{}}
	r.blank = *request.WithContext(r)
	return r
}

// Value answers for what Caddy makes anew for each request.
func (r *reusedRequest) Value(key any) any {
	switch key, _ := key.(caddy.CtxKey); key {
	case caddyhttp.VarsCtxKey:
		if !r.hasVars {
			clear(r.vars)
			r.vars[caddyhttp.ClientIPVarKey], r.vars[caddyhttp.TrustedProxyVarKey] = r.visit.Client()
			r.hasVars = true
		}
		return r.vars
	case caddy.ReplacerCtxKey:
		return r.replacer()
	case caddyhttp.OriginalRequestCtxKey:
		original := http.Request{Method: r.visit.Record.Method, RemoteAddr: r.request.RemoteAddr, RequestURI: r.visit.Record.URI}
		original.URL, _ = parseURI(original.RequestURI)
		return original
	}
	return r.Context.Value(key)
}

func (r *reusedRequest) replacer() *caddy.Replacer {
	switch {
	case r.own != nil:
	case r.onlyReading:
		return r.shared
	default:
		r.own = caddy.NewEmptyReplacer()
		r.own.Map(r.shared.Get)
	}
	return r.own
}

func parseURI(uri string) (_ *url.URL, whyUnknown string) {
	parsed, err := url.ParseRequestURI(uri)
	if err != nil {
		return new(url.URL), "the log has no valid URI for the request"
	}
	return parsed, ""
}

// readPlainURI is [parseURI] without an allocation, for a path that needs no escaping and
// its query. For any other it reports false.
func readPlainURI(uri string, into *url.URL) bool {
	path, query, hasQuery := strings.Cut(uri, "?")
	if !strings.HasPrefix(path, "/") {
		return false
	}
	for _, c := range []byte(path) {
		if isPlain := 'a' <= c && c <= 'z' || '-' <= c && c <= '9' || 'A' <= c && c <= 'Z' || c == '_'; !isPlain {
			return false
		}
	}
	for _, c := range []byte(query) {
		if c < ' ' || c == 0x7f {
			return false
		}
	}
	*into = url.URL{Path: path, RawQuery: query, ForceQuery: hasQuery && query == ""}
	return true
}

// newVisit rebuilds a request as the server would pass it to its routes, and ends the server's last visit.
func (s *server) newVisit(record *accesslog.Record) *Visit {
	if s.reused == nil {
		s.reused = newReusedRequest(s.config)
	}
	reused, r, v := s.reused, s.reused.request, &s.reused.visit
	clear(v.groups)
	*v = Visit{Record: record, Request: r, server: s, groups: v.groups, changedHeaders: v.changedHeaders[:0]}

	*r = reused.blank
	clear(r.Header)
	r.Method, r.Host, r.RequestURI, r.Proto = record.Method, record.Host, record.URI, record.Proto
	r.RemoteAddr = net.JoinHostPort(record.Peer, cmp.Or(record.PeerPort, "0"))
	r.ProtoMajor, r.ProtoMinor, _ = http.ParseHTTPVersion(record.Proto)
	if r.URL = &reused.url; !readPlainURI(record.URI, r.URL) {
		r.URL, v.uriUnknown = parseURI(record.URI)
	}
	if record.TLS {
		reused.tls.HandshakeComplete, reused.tls.ServerName, r.TLS = true, record.ServerName, &reused.tls
	}
	if record.Method == "" {
		v.methodUnknown = "the log has no method for the request"
	}

	reused.own, reused.hasVars = nil, false
	return v
}

// Client returns the request's variables client_ip and trusted_proxy.
func (v *Visit) Client() (address string, trustedProxy bool) {
	if reused := v.server.reused; reused.hasVars {
		address, _ = reused.vars[caddyhttp.ClientIPVarKey].(string)
		trustedProxy, _ = reused.vars[caddyhttp.TrustedProxyVarKey].(bool)
		return address, trustedProxy
	}
	return v.Record.Client, v.Record.Client != v.Record.Peer || v.server.listsAsProxy(v.Record.Peer)
}

// listsAsProxy knows the trusted proxies that are written in the config.
func (s *server) listsAsProxy(peer string) bool {
	if len(s.proxies) == 0 {
		return false
	}
	address, _ := netip.ParseAddr(peer) // no network holds an invalid one
	return slices.ContainsFunc(s.proxies, func(network netip.Prefix) bool { return network.Contains(address) })
}

// receives is false for the headers that Caddy logs, and then drops unless it expects some.
func (s *server) receives(name string) bool {
	return len(s.config.ExpectedUnderscoreHeaders)+len(s.config.ExpectedDotHeaders) > 0 || !strings.Contains(name, "_") && !strings.Contains(name, ".")
}

func (v *Visit) replacer() *caddy.Replacer { return v.server.reused.replacer() }

// LoggedAgent returns the User-Agent without loading it, if that is just as it was logged. If not, it returns "".
func (v *Visit) LoggedAgent() string {
	if v.described != nil || len(v.changedHeaders) > 0 || len(v.copied) > 0 {
		return ""
	}
	return v.Record.PlainAgent()
}

// LoadHeaders puts all logged headers into the request. It is needed only before reading
// ones that [Visit.Lacks] was not asked about.
func (v *Visit) LoadHeaders() { v.loadHeader(anyHeader) }

// loadHeader leaves the others in the log, since most configs read one or none of a browser's dozen.
func (v *Visit) loadHeader(name string) {
	if v.loadedHeader == name || v.loadedHeader == anyHeader {
		return
	}
	// Each search reads them all, so a second one might as well keep them.
	if v.loadedHeader != "" {
		name = anyHeader
	}
	v.loadedHeader = name
	header := v.Request.Header
	v.Record.EachHeader(strings.TrimPrefix(name, anyHeader), func(name string, values []string) {
		if header[name] == nil && v.server.receives(name) {
			header[name] = values
		}
	})
	describe.DropForgedMarks(v.Request)
}
