package shed

import (
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

const (
	ms  = time.Millisecond
	sec = time.Second
	// patience is when a visitor of a fast site gives up.
	patience = 2 * sec
	// Most floods here begin at onset and stop at end.
	onset, end = 10 * sec, 30 * sec
)

type flood struct {
	name    string
	clients func(*world) func() limit.Key
	// several is set if more than one network asks.
	several bool
}

var floods = []flood{
	{"one address", func(*world) func() limit.Key { return oneAddress("203.0.113.9") }, false},
	{"four networks", (*world).fourNetworks, true},
	{"new addresses", (*world).newAddresses, true},
	{"one IPv6 network", func(w *world) func() limit.Key {
		return func() limit.Key { return limit.Key{Hi: 0x2001_0db8<<32 | uint64(w.random.Uint32())} }
	}, false},
}

// smallSite is the README's: 8 workers of 50 ms, and 40 visitors who send 40 requests a second.
func smallSite(seed uint64) (*world, *crowd) {
	w := newWorld(seed, 8, false)
	return w, w.add(crowd{to: end, rate: 40, client: inTurn(0x0a00, 40), work: fixed(50 * ms)})
}

func (w *world) flood(from time.Duration, clients func() limit.Key) *crowd {
	return w.add(crowd{from: from, to: end, rate: 760, client: clients, work: fixed(50 * ms)})
}

func wantServed(t *testing.T, who string, got outcome, served float64, p95 time.Duration) {
	t.Helper()
	if got.served < served || got.p95 > p95 {
		t.Errorf("%s: %v; want %.0f%% within %v", who, got, 100*served, p95)
	}
}

// wantKeptUp checks the figures that hold for the visitors under any flood.
func wantKeptUp(t *testing.T, visitors *crowd) {
	t.Helper()
	wantServed(t, "from five seconds in", visitors.since(onset+5*sec, patience), 0.99, 150*ms)
	wantServed(t, "over the whole flood", visitors.since(onset, patience), 0.90, patience)
}

func eachFlood(t *testing.T, test func(*testing.T, uint64, flood)) {
	for _, f := range floods {
		t.Run(f.name, func(t *testing.T) { eachSeed(t, func(t *testing.T, seed uint64) { test(t, seed, f) }) })
	}
}

func TestVisitorsAreServedUnderAFlood(t *testing.T) {
	eachFlood(t, func(t *testing.T, seed uint64, f flood) {
		w, visitors := smallSite(seed)
		w.flood(onset, f.clients(w))
		use := w.upstream.use(onset+5*sec, end)
		w.run(end + 15*sec)
		wantKeptUp(t, visitors)
		if *use < 0.9 {
			t.Errorf("the upstream did %.0f%% of what it can", 100**use)
		}
		if len(w.changes) != 2 || !w.changes[0].Began || w.changes[1].Began || w.changes[1].Refused < 10_000 {
			t.Fatalf("changes: %+v; want one beginning and one end", w.changes)
		}
		if found := w.changes[1].Capacity; found < 8 || found > 18 {
			t.Errorf("found a capacity of %d for 8 workers", found)
		}
		w.wantEmpty(t)
	})
}

func TestVisitorsAreServedWhenItStartsDuringAFlood(t *testing.T) {
	eachFlood(t, func(t *testing.T, seed uint64, f flood) {
		w, visitors := smallSite(seed)
		w.flood(0, f.clients(w))
		w.run(end + 5*sec)
		wantServed(t, "from the start", visitors.since(0, patience), 0.95, patience)
		wantServed(t, "from five seconds in", visitors.since(5*sec, patience), 0.99, 150*ms)
	})
}

func TestVisitorsAreServedUnderAFewCostlyRequests(t *testing.T) {
	for name, route := range map[string]uint64{"on their route": 1, "on another route": 2} {
		t.Run(name, func(t *testing.T) {
			eachFlood(t, func(t *testing.T, seed uint64, f flood) {
				w, visitors := smallSite(seed)
				w.add(crowd{from: onset, to: end, rate: 30, client: f.clients(w), route: oneRoute(route), work: fixed(sec)})
				w.run(end + 5*sec)
				wantServed(t, "from five seconds in", visitors.since(onset+5*sec, patience), 0.95, patience)
				wantServed(t, "over the whole flood", visitors.since(onset, patience), 0.90, patience)
			})
		})
	}
}

// Each of these is a way for a flood to hide, or to mislead.
func TestVisitorsAreServedUnderACunningFlood(t *testing.T) {
	attacker := oneAddress("203.0.113.9")
	plain := crowd{from: onset, to: end, rate: 760, client: attacker, work: fixed(50 * ms)}
	with := func(change func(*crowd)) crowd {
		c := plain
		change(&c)
		return c
	}
	for name, crowds := range map[string]func(*world) []crowd{
		"hanging up": func(*world) []crowd { return []crowd{with(func(c *crowd) { c.hangUpAfter = 10 * ms })} },
		"from a regular": func(*world) []crowd {
			return []crowd{plain, {to: onset, rate: 2, client: attacker, work: fixed(50 * ms)}}
		},
		"with a pass": func(*world) []crowd { return []crowd{with(func(c *crowd) { c.hasPass = true })} },
		"as health checks": func(w *world) []crowd {
			return []crowd{with(func(c *crowd) { c.healthCheck, c.client = true, w.newAddresses() })}
		},
		"on invented paths": func(w *world) []crowd { return []crowd{with(func(c *crowd) { c.route = w.random.Uint64 })} },
		"on missing paths": func(w *world) []crowd {
			return []crowd{with(func(c *crowd) { c.route, c.status = w.random.Uint64, 404 })}
		},
		"over 300 connections": func(*world) []crowd { return []crowd{with(func(c *crowd) { c.connections = 300 })} },
		"from the visitors' own network": func(*world) []crowd {
			return []crowd{with(func(c *crowd) { c.client = oneAddress("10.0.1.2") })}
		},
		"beside fast errors": func(*world) []crowd {
			return []crowd{plain, with(func(c *crowd) { c.aside, c.status, c.work, c.rate = true, 502, fixed(ms), 200 })}
		},
		"beside files that need no worker": func(*world) []crowd {
			return []crowd{plain, {to: end, rate: 200, client: inTurn(0x0a00, 40), route: oneRoute(2), work: fixed(ms / 4), aside: true}}
		},
		"after teaching a slow baseline": func(*world) []crowd {
			return []crowd{plain, {from: 2 * sec, to: onset, rate: 100, client: attacker, work: fixed(2 * sec), aside: true}}
		},
		"after teaching a fast baseline": func(*world) []crowd {
			return []crowd{plain, {from: 2 * sec, to: onset, rate: 300, client: attacker, work: fixed(ms), aside: true}}
		},
		"with small bodies": func(*world) []crowd { return []crowd{with(func(c *crowd) { c.upload = fixed(ms / 10) })} },
	} {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, func(t *testing.T, seed uint64) {
				w, visitors := smallSite(seed)
				for _, c := range crowds(w) {
					w.add(c)
				}
				w.run(end + 5*sec)
				wantKeptUp(t, visitors)
			})
		})
	}
}

