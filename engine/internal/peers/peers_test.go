package peers

import (
	"net/netip"
	"testing"
)

// traffic is so many requests from each of some consecutive addresses.
type traffic struct {
	first           string
	peers, requests int
	route           Route
}

func survey(s *Survey, all ...traffic) (sampled int) {
	var n uint64
	for _, t := range all {
		for range t.requests {
			client := netip.MustParseAddr(t.first)
			for range t.peers {
				n++
				if weight := s.Weight(n, client); weight != 0 {
					s.Add(client, t.route, weight)
					sampled++
				}
				client = client.Next()
			}
		}
	}
	return sampled
}

func TestFindings(t *testing.T) {
	for _, c := range []struct {
		name              string
		traffic           []traffic
		hidden, forwarded bool
	}{
		{"one private proxy", []traffic{{"10.0.0.1", 1, 60, Ignored}}, true, true},
		{"private balancers without a header", []traffic{{"172.17.0.1", 3, 500, Direct}}, true, false},
		{"a proxy and a health check", []traffic{{"10.0.0.1", 1, 900, Ignored}, {"127.0.0.1", 1, 20, Direct}}, true, true},
		{"a CDN and a few scanners", []traffic{{"198.51.100.1", 200, 10, Ignored}, {"192.0.2.1", 5, 1, Direct}}, true, true},
		{"too few requests to tell", []traffic{{"10.0.0.1", 1, 49, Ignored}}, false, false},
		{"a trusted proxy", []traffic{{"10.0.0.1", 1, 500, Trusted}}, false, false},
		{"an intranet", []traffic{{"10.0.0.1", 40, 20, Direct}}, false, false},
		{"one busy public client", []traffic{{"192.0.2.1", 1, 5000, Direct}}, false, false},
		{"a forger alone", []traffic{{"192.0.2.1", 1, 5000, Ignored}}, false, false},
		{"a forger with a whole /64", []traffic{{"2001:db8::1", 500, 10, Ignored}}, false, false},
		{"a forger who drowns out the visitors", []traffic{{"192.0.2.1", 1, 50_000, Ignored}, {"203.0.113.1", 20, 1, Direct}}, false, false},
		{"a forger in a small office", []traffic{{"10.0.0.1", 1, 50_000, Ignored}, {"10.0.0.2", 5, 1, Direct}}, false, false},
	} {
		var s Survey
		survey(&s, c.traffic...)
		if got := s.Finding(1); (got.Peers > 0) != c.hidden || got.Forwarded != c.forwarded {
			t.Errorf("%s: %+v", c.name, got)
		}
	}
}

func TestAFindingLastsUntilTheNextPeriodHasEvidence(t *testing.T) {
	var s Survey
	if sampled := survey(&s, traffic{"10.0.0.1", 1, 100_000, Ignored}); sampled > 4000 {
		t.Errorf("%d of 100,000 requests were sampled", sampled)
	}
	for _, now := range []int64{1, 1 + period, 2 + period} {
		if got := s.Finding(now); got.Busiest.String() != "10.0.0.1" {
			t.Errorf("at %d: %+v", now, got)
		}
	}
	survey(&s, traffic{"203.0.113.1", 60, 1, Direct})
	if got := s.Finding(3 + period); got != (Finding{}) {
		t.Errorf("with the proxy gone: %+v", got)
	}
}
