package bots

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/internal/dnstest"
)

func TestOwnedHasRangesAndConfirmedAddresses(t *testing.T) {
	dns := dnstest.Start(t)
	dns.Both("198.51.100.1", "a.googlebot.com")
	d := directoryOf(Options{Resolvers: []string{dns.Address}, Ranges: map[string][]string{"googlebot": fileOf(t, "192.0.2.0/28\n")}})
	parts := listOf(t, d, "googlebot", "").Owned()
	want := func(address string, owned bool) {
		t.Helper()
		if slices.ContainsFunc(parts, func(part func() *iprange.Table) bool { return part().Lookup(netip.MustParseAddr(address)) != 0 }) != owned {
			t.Errorf("%s is owned: %v", address, !owned)
		}
	}
	want("192.0.2.5", true)
	want("198.51.100.1", false)
	wantProof(t, d, "Googlebot/2.1", "198.51.100.1", api.ProofDNS)
	wantProof(t, d, "Googlebot/2.1", "198.51.100.2", api.ProofImpostor)
	want("198.51.100.1", true)
	want("198.51.100.2", false)
}
