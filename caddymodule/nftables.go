package caddymodule

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/engine"
)

// listenAddresses returns those of the sites and the layer4 servers of a config that has loaded.
func (s *serverFronts) listenAddresses(ctx caddy.Context) ([]caddy.NetworkAddress, error) {
	all, err := host.Layer4Addresses(ctx)
	if s.http == nil {
		return all, err
	}
	httpPort := uint(caddyhttp.DefaultHTTPPort)
	if s.http.HTTPPort != 0 {
		httpPort = uint(s.http.HTTPPort)
	}
	for _, server := range s.http.Servers {
		for i, written := range server.Listen {
			address, _ := caddy.ParseNetworkAddress(written) // the HTTP app has checked it
			protocols := server.Protocols
			if server.ListenProtocols != nil && server.ListenProtocols[i] != nil {
				protocols = server.ListenProtocols[i]
			}
			if address.IsFdNetwork() || !slices.Equal(protocols, []string{"h3"}) {
				all = append(all, address)
			}
			if !slices.Contains(protocols, "h3") || len(server.TLSConnPolicies) == 0 || address.IsFdNetwork() {
				continue
			}
			// Caddy serves no TLS, and so no HTTP/3, on its HTTP port.
			address.Network = strings.Replace(address.Network, "tcp", "udp", 1)
			below, above := address, address
			below.EndPort, above.StartPort = min(address.EndPort, httpPort-1), max(address.StartPort, httpPort+1)
			all = append(all, below, above)
		}
	}
	return all, err
}

// socketsAt leaves out what is neither TCP nor UDP. It may have to resolve a name.
func socketsAt(addresses []caddy.NetworkAddress) (all []engine.Socket) {
	for _, address := range addresses {
		if address.IsFdNetwork() {
			fd, _ := strconv.Atoi(address.Host) // Caddy listens on it
			if socket, ok := engine.InheritedSocket(fd); ok {
				all = append(all, socket)
			}
			continue
		}
		protocol := strings.TrimRight(address.Network, "46")
		if protocol != "tcp" && protocol != "udp" || address.EndPort == 0 || address.StartPort > address.EndPort {
			continue
		}
		if local, ok := localNetwork(address.Host, strings.TrimPrefix(address.Network, protocol)); ok {
			all = append(all, engine.Socket{UDP: protocol == "udp", Local: local, FirstPort: uint16(address.StartPort), LastPort: uint16(address.EndPort)})
		}
	}
	// One order for every load, so that a reload rewrites no rule without need.
	slices.SortFunc(all, engine.Socket.Compare)
	return slices.Compact(all)
}

// localNetwork picks the address as Go's listeners do. version is "4", "6" or empty.
func localNetwork(name, version string) (_ netip.Prefix, ok bool) {
	resolved, err := net.ResolveTCPAddr("tcp"+version, net.JoinHostPort(name, "0"))
	if err != nil {
		return netip.Prefix{}, false
	}
	if local := resolved.AddrPort().Addr().Unmap().WithZone(""); local.IsValid() && !local.IsUnspecified() {
		return netip.PrefixFrom(local, local.BitLen()), true
	}
	return wholeFamily[version], true
}

var wholeFamily = map[string]netip.Prefix{"4": netip.MustParsePrefix("0.0.0.0/0"), "6": netip.MustParsePrefix("::/0")}

// allProxies returns the networks that any server trusts.
func (s *serverFronts) allProxies() (all []netip.Prefix) {
	for _, proxies := range s.proxies {
		all = append(all, proxies.All()...)
	}
	return all
}
