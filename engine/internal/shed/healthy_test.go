package shed

import (
	"testing"
	"time"
)

func wantNoRefusal(t *testing.T, w *world, crowds ...*crowd) {
	t.Helper()
	for i, c := range crowds {
		if got := c.since(0, time.Hour); got.served < 1 {
			t.Errorf("crowd %d: %v", i, got)
		}
	}
	if len(w.changes) > 0 {
		t.Errorf("it reported shedding: %+v", w.changes)
	}
	w.wantEmpty(t)
}

// Streams, WebSockets and downloads end here at their first byte, so they are ordinary requests.
func TestAHealthySiteIsLeftAlone(t *testing.T) {
	for name, joiner := range map[string]func(*world) crowd{
		"25 times the traffic":            func(w *world) crowd { return crowd{rate: 24 * 20, work: w.logNormal(50*ms, 0.5)} },
		"a slow route":                    func(w *world) crowd { return crowd{rate: 15, route: oneRoute(2), work: w.logNormal(2*sec, 0.5)} },
		"slow requests on the same route": func(*world) crowd { return crowd{rate: 20, work: fixed(2 * sec)} },
		"long polls":                      func(*world) crowd { return crowd{rate: 100, route: oneRoute(2), work: fixed(15 * sec), aside: true} },
		"long polls on the same route":    func(*world) crowd { return crowd{rate: 100, work: fixed(15 * sec), aside: true} },
		"long polls that open at once": func(*world) crowd {
			return crowd{connections: 1000, route: oneRoute(2), work: fixed(8 * sec), aside: true}
		},
		"long polls that end at any time": func(w *world) crowd {
			return crowd{connections: 300, route: oneRoute(2), work: w.logNormal(4*sec, 1), aside: true}
		},
		"slow uploads": func(*world) crowd { return crowd{rate: 100, work: fixed(50 * ms), upload: fixed(10 * sec)} },
		"slow invented paths": func(w *world) crowd {
			return crowd{rate: 100, route: w.random.Uint64, work: fixed(3 * sec), aside: true}
		},
		"fast invented paths": func(w *world) crowd { return crowd{rate: 500, route: w.random.Uint64, work: fixed(ms), status: 404} },
		"slow failures":       func(*world) crowd { return crowd{rate: 50, work: fixed(3 * sec), status: 504, aside: true} },
		"an outlier":          func(*world) crowd { return crowd{rate: 0.001, even: true, work: fixed(25 * sec)} },
	} {
		for source, clients := range map[string]flood{"one address": floods[0], "new addresses": floods[2]} {
			t.Run(name+" from "+source, func(t *testing.T) {
				eachSeed(t, func(t *testing.T, seed uint64) {
					w := newWorld(seed, 64, false)
					visitors := w.add(crowd{to: end, rate: 20, client: inTurn(0x0a00, 20), work: w.logNormal(50*ms, 0.5)})
					c := joiner(w)
					c.from, c.to, c.client = onset, end, clients.clients(w)
					joined := w.add(c)
					w.run(end + 300*sec)
					wantNoRefusal(t, w, visitors, joined)
				})
			})
		}
	}
}

func TestAPauseOfTheUpstreamRefusesNobody(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w := newWorld(seed, 64, false)
		visitors := w.add(crowd{to: end, rate: 400, client: w.newAddresses(), work: w.logNormal(50*ms, 0.5)})
		w.at(onset, func() { w.upstream.change(func() { w.upstream.speed = 0 }) })
		w.at(onset+1500*ms, func() { w.upstream.change(func() { w.upstream.speed = 1 }) })
		w.run(end + 20*sec)
		wantNoRefusal(t, w, visitors)
	})
}

func TestASlowerUpstreamIsSoonServedInFull(t *testing.T) {
	for name, clients := range map[string]flood{"one address": floods[0], "new addresses": floods[2]} {
		for _, c := range []struct{ to, within time.Duration }{{120 * ms, 15 * sec}, {200 * ms, 15 * sec}, {500 * ms, 5 * sec}, {2 * sec, 15 * sec}} {
			t.Run(name+" to "+c.to.String(), func(t *testing.T) {
				eachSeed(t, func(t *testing.T, seed uint64) {
					w := newWorld(seed, 10_000, false)
					visitors := w.add(crowd{to: 50 * sec, rate: 100, client: clients.clients(w), work: w.logNormal(50*ms, 0.3)})
					w.at(onset, func() { w.upstream.change(func() { w.upstream.speed = float64(50*ms) / float64(c.to) }) })
					w.run(45 * sec)
					if w.episode != nil {
						t.Error("the episode has not ended")
					}
					w.run(60 * sec)
					wantServed(t, "afterwards", visitors.since(onset+c.within, time.Hour), 1, 2*c.to+200*ms)
					if got := visitors.since(onset, time.Hour); got.refused > int(300*c.to.Seconds()) {
						t.Errorf("in all: %v; want the loss of under three answers' time", got)
					}
				})
			})
		}
	}
}
