package bans

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
)

func scattered(n int) Ban { return probe(int(uint32(n) * 2654435761 % (1 << 31))) }

// kindsOfBan are the nth offence of each usual kind.
var kindsOfBan = map[string]func(n int) Ban{
	"IPv4": scattered,
	"IPv6": func(n int) Ban {
		b := probe(0)
		b.Client, b.Bits = subnet(1+n>>8, n*257), 64
		b.Key = key.UsualPrefixes.OfAddress(b.Client)
		b.Bucket = b.Key
		return b
	},
	"hashed": func(n int) Ban { return invented("api", scattered(n).Client, n) },
}

func TestAShardAgreesWithAMap(t *testing.T) {
	manyRecords(t)
	type identity struct {
		who, policy      string
		shadow, doubtful bool
	}
	random, kinds := rand.New(rand.NewPCG(3, 4)), slices.Sorted(maps.Keys(kindsOfBan))
	var s shard
	model := map[identity]Ban{}
	for step := range 20_000 {
		b := kindsOfBan[kinds[random.IntN(len(kinds))]](random.IntN(300))
		b.Policy, b.Shadow, b.Doubtful = fmt.Sprint("limiter", random.IntN(3)), random.IntN(8) == 0, random.IntN(8) == 0
		b.Path = strings.Repeat(fmt.Sprint("/", random.IntN(2*maxInterned)), random.IntN(20))
		b.Start, b.End, b.Retry, b.keep = Millis(random.Int64()), Millis(random.Uint64()), Millis(random.IntN(2)), Millis(random.IntN(100))
		if random.IntN(4) == 0 {
			b.Bucket, b.Client = invented("", b.Client, step).Key, netip.Addr{}
		}
		id := identity{b.Who(), b.Policy, b.Shadow, b.Doubtful}
		held, at := s.find(&b)
		if held != model[id] {
			t.Fatalf("step %d finds %+v, want %+v", step, held, model[id])
		}
		s.write(at, &b, false)
		if model[id] = b; step%2000 == 1999 {
			before := Millis(random.IntN(110))
			s.drop(func(_ slot, b *Ban) bool { return b.keep < before })
			maps.DeleteFunc(model, func(_ identity, b Ban) bool { return b.keep < before })
		}
		if s.count != len(model) {
			t.Fatalf("step %d leaves %d records, want %d", step, s.count, len(model))
		}
	}
}

func TestABanTakesAtMost64Bytes(t *testing.T) {
	manyRecords(t)
	for name, nth := range kindsOfBan {
		// The shard grows from its size in a table of 250,000 to that in a full one.
		var s shard
		table := NewTable()
		for n := range 4096 {
			b := nth(n)
			b.Path = fmt.Sprint("/backup-", n%20, ".zip")
			b, _ = table.Impose(at(time.Duration(n)*time.Second), b, terms, 0)
			s.write(nil, &b, false)
			if each := (cap(s.cells) + 4*cap(s.slots) + s.texts.all.Cap()) / s.count; n > 1000 && each > 64 {
				t.Fatalf("%d %s bans take %d bytes each", s.count, name, each)
			}
		}
	}
}
