// Package throttle caps how often something is reported, and counts the
// reports that it leaves out.
package throttle

import (
	"sync"
	"time"
)

// Throttle admits a few reports a second, or one in a longer time. The zero value
// is ready for use. Times are nanoseconds on a monotonic clock.
type Throttle struct {
	mu       sync.Mutex
	until    int64
	admitted int
	omitted  uint64
}

// Admit reports whether there is room for one more report in this second. If
// there is, omitted counts those left out since the count was last given.
func (t *Throttle) Admit(now int64, perSecond int) (omitted uint64, ok bool) {
	return t.admit(now, perSecond, time.Second)
}

// Once admits a report, and then none until the period has passed.
func (t *Throttle) Once(now int64, period time.Duration) bool {
	_, ok := t.admit(now, 1, period)
	return ok
}

func (t *Throttle) admit(now int64, most int, period time.Duration) (omitted uint64, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now >= t.until {
		t.until, t.admitted = now+int64(period), 0
	}
	if t.admitted >= most {
		t.omitted++
		return 0, false
	}
	t.admitted++
	omitted, t.omitted = t.omitted, 0
	return omitted, true
}

// Flush gives the count of reports left out, once their period is over.
func (t *Throttle) Flush(now int64) (omitted uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now >= t.until {
		omitted, t.omitted = t.omitted, 0
	}
	return omitted
}
