package budget

import (
	"net/netip"
	"testing"
)

func TestNoClientTakesAllTheMemory(t *testing.T) {
	memory := Budget{Size: 64 << 20}
	var loans []*Loan
	for i, addresses := range [][]string{{"192.0.2.1", "192.0.2.1"}, {"2001:db8::1", "2001:db8::2"}, {"192.0.2.2"}} {
		var got int64
		for _, address := range addresses {
			l := new(LoanFor(netip.MustParseAddr(address)))
			for memory.Lend(l, 64<<10) {
			}
			got, loans = got+l.bytes, append(loans, l)
		}
		if want := memory.Size >> (i + 1); got != want {
			t.Errorf("the bodies of %s have %d bytes, want %d", addresses, got, want)
		}
	}
	for _, l := range loans {
		memory.TakeBack(l)
	}
	if memory.Lent() != 0 || len(memory.byClient) != 0 {
		t.Errorf("%d bytes are still lent, to %v", memory.Lent(), memory.byClient)
	}
}
