package challenge

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

const (
	// Linger is how long a key stays under load after it was last over its limit.
	Linger = time.Minute
	// mostLoaded bounds each generation of keys. A key that finds no room is
	// still challenged whenever it is over.
	mostLoaded = 1 << 14
	// longestBurst is the most of its rate that a key under load may send at once.
	// With a whole hour's, twice the rate would not show within the minute.
	longestBurst = 15 * time.Second
)

// Load remembers which of a limiter's keys have been over within the last minute.
//
// Navigations that are challenged do not draw on the limiter, which leaves its
// rate to clients that cannot solve a puzzle. The limiter would then look idle in
// the middle of a flood, so Load itself compares the requests with the rate.
//
// The zero value is ready, and safe for concurrent use.
type Load struct {
	// until is the latest end of any key's load. It spares calm traffic the lock.
	until atomic.Int64

	// Served has the browsers that were lately served a page, and may yet ask for its parts.
	Served Browsers

	mu sync.Mutex
	// Keys are written to current, which becomes previous after a minute, so
	// that they are forgotten without a sweep.
	current, previous map[limit.Key]loaded
	rotateAt          int64
}

type loaded struct {
	until int64
	// paidAt is when the rate will have made up for the requests so far.
	paidAt int64
}

// Over starts or extends the load of a key that its limiter found over.
func (l *Load) Over(now int64, k limit.Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	state := l.find(now, k)
	state.until = max(state.until, now+int64(Linger))
	l.keep(k, state)
}

// Meet reports whether a request's key is under load, and if so counts its cost
// against the quota. A cost of zero only asks.
func (l *Load) Meet(now int64, k limit.Key, quota limit.Quota, cost int64) bool {
	if !l.Any(now) {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	state := l.find(now, k)
	if now >= state.until {
		return false
	}
	if cost == 0 || quota.Events == 0 {
		return true
	}
	interval := float64(quota.Window) / float64(quota.Events)
	owed := int64(min(interval*float64(cost), float64(quota.Window)))
	burst := int64(min(interval*float64(cmp.Or(quota.Burst, quota.Events)), float64(longestBurst)))
	if paidAt := max(state.paidAt, now) + owed; paidAt-now > max(burst, owed) {
		state.until = max(state.until, now+int64(Linger))
	} else {
		state.paidAt = paidAt
	}
	l.keep(k, state)
	return true
}

// Any reports whether some key is under load.
func (l *Load) Any(now int64) bool { return now < l.until.Load() }

// Forget ends a key's load.
func (l *Load) Forget(k limit.Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.current, k)
	delete(l.previous, k)
}

func (l *Load) find(now int64, k limit.Key) loaded {
	if now >= l.rotateAt {
		l.previous, l.current, l.rotateAt = l.current, map[limit.Key]loaded{}, now+int64(Linger)
	}
	if state, ok := l.current[k]; ok {
		return state
	}
	return l.previous[k]
}

func (l *Load) keep(k limit.Key, state loaded) {
	if len(l.current) == mostLoaded {
		if _, known := l.current[k]; !known {
			return
		}
	}
	l.current[k] = state
	l.until.Store(max(l.until.Load(), state.until))
}
