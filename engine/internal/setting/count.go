package setting

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"
)

// MaxCount is the largest number of a calendar's rate, and of a grant.
const MaxCount = 1_000_000_000_000

var (
	countForm   = regexp.MustCompile(`^(\d{1,40}(?:\.\d{1,9})?)([kMG]?)$`)
	multipliers = map[string]int64{"": 1, "k": 1e3, "M": 1e6, "G": 1e9}
	// misspelledMultipliers are the letters that people write for ours.
	misspelledMultipliers = map[string]string{"K": "k", "m": "M", "g": "G", "B": "G", "b": "G"}
)

// ParseCount reads a whole number that may end in k, M or G, such as 2500 or 2.5k.
func ParseCount(text string) (int64, error) {
	form := countForm.FindStringSubmatch(text)
	if form == nil || form[2] == "" && strings.Contains(text, ".") {
		digits := strings.TrimRight(text, "KmgBb")
		if letter, ok := misspelledMultipliers[text[len(digits):]]; ok && countForm.MatchString(digits+letter) {
			return 0, fmt.Errorf("%q has an unknown multiplier: write %s%s", text, digits, letter)
		}
		return 0, fmt.Errorf("%.60q is not a whole number: write one such as 500, 20k, 1.5M or 2G", text)
	}
	count, _ := new(big.Rat).SetString(form[1]) // the pattern admits only decimals
	switch count.Mul(count, big.NewRat(multipliers[form[2]], 1)); {
	case !count.IsInt():
		return 0, fmt.Errorf("%q is not a whole number: round it", text)
	case count.Cmp(big.NewRat(MaxCount, 1)) > 0:
		return 0, fmt.Errorf("%q is past the limit of a trillion: write 1000G at most", text)
	}
	return count.Num().Int64(), nil
}
