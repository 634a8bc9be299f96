package load

import (
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

const usualWork = 50 * time.Millisecond

// startShedding returns a Caddy with a bare load_shed, before an app with some workers.
func startShedding(t *testing.T, workers int) (*ct.Caddy, *sleepingApp) {
	soak(t)
	t.Parallel()
	app := startSleepingApp(t, workers, usualWork)
	return startInFront(t, "load_shed", "reverse_proxy "+app.address), app
}

func wantServed(t *testing.T, when string, got outcome, served float64, p95 time.Duration) {
	t.Helper()
	if t.Logf("%s: %v", when, got); got.served < served || got.p95 > p95 {
		t.Errorf("%s: want %.0f%% within %v", when, 100*served, p95)
	}
}

func regularVisitors() *stream { return &stream{to: floodEnds, rate: 40, client: fortyVisitors} }

func wantKeptUp(t *testing.T, visitors *stream) {
	t.Helper()
	wantServed(t, "from five seconds in", visitors.since(floodSettled), 0.99, 150*time.Millisecond)
	wantServed(t, "over the whole flood", visitors.since(floodBegins), 0.90, visitorPatience)
}

func TestSoakOverloadByFloods(t *testing.T) {
	for _, f := range floods {
		t.Run(f.name, func(t *testing.T) {
			c, app := startShedding(t, 8)
			visitors, start := regularVisitors(), time.Now()
			use := app.use(start, floodSettled, floodEnds)
			sendStreams(c.Address("PORT"), start, visitors, &stream{from: floodBegins, to: floodEnds, rate: 760, client: f.clients})
			wantKeptUp(t, visitors)
			part := <-use
			if t.Logf("the upstream did %.0f%% of what it can, at a capacity of %v", 100*part, c.Metric("caddy_guard_load_shed_capacity")); part < 0.9 {
				t.Error("want 90%")
			}
			c.WantLogs(1, "load shedding has begun")
			c.WantLogs(1, "load shedding has ended")
		})
	}
}

func TestSoakOverloadFromTheStart(t *testing.T) {
	for _, f := range floods {
		t.Run(f.name, func(t *testing.T) {
			c, _ := startShedding(t, 8)
			visitors := &stream{to: floodEnds - floodBegins, rate: 40, client: fortyVisitors}
			sendStreams(c.Address("PORT"), time.Now(), visitors, &stream{to: visitors.to, rate: 760, client: f.clients})
			wantServed(t, "from the start", visitors.since(0), 0.95, visitorPatience)
			wantServed(t, "from five seconds in", visitors.since(5*time.Second), 0.95, visitorPatience)
		})
	}
}

func TestSoakOverloadByCostlyRequests(t *testing.T) {
	c, _ := startShedding(t, 8)
	visitors := regularVisitors()
	sendStreams(c.Address("PORT"), time.Now(), visitors, &stream{from: floodBegins, to: floodEnds, rate: 30, client: oneAddress, target: "/?work=1s", patience: time.Minute})
	wantServed(t, "from five seconds in", visitors.since(floodSettled), 0.95, visitorPatience)
	wantServed(t, "over the whole flood", visitors.since(floodBegins), 0.90, visitorPatience)
}

func TestSoakOverloadByHangingUp(t *testing.T) {
	c, _ := startShedding(t, 8)
	visitors := regularVisitors()
	sendStreams(c.Address("PORT"), time.Now(), visitors, &stream{from: floodBegins, to: floodEnds, rate: 760, client: fourNetworks, patience: 20 * time.Millisecond})
	wantKeptUp(t, visitors)
}

// Each round is a flood of new addresses with a reload in it, and then calm.
func TestSoakOverloadAgainAndAgain(t *testing.T) {
	const lasting, warmRounds, heapSlack = 8 * time.Second, 2, 3
	c, app := startShedding(t, 8)
	// The proxy's idle connections would count as growth.
	config := inFront("load_shed", "reverse_proxy "+app.address+" {\ntransport http {\nkeepalive 1s\n}\n}")
	c.Reload(config)
	sendStreams(c.Address("PORT"), time.Now(), &stream{to: lasting, rate: 40, client: fortyVisitors})
	var warm vitals
	for round := 1; round <= max(int(10*soak(t)), warmRounds+1); round++ {
		visitors := &stream{to: lasting, rate: 40, client: fortyVisitors}
		var flooding sync.WaitGroup
		flooding.Go(func() {
			sendStreams(c.Address("PORT"), time.Now(), visitors, &stream{to: lasting, rate: 760, client: newAddresses})
		})
		time.Sleep(lasting / 2)
		c.Reload(config)
		flooding.Wait()
		wantServed(t, "visitors", visitors.since(0), 0.95, visitorPatience)
		c.WantLogs(round, "load shedding has ended")
		c.WantLogs(round, "load shedding has begun")
		c.WantMetric(0, "caddy_guard_load_shed_in_flight")
		now := vitalsOf(t, c)
		if t.Logf("round %d: %v", round, now); round <= warmRounds {
			warm = now
		}
		wantNoGrowth(t, warm, now, heapSlack)
	}
}

// slowBody has one byte at once, and one after a pause.
func slowBody(pause time.Duration) func() io.Reader {
	return func() io.Reader {
		rest, writer := io.Pipe()
		time.AfterFunc(pause, func() { writer.Close() })
		return io.MultiReader(strings.NewReader("a"), rest, strings.NewReader("b"))
	}
}

func TestSoakOverloadLeavesAHealthySiteAlone(t *testing.T) {
	for name, joiners := range map[string][]*stream{
		"25 times the traffic": {{rate: 24 * 20}},
		"slow company": {
			{rate: 10, target: "/report?work=2s"}, {rate: 40, target: "/poll?idle=8s"}, {rate: 40, target: "/events?tail=8s"},
			{rate: 40, target: "/", body: slowBody(6 * time.Second)}, {rate: 0.1, target: "/?work=9s"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, _ := startShedding(t, 64)
			for _, s := range joiners {
				s.from, s.to, s.client, s.patience = floodBegins, floodEnds-floodBegins, newAddresses, time.Minute
			}
			streams := append(joiners, &stream{to: floodEnds, rate: 20, client: fortyVisitors})
			sendStreams(c.Address("PORT"), time.Now(), streams...)
			for _, s := range streams {
				wantServed(t, "target "+s.target, s.since(0), 1, time.Minute)
			}
			c.WantLogs(0, "load shedding has begun")
		})
	}
}

func TestSoakOverloadIsNotAnUpstreamThatHasSlowed(t *testing.T) {
	c, app := startShedding(t, 1000)
	visitors := &stream{to: floodEnds, rate: 100, client: newAddresses, patience: time.Minute}
	time.AfterFunc(floodBegins, func() { app.usual.Store(int64(10 * usualWork)) })
	sendStreams(c.Address("PORT"), time.Now(), visitors)
	t.Logf("since it slowed: %v", visitors.since(floodBegins))
	wantServed(t, "from five seconds in", visitors.since(floodSettled), 1, 20*usualWork)
}

// The application, Caddy and the clients share this machine's cores, so these tests run one at a time.
func TestSoakOverloadOfACPU(t *testing.T) {
	for name, startApp := range map[string]func(testing.TB) string{"PHP-FPM": startPHP, "Node.js": startNode} {
		t.Run(name, func(t *testing.T) {
			soak(t)
			handler := startApp(t)
			capacity := capacityOf(startInFront(t, "", handler))
			flood := func(directives string) (visitors *stream, answered float64) {
				visitors = &stream{to: floodEnds, rate: capacity / 4, client: fortyVisitors}
				others := &stream{from: floodBegins, to: floodEnds, rate: 4.75 * capacity, client: newAddresses}
				sendStreams(startInFront(t, directives, handler).Address("PORT"), time.Now(), visitors, others)
				return visitors, float64(visitors.since(floodSettled).answered+others.since(floodSettled).answered) / (floodEnds - floodSettled).Seconds()
			}
			visitors, answered := flood("load_shed")
			wantServed(t, "from five seconds in", visitors.since(floodSettled), 0.99, 500*time.Millisecond)
			wantServed(t, "over the whole flood", visitors.since(floodBegins), 0.90, visitorPatience)
			// A fixed cap keeps the application busy, while Caddy and the clients take as much of the CPU.
			_, most := flood("rate_limit {\nkey none\nconcurrent 8\nwait 500ms\n}")
			t.Logf("it answers %.0f a second with no flood, and in the flood %.0f, or %.0f behind a fixed cap", capacity, answered, most)
			if answered < 0.9*most {
				t.Error("want 90% of that")
			}
		})
	}
}

// capacityOf is how many requests a second a site answers for a few clients that each wait for their answers.
func capacityOf(c *ct.Caddy) float64 {
	const lasting = 3 * time.Second
	var answered atomic.Int64
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() {
			for end := time.Now().Add(lasting); time.Now().Before(end); answered.Add(1) {
				c.Want(200, "/")
			}
		})
	}
	clients.Wait()
	return float64(answered.Load()) / lasting.Seconds()
}
