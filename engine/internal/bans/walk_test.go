package bans

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

func TestASieveKeepsExactlyTheBansOfOneNetworkAndKey(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	network := func() netip.Prefix {
		if random.IntN(2) == 0 {
			return netip.PrefixFrom(netip.AddrFrom4([4]byte{192, 0, byte(random.IntN(4)), byte(random.Uint32())}), 24+random.IntN(9))
		}
		address := netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 7: byte(random.Uint32()), 15: byte(random.IntN(4))})
		return netip.PrefixFrom(address, []int{56, 63, 64, 65, 127, 128}[random.IntN(6)])
	}
	hashed := func() limit.Key { return limit.Key{Hi: key.Missing.Hi, Lo: random.Uint64N(200)} }
	table := NewTable()
	for n := range 1000 {
		b, banned := probe(0), network()
		target := TargetOf(banned.Masked())
		b.Key, b.Bucket, b.Bits, b.Client = target.Key, target.Key, target.Bits, banned.Addr()
		switch random.IntN(5) {
		case 0:
			b.Bucket = hashed()
		case 1:
			b.Key, b.Bits = hashed(), 0
			b.Bucket = b.Key
		case 2:
			b.Client = []netip.Addr{{}, network().Addr()}[random.IntN(2)]
		}
		table.Impose(at(time.Duration(n)*time.Millisecond), b, terms, 0)
	}
	page, _, _ := Page(table.Walk(nil), nil, 10)
	if !slices.Equal(table.Newest(at(time.Minute), nil, 10, always), page) {
		t.Error("the newest bans are not those of the first page")
	}
	all, found := slices.Collect(table.All()), 0
	for range 300 {
		asked, k := network().Masked(), hashed()
		want := slices.DeleteFunc(slices.Clone(all), func(b Ban) bool {
			return !b.Network().Overlaps(asked) && !asked.Contains(b.Client) && b.Key != k && b.Bucket != k
		})
		got := slices.Collect(pick(table.Walk(NewSieve([]iprange.Range{iprange.FromPrefix(asked)}, []limit.Key{k})), always))
		if found += len(got); !slices.Equal(got, want) {
			t.Fatalf("for %s the sieve keeps %d bans, and not the %d that concern it", asked, len(got), len(want))
		}
	}
	if found == 0 {
		t.Error("no question had an answer")
	}
}

func TestAnEntryHasNothingOfTheOneBeforeIt(t *testing.T) {
	table := NewTable()
	for n := range 100 {
		table.Impose(at(0), probe(n), terms, 0)
	}
	for e := range table.Walk(nil) {
		if e.Offence != 0 || *e.Whole() != table.Of(e.Key)[0] {
			t.Fatalf("the entry of %s is %+v", e.Who(), e.Ban)
		}
		// A walk holds no lock.
		table.Lift(at(0), e.Ban)
	}
}
