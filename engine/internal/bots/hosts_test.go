package bots

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyguard/caddy-guard/internal/dnstest"
)

func TestOnlyANameThatResolvesBackIsConfirmed(t *testing.T) {
	dns, down := dnstest.Start(t), dnstest.Start(t)
	down.Fail(true)
	dns.Both("192.0.2.1", "Crawl-1.Googlebot.com")
	dns.Both("2001:db8::1", "spider.yandex.com")
	dns.Reverse("192.0.2.2", "crawl-1.googlebot.com")
	dns.Reverse("192.0.2.3", "made-up.googlebot.com")
	dns.Both("192.0.2.4", "notgooglebot.com")
	dns.Both("192.0.2.5", "googlebot.com.example.net")
	dns.Both("192.0.2.6", "6.bc.googleusercontent.com")
	find := askServers([]string{down.Address, dns.Address})
	for address, want := range map[string]string{
		"192.0.2.1": "crawl-1.googlebot.com", "2001:db8::1": "spider.yandex.com",
		"192.0.2.2": "", "192.0.2.3": "", "192.0.2.4": "", "192.0.2.5": "", "192.0.2.6": "", "192.0.2.7": "",
	} {
		if host, err := find(netip.MustParseAddr(address)); host != want || err != nil {
			t.Errorf("%s is %q, %v; want %q", address, host, err, want)
		}
	}
	if slices.ContainsFunc(dns.Asked(), func(name string) bool { return strings.HasSuffix(name, "example.net.") }) {
		t.Error("a name that a client chose was resolved")
	}
	if _, err := askServers([]string{down.Address})(netip.MustParseAddr("192.0.2.7")); err == nil {
		t.Error("a server's failure passed for an answer")
	}
}

func nowNano() int64 { return time.Now().UnixNano() }

var realCrawler = netip.MustParseAddr("192.0.2.1")

func TestAnswersAreKeptAndRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lookups atomic.Int64
		var down atomic.Bool
		h := newHosts(func(netip.Addr) (string, error) {
			lookups.Add(1)
			if down.Load() {
				return "", errors.New("down")
			}
			return "a.googlebot.com", nil
		})
		step := func(after time.Duration, wantKnown bool, wantLookups int64) {
			t.Helper()
			time.Sleep(after)
			_, known := h.of(nowNano(), realCrawler, true)
			time.Sleep(time.Second)
			if known != wantKnown || lookups.Load() != wantLookups {
				t.Errorf("known %v after %d lookups, want %v after %d", known, lookups.Load(), wantKnown, wantLookups)
			}
		}
		step(0, false, 1)
		step(time.Hour, true, 1)
		step(renewConfirmed, true, 2)
		down.Store(true)
		step(renewConfirmed, true, 3)
		step(0, true, 3)
		step(retryAfter, true, 4)
		step(keepConfirmed, false, 5)
	})
}

// Each flood's own DNS never answers, so that its lookups take as long as they can.
func TestFloodCannotStarveARealCrawler(t *testing.T) {
	for name, flood := range map[string]struct {
		address func(i int) netip.Addr
		within  time.Duration
	}{
		"one IPv6 network": {func(i int) netip.Addr {
			return netip.AddrFrom16([16]byte{0x20, 1, 0xd, 0xb8, byte(i >> 8), byte(i), 15: byte(i >> 16)})
		}, time.Second},
		"the crawler's own /16": {func(i int) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 3, byte(i)}) }, 4 * dnsPatience},
		"300 networks": {func(i int) netip.Addr {
			return netip.AddrFrom4([4]byte{byte(11 + i%2), byte(i / 2 % 150), byte(i / 300), byte(i >> 16)})
		}, 2 * dnsPatience},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var running, most atomic.Int64
				h := newHosts(func(address netip.Addr) (string, error) {
					if neighbourhoodOf(realCrawler).Contains(address) {
						return "a.googlebot.com", nil
					}
					most.Store(max(most.Load(), running.Add(1)))
					defer running.Add(-1)
					time.Sleep(dnsPatience)
					return "", errors.New("timeout")
				})
				sent := 0
				// A real crawler sends one request for each hundred of the flood's.
				verifies := func(address netip.Addr, within time.Duration) bool {
					for end := time.Now().Add(within); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
						for range 100 {
							h.of(nowNano(), flood.address(sent), true)
							sent++
						}
						if host, _ := h.of(nowNano(), address, true); host != "" {
							return true
						}
					}
					return false
				}
				verifies(flood.address(0), 40*time.Second)
				if !verifies(realCrawler, flood.within) {
					t.Errorf("the crawler was not verified within %s", flood.within)
				}
				if !verifies(realCrawler.Next(), 200*time.Millisecond) {
					t.Error("its neighbour had to wait")
				}
				if most.Load() > mostWorkers-reservedWorkers {
					t.Errorf("the flood had %d lookups at once", most.Load())
				}
				h.close()
				time.Sleep(time.Minute)
			})
		})
	}
}

func TestFalseClaimsPushOutNoConfirmedAddress(t *testing.T) {
	h := newHosts(func(address netip.Addr) (string, error) {
		return map[netip.Addr]string{realCrawler: "a.googlebot.com"}[address], nil
	})
	for i, address := 0, realCrawler; i < 5*generationSize; i, address = i+1, address.Next() {
		h.lookUp(lookup{address, 1})
	}
	if host, known := h.of(2, realCrawler, false); host == "" || !known || len(h.others.current)+len(h.others.previous) > 2*generationSize {
		t.Errorf("%q, %v beside %d others", host, known, len(h.others.current)+len(h.others.previous))
	}
}

func TestQueueIsBoundedAndHasRoomForEachNetwork(t *testing.T) {
	var q queue
	for i := range 100 << 12 {
		q.add(lookup{netip.AddrFrom4([4]byte{byte(i >> 8 & 15), byte(i), byte(i >> 12), 1}), 1}, i%2 == 0)
	}
	if q.waiting > mostWaiting+len(q.lines) || len(q.neighbours) > mostNeighbours || !q.add(lookup{realCrawler, 1}, false) {
		t.Errorf("%d wait in %d lines, beside %d neighbours", q.waiting, len(q.lines), len(q.neighbours))
	}
}