func TestVisitorsAreServedUnderAFloodBesideSlowBodies(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w, visitors := smallSite(seed)
		w.flood(onset, oneAddress("203.0.113.9"))
		w.add(crowd{from: 2 * sec, to: end, rate: 50, client: w.fourNetworks(), work: fixed(50 * ms), upload: fixed(40 * sec)})
		w.run(end + 5*sec)
		wantServed(t, "visitors", visitors.since(onset+5*sec, patience), 0.99, 500*ms)
	})
}

// Caddy's own files are nearly as fast as such an application, and never in its queue.
func TestFilesDoNotHideTheQueueOfAFastApplication(t *testing.T) {
	for name, route := range map[string]uint64{"on their own route": 2, "on the application's route": 1} {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, func(t *testing.T, seed uint64) {
				w := newWorld(seed, 1, false)
				visitors := w.add(crowd{to: end, rate: 40, client: inTurn(0x0a00, 40), work: fixed(5 * ms)})
				w.add(crowd{to: end, rate: 100, client: inTurn(0x0a00, 40), route: oneRoute(route), work: fixed(ms / 4), aside: true, local: true})
				w.add(crowd{from: onset, to: end, rate: 760, client: w.fourNetworks(), work: fixed(5 * ms)})
				w.run(end + 5*sec)
				wantKeptUp(t, visitors)
			})
		})
	}
}

func TestABodyThatNeverComesGainsNothing(t *testing.T) {
	eachFlood(t, func(t *testing.T, seed uint64, f flood) {
		w := newWorld(seed, 32, false)
		visitors := w.add(crowd{to: end, rate: 40, client: inTurn(0x0a00, 40), work: fixed(300 * ms)})
		w.add(crowd{from: onset, to: end, rate: 400, client: f.clients(w), work: fixed(300 * ms), bodyIgnored: true})
		w.run(end + 5*sec)
		wantServed(t, "visitors", visitors.since(onset+10*sec, patience), 0.99, 1200*ms)
	})
}

func TestSlowBodiesThatAllEndAtOnceWaitAgain(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w, visitors := smallSite(seed)
		w.flood(onset, oneAddress("203.0.113.9"))
		together := func() time.Duration { return 5*sec - w.elapsed()%(5*sec) }
		w.add(crowd{from: onset + sec, to: end, rate: 760, client: w.fourNetworks(), work: fixed(50 * ms), upload: together})
		w.run(end + 5*sec)
		wantServed(t, "visitors", visitors.since(onset+5*sec, patience), 0.99, sec)
	})
}

