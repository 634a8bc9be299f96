// Package history turns running totals into counts for the last minute and
// hour. The totals are sampled, so counting an event costs nothing more.
package history

import (
	"slices"
	"sync"
	"time"
)

// Slots is how many seconds, and how many minutes, are kept.
const Slots = 60

// Counts has one number for each kind of event.
type Counts [6]uint64

// Add adds other to the counts.
func (c *Counts) Add(other Counts) {
	for i := range c {
		c[i] += other[i]
	}
}

// Sum adds counts up.
func Sum(all []Counts) (sum Counts) {
	for _, counts := range all {
		sum.Add(counts)
	}
	return sum
}

// History takes memory only for the periods in which something happened.
// The zero value is ready, and safe for concurrent use.
type History struct {
	mu               sync.Mutex
	totals           Counts
	seconds, minutes series
}

// series holds the counts of the periods up to and including latest, oldest first.
type series struct {
	latest int64
	slots  []slot
}

type slot struct {
	period int64
	// counts is half the size of [Counts], since no minute has four billion events.
	counts [len(Counts{})]uint32
}

func (s *series) advance(period int64) {
	s.latest = max(s.latest, period)
	s.slots = slices.DeleteFunc(s.slots, func(old slot) bool { return old.period <= s.latest-Slots })
}

func (s *series) add(period int64, counts Counts) {
	s.advance(period)
	if len(s.slots) == 0 || s.slots[len(s.slots)-1].period != s.latest {
		s.slots = append(s.slots, slot{period: s.latest})
	}
	for i, count := range counts {
		s.slots[len(s.slots)-1].counts[i] += uint32(count)
	}
}

func (s *series) oldestFirst(period int64) (out [Slots]Counts) {
	s.advance(period)
	for _, slot := range s.slots {
		for kind, count := range slot.counts {
			out[Slots-1-(s.latest-slot.period)][kind] = uint64(count)
		}
	}
	return out
}

// Sample books what the totals have gained to now, in nanoseconds. It reads
// them itself, so that two samplers cannot pass theirs out of order.
func (h *History) Sample(now int64, readTotals func() Counts) {
	h.mu.Lock()
	defer h.mu.Unlock()
	totals := readTotals()
	if totals == h.totals {
		return
	}
	var gained Counts
	for i := range gained {
		gained[i] = totals[i] - h.totals[i]
	}
	h.totals = totals
	h.seconds.add(now/int64(time.Second), gained)
	h.minutes.add(now/int64(time.Minute), gained)
}

// Recent returns the last seconds and minutes, oldest first. The last of each
// is the one that now falls in.
func (h *History) Recent(now int64) (seconds, minutes [Slots]Counts) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.seconds.oldestFirst(now / int64(time.Second)), h.minutes.oldestFirst(now / int64(time.Minute))
}
