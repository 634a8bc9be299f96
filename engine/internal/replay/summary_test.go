package replay

import (
	"net/netip"
	"testing"

	"github.com/caddyguard/caddy-guard/engine/internal/key"
)

func TestTallyFindsTheMostRefusedAmongMoreClientsThanItHolds(t *testing.T) {
	var tally tally
	const crowd = 3 * countedClients
	for i := range crowd {
		tally.refuse(clientOf(nthClient(100+i), key.UsualPrefixes), Refusal{})
		for heavy := range 12 {
			if i%(1000*(heavy+1)) == 0 {
				tally.refuse(clientOf(nthClient(heavy), key.UsualPrefixes), Refusal{})
			}
		}
	}
	summary := tally.summary(key.UsualPrefixes, nil)
	if len(tally.refusals) > countedClients || len(summary.TopClients) != topClients || len(summary.Notes) != 1 {
		t.Fatalf("%d clients held: %+v", len(tally.refusals), summary)
	}
	for i, got := range summary.TopClients {
		truth := uint64((crowd-1)/(1000*(i+1)) + 1)
		if got.Client != nthClient(i).String() || got.WouldBlock > truth || got.WouldBlock+tally.undercount < truth {
			t.Errorf("place %d: %+v, refused %d times in truth", i, got, truth)
		}
	}
}

func nthClient(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})
}