func TestABaselineDoesNotFollowAFloodThatCreepsUp(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		const last = 100 * sec
		w := newWorld(seed, 8, false)
		visitors := w.add(crowd{to: last, rate: 40, client: inTurn(0x0a00, 40), work: w.logNormal(50*ms, 0.2)})
		for at := onset; at < last; at += sec / 2 {
			w.add(crowd{from: at, to: last, connections: 1, client: oneAddress("203.0.113.9"), work: w.logNormal(50*ms, 0.2)})
		}
		w.run(last + 5*sec)
		wantServed(t, "visitors", visitors.since(last/2, patience), 0.99, 200*ms)
	})
}

func TestWhoComesFirst(t *testing.T) {
	eachFlood(t, func(t *testing.T, seed uint64, f flood) {
		w, _ := smallSite(seed)
		w.flood(onset, f.clients(w))
		late := func(c crowd) *crowd {
			c.from, c.to, c.rate, c.work = onset+3*sec, end, 5, fixed(50*ms)
			return w.add(c)
		}
		holders := late(crowd{client: w.newAddresses(), hasPass: true})
		checks := late(crowd{client: w.newAddresses(), healthCheck: true, even: true})
		strangers := late(crowd{client: w.newAddresses()})
		stayers := late(crowd{client: inTurn(0x0b00, 3)})
		w.run(end + 5*sec)
		wantServed(t, "holders of a pass", holders.since(0, patience), 1, 150*ms)
		wantServed(t, "health checks", checks.since(0, patience), 1, 150*ms)
		wantServed(t, "new visitors who ask again", stayers.since(onset+6*sec, patience), 1, 200*ms)
		if f.name != "new addresses" {
			wantServed(t, "new visitors", strangers.since(0, patience), 1, 300*ms)
		}
	})
}

func TestARegularWhoFloodsDoesNotKeepNewVisitorsOut(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w, _ := smallSite(seed)
		w.add(crowd{to: onset, rate: 10, client: inTurn(0xc000, 10), work: fixed(50 * ms)})
		w.flood(onset, inTurn(0xc000, 10))
		strangers := w.add(crowd{from: onset + 5*sec, to: end, rate: 10, client: w.newAddresses(), work: fixed(50 * ms)})
		w.run(end + 5*sec)
		wantServed(t, "new visitors", strangers.since(0, patience), 0.99, sec)
	})
}

// No one address of such a crawler asks for much.
func TestRegularsWhoFloodTogetherDoNotKeepNewVisitorsOut(t *testing.T) {
	for _, networks := range []uint32{1, 4} {
		eachSeed(t, func(t *testing.T, seed uint64) {
			w, visitors := smallSite(seed)
			crawler := func() limit.Key {
				return ipv4((0xc000+w.random.Uint32N(networks))<<16 | w.random.Uint32N(256/networks))
			}
			w.add(crowd{to: onset, rate: 50, client: crawler, work: fixed(50 * ms)})
			w.flood(onset, crawler)
			strangers := w.add(crowd{from: onset + 5*sec, to: end, rate: 10, client: w.newAddresses(), work: fixed(50 * ms)})
			w.run(end + 5*sec)
			wantServed(t, "visitors", visitors.since(onset+5*sec, patience), 0.99, 250*ms)
			wantServed(t, "new visitors", strangers.since(0, patience), 0.95, sec)
		})
	}
}

func TestRegularsOfOneNetworkComeFirst(t *testing.T) {
	eachFlood(t, func(t *testing.T, seed uint64, f flood) {
		w := newWorld(seed, 8, false)
		campus := func() limit.Key { return ipv4(0x0a00_0000 | w.random.Uint32N(40)) }
		visitors := w.add(crowd{to: end, rate: 80, client: campus, work: fixed(50 * ms)})
		w.flood(onset, f.clients(w))
		w.run(end + 5*sec)
		wantKeptUp(t, visitors)
	})
}

func TestPlacesAreSharedByNetworkAndThenByAddress(t *testing.T) {
	for name, addresses := range map[string][4]string{
		"IPv4": {"198.51.100.1", "198.51.100.2", "198.51.7.1", "203.0.113.1"},
		"IPv6": {"2001:db8:1:1::", "2001:db8:1:2::", "2001:db8:2:1::", "3fff:1:1:1::"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(1, 8, false)
			var crowds [4]*crowd
			// The last asks for twice as much in each request, which earns it no more time.
			works := [4]time.Duration{50 * ms, 50 * ms, 50 * ms, 100 * ms}
			for i, address := range addresses {
				crowds[i] = w.add(crowd{to: end, rate: 200, client: oneAddress(address), work: fixed(works[i])})
			}
			w.run(end + 5*sec)
			for i, want := range [4]float64{0.125, 0.125, 0.25, 0.5} {
				got := crowds[i].since(onset, patience).served * 200 * works[i].Seconds() / 8
				if got < 0.8*want || got > 1.2*want {
					t.Errorf("%s got %.2f of the upstream, want %.2f", addresses[i], got, want)
				}
			}
		})
	}
}

