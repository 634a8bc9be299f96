package load

import (
	"fmt"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// A table is filled from the /64s of one network. Then come one heavy client,
// and as many at once as the manual's promise covers, among further new keys.
func TestSoakTableFlood(t *testing.T) {
	const limit, requests = 5, 30
	maxKeys := int(soak(t) * 100_000)
	network := func(group, n int) string { return fmt.Sprintf("2001:db8:%x:%x::1", group<<8+n>>16, n&0xffff) }
	for name, directive := range map[string]string{
		"rate_limit":    "rate_limit %d/h {\nmax_keys %d\n}",
		"abuse_defense": "abuse_defense %d/h {\nmode enforce\nmax_keys %d\n}",
	} {
		for _, fillRequests := range []int{1, 3, limit + 1} {
			t.Run(fmt.Sprintf("%s/filled with %d each", name, fillRequests), func(t *testing.T) {
				c := ct.Start(t, ct.Site("", fmt.Sprintf(directive, limit, maxKeys)))
				p := dialPipeline(t, c.Address("PORT"))
				served := func(count int, client func(n int) string) int {
					for n := range count {
						p.queue("/", client(n))
					}
					return p.finish()[200]
				}
				served(maxKeys*fillRequests, func(n int) string { return network(0, n/fillRequests) })

				lone := served(5000, func(int) string { return "203.0.113.1" })
				heavy, many := maxKeys*9/1000, 0
				fresh := maxKeys/100 - heavy
				for round := range requests {
					many += served(heavy, func(n int) string { return network(1, n) })
					if got := served(fresh, func(n int) string { return network(2, round*fresh+n) }); got != fresh {
						t.Fatalf("%d of %d new visitors were served", got, fresh)
					}
					if round%(requests/limit) == 0 {
						c.Want(200, "/", ct.From("192.0.2.1"))
					}
				}
				t.Logf("a new client got %d of 5000 requests; %d at once got %d of %d, with a quota of %d",
					lone, heavy, many, heavy*requests, heavy*limit)
				if lone > 2*limit || many > 2*heavy*limit {
					t.Error("that is more than twice the limit")
				}
				c.WantMetric(1, "caddy_guard_rate_limit_table_full")
				c.WantLogs(1, "TableFull")
			})
		}
	}
}

// load_shed remembers the last 50,000 to 100,000 clients that it has served. So its heap grows
// with the first 100,000, and then never passes what it had when the table was full.
func TestSoakRegulars(t *testing.T) {
	const perStage, heapSlack, mostHeap = 100_000, 0.5, 6
	stages := max(int(soak(t)*30), 3)
	c := ct.Start(t, ct.Site(smallRing, "load_shed"))
	p := dialPipeline(t, c.Address("PORT"))
	empty := vitalsOf(t, c)
	var full vitals
	for stage := range stages {
		for n := range perStage {
			p.queue("/", nthClient(stage*perStage+n))
		}
		if statuses := p.finish(); statuses[200] != perStage {
			t.Fatalf("new clients got %v, want only 200", statuses)
		}
		now := vitalsOf(t, c)
		if stage == 0 {
			full = now
			t.Logf("no client: %v", empty)
			wantNoGrowth(t, empty, full, mostHeap)
		}
		t.Logf("%7d clients: %v", (stage+1)*perStage, now)
		wantNoGrowth(t, full, now, heapSlack)
	}
}
