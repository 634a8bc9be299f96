package bans

import (
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/ipacl"
	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
	"github.com/caddyguard/caddy-guard/internal/storagetest"
)

const million = 1_000_000

func heap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

// BenchmarkAMillionBans sets the table beside an access list of the same
// addresses, which are scattered so that neither stays in the cache.
func BenchmarkAMillionBans(b *testing.B) {
	before, f := heap(), storagetest.New(storagetest.Plain)
	s := started(f)
	for n := range million {
		s.Impose(clock.Now(), scattered(n), terms, 0)
	}
	s.saved.Flush(false)
	stored := storedBytes(f)
	perBan := (float64(heap()-before) - float64(stored)) / million
	now := clock.Now()
	entries := make([]string, million)
	for n := range entries {
		entries[n] = scattered(n).Client.String()
	}
	list, err := ipacl.NewSet(entries)
	if err != nil {
		b.Fatal(err)
	}
	for _, c := range []struct {
		name  string
		first int
	}{{"bystander", million}, {"banned", 0}} {
		clients := make([]uint32, 1<<18)
		for i := range clients {
			clients[i] = uint32(scattered(c.first + rand.IntN(million)).Key.Lo)
		}
		k := probe(0).Key
		b.Run("table/"+c.name, func(b *testing.B) {
			found := make([]Running, 0, 4)
			for i := 0; b.Loop(); i++ {
				k.Lo = 0xffff<<32 | uint64(clients[i%(1<<18)])
				s.Find(now, k, found)
			}
		})
		b.Run("list/"+c.name, func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				k.Lo = 0xffff<<32 | uint64(clients[i%(1<<18)])
				list.Lookup(addressOf(k))
			}
		})
	}
	b.Run("load", func(b *testing.B) {
		for b.Loop() {
			started(f)
		}
		b.ReportMetric(perBan, "heap-B/ban")
		b.ReportMetric(float64(stored)/million, "stored-B/ban")
	})
	b.Run("page", func(b *testing.B) {
		for b.Loop() {
			s.Newest(now, nil, 100, always)
		}
	})
	b.Run("client", func(b *testing.B) {
		client := scattered(7).Client
		for b.Loop() {
			Page(s.WalkRunning(now, NewSieve([]iprange.Range{{First: client, Last: client}}, nil)), nil, 100)
		}
	})
}

// BenchmarkAFullTable reports the memory for each kind of ban, and what a new one
// costs while it has to make room.
func BenchmarkAFullTable(b *testing.B) {
	for name, nth := range kindsOfBan {
		b.Run(name, func(b *testing.B) {
			before, table, n := heap(), NewTable(), 0
			for ; n < Capacity; n++ {
				table.Impose(at(0), nth(n), terms, 0)
			}
			perBan := float64(heap()-before) / Capacity
			for ; b.Loop(); n++ {
				table.Impose(at(0), nth(n), terms, 0)
			}
			b.ReportMetric(perBan, "heap-B/ban")
		})
	}
}
