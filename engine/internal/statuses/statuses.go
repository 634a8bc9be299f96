// Package statuses reads count_status: which answers a limiter counts, and when.
package statuses

import (
	"errors"
	"fmt"
	"math/big"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// after is the word that asks for counting only once the status is known.
const after = "after"

// Set is the statuses that count.
type Set struct {
	members big.Int
	// After is set if a request reserves nothing, and is counted at its status.
	After bool
}

// Has reports whether a status counts.
func (s *Set) Has(status int) bool { return status > 0 && s.members.Bit(status) == 1 }

// span is the statuses from low to high.
func span(low, high int) *big.Int {
	above := new(big.Int).Lsh(big.NewInt(1), uint(high+1))
	return above.Sub(above, new(big.Int).Lsh(big.NewInt(1), uint(low)))
}

// pattern is one written status or class, without its "!".
type pattern struct {
	word     string
	statuses *big.Int
}

// Parse reads words such as 401, 4xx, !422 and "after". It returns nil for none.
func Parse(words []string) (*Set, error) {
	if len(words) == 0 {
		return nil, nil
	}
	s := new(Set)
	var wanted, excepted []pattern
	for _, word := range words {
		if word == after {
			s.After = true
			continue
		}
		text, except := strings.CutPrefix(word, "!")
		low, err := strconv.Atoi(strings.Replace(strings.ToLower(text), "xx", "00", 1))
		if err != nil || len(text) != 3 || low < 100 || low > 599 {
			return nil, mistake(word, "%q is not a status: write one such as 401, a class such as 4xx, or an exception such as !422")
		}
		p := pattern{word, span(low, low)}
		if strings.EqualFold(text[1:], "xx") {
			p.statuses = span(low, low+99)
		}
		if except {
			excepted = append(excepted, p)
		} else {
			wanted = append(wanted, p)
			s.members.Or(&s.members, p.statuses)
		}
	}
	if len(wanted)+len(excepted) == 0 {
		return nil, setting.BadValue("count_status", after, errors.New("there is no status to count: write one first, as in `count_status 404 after`"))
	}
	if len(wanted) == 0 {
		s.members.Set(span(100, 999)) // net/http sends any status of three digits
	}
	if p := firstOutside(&s.members, excepted); p != nil {
		return nil, mistake(p.word, "%q excepts nothing that is counted: remove it, or write it alone to count every other status")
	}
	for _, p := range excepted {
		s.members.AndNot(&s.members, p.statuses)
	}
	if p := firstOutside(&s.members, wanted); p != nil {
		return nil, mistake(p.word, "%q is never counted, because an exception covers it: remove one of the two")
	}
	// A missing page is no guess that parallel requests could multiply, and a
	// page's many assets must not each reserve one.
	s.After = s.After || s.members.Cmp(span(http.StatusNotFound, http.StatusNotFound)) == 0
	return s, nil
}

// firstOutside returns the first pattern that has no status among the members.
func firstOutside(members *big.Int, patterns []pattern) *pattern {
	for i, p := range patterns {
		if new(big.Int).And(members, p.statuses).Sign() == 0 {
			return &patterns[i]
		}
	}
	return nil
}

func mistake(word, format string) error {
	return setting.BadValue("count_status", word, fmt.Errorf(format, word))
}

// ParseSuccesses reads an option that lists the statuses of a success, of which counted, which may be nil, must have none.
func ParseSuccesses(option string, words []string, counted *Set) (*Set, error) {
	if slices.Contains(words, after) {
		return nil, setting.BadValue(option, after, errors.New("after belongs to count_status: remove it"))
	}
	s, err := Parse(words)
	if problem, ok := errors.AsType[*setting.OptionError](err); ok {
		return nil, setting.BadValue(option, problem.Value, problem.Err)
	}
	if s == nil || counted == nil {
		return s, nil
	}
	if both := new(big.Int).And(&s.members, &counted.members); both.Sign() != 0 {
		return nil, setting.Problem(option, fmt.Sprintf("count_status has %d too, and no answer is both a failure and a success: take it out of one", both.TrailingZeroBits()))
	}
	return s, nil
}
