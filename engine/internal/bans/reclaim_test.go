package bans

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// invented is the offence of the nth key that a client has made up.
func invented(policy string, client netip.Addr, n int) Ban {
	k := key.OfPair(key.Everyone, limit.Key{Lo: uint64(n)})
	return Ban{Scope: Scope{Policy: policy}, Key: k, Bucket: k, Client: client, Reason: "rate_limit", Rate: "5/m", Host: "example.com", Path: "/login"}
}

func subnet(site, n int) netip.Addr {
	return addressOf(limit.Key{Hi: 0x20010db8<<32 | uint64(site)<<16 | uint64(n&0xffff), Lo: 0x0123456789abcdef + uint64(n)})
}

func TestAFloodMakesRoomFromItsOwnShare(t *testing.T) {
	manyRecords(t)
	flooder := probe(-1).Client
	for name, c := range map[string]struct {
		flood func(n int) Ban
		// neighbours means that the flooded limiter must also keep its bans of other clients.
		neighbours bool
	}{
		"one address":                {func(n int) Ban { return invented("api", flooder, n) }, true},
		"one /64 beside the others":  {func(n int) Ban { return invented("api", subnet(0, n<<16|0xffff), n) }, true},
		"all the networks of a /48":  {func(n int) Ban { return invented("api", subnet(1, n), n) }, true},
		"one address, many limiters": {func(n int) Ban { return invented(fmt.Sprint("site", n%16), flooder, n) }, true},
		"a new address for each key": {func(n int) Ban { return invented("api", probe(10_000+n).Client, n) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			table := NewTable()
			table.capacity = 30_000
			var kept []Ban
			keep := func(b Ban, length time.Duration) {
				b, _ = table.Impose(at(0), b, Terms{Durations: []time.Duration{length}, Forget: day}, 0)
				kept = append(kept, b)
			}
			keep(probe(-1), time.Hour) // the flooder must not free itself
			for n := range 200 {
				keep(probe(n), time.Hour)
				keep(probe(1000+n), time.Second) // an offence that is only remembered
				keep(invented("login", probe(0).Client, -1-n), time.Hour)
				if c.neighbours {
					keep(invented("api", subnet(0, n), -1000-n), time.Hour)
				}
			}
			for n := range 40_000 {
				b, _ := table.Impose(at(time.Minute), c.flood(n), Terms{Durations: []time.Duration{day}}, 0)
				if len(table.Find(at(time.Minute), b.Key, nil)) != 1 {
					t.Fatalf("ban %d of the flood does not hold", n)
				}
			}
			for _, b := range kept {
				if held := table.Of(b.Key); len(held) != 1 || held[0] != b {
					t.Fatalf("the flood has dropped %+v", b)
				}
			}
			if table.Len() > 30_000 || int(table.Displaced()) != len(kept)+40_000-table.Len() {
				t.Errorf("%d records are left, and %d were displaced", table.Len(), table.Displaced())
			}
		})
	}
}
