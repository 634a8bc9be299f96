package ipacl

import (
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
)

func TestLeadingIPv6AgreesWithNetip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	groups := []string{"0", "1", "db8", "FFFF", "ffff", "2a0B", "000c", "", "", "12345", "g"}
	valid := 0
	for range 100_000 {
		picked := make([]string, 1+random.IntN(10))
		for i := range picked {
			picked[i] = groups[random.IntN(len(groups))]
		}
		text := strings.Join(picked, ":")
		want, err := netip.ParseAddr(text)
		got, end := leadingIPv6(text + "\n")
		isValid, isWhole := err == nil && !want.Is4In6(), end > 0 && end == len(text)
		if isValid != isWhole || isValid && got != want {
			t.Fatalf("%q reads as %v up to byte %d; netip gives %v, %v", text, got, end, want, err)
		}
		if isValid {
			valid++
		}
	}
	if valid < 1000 {
		t.Errorf("only %d of the samples were addresses", valid)
	}
}
