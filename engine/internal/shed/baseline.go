package shed

import (
	"math"
	"slices"
)

const (
	maxRoutes = 2048
	// A full table forgets a route that is seldom asked for after strayFor, and any other after unusedFor.
	strayFor, unusedFor = 10 * second, 600 * second

	// batchSize requests make one step of a baseline. The second fastest of them and
	// the second slowest count, so that no single answer does.
	batchSize = 6
	// The first openBatches follow each other at once, and take anyone's requests.
	openBatches = 4
	// Later ones are batchEvery apart. A network may have one request in such a batch, and
	// one more for each shareEvery that it takes to fill, so that no client sets a baseline.
	batchEvery, shareEvery = 200 * millisecond, 2 * second
	// memory is about how many batches a baseline remembers.
	memory = 16
	// drift is how far a baseline may rise while the load is higher than it was.
	drift = 1.5

	// lateMargin is delay that is not worth acting on, however fast a route is.
	lateMargin = 50 * millisecond
	// widest is the most that a route's slow answers are believed to be over its fast ones.
	widest = 12
)

// route is how long some requests take when the upstream has no queue.
type route struct {
	// About three answers in ten are faster than low, and as many slower than high.
	low, high int64
	// flying is the route's own requests in flight, and crowd how many that usually is.
	flying, crowd int
	batches, band int
	usedAt        int64
	// best is the least that low has surely been, and bestLoad the requests in flight then.
	best     int64
	bestLoad float64
	batch    batch
	// proxied is set once an upstream has answered on the route. Caddy's own answers then teach it nothing.
	proxied bool
}

// batch times requests that were chosen as they began. The first to end would be the fastest.
type batch struct {
	// opensAt is when it begins to take requests.
	opensAt     int64
	size, ended int
	members     [batchSize]member
}

type member struct {
	// request is nil once it has ended, and took is zero until then.
	request *Request
	took    int64
	load    int
	network uint32
}

func (t *route) isKnown() bool { return t.batches > 0 }

// isTaughtBy is false for an answer that was in no upstream's queue, on a route that leads to one.
func (t *route) isTaughtBy(answer Answer) bool { return !t.proxied || !answer.Local }

// becomeProxied forgets what Caddy's own answers have taught.
func (t *route) becomeProxied() {
	if t == nil || t.proxied {
		return
	}
	earlier := t.batch
	*t = route{flying: t.flying, usedAt: t.usedAt, proxied: true}
	for _, m := range earlier.members[:earlier.size] {
		if m.request != nil {
			t.batch.members[t.batch.size] = m
			t.batch.size++
		}
	}
}

// slow is high, unless that comes from long polls among fast requests.
func (t *route) slow() int64 { return min(t.high, widest*t.low) }

// lateAfter is the time past which an answer has probably been in a queue.
func (t *route) lateAfter() int64 { return max(2*t.low, t.slow()*3/2) + lateMargin }

// cost is what a request is expected to take.
func (t *route) cost() int64 { return max((t.low+t.slow())/2, millisecond) }

// enrol offers a request that is beginning to the batch.
func (t *route) enrol(r *Request, now int64) {
	t.usedAt = now
	b := &t.batch
	if b.size == batchSize {
		t.finishIfDecided(now)
	}
	if b.size == batchSize || now < b.opensAt {
		return
	}
	if b.size == 0 {
		b.opensAt = now
	}
	network, sameNetwork := uint32(networkOf(r.Client).Fingerprint()), int64(0)
	for _, m := range b.members[:b.size] {
		if m.network == network {
			sameNetwork++
		}
	}
	if t.batches < openBatches || sameNetwork <= (now-b.opensAt)/shareEvery {
		b.members[b.size] = member{request: r, load: r.load, network: network}
		b.size++
		r.inBatch = true
	}
}

// hear takes the time of a request, if that is in the batch. Zero takes it out.
func (t *route) hear(r *Request, answer Answer, took int64, load int, now int64) {
	if !t.isTaughtBy(answer) {
		took = 0
	}
	b := &t.batch
	for i := range b.members[:b.size] {
		if m := &b.members[i]; m.request == r && took == 0 {
			b.size--
			*m, b.members[b.size] = b.members[b.size], member{}
			return
		} else if m.request == r {
			m.request, m.took, m.load = nil, took, max(m.load, load)
			b.ended++
			t.finishIfDecided(now)
			return
		}
	}
}

