package limit

import (
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/calendar"
)

// The fixed window. A count is all of a key's events from start, the first of them,
// and is kept for window, until the last period that needs it ends. A period has
// used the largest count that began within it. So no period is charged for an
// earlier one, and a month and its first minute share a count.
//
// In an entry, extra has the bit isSpare for a key in a spare place, and above it the
// high bits of the count. Its table keeps the system's time: see [Buckets.FollowWall].

const isSpare = 1

// A change of time zone moves a boundary by zonesApart at most. It is allowed for
// in periods from shortestDay on.
const (
	shortestDay = int64(23 * time.Hour / time.Microsecond)
	zonesApart  = int64(26 * time.Hour / time.Microsecond)
)

func (e *entry) fixedEnd() int64 { return e.start + e.window() }

func (e *entry) fixedCount() int64 { return int64(e.extra>>1)<<32 | int64(e.count) }

func (e *entry) setFixedCount(count int64) {
	count = min(max(count, 0), MaxFixedCount)
	e.count, e.extra = uint32(count), uint32(count>>32)<<1|e.extra&isSpare
}

func (e *entry) fixedEmpty(now int64) bool { return e.fixedCount() == 0 || now >= e.fixedEnd() }

// countsIn reports a count that began within a period, or within the same period
// of another time zone.
func (e *entry) countsIn(p calendar.Period) bool {
	if e.start >= p.Start {
		return true
	}
	slack, moved := min((p.End-p.Start)/2, zonesApart), max(e.fixedEnd()-p.End, p.End-e.fixedEnd())
	return p.End-p.Start >= shortestDay && p.Start-e.start <= slack && 0 < moved && moved <= slack
}

// countOf returns what a period has used, and keeps that count until the period ends.
func countOf(counts []entry, p calendar.Period) (used int64, found bool) {
	var largest *entry
	for i := range counts {
		if e := &counts[i]; e.countsIn(p) && (largest == nil || e.fixedCount() > largest.fixedCount()) {
			largest = e
		}
	}
	if largest == nil {
		return 0, false
	}
	end := max(largest.fixedEnd(), p.End)
	largest.start = max(largest.start, p.Start)
	largest.setWindow(end - largest.start)
	return largest.fixedCount(), true
}

// fixedTime is now, or the start of the newest count for a caller that has raced it.
func (b bucket) fixedTime(now int64) int64 {
	for _, other := range b.others() {
		now = max(now, other.start)
	}
	if b.fixedCount() > 0 {
		now = max(now, b.start)
	}
	return now
}

func (b bucket) fixedPeriod(now int64, r rate) calendar.Period {
	return r.limiter.Calendar.At(b.fixedTime(now), duration(r.window))
}

func (b bucket) setFixed(counts []entry) {
	b.setFixedCount(0)
	if len(counts) > 0 {
		b.start = counts[0].start
		b.setFixedCount(counts[0].fixedCount())
		b.setWindow(counts[0].window())
		counts = counts[1:]
	}
	b.setOthers(counts)
}

// hasOnly reports the usual key, whose one count is that of the period.
func (b bucket) hasOnly(p calendar.Period) bool {
	return b.fixedCount() > 0 && b.start >= p.Start && b.fixedEnd() == p.End && len(b.others()) == 0
}

func (b bucket) fixedAdvance(now int64, r rate) (used int64) {
	period := b.fixedPeriod(now, r)
	if b.hasOnly(period) {
		return b.fixedCount()
	}
	var space countSpace
	counts := b.liveCounts(now, &space)
	used, _ = countOf(counts, period)
	b.setFixed(counts)
	return used
}