func TestLongPollsKeepOpenDuringAFlood(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w := newWorld(seed, 8, false)
		visitors := w.add(crowd{to: 60 * sec, rate: 40, client: inTurn(0x0a00, 40), work: fixed(50 * ms)})
		polls := w.add(crowd{to: 60 * sec, rate: 30, client: inTurn(0x0b00, 150), route: oneRoute(2), work: fixed(5 * sec), aside: true})
		w.add(crowd{from: 40 * sec, to: 60 * sec, rate: 760, client: w.fourNetworks(), work: fixed(50 * ms)})
		use := w.upstream.use(45*sec, 60*sec)
		w.run(70 * sec)
		wantServed(t, "visitors", visitors.since(45*sec, patience), 0.99, 150*ms)
		wantServed(t, "polls", polls.since(0, 7*sec), 0.99, 6*sec)
		if *use < 0.9 {
			t.Errorf("the upstream did %.0f%% of what it can", 100**use)
		}
	})
}

func TestTheLimitFollowsTheUpstream(t *testing.T) {
	for name, change := range map[string]func(*upstream){
		"half the workers":  func(u *upstream) { u.workers = 4 },
		"twice the workers": func(u *upstream) { u.workers = 16 },
		"half the speed":    func(u *upstream) { u.speed = 0.5 },
		"twice the speed":   func(u *upstream) { u.speed = 2 },
	} {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, func(t *testing.T, seed uint64) {
				w, visitors := smallSite(seed)
				w.flood(5*sec, w.fourNetworks())
				w.at(15*sec, func() { w.upstream.change(func() { change(w.upstream) }) })
				use := w.upstream.use(22*sec, end)
				w.run(end + 5*sec)
				wantServed(t, "through the change", visitors.since(15*sec, patience), 0.99, sec)
				wantServed(t, "afterwards", visitors.since(22*sec, patience), 0.99, time.Duration(float64(160*ms)/w.upstream.speed))
				if *use < 0.9 {
					t.Errorf("the upstream did %.0f%% of what it can", 100**use)
				}
			})
		})
	}
}

func TestATrialHoldsNothingBack(t *testing.T) {
	w := newWorld(1, 8, false)
	visitors := w.add(crowd{to: end, rate: 40, client: inTurn(0x0a00, 40), work: fixed(50 * ms), trial: true})
	flood := w.add(crowd{from: onset, to: onset + 3*sec, rate: 760, client: w.fourNetworks(), work: fixed(50 * ms), trial: true})
	w.run(end + 30*sec)
	for _, c := range append(visitors.calls, flood.calls...) {
		if !c.served {
			t.Fatal("a trial request was not served")
		}
	}
	if got := flood.since(onset+sec, time.Hour); got.refused < got.sent*9/10 {
		t.Errorf("the flood: %v; want nearly all reported", got)
	}
	if got := visitors.since(0, time.Hour); got.refused > got.sent/100 {
		t.Errorf("visitors: %v; want hardly any reported", got)
	}
	if len(w.changes) != 2 {
		t.Errorf("changes: %+v", w.changes)
	}
	w.wantEmpty(t)
}

func TestMemoryIsBoundedUnderAHugeFlood(t *testing.T) {
	w := newWorld(1, 8, false)
	visitors := w.add(crowd{to: 15 * sec, rate: 40, client: inTurn(0x0a00, 40), work: fixed(50 * ms)})
	w.add(crowd{from: 5 * sec, to: 9 * sec, rate: 760, client: w.newAddresses(), work: fixed(50 * ms)})
	w.add(crowd{from: 9 * sec, to: 13 * sec, rate: 30_000, client: w.newAddresses(), route: w.random.Uint64, work: fixed(50 * ms)})
	w.run(14 * sec)
	seen := len(w.episode.seen.young) + len(w.episode.seen.old)
	if w.mostWaiting != MaxWaiting || w.mostAccounts > manyAccounts || seen > 2*remembered || len(w.routes.byNumber) > maxRoutes {
		t.Errorf("%d waiters, %d accounts, %d clients, %d routes", w.mostWaiting, w.mostAccounts, seen, len(w.routes.byNumber))
	}
	w.run(end)
	wantServed(t, "visitors", visitors.since(9*sec, patience), 1, 150*ms)
	w.wantEmpty(t)
}