// finishIfDecided ends a full batch once the requests that are still out are its slowest.
func (t *route) finishIfDecided(now int64) {
	b := &t.batch
	if b.size < batchSize || b.ended < 2 {
		return
	}
	var times [batchSize]int64
	loads, youngest := 0, int64(math.MaxInt64)
	for i, m := range b.members {
		if times[i] = m.took; m.request != nil {
			times[i] = max(now-m.request.began, 1)
			youngest = min(youngest, times[i])
		}
		loads += m.load
	}
	slices.Sort(times[:])
	low, high := times[1], times[batchSize-2]
	if youngest <= high && youngest <= max(widest*low, lingerFloor) {
		return
	}
	t.step(low, high, float64(loads)/batchSize)
	if *b = (batch{}); t.batches >= openBatches {
		b.opensAt = now + batchEvery
	}
}

// step moves the baseline towards a batch. Answers that have slowed much while the load
// has grown may have been in a queue, and are left out: else a baseline would follow a flood up.
func (t *route) step(low, high int64, load float64) {
	weight := 1 / float64(min(t.batches+1, memory))
	low, high = blend(t.low, low, weight), blend(t.high, high, weight)
	// A few answers that vary much can be fast by luck.
	surely := int64(float64(low) * math.Pow(min(float64(high)/float64(low), widest), math.Sqrt(weight)/2))
	switch {
	case !t.isKnown() || surely <= t.best:
		t.best, t.bestLoad = surely, max(load, t.bestLoad+(load-t.bestLoad)*weight)
	case float64(low) <= drift*float64(t.best):
	case load <= 1.25*t.bestLoad+1:
		t.best = int64(float64(low) / drift)
	default:
		return
	}
	// A baseline near the edge of its band does not go to and fro.
	if !t.isKnown() || t.band < t.bandFor(low*2/3) || t.band > t.bandFor(low*3/2) {
		t.band = t.bandFor(low)
	}
	t.batches++
	t.low, t.high = low, high
	t.crowd += int(math.Round(float64(t.flying-t.crowd) * max(weight, 0.25)))
}

// blend is a weighted geometric mean, which an outlier moves little.
func blend(old, latest int64, weight float64) int64 {
	if old == 0 {
		return latest
	}
	return max(int64(float64(old)*math.Pow(float64(latest)/float64(old), weight)), 1)
}

// routes holds the baselines.
type routes struct {
	byNumber map[uint64]*route
	// rest times the requests whose own route is not known.
	rest    route
	sweptAt int64
}

// find returns a request's own route, if it has been met, and the one to time it against.
func (rs *routes) find(number uint64) (own, yardstick *route) {
	if own = rs.byNumber[number]; own != nil && own.isKnown() {
		return own, own
	}
	return own, &rs.rest
}

// meet gives an admitted request its own route, unless that is new and the table is full.
func (rs *routes) meet(r *Request) {
	if r.route == nil && len(rs.byNumber) < maxRoutes {
		if rs.byNumber == nil {
			rs.byNumber = map[uint64]*route{}
		}
		r.route = new(route)
		rs.byNumber[r.Route] = r.route
	}
	if r.route != nil {
		r.route.flying++
	}
}

// enrol offers a request to the batches. During an episode only new routes are timed,
// since the others would learn the queue.
func (rs *routes) enrol(r *Request, calm bool, now int64) {
	if calm && r.yardstick == &rs.rest {
		rs.rest.enrol(r, now)
	}
	if r.route != nil && (calm || !r.route.isKnown()) {
		r.route.enrol(r, now)
	}
}

// leave takes a request's time, or zero if that teaches nothing. A route that has had
// only failures is dropped, so that invented paths take no room.
func (rs *routes) leave(r *Request, answer Answer, took int64, load int, now int64) {
	if r.inBatch {
		rs.rest.hear(r, answer, took, load, now)
	}
	own := r.route
	if own == nil {
		return
	}
	if r.inBatch {
		own.hear(r, answer, took, load, now)
	}
	own.flying--
	if own.flying == 0 && !own.isKnown() && own.batch.size == 0 {
		delete(rs.byNumber, r.Route)
	}
}

func (rs *routes) sweep(now int64) {
	if len(rs.byNumber) < maxRoutes || now-rs.sweptAt < second {
		return
	}
	rs.sweptAt = now
	for number, t := range rs.byNumber {
		if idle := now - t.usedAt; t.flying == 0 && (idle > unusedFor || idle > strayFor && t.batches < openBatches) {
			delete(rs.byNumber, number)
		}
	}
}

// forget is for when the baselines have proved to be wrong. Those from upTo on, which are of long polls, stay.
func (rs *routes) forget(upTo int64) {
	rs.rest = route{proxied: rs.rest.proxied}
	for _, t := range rs.byNumber {
		if t.high < upTo {
			*t = route{flying: t.flying, usedAt: t.usedAt, proxied: t.proxied}
		}
	}
}
