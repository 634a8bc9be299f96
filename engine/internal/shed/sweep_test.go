package shed

import (
	"flag"
	"fmt"
	"math"
	"testing"
	"time"
)

var sweep = flag.Bool("sweep", false, "run every simulation with many seeds, and over every upstream (some minutes)")

func eachSeed(t *testing.T, test func(*testing.T, uint64)) {
	if !*sweep {
		test(t, 1)
		return
	}
	for seed := range uint64(10) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { test(t, seed) })
	}
}

// site is an upstream of the sweep.
type site struct {
	workers   int
	mean      time.Duration
	sigma     float64
	sharesCPU bool
}

func (s site) String() string {
	return fmt.Sprintf("%d workers, %v, sigma %v, shared CPU %v", s.workers, s.mean, s.sigma, s.sharesCPU)
}

// capacity is requests a second.
func (s site) capacity() float64 { return float64(s.workers) / s.mean.Seconds() }

// unit is the time in which the site shows what it is like: a second for the README's.
func (s site) unit() time.Duration {
	return max(sec, 4*s.mean, time.Duration(40*(1+2*s.sigma)/s.capacity()*1e9))
}

func eachSite(t *testing.T, test func(*testing.T, *world, site)) {
	sites := []site{{1, 50 * ms, 0.5, false}, {2, 10 * ms, 0.5, true}, {8, 2 * sec, 0, false}, {32, 300 * ms, 1.2, false}}
	if *sweep {
		sites = nil
		for _, workers := range []int{1, 2, 8, 64, 500} {
			for _, mean := range []time.Duration{ms, 10 * ms, 50 * ms, 300 * ms, 2 * sec} {
				for _, sigma := range []float64{0, 0.5, 1.2} {
					// A faster site than this takes too long to simulate.
					if s := (site{workers, mean, sigma, false}); s.capacity() <= 2000 {
						sites = append(sites, s, site{workers, mean, sigma, true})
					}
				}
			}
		}
	}
	for i, s := range sites {
		t.Run(s.String(), func(t *testing.T) { test(t, newWorld(uint64(i), s.workers, s.sharesCPU), s) })
	}
}

func TestEverySiteIsKeptUp(t *testing.T) {
	eachSite(t, func(t *testing.T, w *world, s site) {
		u, work := s.unit(), w.logNormal(s.mean, s.sigma)
		visitors := w.add(crowd{to: 50 * u, rate: s.capacity() / 4, client: inTurn(0x0a00, 40), work: work})
		w.add(crowd{from: 10 * u, to: 50 * u, rate: s.capacity() * 4.75, client: floods[1+w.random.IntN(2)].clients(w), work: work})
		use := w.upstream.use(25*u, 50*u)
		w.run(80 * u)
		served := 0.99
		if s.capacity() < 10 {
			served = 0.75 // a second's wait sees only a few places come free
		}
		unqueued := time.Duration(float64(s.mean) * math.Exp(1.645*s.sigma-s.sigma*s.sigma/2))
		wantServed(t, "visitors", visitors.since(25*u, time.Hour), served, 4*(unqueued+s.mean)+100*ms)
		if *use < 0.9 && (s.sigma < 1 || *use < 0.85) {
			t.Errorf("the upstream did %.0f%% of what it can", 100**use)
		}
	})
}

func TestEverySiteBearsGrowth(t *testing.T) {
	eachSite(t, func(t *testing.T, w *world, s site) {
		u, work, rate := s.unit(), w.logNormal(s.mean, s.sigma), 0.7*s.capacity()
		before := w.add(crowd{to: 80 * u, rate: rate / 25, client: inTurn(0x0a00, 40), work: work})
		growth := w.add(crowd{from: 40 * u, to: 80 * u, rate: rate * 24 / 25, client: w.newAddresses(), work: work})
		w.run(200 * u)
		wantNoRefusal(t, w, before, growth)
	})
}

func TestEverySiteBearsAStartUnderItsUsualLoad(t *testing.T) {
	eachSite(t, func(t *testing.T, w *world, s site) {
		visitors := w.add(crowd{to: 30 * s.unit(), rate: 0.7 * s.capacity(), client: w.newAddresses(), work: w.logNormal(s.mean, s.sigma)})
		w.run(200 * s.unit())
		wantNoRefusal(t, w, visitors)
	})
}