// fixedSpend counts an event in its rate's period, in that of the limiter's own
// window and in all that are running. It returns what the first has then used.
func (b bucket) fixedSpend(now, cost int64, r rate) (used int64) {
	now = b.fixedTime(now)
	period := r.limiter.Calendar.At(now, duration(r.window))
	own := period
	if window := r.limiter.OwnWindow; window != 0 {
		own = r.limiter.Calendar.At(now, window)
	}
	if own == period && b.hasOnly(period) {
		b.setFixedCount(b.fixedCount() + cost)
		return b.fixedCount()
	}
	var space countSpace
	counts := b.liveCounts(now, &space)
	for _, p := range [...]calendar.Period{own, period} {
		if _, found := countOf(counts, p); !found {
			counts = append(withoutShortest(counts, (*entry).fixedEnd), entry{start: now, overUntil: never})
			counts[len(counts)-1].setWindow(p.End - now)
		}
	}
	for i := range counts {
		counts[i].setFixedCount(counts[i].fixedCount() + cost)
	}
	used, _ = countOf(counts, period)
	b.setFixed(counts)
	return used
}

func (b bucket) fixedRefund(now, at, cost int64) {
	var space countSpace
	counts := b.liveCounts(now, &space)
	for i := range counts {
		if e := &counts[i]; at >= e.start {
			e.setFixedCount(e.fixedCount() - cost)
		}
	}
	b.setFixed(counts)
}

// fixedAdd adds a cost to every running count, and takes from a later bucket those of other periods.
func (b bucket) fixedAdd(now int64, later bucket, cost int64) {
	var space, laterSpace countSpace
	counts := b.liveCounts(now, &space)
	for i := range counts {
		counts[i].setFixedCount(counts[i].fixedCount() + cost)
	}
	for _, e := range later.liveCounts(now, &laterSpace) {
		if !slices.ContainsFunc(counts, func(count entry) bool { return count.fixedEnd() == e.fixedEnd() }) {
			counts = append(withoutShortest(counts, (*entry).fixedEnd), e)
		}
	}
	b.setFixed(counts)
}

// fixedLargest is the most that any running period has used.
func (b bucket) fixedLargest(now int64) (used int64) {
	if !b.fixedEmpty(now) {
		used = b.fixedCount()
	}
	for _, other := range b.others() {
		if !other.fixedEmpty(now) {
			used = max(used, other.fixedCount())
		}
	}
	return used
}

// FollowWall tells a table of fixed windows how far the system's clock is ahead
// of the one that times events, as it is after a suspend or a correction.
func (b *Buckets) FollowWall(ahead time.Duration) {
	// Two clocks cannot be read at once, so a small difference means nothing.
	if b.algorithm == FixedWindow && (ahead-duration(b.skew.Load())).Abs() > time.Second {
		b.skew.Store(ahead.Microseconds())
	}
}

// time converts an event's time to the table's.
func (b *Buckets) time(now int64) int64 { return now + b.skew.Load() }

// WallMicros converts the time of an event to the Unix microseconds that place it in a period.
func (b *Buckets) WallMicros(now int64) int64 { return b.time(micros(now)) }

// claimSpare claims one of the places that a table of fixed windows has beyond
// maxKeys. Only their keys are ever evicted, since forgetting a key would give
// it a new month.
func (b *Buckets) claimSpare() bool {
	maxKeys := b.maxKeys.Load()
	return addBelow(&b.keys, maxKeys+maxKeys/8+8)
}

// spareFor gives a key a spare place, if need be that of the key in reach which
// has used least, and reports whether there was one.
func (b *Buckets) spareFor(now int64, s *shard, fingerprint uint64, cost int64) bool {
	if !b.claimSpare() {
		var victim *entry
		var least int64
		group, _ := s.groupsOf(fingerprint)
		position := group*groupLen - 1
		for range min(longestSearch, s.len) {
			position = s.after(position)
			e := &s.entries[position]
			if e.has(pinned) || e.extra&isSpare == 0 {
				continue
			}
			if used := b.bucket(s, e).fixedLargest(now); victim == nil || used < least {
				victim, least = e, used
			}
			if least <= cost {
				break
			}
		}
		if victim == nil {
			return false
		}
		b.unlink(s, victim)
	}
	e := b.insert(s, fingerprint)
	e.extra = isSpare
	e.set(pinned)
	return true
}
