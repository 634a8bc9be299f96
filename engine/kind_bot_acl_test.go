package engine

import (
	"testing"
)

const chromeAgent = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"

func crawlerGate(t testing.TB) *Gate {
	return newFixture(t, `{"bot_acls": {"bots": {"deny": ["ai", "impostor"]}}}`, Host{Offline: true}).gates["bots"]
}

func TestBotACLAllocatesNothing(t *testing.T) {
	gate := crawlerGate(t)
	for agent, refused := range map[string]bool{chromeAgent: false, "Googlebot/2.1": false, "GPTBot/1.2": true} {
		ev := Event{Client: ParseAddress("203.0.113.1"), Time: Now(), Attributes: visitor{"User-Agent": agent}}
		var buffer [1]Decision
		if allocations := testing.AllocsPerRun(100, func() { gate.Decide(&ev, buffer[:]) }); allocations != 0 || buffer[0].Refused != refused {
			t.Errorf("%s: %v allocations, and refused is %v", agent, allocations, buffer[0].Refused)
		}
	}
}

// The ip_acl gives the cost of a gate by itself, on the same machine.
func BenchmarkBotACL(b *testing.B) {
	for _, c := range []struct {
		name, agent string
		gate        *Gate
	}{
		{"ip_acl", "", newFixture(b, `{"ip_acls": {"list": {"allow": "all"}}}`, Host{}).gates["list"]},
		{"Chrome", chromeAgent, crawlerGate(b)},
		{"iPhone", "Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/18.6 Mobile/15E148 Safari/604.1", crawlerGate(b)},
		{"GPTBot", "Mozilla/5.0 AppleWebKit/537.36 (KHTML, like Gecko); compatible; GPTBot/1.2; +https://openai.com/gptbot", crawlerGate(b)},
	} {
		b.Run(c.name, func(b *testing.B) {
			ev := Event{Client: ParseAddress("203.0.113.1"), Time: Now(), Attributes: visitor{"User-Agent": c.agent}}
			var buffer [1]Decision
			b.ReportAllocs()
			for b.Loop() {
				c.gate.Decide(&ev, buffer[:])
			}
		})
	}
}
