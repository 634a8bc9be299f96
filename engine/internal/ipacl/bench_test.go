package ipacl

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"strings"
	"testing"

	"github.com/gaissmai/bart"

	"github.com/caddyguard/caddy-guard/engine/internal/source"
)

// feed draws addresses and prefixes as blocklists have them. IPv4 is mostly
// single addresses. IPv6 sits in 4,096 /32s of the registries' blocks.
type feed struct {
	*rand.Rand
	ipv6 bool
}

func (f feed) addr() netip.Addr {
	var b [16]byte
	if !f.ipv6 {
		binary.BigEndian.PutUint32(b[:], 1<<24+f.Uint32N(223<<24))
		return netip.AddrFrom4([4]byte(b[:4]))
	}
	provider := f.Uint64N(4096)
	registry := [...]uint64{0x2001, 0x2400, 0x2600, 0x2800, 0x2a00, 0x2c00}[provider%6]
	binary.BigEndian.PutUint64(b[:], registry<<48+provider*2654435761%(1<<19)<<32+uint64(f.Uint32()))
	binary.BigEndian.PutUint64(b[8:], f.Uint64())
	return netip.AddrFrom16(b)
}

func (f feed) prefixes(n int) []netip.Prefix {
	lengths := []int{32, 32, 32, 32, 32, 32, 28, 24}
	if f.ipv6 {
		lengths = []int{128, 128, 64, 64, 64, 56, 48, 48}
	}
	all := make([]netip.Prefix, n)
	for i := range all {
		all[i] = netip.PrefixFrom(f.addr(), lengths[f.IntN(len(lengths))]).Masked()
	}
	return all
}

func forEachFeed(b *testing.B, run func(b *testing.B, f feed, prefixes []netip.Prefix, o Options)) {
	for _, family := range []string{"v4", "v6"} {
		for _, n := range []int{100_000, 1_000_000} {
			b.Run(fmt.Sprintf("family=%s/entries=%d", family, n), func(b *testing.B) {
				f := feed{rand.New(rand.NewPCG(1, 2)), family == "v6"}
				prefixes := f.prefixes(n)
				var text strings.Builder
				for _, p := range prefixes {
					if p.IsSingleIP() {
						fmt.Fprintln(&text, p.Addr())
					} else {
						fmt.Fprintln(&text, p)
					}
				}
				run(b, f, prefixes, Options{Rules: []Rule{{File: listFile(b, text.String())}}, DefaultAllow: true})
			})
		}
	}
}

func bartTable(prefixes []netip.Prefix) *bart.Table[bool] {
	table := new(bart.Table[bool])
	for _, p := range prefixes {
		table.Insert(p, true)
	}
	return table
}

func BenchmarkListLookup(b *testing.B) {
	forEachFeed(b, func(b *testing.B, f feed, prefixes []netip.Prefix, o Options) {
		l, _, _ := load(b, o)
		table := bartTable(prefixes)
		for _, result := range []string{"hit", "miss"} {
			clients := new([1 << 16]netip.Addr)
			for i := range clients {
				clients[i] = prefixes[f.IntN(len(prefixes))].Addr()
				for result == "miss" && table.Contains(clients[i]) {
					clients[i] = f.addr()
				}
			}
			b.Run("result="+result+"/impl=bart", func(b *testing.B) {
				for i := uint16(0); b.Loop(); i++ {
					table.Lookup(clients[i])
				}
			})
			b.Run("result="+result+"/impl=guard", func(b *testing.B) {
				for i := uint16(0); b.Loop(); i++ {
					l.Allows(clients[i])
				}
			})
		}
	})
}

// BenchmarkListLoad sets reading, parsing and compiling a file against bart's
// inserts of prefixes that are already parsed.
func BenchmarkListLoad(b *testing.B) {
	log := slog.New(slog.DiscardHandler)
	forEachFeed(b, func(b *testing.B, _ feed, prefixes []netip.Prefix, o Options) {
		afterCollecting := func(b *testing.B, work func()) {
			for b.Loop() {
				b.StopTimer()
				runtime.GC() // drops the parsed file, which would be reused
				b.StartTimer()
				work()
			}
		}
		b.Run("impl=bart", func(b *testing.B) {
			afterCollecting(b, func() { bartTable(prefixes) })
		})
		b.Run("impl=guard", func(b *testing.B) {
			afterCollecting(b, func() {
				if _, err := New(source.NewSet(log, nil), log, o); err != nil {
					b.Fatal(err)
				}
			})
		})
	})
}
