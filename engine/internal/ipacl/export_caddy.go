package ipacl

import (
	"cmp"
	"fmt"
	"strings"
)

// readCaddyfile reads the addresses of remote_ip and client_ip matchers, and of
// trusted_proxies. Each named matcher is a set.
func readCaddyfile(r *exportReader) func(string) error {
	// matcher is the one whose block is open, and matcherDepth the depth around that block.
	var matcher string
	var depth, matcherDepth int
	return func(line string) error {
		words := strings.Fields(withoutComment(line))
		set := matcher
		if strings.HasPrefix(words[0], "@") {
			set, words = words[0][1:], words[1:]
		}
		opens, closes := len(words) > 0 && words[len(words)-1] == "{", len(words) == 1 && words[0] == "}"
		switch {
		case opens && matcher == "":
			matcher, matcherDepth = set, depth
			depth++
		case opens:
			depth++
		case closes:
			if depth = max(depth-1, 0); depth == matcherDepth {
				matcher = ""
			}
		}
		r.unfinished = depth > 0
		switch {
		case closes, opens && len(words) == 1:
			return nil
		case len(words) > 1 && (words[0] == "remote_ip" || words[0] == "client_ip" || words[0] == "trusted_proxies") && (matcher == "" || depth == matcherDepth+1):
			return r.takeCaddyRanges(set, words[1:])
		case set != "":
			return fmt.Errorf("%s is a condition that a list of addresses cannot hold; keep only remote_ip or client_ip in the matcher", quote(line))
		case holdsAddress(line):
			return notOf("Caddy's matchers", line)
		}
		return nil // a directive that uses a matcher, or a block around them
	}
}

func (r *exportReader) takeCaddyRanges(set string, words []string) (problem error) {
	if words[0] == "static" {
		words = words[1:]
	}
	for _, word := range words {
		if word != "private_ranges" {
			problem = cmp.Or(problem, r.take(set, strings.Trim(word, `"`), false))
			continue
		}
		ranges, _ := ParseEntry(word) // it is a keyword
		for _, entry := range ranges {
			r.pending = append(r.pending, setEntry{set: set, entry: entry})
		}
	}
	return problem
}
