package iprange

import (
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
)

func TestLeadingAddrAgreesWithNetip(t *testing.T) {
	for separator, groups := range map[string][]string{
		":": {"0", "1", "db8", "FFFF", "ffff", "2a0B", "000c", "", "", "12345", "g"},
		".": {"0", "1", "10", "99", "100", "255", "256", "00", "010", "1000", "", "a"},
	} {
		random, valid := rand.New(rand.NewPCG(1, 2)), 0
		for range 100_000 {
			picked := make([]string, 1+random.IntN(10))
			for i := range picked {
				picked[i] = groups[random.IntN(len(groups))]
			}
			text := strings.Join(picked, separator)
			want, err := netip.ParseAddr(text)
			got, end := LeadingAddr(text)
			isValid, isWhole := err == nil && !want.Is4In6(), end > 0 && end == len(text)
			if isValid != isWhole || isValid && got != want || end == 0 && got.IsValid() {
				t.Fatalf("%q reads as %v up to byte %d; netip gives %v, %v", text, got, end, want, err)
			}
			if isValid {
				valid++
			}
		}
		if valid < 500 {
			t.Errorf("only %d of the samples with %q were addresses", valid, separator)
		}
	}
}
