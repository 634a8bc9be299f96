package load

import (
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/caddyguard/caddy-guard/internal/testtool"
)

// population is who sends a case's requests.
type population int

const (
	unlisted population = iota
	listed
	banned
)

// endToEndCase is named by its server, a slash, and its own name.
type endToEndCase struct {
	comparison
	port    string
	clients population
	status  int
}

// A larger heap is collected less often, which flatters a process that holds
// tables. So a baseline is a site with no policy in the same process. A ban that
// holds everywhere is checked on that site too, so full/unguarded shows its cost.
var endToEndCases = []endToEndCase{
	{comparison{"caddy/unguarded", "", "No policy"}, "PORT", unlisted, http.StatusOK},
	{comparison{"caddy/again", "caddy/unguarded", "No policy again: the noise of the method"}, "PORT", unlisted, http.StatusOK},
	{comparison{"caddy/allow", "caddy/unguarded", "List, location and limit, allowing"}, "PORT_ROOMY", unlisted, http.StatusOK},
	{comparison{"caddy/list", "caddy/unguarded", "Refused by the list"}, "PORT_ROOMY", listed, http.StatusForbidden},
	{comparison{"caddy/limit", "caddy/unguarded", "Refused by the limit"}, "PORT_SPENT", unlisted, http.StatusTooManyRequests},
	{comparison{"caddy/idle", "caddy/unguarded", "Three of Caddy's handlers that do nothing"}, "PORT_IDLE", unlisted, http.StatusOK},
	{comparison{"caddy/canned", "caddy/unguarded", "The limit's answer, from Caddy's own directives"}, "PORT_CANNED", unlisted, http.StatusTooManyRequests},

	{comparison{"nginx/unguarded", "", "No policy"}, "PORT", unlisted, http.StatusOK},
	{comparison{"nginx/allow", "nginx/unguarded", "List, location and limit, allowing"}, "PORT_ROOMY", unlisted, http.StatusOK},
	{comparison{"nginx/no-location", "nginx/unguarded", "List and limit only, allowing"}, "PORT_NO_LOCATION", unlisted, http.StatusOK},
	{comparison{"nginx/list", "nginx/unguarded", "Refused by the list"}, "PORT_ROOMY", listed, http.StatusForbidden},
	{comparison{"nginx/limit", "nginx/unguarded", "Refused by the limit"}, "PORT_SPENT", unlisted, http.StatusTooManyRequests},

	{comparison{"haproxy/unguarded", "", "No policy"}, "PORT", unlisted, http.StatusOK},
	{comparison{"haproxy/allow", "haproxy/unguarded", "List, location and limit, allowing"}, "PORT_ROOMY", unlisted, http.StatusOK},
	{comparison{"haproxy/list", "haproxy/unguarded", "Refused by the list"}, "PORT_ROOMY", listed, http.StatusForbidden},
	{comparison{"haproxy/limit", "haproxy/unguarded", "Refused by the limit"}, "PORT_SPENT", unlisted, http.StatusTooManyRequests},

	{comparison{"trap/unguarded", "caddy/unguarded", "No policy, but checked against an empty table of bans"}, "PORT", unlisted, http.StatusOK},
	{comparison{"bans/unguarded", "trap/unguarded", "No policy, but checked against 300,000 bans"}, "PORT", unlisted, http.StatusOK},

	{comparison{"full/unguarded", "caddy/unguarded", "No policy, but checked against 100,000 bans"}, "PORT", unlisted, http.StatusOK},
	{comparison{"full/allow", "full/unguarded", "The three gates with bans, a challenge and the ring, allowing"}, "PORT_ROOMY", unlisted, http.StatusOK},
	{comparison{"full/banned", "full/unguarded", "Refused by a ban"}, "PORT_ROOMY", banned, http.StatusForbidden},

	{comparison{"bare/unguarded", "caddy/unguarded", "No policy, in a Caddy that holds no table"}, "PORT", unlisted, http.StatusOK},
	{comparison{"matcher/allow", "bare/unguarded", "Caddy's client_ip with 100,000 prefixes, allowing"}, "PORT", unlisted, http.StatusOK},
}

// BenchmarkEndToEnd reports a server's CPU time per request as ns/op, under wrk.
// Each server has one thread that serves. GUARD_CASES is a regular expression
// that chooses cases by name.
func BenchmarkEndToEnd(b *testing.B) {
	testtool.Find(b, "wrk")
	chosen, w := chooseCases(b, os.Getenv("GUARD_CASES")), benchWorld(b)
	clients := map[population]*clientFile{
		unlisted: writeClients(b, w.unlisted), listed: writeClients(b, w.listed), banned: writeClients(b, w.scanners),
	}
	var rows []comparison
	var cases []*wrkCase
	running := map[string]*server{}
	for _, c := range chosen {
		name, _, _ := strings.Cut(c.name, "/")
		if running[name] == nil {
			running[name] = serverStarters[name](b, w)
		}
		rows = append(rows, c.comparison)
		cases = append(cases, &wrkCase{name: c.name, server: running[name], port: c.port, clients: clients[c.clients], status: c.status})
	}
	interleave(b, wrkTurns, cases).print("request", rows)
}

// chooseCases returns the cases that match, and their baselines.
func chooseCases(b *testing.B, pattern string) []endToEndCase {
	matcher, err := regexp.Compile(pattern)
	if err != nil {
		b.Fatalf("GUARD_CASES: %v", err)
	}
	var names []string
	wanted := map[string]bool{}
	for _, c := range endToEndCases {
		if names = append(names, c.name); matcher.MatchString(c.name) {
			wanted[c.name], wanted[c.baseline] = true, true
		}
	}
	if len(wanted) == 0 {
		b.Fatalf("GUARD_CASES=%s matches no case: choose from %s", pattern, strings.Join(names, " "))
	}
	// A baseline is listed before its cases, and may have one of its own.
	for _, c := range slices.Backward(endToEndCases) {
		wanted[c.baseline] = wanted[c.baseline] || wanted[c.name]
	}
	return slices.DeleteFunc(slices.Clone(endToEndCases), func(c endToEndCase) bool { return !wanted[c.name] })
}
