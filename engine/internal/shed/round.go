package shed

import (
	"math"
	"slices"
)

const (
	// jitter is added to both sides when two times are compared, so that the noise
	// of a busy machine does not look like a queue on a route of a millisecond.
	jitter = 5 * millisecond

	// quantile is the part of a round's answers that decides it, as it does a baseline.
	// A queue delays even those, while slow requests among the others change nothing.
	quantile = 2.0 / (batchSize + 1)

	fewestSamples, mostSamples = 6, 256
	// A round takes requests for shortestRound at least. After longestRound it makes do with mostDoubt.
	leastDoubt, mostDoubt       = 0.05, 0.25
	shortestRound, longestRound = 100 * millisecond, 2 * second
)

// sample is one request of a round.
type sample struct {
	began, baseline, high int64
	// took is zero until the request ends.
	took int64
	// void is set for a failure that came too fast to say anything about a queue.
	void      bool
	lateAfter int64
}

func (m *sample) finish(answer Answer, took int64) {
	m.took = max(took, 1)
	switch {
	case answer.isSuccess():
	case answer.Status >= 400 && answer.Status < 500:
		m.void = took < m.baseline
	default:
		m.void = took <= m.lateAfter
	}
}

// stretch is how many times its baseline the request has taken, or has taken so far.
func (m *sample) stretch(now int64) float64 {
	took := m.took
	if took == 0 {
		took = now - m.began
	}
	return float64(took+jitter) / float64(m.baseline+jitter)
}

// measurement is how much the answers were stretched under a load.
type measurement struct {
	load, stretch float64
	// slowStretch is that of the slower answers, which a stall in a part of the round shows in.
	slowStretch float64
	// padding is the part of the stretch that is only jitter.
	padding float64
	// cost is what the round's requests are expected to take.
	cost int64
	// spread is how much the routes' answers vary, as the logarithm of a ratio.
	spread float64
	// doubt is the standard error of the stretch's logarithm.
	doubt float64
}

// bare is the stretch without its padding, which does not fall with the load.
func (m measurement) bare() float64 { return max(m.stretch-m.padding, m.stretch/8) }

// round times the requests that begin in a span. Timing those that end in it would
// favour the fast ones, and mix in those that began under another limit.
type round struct {
	opened  int64
	closed  bool
	samples []*sample
	loads   int
	// spreads sums how much the samples' routes vary, as logarithms.
	spreads float64
}

func (d *round) enrol(r *Request, load int, now int64) {
	if d.closed || len(d.samples) == mostSamples {
		return
	}
	yardstick := r.yardstick
	r.sample = &sample{began: now, baseline: yardstick.low, high: yardstick.slow(), lateAfter: yardstick.lateAfter()}
	d.samples = append(d.samples, r.sample)
	d.loads += load
	d.spreads += math.Log(float64(yardstick.slow()+millisecond) / float64(yardstick.low+millisecond))
}

// result returns the measurement, once no request that is still out can change it.
func (d *round) result(precision float64, now int64) (_ measurement, ready bool) {
	enrolled := float64(len(d.samples))
	if enrolled < fewestSamples || now-d.opened < shortestRound {
		return measurement{}, false
	}
	m := measurement{load: float64(d.loads) / enrolled, spread: d.spreads / enrolled}
	m.doubt = max(1.2*m.spread/math.Sqrt(enrolled), leastDoubt)
	if enrolled < mostSamples && (m.doubt > mostDoubt || m.doubt > precision && now-d.opened < longestRound) {
		return measurement{}, false
	}
	d.closed = true
	var buffer [mostSamples]float64
	stretches, leastPending := buffer[:0], math.Inf(1)
	for _, sample := range d.samples {
		if sample.void {
			continue
		}
		stretches = append(stretches, sample.stretch(now))
		if sample.took == 0 {
			leastPending = min(leastPending, sample.stretch(now))
		}
	}
	if len(stretches) < fewestSamples {
		d.dropVoid()
		return measurement{}, false
	}
	slices.Sort(stretches)
	m.stretch = stretches[int(math.Round(quantile*float64(len(stretches)+1)))-1]
	if m.stretch >= leastPending {
		return measurement{}, false
	}
	stretches = stretches[:0]
	for _, sample := range d.samples {
		stretches = append(stretches, sample.stretch(now)*float64(sample.baseline+jitter)/float64(sample.high+jitter))
		m.padding += float64(jitter) / float64(sample.baseline+jitter) / enrolled
		m.cost += (sample.baseline + sample.high) / 2 / int64(len(d.samples))
	}
	slices.Sort(stretches)
	m.slowStretch = stretches[int((1-quantile)*float64(len(stretches)))]
	return m, true
}

// dropVoid makes room for more samples.
func (d *round) dropVoid() {
	before := len(d.samples)
	d.samples = slices.DeleteFunc(d.samples, func(m *sample) bool { return m.void })
	d.loads = d.loads * len(d.samples) / before
	d.spreads *= float64(len(d.samples)) / float64(before)
	d.closed = false
}
