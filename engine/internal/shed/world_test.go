package shed

import (
	"container/heap"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// epoch is where a world's clock starts, since a real clock is never near zero.
const epoch = 1_700_000_000 * second

// world is a Shedder between open-loop clients and an upstream, on a simulated clock.
type world struct {
	*Shedder
	random   *rand.Rand
	now      int64
	events   agenda[func()]
	upstream *upstream
	// loop, if set, takes the place of upstream.
	loop    *eventLoop
	wait    time.Duration
	waiters map[*Request]*call
	changes []Change
	// mostWaiting and mostAccounts are peaks.
	mostWaiting, mostAccounts int
}

func newWorld(seed uint64, workers int, sharesCPU bool) *world {
	w := &world{Shedder: New(), random: rand.New(rand.NewPCG(seed, 28)), now: epoch, wait: time.Second, waiters: map[*Request]*call{}}
	w.upstream = &upstream{world: w, workers: workers, sharesCPU: sharesCPU, speed: 1, updated: epoch}
	var tick func()
	tick = func() {
		w.look(w.now)
		w.changes, w.Shedder.changes = append(w.changes, w.Shedder.changes...), nil
		w.after(time.Second, tick)
	}
	tick()
	return w
}

type entry[T any] struct {
	at    float64
	order int
	value T
}

// agenda is a heap with the earliest entry on top.
type agenda[T any] struct {
	entries []entry[T]
	added   int
}

func (a *agenda[T]) Len() int      { return len(a.entries) }
func (a *agenda[T]) Swap(i, j int) { a.entries[i], a.entries[j] = a.entries[j], a.entries[i] }
func (a *agenda[T]) Push(any)      {}
func (a *agenda[T]) Pop() any      { a.entries = a.entries[:len(a.entries)-1]; return nil }
func (a *agenda[T]) Less(i, j int) bool {
	x, y := &a.entries[i], &a.entries[j]
	return x.at < y.at || x.at == y.at && x.order < y.order
}

func (a *agenda[T]) add(at float64, value T) {
	a.added++
	a.entries = append(a.entries, entry[T]{at, a.added, value})
	heap.Fix(a, len(a.entries)-1)
}

func (a *agenda[T]) take() entry[T] {
	top := a.entries[0]
	heap.Pop(a)
	return top
}

func (w *world) elapsed() time.Duration          { return time.Duration(w.now - epoch) }
func (w *world) at(when time.Duration, f func()) { w.events.add(float64(when), f) }
func (w *world) after(d time.Duration, f func()) { w.at(w.elapsed()+d, f) }

func (w *world) run(until time.Duration) {
	for w.events.entries[0].at <= float64(until) {
		next := w.events.take()
		w.now = epoch + int64(next.at)
		next.value()
		for len(w.woken) > 0 {
			r := w.woken[0]
			w.woken = w.woken[1:]
			if c := w.waiters[r]; c != nil {
				w.stopWaiting(c, false)
			}
		}
		if e := w.episode; e != nil {
			w.mostWaiting, w.mostAccounts = max(w.mostWaiting, e.line.waiting()), max(w.mostAccounts, len(e.line.accounts))
		}
	}
}

// upstream has workers that take requests in turn, or cores that all requests share.
type upstream struct {
	world     *world
	workers   int
	sharesCPU bool
	speed     float64
	queue     []*call
	// running is ordered by the progress at which each request ends.
	running  agenda[*call]
	progress float64
	updated  int64
	version  int
	// worked and available are the workers' time so far.
	worked, available float64
}

func (u *upstream) pace() float64 {
	return u.speed * min(1, float64(u.workers)/float64(max(u.running.Len(), 1)))
}

// change brings the upstream up to date, makes a change and plans the next answer.
func (u *upstream) change(f func()) {
	span := float64(u.world.now - u.updated)
	u.progress += span * u.pace()
	u.worked += span * float64(min(u.running.Len(), u.workers))
	u.available += span * float64(u.workers)
	u.updated = u.world.now
	f()
	for len(u.queue) > 0 && (u.sharesCPU || u.running.Len() < u.workers) {
		u.running.add(u.progress+float64(u.queue[0].work), u.queue[0])
		u.queue = u.queue[1:]
	}
	u.version++
	if version := u.version; u.running.Len() > 0 && u.speed > 0 {
		u.world.after(time.Duration(max(u.running.entries[0].at-u.progress, 0)/u.pace()), func() {
			if version == u.version {
				var c *call
				u.change(func() { c = u.running.take().value })
				u.world.answer(c)
			}
		})
	}
}

// use returns the part of the workers' time that is used in a span, once that has passed.
func (u *upstream) use(from, to time.Duration) *float64 {
	var worked, available, part float64
	u.world.at(from, func() { u.change(func() { worked, available = u.worked, u.available }) })
	u.world.at(to, func() { u.change(func() { part = (u.worked - worked) / (u.available - available) }) })
	return &part
}

// crowd is one kind of traffic.
type crowd struct {
	from, to time.Duration
	// rate is requests a second. They come at random unless even is set.
	rate float64
	even bool
	// connections, if set, replaces rate: each sends its next request when it has an answer.
	connections int
	client      func() limit.Key
	route       func() uint64
	work        func() time.Duration
	// aside is set if the requests take their time without a worker, like long polls.
	aside  bool
	status int
	upload func() time.Duration
	// local is set if Caddy answers by itself.
	local bool
	// bodyIgnored is set if the requests announce a body that never comes, and the upstream works without it.
	bodyIgnored                 bool
	hangUpAfter                 time.Duration
	hasPass, healthCheck, trial bool

	calls []*call
}

type call struct {
	Request
	crowd            *crowd
	sent, took, work time.Duration
	served, refused  bool
	left             bool
}

func (w *world) add(c crowd) *crowd {
	if c.route == nil {
		c.route = oneRoute(1)
	}
	if c.status == 0 {
		c.status = 200
	}
	var next func()
	next = func() {
		if w.elapsed() >= c.to {
			return
		}
		w.send(&c)
		gap := 1.0
		if !c.even {
			gap = w.random.ExpFloat64()
		}
		w.after(time.Duration(gap/c.rate*1e9), next)
	}
	if c.connections == 0 {
		w.at(c.from, next)
	}
	for range c.connections {
		w.at(c.from, func() { w.send(&c) })
	}
	return &c
}

func (w *world) send(from *crowd) {
	c := &call{crowd: from, sent: w.elapsed(), work: from.work(), Request: Request{
		Client: from.client(), Route: from.route(),
		HasPass: from.hasPass, HealthCheck: from.healthCheck, Uploading: from.upload != nil || from.bodyIgnored, Trial: from.trial,
	}}
	from.calls = append(from.calls, c)
	w.obey(c, w.enter(&c.Request, w.now))
	if from.hangUpAfter > 0 {
		w.after(from.hangUpAfter, func() { w.hangUp(c) })
	}
}

func (w *world) obey(c *call, verdict Verdict) {
	switch verdict {
	case Waiting:
		w.waiters[&c.Request] = c
		w.after(w.wait, func() { w.stopWaiting(c, false) })
	case Refused:
		c.refused = true
		w.end(c)
	default:
		c.refused = verdict == WouldRefuse
		w.forward(c)
	}
}

func (w *world) stopWaiting(c *call, left bool) {
	if w.waiters[&c.Request] == nil {
		return
	}
	delete(w.waiters, &c.Request)
	if w.endWait(&c.Request, left, w.now) == Admitted {
		w.forward(c)
		return
	}
	c.refused = !left
	w.end(c)
}

func (w *world) hangUp(c *call) {
	c.left = !c.served
	w.stopWaiting(c, true)
	if !c.Stays() {
		w.done(&c.Request, Answer{HungUp: true}, w.now)
	}
}

func (w *world) forward(c *call) {
	switch {
	case c.Uploading && !c.crowd.bodyIgnored:
		w.after(c.crowd.upload(), func() { w.obey(c, w.uploaded(&c.Request, w.now)) })
	case c.crowd.aside:
		w.after(c.work, func() { w.answer(c) })
	case w.loop != nil:
		w.loop.take(c)
	default:
		w.upstream.change(func() { w.upstream.queue = append(w.upstream.queue, c) })
	}
}

func (w *world) answer(c *call) {
	w.done(&c.Request, Answer{Status: c.crowd.status, HungUp: c.left, Local: c.crowd.local}, w.now)
	c.served, c.took = !c.left, w.elapsed()-c.sent
	w.end(c)
}

func (w *world) end(c *call) {
	if c.crowd.connections > 0 && w.elapsed() < c.crowd.to {
		w.after(time.Millisecond, func() { w.send(c.crowd) })
	}
}

// outcome is what became of a crowd's requests.
type outcome struct {
	sent, refused int
	// served is the part that was answered in time.
	served float64
	p95    time.Duration
}

func (o outcome) String() string {
	return fmt.Sprintf("%.1f%% of %d served, %d refused, p95 %v", 100*o.served, o.sent, o.refused, o.p95.Round(time.Millisecond))
}

// since sums up the requests sent from a time on, for clients of a given patience.
func (c *crowd) since(from, patience time.Duration) (o outcome) {
	var times []time.Duration
	for _, call := range c.calls {
		if call.sent < from {
			continue
		}
		o.sent++
		if call.refused {
			o.refused++
		} else if call.served && call.took <= patience {
			times = append(times, call.took)
		}
	}
	if slices.Sort(times); len(times) > 0 {
		o.served, o.p95 = float64(len(times))/float64(o.sent), times[len(times)*95/100]
	}
	return o
}

func keyOf(address string) limit.Key {
	raw := netip.MustParseAddr(address).As16()
	return limit.Key{Hi: binary.BigEndian.Uint64(raw[:8]), Lo: binary.BigEndian.Uint64(raw[8:])}
}

func ipv4(bits uint32) limit.Key { return limit.Key{Lo: 0xffff<<32 | uint64(bits)} }

func oneAddress(address string) func() limit.Key {
	key := keyOf(address)
	return func() limit.Key { return key }
}

// inTurn gives a number of addresses, each in a network of its own.
func inTurn(first, count uint32) func() limit.Key {
	var n uint32
	return func() limit.Key {
		n++
		return ipv4((first+n%count)<<16 | 0x0101)
	}
}

func (w *world) fourNetworks() func() limit.Key {
	return func() limit.Key { return ipv4((0xc000+w.random.Uint32N(4))<<16 | w.random.Uint32N(1<<16)) }
}

func (w *world) newAddresses() func() limit.Key {
	return func() limit.Key { return ipv4(w.random.Uint32()) }
}

func oneRoute(number uint64) func() uint64 { return func() uint64 { return number } }

func fixed(d time.Duration) func() time.Duration { return func() time.Duration { return d } }

// logNormal has the given mean. With a sigma of 1, one request in a hundred takes ten times the median.
func (w *world) logNormal(mean time.Duration, sigma float64) func() time.Duration {
	return func() time.Duration {
		return time.Duration(float64(mean) * math.Exp(sigma*w.random.NormFloat64()-sigma*sigma/2))
	}
}

// wantEmpty checks that nothing is held once all requests have ended.
func (w *world) wantEmpty(t *testing.T) {
	t.Helper()
	f := w.flight
	f.started = 0
	if f != (flight{}) || w.episode != nil {
		t.Errorf("left over: %+v, episode %v", f, w.episode != nil)
	}
	for _, own := range w.routes.byNumber {
		if own.flying != 0 {
			t.Fatalf("a route has %d requests in flight", own.flying)
		}
	}
}
