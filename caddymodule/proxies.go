package caddymodule

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/engine"
)

// Caddy scans the prefixes in order, twice for each request. Beyond
// shortProxyList it is given only the request's own addresses that are on the list.
const (
	shortProxyList = 64
	mostProxyHops  = 16
)

func init() { caddy.RegisterModule(new(proxySource)) }

// proxySource makes the addresses that an ip_acl allows a server's trusted proxies.
type proxySource struct {
	// The name of an ip_acl in the guard app.
	Policy string `json:"policy"`

	proxies engine.TrustedProxies
	server  *caddyhttp.Server
}

// CaddyModule implements [caddy.Module].
func (*proxySource) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.ip_sources.ip_acl", New: func() caddy.Module { return new(proxySource) }}
}

// UnmarshalCaddyfile reads:
//
//	trusted_proxies ip_acl <name>
func (s *proxySource) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	if !d.AllArgs(&s.Policy) || d.NextBlock(d.Nesting()) {
		return d.Err("write `trusted_proxies ip_acl <name>`, with the name of one ip_acl that the guard global option defines")
	}
	return nil
}

// Provision implements [caddy.Provisioner].
func (s *proxySource) Provision(ctx caddy.Context) error {
	if s.Policy == "" {
		return errors.New(`trusted_proxies: "policy" is missing: give the name of an ip_acl`)
	}
	app, err := attachingApp(ctx)
	if err != nil {
		return err
	}
	s.server, _ = ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	if s.proxies, err = app.engine.TrustedProxies(s.Policy); err != nil {
		return fmt.Errorf("trusted_proxies: %w", err)
	}
	return nil
}

// GetIPRanges implements [caddyhttp.IPRangeSource].
func (s *proxySource) GetIPRanges(r *http.Request) []netip.Prefix {
	all := s.proxies.Prefixes()
	if len(all) <= shortProxyList || s.server == nil || r == nil {
		return all
	}
	found := s.appendIfTrusted(nil, r.RemoteAddr)
	if found == nil && r.RemoteAddr != "@" { // Caddy reads no header from an untrusted peer
		return nil
	}
	for _, name := range s.server.ClientIPHeaders {
		for _, value := range r.Header.Values(name) {
			for hop := range strings.SplitSeq(value, ",") {
				if found = s.appendIfTrusted(found, hop); len(found) > mostProxyHops {
					return all
				}
			}
		}
	}
	return found
}

// Prefixes returns every proxy, where GetIPRanges may answer for one request.
func (s *proxySource) Prefixes() []netip.Prefix { return s.proxies.Prefixes() }

// appendIfTrusted reads an address as Caddy does.
func (s *proxySource) appendIfTrusted(found []netip.Prefix, text string) []netip.Prefix {
	if host, _, err := net.SplitHostPort(text); err == nil {
		text = host
	}
	text, _, _ = strings.Cut(strings.TrimSpace(text), "%")
	if addr, err := netip.ParseAddr(text); err == nil && !addr.Is4In6() && s.proxies.Contains(addr) {
		return append(found, netip.PrefixFrom(addr, addr.BitLen()))
	}
	return found
}

var (
	_ caddy.Provisioner       = (*proxySource)(nil)
	_ caddyfile.Unmarshaler   = (*proxySource)(nil)
	_ caddyhttp.IPRangeSource = (*proxySource)(nil)
)
