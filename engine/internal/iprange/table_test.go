package iprange

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"slices"
	"testing"
)

func prefix(s string) Range { return FromPrefix(netip.MustParsePrefix(s)) }

func TestFromPrefixAndString(t *testing.T) {
	for text, want := range map[string]string{
		"192.0.2.77/24":        "192.0.2.0 192.0.2.255 192.0.2.0/24",
		"0.0.0.0/0":            "0.0.0.0 255.255.255.255 0.0.0.0/0",
		"192.0.2.1/32":         "192.0.2.1 192.0.2.1 192.0.2.1",
		"::ffff:192.0.2.0/120": "192.0.2.0 192.0.2.255 192.0.2.0/24",
		"::/0":                 ":: ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff ::/0",
		"2001:db8::/64":        "2001:db8:: 2001:db8::ffff:ffff:ffff:ffff 2001:db8::/64",
		"2001:db8::/63":        "2001:db8:: 2001:db8:0:1:ffff:ffff:ffff:ffff 2001:db8::/63",
	} {
		r := prefix(text)
		if got := fmt.Sprint(r.First, r.Last, r); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
	odd := Range{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")}
	if got := odd.String(); got != "192.0.2.1-192.0.2.2" {
		t.Errorf("got %s", got)
	}
}

func TestLookupCanonicalisesWithoutAllocating(t *testing.T) {
	var b Builder
	b.Add(prefix("192.0.2.0/24"), 1)
	b.Add(prefix("::/0"), 2)
	b.Add(prefix("fe80::1/128"), math.MaxUint32)
	b.Add(Range{}, 4)
	table := b.Narrowest()
	for addr, want := range map[netip.Addr]uint32{
		{}:                                      0,
		netip.MustParseAddr("::ffff:192.0.2.1"): 1,
		netip.MustParseAddr("::ffff:192.0.3.1"): 0,
		netip.MustParseAddr("::192.0.2.1"):      2,
		netip.MustParseAddr("fe80::1%eth0"):     math.MaxUint32,
	} {
		var got uint32
		if allocs := testing.AllocsPerRun(10, func() { got = table.Lookup(addr) }); got != want || allocs != 0 {
			t.Errorf("%v: got %d with %v allocations, want %d", addr, got, allocs, want)
		}
		if (*Table)(nil).Lookup(addr) != 0 || new(Appender).Table().Lookup(addr) != 0 {
			t.Errorf("%v is in an empty table", addr)
		}
	}
}

// crowded draws numbers at every scale around a few centres, the ends of the
// address space among them.
func crowded(rng *rand.Rand) uint64 {
	centres := [...]uint64{0, math.MaxUint64, 0x20010db8_c0000200, 0x2a000000_0a000000}
	return centres[rng.IntN(len(centres))] ^ rng.Uint64()>>rng.IntN(80)
}

func randomRange(rng *rand.Rand) Range {
	draw := func() netip.Addr { return uint128{crowded(rng), crowded(rng) &^ (1 << 40)}.addr6() }
	if rng.IntN(2) == 0 {
		draw = func() netip.Addr { return addr4(uint32(crowded(rng))) }
	}
	a, b := draw(), draw()
	if rng.IntN(20) > 0 {
		return FromPrefix(netip.PrefixFrom(a, a.BitLen()-rng.IntN(a.BitLen()+1)>>rng.IntN(6)))
	}
	if b.Less(a) {
		a, b = b, a
	}
	return Range{a, b}
}

func naive(ranges []Range, addr netip.Addr, byWidth bool) (winner int) {
	winner = -1
	var narrowest uint128
	for i, r := range ranges {
		if addr.Less(r.First) || r.Last.Less(addr) {
			continue
		}
		if width := number(r.Last).minus(number(r.First)); winner < 0 || byWidth && width.less(narrowest) {
			winner, narrowest = i, width
		}
	}
	return winner
}

func TestBuilderAgreesWithNaiveModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(33) {
		rng := rand.New(rand.NewPCG(seed, 1))
		var b Builder
		ranges := make([]Range, 1<<(seed%11))
		values := []uint32{0}
		for i := range ranges {
			ranges[i] = randomRange(rng)
			values = append(values, rng.Uint32()>>(30-seed%4*10))
			b.Add(ranges[i], values[i+1])
		}
		union := b.Union(7)
		for byWidth, table := range map[bool]*Table{true: b.Narrowest(), false: b.FirstMatch()} {
			var again Appender
			for r, v := range table.All() {
				again.Append(r, v)
			}
			copied := again.Table()
			for _, r := range slices.Concat(ranges[:min(len(ranges), 200)], []Range{randomRange(rng)}) {
				for _, addr := range []netip.Addr{r.First, r.First.Prev(), r.Last, r.Last.Next()} {
					winner := naive(ranges, Canonical(addr), byWidth)
					if got := union.Lookup(addr); got != 7*uint32(oneIf(winner >= 0)) {
						t.Fatalf("seed %d, %v: the union gives %d, and range %d holds it", seed, addr, got, winner)
					}
					want := values[winner+1]
					if got, gotCopy := table.Lookup(addr), copied.Lookup(addr); got != want || gotCopy != want {
						t.Fatalf("seed %d, narrowest %v, %v: got %d, from the copy %d, want %d", seed, byWidth, addr, got, gotCopy, want)
					}
				}
			}
		}
	}
}

func TestLargeTablesAnswerAtEveryEdge(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		rng := rand.New(rand.NewPCG(seed, 3))
		var b Builder
		for range 20_000 {
			addr := uint128{crowded(rng), rng.Uint64() | 1<<63}.addr6()
			if rng.IntN(2) == 0 {
				addr = addr4(uint32(crowded(rng)) ^ rng.Uint32()>>12)
			}
			hostBits := rng.IntN(1+addr.BitLen()*int(seed)/5) >> 1 * rng.IntN(3) / (128 / addr.BitLen())
			b.Add(FromPrefix(netip.PrefixFrom(addr, addr.BitLen()-hostBits)), 1+rng.Uint32N(uint32(1+seed%2)))
		}
		table := b.Narrowest().Screened()
		if table.v4.screen == nil || table.v6.screen == nil {
			t.Fatalf("seed %d gives too small a table", seed)
		}
		var previous netip.Addr
		for r, v := range table.All() {
			before := r.First.Prev()
			if table.Lookup(r.First) != v || table.Lookup(r.Last) != v || before != previous && table.Lookup(before) != 0 {
				t.Fatalf("seed %d: wrong value at an edge of %v", seed, r)
			}
			previous = r.Last
		}
	}
}

func TestAppenderMergesNeighboursAndKeepsEarlierRanges(t *testing.T) {
	var a Appender
	a.Append(prefix("10.0.0.0/25"), 1)
	a.Append(prefix("2001:db8::/32"), 3)
	a.Append(prefix("10.0.0.128/25"), 1)
	a.Append(prefix("10.0.0.0/23"), 2)
	a.Append(prefix("9.0.0.0/8"), 4)
	var got []string
	for r, v := range a.Table().All() {
		got = append(got, fmt.Sprint(r, v))
	}
	if want := []string{"10.0.0.0/24 1", "10.0.1.0/24 2", "2001:db8::/32 3"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSmallTablesAreSmall(t *testing.T) {
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	tables := make([]*Table, 1000)
	before := heap()
	for i := range tables {
		var b Builder
		b.Add(prefix("10.0.0.0/8"), 1)
		b.Add(prefix("fc00::/7"), 1)
		tables[i] = b.Narrowest()
	}
	if each := (heap() - before) / int64(len(tables)); each > 640 {
		t.Errorf("a table of two ranges keeps %d bytes", each)
	}
	runtime.KeepAlive(tables)
}
