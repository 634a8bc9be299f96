package shed

import (
	"math"
	"math/bits"
)

const (
	// Routes are put in bands by their baselines, each four times as slow as the last.
	// An answer speaks only for its own band and the next. Routes that Caddy answers by itself
	// have bands of their own, so that its files say nothing about the application beside them.
	speeds           = 7
	firstProxiedBand = speeds + 1
	bands            = firstProxiedBand + speeds

	// lateRun is how many late requests, with no prompt one among them, make a queue likely.
	lateRun = 12
	// A band must have had no prompt answer for silentGaps times the usual gap between
	// two, within these bounds.
	silentGaps                = 6
	leastSilence, mostSilence = 100 * millisecond, 3 * second

	// Answers stop refuting a queue when under one in quickWeight is quick, and manySluggish more were not.
	quickWeight, manySluggish = 4, 24

	// A pile is at least smallPile requests over what the upstream has borne. Up to
	// largePile, it must also have grown faster than chance would have it.
	smallPile, largePile = 12, 48
	// A run that is this long and this old needs no pile.
	longRun, longRunAge = 64, 10 * second
)

func (t *route) bandFor(baseline int64) int {
	speed := min((bits.Len64(uint64(baseline/(2*millisecond)))+1)/2, speeds-1)
	if t.proxied {
		return firstProxiedBand + speed
	}
	return speed
}

// alarm watches for a queue in the upstream. A queue delays every request, so one
// prompt answer refutes it, whatever else is slow.
type alarm struct {
	bands [bands]band
}

type band struct {
	// borne is the load under which recent requests were quick, and slow is the slower
	// answers' time on the route of the latest.
	borne float64
	slow  int64
	// promptAt is when the latest prompt answer came, and gap the usual time between two.
	promptAt, gap int64
	// clearUpTo is the latest beginning of a request that was answered promptly.
	clearUpTo int64
	// late counts the late answers to requests that began after that.
	late int
	// sluggish grows with each answer that is neither quick nor late, and shrinks with a quick one.
	sluggish int
	// started is the flight's count at the last look that found the band clear.
	started int64
}

// hearing is what an answer says about a queue.
type hearing uint8

const (
	// unclear is a fast failure, an answer with no baseline, or one of many that are sluggish.
	unclear hearing = iota
	late
	// prompt refutes a queue, and quick also shows that the upstream bears its load well.
	prompt
	quick
)

func (a *alarm) hear(r *Request, answer Answer, took, now int64) hearing {
	yardstick := r.yardstick
	if !yardstick.isKnown() {
		return unclear
	}
	at := yardstick.band
	a.bands[at].slow = yardstick.slow()
	if took > yardstick.lateAfter() {
		if b := &a.bands[at]; r.began > b.clearUpTo {
			b.late++
		}
		return late
	}
	isQuick := took <= yardstick.low+yardstick.low/2+jitter
	if !answer.isSuccess() || !a.bands[at].weigh(isQuick) {
		return unclear
	}
	for i := at; i < min(at+2, bands); i++ {
		b := &a.bands[i]
		b.clear(r.began, now)
		if isQuick && a.bands[at].sluggish == 0 {
			b.borne += (float64(r.load) - b.borne) / 8
		}
	}
	if isQuick {
		return quick
	}
	return prompt
}

// weigh reports whether an answer that was not late refutes a queue. When requests share
// a CPU, the smallest are not late even in a long one. But far fewer of them are quick.
func (b *band) weigh(quick bool) bool {
	if quick {
		b.sluggish = max(b.sluggish-quickWeight, 0)
	} else {
		b.sluggish = min(b.sluggish+1, 2*manySluggish)
	}
	return b.sluggish < manySluggish
}

func (b *band) clear(began, now int64) {
	if b.promptAt != 0 {
		b.gap += (min(now-b.promptAt, mostSilence) - b.gap) / 8
	}
	b.promptAt, b.clearUpTo, b.late = now, max(b.clearUpTo, began), 0
}

func (b *band) isSilent(now int64) bool {
	return now-b.promptAt >= min(max(silentGaps*b.gap, leastSilence), mostSilence)
}

// pile is the requests in flight beyond any that the upstream is known to bear.
func (b *band) pile(load int) float64 {
	return float64(load) - b.borne - min(b.borne/2, 3*math.Sqrt(b.borne))
}

// check returns the fastest band in which there seems to be a queue.
func (a *alarm) check(f *flight, now int64) (accused int, rings bool) {
	var overdue [bands]int
	if f.load() >= smallPile {
		overdue = a.countOverdue(f, now)
	}
	for at := range a.bands {
		b := &a.bands[at]
		pile := b.pile(f.load())
		if b.late+overdue[at] == 0 {
			b.started = f.started - int64(max(pile, 0))
			continue
		}
		chance := 4.5 * math.Sqrt(float64(f.started-b.started))
		piled := pile >= min(max(smallPile, chance), largePile) && b.late+overdue[at] >= lateRun
		lasting := b.late >= longRun && now-b.promptAt >= longRunAge
		if b.isSilent(now) && (piled || lasting) {
			return at, true
		}
	}
	return 0, false
}

// countOverdue counts the requests that are late before they have ended, since a
// stalled upstream ends none. One on an unknown route may be a long poll, and is left out.
func (a *alarm) countOverdue(f *flight, now int64) (overdue [bands]int) {
	const mostLookedAt = 1024
	r := f.newest
	for n := 0; r != nil && n < mostLookedAt; r, n = r.older, n+1 {
		if r.Uploading || r.yardstick != r.route || !r.yardstick.isKnown() || now-r.began <= r.yardstick.lateAfter() {
			continue
		}
		if at := r.yardstick.band; r.began > a.bands[at].clearUpTo {
			overdue[at]++
		}
	}
	return overdue
}

// reset drops the evidence so far.
func (a *alarm) reset(now int64) {
	for at := range a.bands {
		b := &a.bands[at]
		b.promptAt, b.clearUpTo, b.late, b.sluggish = now, now, 0, 0
	}
}
