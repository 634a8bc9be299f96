package bots

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// dnsPatience is how long one server gets for the reverse lookup and the forward ones.
	dnsPatience = 3 * time.Second
	// mostHosts is how many of an address's names are resolved.
	mostHosts = 3
)

// hostFinder returns the name of an address in some operator's domain, if that name resolves
// back to it. Otherwise it returns "", and an error unless DNS has said so for certain.
type hostFinder func(netip.Addr) (host string, err error)

// askServers asks each DNS server in turn until one answers. With none, it asks the system's.
func askServers(servers []string) hostFinder {
	// The C library's resolver does not tell a failure from a missing name on every system.
	resolvers := []*net.Resolver{{PreferGo: true, StrictErrors: true}}
	if len(servers) > 0 {
		resolvers = nil
	}
	for _, server := range servers {
		resolvers = append(resolvers, &net.Resolver{PreferGo: true, StrictErrors: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, server)
		}})
	}
	return func(address netip.Addr) (host string, err error) {
		for _, resolver := range resolvers {
			if host, err = confirmedHost(resolver, address); err == nil {
				break
			}
		}
		return host, err
	}
}

func confirmedHost(resolver *net.Resolver, address netip.Addr) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), dnsPatience)
	defer cancel()
	names, err := resolver.LookupAddr(ctx, address.String())
	if len(names) == 0 {
		return "", unlessMissing(err)
	}
	// Whoever has the address chooses its names, so only those of known operators are resolved.
	var hosts []string
	for _, name := range names {
		host := strings.ToLower(strings.TrimSuffix(name, "."))
		if len(hosts) < mostHosts && slices.ContainsFunc(table, func(c *crawler) bool { return c.hasDomainOf(host) }) {
			hosts = append(hosts, host)
		}
	}
	family := "ip6"
	if address.Is4() {
		family = "ip4"
	}
	var failure error
	for _, host := range hosts {
		found, err := resolver.LookupNetIP(ctx, family, host+".")
		if slices.ContainsFunc(found, func(other netip.Addr) bool { return other.Unmap() == address }) {
			return host, nil
		}
		failure = cmp.Or(failure, unlessMissing(err))
	}
	return "", failure
}

// unlessMissing keeps only the cause, since Go names the system's server even when another was asked.
func unlessMissing(err error) error {
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return nil
	} else if ok {
		return errors.New(dns.Err)
	}
	return err
}

// withPort spells a DNS server as host:port.
func withPort(server string) (string, error) {
	if address, err := netip.ParseAddr(server); err == nil {
		return netip.AddrPortFrom(address, 53).String(), nil
	}
	host, port, err := net.SplitHostPort(server)
	if number, bad := strconv.ParseUint(port, 10, 16); err != nil || bad != nil || number == 0 || host == "" || strings.ContainsAny(host, "/@ ") {
		return "", fmt.Errorf("%q is not a DNS server: write one such as 192.0.2.53:53, or off alone", server)
	}
	return server, nil
}
