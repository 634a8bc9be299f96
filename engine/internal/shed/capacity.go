package shed

import "math"

const (
	// headroom is the limit over the requests that the upstream works on at once. The
	// rest queue there, so that no worker is ever idle. It must stay well under two, for
	// half of the limit to have no queue.
	headroom                        = 1.5
	leastLimit, fewestTrustedPlaces = 2, 5

	// probeDepth is a little under half, since light clients pass the limit at times.
	probeDepth  = 0.45
	leastStride = 0.08
	// queuedSlope is the least [fall] that is taken for a queue.
	queuedSlope = 0.8

	// The standard errors that a round aims for.
	steeringPrecision, probingPrecision = 0.12, 0.08

	// Probes are at least probeEvery apart, and take at most one part in probeShare of the time.
	probeEvery = 2 * second
	probeShare = 10

	// starvedAfter is when a round that gets no requests of the accused band takes any.
	starvedAfter = 5 * second
	// lightGap is when a round that gets no requests of light clients takes heavy ones.
	lightGap = 200 * millisecond
)

type stage uint8

const (
	// doubting is the first round. The usual traffic passes whatever the limit, since
	// the alarm may be false.
	doubting stage = iota
	// steering moves the limit towards what the upstream bears.
	steering
	// probing halves the limit, to see how fast the answers are without a queue.
	probing
)

// capacity sets the limit of an episode.
//
// By Little's law, a load whose answers are stretched s times keeps the upstream working
// on load/s requests at once, however long its queue is. That needs a true baseline,
// which the probes keep: unqueued is the stretch that they found with no queue.
type capacity struct {
	stage    stage
	limit    float64
	unqueued float64
	accused  int
	round    round
	costly   costly
	// draining is set while the upstream works off what it had at the alarm.
	draining bool
	// lightAt is when a request that is not heavy last began.
	lightAt int64
	// binding is set if the limit has held a request back during this round.
	binding bool
	// stride is the most that the limit may grow by in one round. It doubles while all goes well.
	stride float64
	// firstCut is the measurement that began the cuts of the latest rounds.
	firstCut measurement
	// before is the measurement at the load that the probe has halved, and earlier the one before that.
	before, earlier     measurement
	probeBegan, probeAt int64
	// changing is set if the last probe found the upstream much slower, as it may not have finished.
	changing bool
	// found is the limit outside a probe, and stretch the latest measurement.
	found, stretch float64
}

func newCapacity(borne float64, accused int, now int64) capacity {
	c := capacity{unqueued: 1, stride: 1, stretch: 1, accused: accused, draining: true, lightAt: now, costly: costly{cap: borne + 1}}
	c.begin(doubting, borne+1, now)
	return c
}

// isUnsure reports whether the alarm is still being looked into.
func (c *capacity) isUnsure() bool { return c.stage == doubting || c.stretch > 2*headroom*c.unqueued }

func (c *capacity) reported() int { return int(c.found + 0.5) }

func (c *capacity) places() int { return int(c.limit + 0.5) }

// placesFor keeps a few more for the trusted, who would else often find a small limit taken by each other.
func (c *capacity) placesFor(r rank) int {
	if r == foremost && c.stage != probing {
		return max(c.places(), fewestTrustedPlaces)
	}
	return c.places()
}

func (c *capacity) begin(next stage, limit float64, now int64) {
	c.stage, c.round, c.binding = next, round{opened: now}, false
	if next == probing {
		c.limit = max(limit, 1)
		return
	}
	c.limit = max(limit, leastLimit)
	c.found = c.limit
}

// enrol times a request, if it can say something about the limit in force.
func (c *capacity) enrol(r *Request, load int, now int64) {
	if !r.yardstick.isKnown() || r.yardstick.band < c.accused-1 && now-c.round.opened < starvedAfter {
		return
	}
	// A flood can choose requests that mislead, so its own are timed only for want of others.
	if r.rank != heavy {
		c.lightAt = now
	} else if now-c.lightAt < lightGap {
		return
	}
	if c.draining || c.stage == probing && load > c.places()+c.places()/8+1 {
		return
	}
	if len(c.round.samples) == 0 && now-c.round.opened < starvedAfter {
		c.round.opened = now
	}
	c.round.enrol(r, load, now)
}

