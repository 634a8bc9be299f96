package iprange

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
)

func TestOutermostNetworksAgreeWithAModel(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, count := range []int{0, 1, 20, 2000} {
		var networks Networks
		var all []netip.Prefix
		networks.Add(netip.Prefix{})
		for range count {
			address := netip.AddrFrom4([4]byte{192, 0, byte(random.IntN(16)), byte(random.Uint32())})
			if random.IntN(2) == 0 {
				address = netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 7: byte(random.IntN(16)), 15: byte(random.Uint32())})
			}
			network := netip.PrefixFrom(address, address.BitLen()-random.IntN(5)).Masked()
			networks.Add(network)
			all = append(all, network)
		}
		slices.SortFunc(all, netip.Prefix.Compare)
		want := slices.DeleteFunc(slices.Compact(slices.Clone(all)), func(inner netip.Prefix) bool {
			return slices.ContainsFunc(all, func(outer netip.Prefix) bool { return outer.Bits() < inner.Bits() && outer.Contains(inner.Addr()) })
		})
		if got := slices.Collect(networks.Outermost()); !slices.Equal(got, want) {
			t.Errorf("of %d networks, %d are listed where %d are outermost, or their order differs", count, len(got), len(want))
		}
	}
}
