package limiter

import (
	"cmp"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/verdict"
)

const (
	// crossingsPerSecond caps the lines and events of one limiter, so that a
	// flood of keys does not become a flood of logs.
	crossingsPerSecond = 10
	// mostRelapses is how many keys a limiter's [relapses] holds.
	mostRelapses = 1024
	// fullFor is how long a table is said to be full after it last lacked room.
	fullFor = time.Minute
)

// report tells the operator, and the challenge, what a charge that was taken has shown.
func (l *Limiter) report(ev *verdict.Event, charge *limit.Charge, d *verdict.Decision) {
	if l.load != nil && charge.Limiter.Spending != limit.Overdue && (charge.Verdict == limit.OverRate || charge.Verdict == limit.OverConcurrency) {
		l.load.Over(ev.Time, charge.Key)
	}
	// Zones report every refusal, as caddy-ratelimit does. Each ban is news, even after a relapse.
	if charge.Crossed && !l.IsZone && (l.bans != nil || !l.relapses.note(ev.Time, charge)) {
		l.reportCrossing(ev, d)
	}
	// A store logs its own shortage.
	if charge.Full && l.full.memory.note(ev.Time) {
		l.Policy.Log.Warn("the table is full", "condition", string(api.ConditionTableFull), "detail", l.describeFullTable())
	}
	if charge.StoreFull {
		l.full.store.note(ev.Time)
	}
}

// Crossing is a key going over a limit. It is reported once, and not again
// until the key has recovered.
type Crossing struct {
	Policy string
	Client netip.Addr
	// Key is an address or network, or else a hash.
	Key    string
	Reason verdict.Reason
	Result verdict.Result
	Wait   time.Duration
	// Omitted counts the crossings left out since the last report.
	Omitted uint64
}

func (l *Limiter) reportCrossing(ev *verdict.Event, d *verdict.Decision) {
	omitted, ok := l.crossings.Admit(ev.Time, crossingsPerSecond)
	if !ok {
		return
	}
	crossing := Crossing{l.Policy.Name(), ev.Client, d.Key(), d.Reason, d.Result, d.Wait, omitted}
	l.Policy.Log.Warn("client went over its limit",
		"client_ip", crossing.Client.String(), "key", crossing.Key, "reason", d.Reason.String(),
		"result", d.Result.String(), "wait", d.Wait, "omitted", omitted)
	if l.OnCrossing != nil {
		l.OnCrossing(crossing)
	}
}

// relapses finds the keys that seem to recover while they keep flooding. Under a
// limit such as 1/s or `concurrent 1`, every event that passes finds the quota
// unused, and a paced window can give a whole quota back at once. So such a key has
// recovered only once it has stayed within for a window.
type relapses struct {
	mu sync.Mutex
	// quietUntil is by the key's fingerprint.
	quietUntil map[uint64]int64
}

// refillsAtOnce reports a quota that a flood finds unused as each window begins.
// On a calendar, going over in another hour or month is news.
func refillsAtOnce(c *limit.Charge) bool {
	algorithm := c.Limiter.Buckets.Algorithm()
	return algorithm == limit.PacedWindow || algorithm == limit.FixedWindow && c.Quota.Window < time.Hour
}

// note remembers a charge that Crossed, and reports whether it is a relapse.
func (r *relapses) note(now int64, c *limit.Charge) bool {
	window := c.Quota.Window
	if c.Verdict == limit.OverConcurrency {
		window = limit.ShortWait
	} else if cmp.Or(c.Quota.Burst, c.Quota.Events) > 2*c.Cost && !refillsAtOnce(c) {
		return false // a larger quota shows a true recovery
	}
	fingerprint := c.Key.Fingerprint()
	r.mu.Lock()
	defer r.mu.Unlock()
	until, known := r.quietUntil[fingerprint]
	if r.quietUntil == nil {
		r.quietUntil = map[uint64]int64{}
	} else if !known && len(r.quietUntil) == mostRelapses {
		clear(r.quietUntil) // forgetting a key costs one more line
	}
	r.quietUntil[fingerprint] = now + int64(c.Wait+window)
	return known && now < until
}

// shortage is when a table last lacked room. It is pooled with the table, so a
// reload neither clears the condition nor logs it again.
type shortage struct{ lastAt atomic.Int64 }

func (s *shortage) recent(now int64) bool {
	last := s.lastAt.Load()
	return last != 0 && now-last < int64(fullFor)
}

// note reports whether the shortage is news. It writes once a second at most,
// as every event of a flood comes here.
func (s *shortage) note(now int64) bool {
	last := s.lastAt.Load()
	return now-last >= int64(time.Second) && s.lastAt.CompareAndSwap(last, now) && now-last >= int64(fullFor)
}

// shortages are those of a limiter's own table and of its store.
type shortages struct{ memory, store shortage }