// adjust acts on a round that is over. refusing says that the line does not clear.
func (c *capacity) adjust(f *flight, refusing bool, now int64) {
	precision := steeringPrecision
	if c.stage == probing {
		precision = probingPrecision
	}
	m, ready := c.round.result(precision, now)
	if !ready {
		return
	}
	c.stretch = m.stretch
	heavyInFlight := f.byRank[heavy]
	switch {
	case c.stage == probing:
		c.endProbe(m, now)
		c.costly.adjust(m, c.unqueued, heavyInFlight, now)
	case c.stage == doubting && c.overshoots(m) && float64(f.count) < 0.75*m.load:
		c.begin(doubting, c.limit, now) // the usual traffic is still catching up
	case c.costly.adjust(m, c.unqueued, heavyInFlight, now) && c.stage == steering:
		c.begin(steering, c.limit, now)
	case c.stage == doubting:
		usual := max(m.load, float64(f.count))
		c.begin(steering, max(c.limit, usual+math.Sqrt(usual)), now)
	default:
		c.steer(m, refusing, now)
	}
}

// fitting is the limit that a measurement calls for.
func (c *capacity) fitting(m measurement) float64 {
	// Where answers vary much, a short queue already stretches the fastest of them.
	return m.load*min(headroom*math.Exp(m.spread/4)*c.unqueued/m.stretch, 2) + 0.5
}

// overshoots reports whether a measurement calls for a deep cut.
func (c *capacity) overshoots(m measurement) bool {
	return c.fitting(m) < 0.7*math.Exp(-m.doubt)*m.load
}

func (c *capacity) steer(m measurement, refusing bool, now int64) {
	change, limit := c.fitting(m)/m.load, c.limit
	if change >= 1 {
		c.firstCut = measurement{}
	} else if c.firstCut.load == 0 {
		c.firstCut = m
	}
	switch {
	case c.firstCut.load > 1.4*m.load && m.bare() > 0.8*c.firstCut.bare():
		// The cuts have not helped, so the baseline may be wrong.
		c.probeBegan, c.earlier = now, c.firstCut
		c.probe(m, min(m.load, c.limit)*probeDepth, now)
		return
	case c.probeAt == 0 && change < 0.85, c.overshoots(m) && (c.changing || now >= c.probeAt), refusing && now >= c.probeAt && c.isWorthProbing(m):
		c.probeBegan, c.earlier = now, m
		c.probe(m, min(m.load, c.limit)*probeDepth, now)
		return
	case change < 1:
		limit, c.stride = min(limit*math.Pow(change, 0.125), m.load*math.Sqrt(max(change, 0.25))), leastStride
	case c.binding:
		limit = max(limit, min(limit, m.load)*min(change, 1+c.stride))
		c.stride = min(2*c.stride, change-1+leastStride)
	}
	c.begin(steering, limit, now)
}

// isWorthProbing is false while the limit is too small to halve, or is plainly still to grow.
func (c *capacity) isWorthProbing(m measurement) bool {
	ratio := m.stretch / c.unqueued
	return c.binding && c.places() > leastLimit+1 && (ratio > 1.2 || ratio < 0.8*math.Exp(-m.doubt))
}

func (c *capacity) probe(before measurement, limit float64, now int64) {
	c.before, c.firstCut = before, measurement{}
	c.begin(probing, math.Floor(limit+0.25), now)
}

// fall is how the answers' time falls with the load, and the doubt in that. It is 1 while
// there is a queue, and 0 once there is none.
func fall(from, to measurement) (slope, doubt float64) {
	loads := max(math.Log(from.load/to.load), 0.1)
	return math.Log(from.bare()/to.bare()) / loads, math.Hypot(from.doubt, to.doubt) / loads
}

// isClear reports whether the queue has surely ended between two measurements.
func isClear(from, to measurement) bool {
	slope, doubt := fall(from, to)
	return from.load > 1.2*to.load && slope+1.5*doubt < queuedSlope
}

// endProbe takes the stretch under half the load for that with no queue, or halves the load again.
func (c *capacity) endProbe(m measurement, now int64) {
	before := c.before
	slope, doubt := fall(before, m)
	offBy := math.Log(m.stretch / c.unqueued)
	surprising := math.Abs(offBy) > 2*m.doubt+0.1
	clear := c.places() == 1 || isClear(before, m) || isClear(c.earlier, m)
	if offBy < 0 || clear || !surprising && slope < queuedSlope-0.2 {
		if !surprising {
			offBy /= 2
		}
		c.unqueued *= math.Exp(offBy)
	}
	if !clear && (surprising && offBy > 0 || surprising && slope > queuedSlope || slope-doubt > queuedSlope) {
		limit := c.limit / 2
		if slope > queuedSlope {
			c.found = max(c.fitting(m), leastLimit)
			limit = max(min(limit, c.found), c.limit/4)
		}
		c.earlier = before
		c.probe(m, limit, now)
		return
	}
	c.probeAt = now + max(probeEvery, probeShare*(now-c.probeBegan))
	if c.changing = surprising && offBy > 0.4; c.changing {
		c.stride = 1
	}
	// The upstream has worked on this many at once, whichever measurement shows it.
	c.begin(steering, max(c.fitting(before), c.fitting(m), min(c.fitting(c.earlier), 4*m.load)), now)
}
