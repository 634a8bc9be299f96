package limit

import (
	"cmp"
	"slices"
	"sort"
)

// eventLog is one key's exact log. An event at t counts during [t, t+window).
// Records carry running totals, so every question is a binary search.
type eventLog struct {
	// records[head:] are live, oldest first, one for each microsecond.
	records []record
	head    int
	// forgotten is the running total up to the events that no longer count.
	forgotten int64
}

type record struct{ at, total int64 }

func (l *eventLog) live() []record { return l.records[l.head:] }

func (l *eventLog) used() int64 {
	if live := l.live(); len(live) > 0 {
		return live[len(live)-1].total - l.forgotten
	}
	return 0
}

// empty reports whether no event still counts at now.
func (l *eventLog) empty(now, window int64) bool {
	live := l.live()
	return len(live) == 0 || live[len(live)-1].at+window <= now
}

// expire forgets the events that have left the window. It writes to no record,
// so it can be tried on a copy of the log.
func (l *eventLog) expire(now, window int64) {
	live := l.live()
	if len(live) == 0 || live[0].at+window > now {
		return
	}
	gone := sort.Search(len(live), func(i int) bool { return live[i].at+window > now })
	l.forgotten = live[gone-1].total
	l.head += gone
}

// fallsTo returns when the events that count, now above target, first reach it.
func (l *eventLog) fallsTo(target, window int64) int64 {
	live := l.live()
	mustGo := live[len(live)-1].total - target
	if live[0].total >= mustGo {
		return live[0].at + window
	}
	return live[sort.Search(len(live), func(i int) bool { return live[i].total >= mustGo })].at + window
}

// spend records cost at now, or with the newest record if that is later, and
// returns the time it used. Only the newest size events are kept: older ones,
// left by events counted though over, can change no verdict.
func (l *eventLog) spend(now, cost, size int64) (at int64) {
	total := l.forgotten + l.used() + cost
	if live := l.live(); len(live) > 0 && live[len(live)-1].at >= now {
		now = live[len(live)-1].at
		live[len(live)-1].total = total
	} else {
		if len(l.records) == cap(l.records) && l.head > len(l.records)/4 {
			l.records, l.head = l.records[:copy(l.records, live)], 0
		}
		l.records = append(l.records, record{now, total})
	}
	l.forgotten = max(l.forgotten, total-size)
	for l.head < len(l.records) && l.records[l.head].total <= l.forgotten {
		l.head++
	}
	return now
}

// coarseRecords is how many records a key adds in a window while the logs are full.
const coarseRecords = 8

// coarseTime is the time at which to record an event while the logs are full:
// that of the newest record, if it is recent. The event then leaves the log a
// little early, so a key within its limit is still never refused.
func (l *eventLog) coarseTime(now, window int64) int64 {
	if live := l.live(); len(live) > 0 && (now-live[len(live)-1].at)*coarseRecords < window {
		return live[len(live)-1].at
	}
	return now
}

// refund takes cost out of the record made at the time at, if it still counts.
func (l *eventLog) refund(at, cost int64) {
	live := l.live()
	i := sort.Search(len(live), func(i int) bool { return live[i].at >= at })
	if i == len(live) || live[i].at != at {
		return
	}
	before := l.forgotten
	if i > 0 {
		before = live[i-1].total
	}
	cost = min(cost, live[i].total-before)
	for j := i; j < len(live); j++ {
		live[j].total -= cost
	}
	if live[i].total == before {
		l.records = slices.Delete(l.records, l.head+i, l.head+i+1)
	}
}

func (l *eventLog) has(at int64) bool {
	_, found := slices.BinarySearchFunc(l.live(), at, func(r record, at int64) int { return cmp.Compare(r.at, at) })
	return found
}

// dropNewest takes a cost out of the latest records.
func (l *eventLog) dropNewest(cost int64) {
	for live := l.live(); cost > 0 && len(live) > 0; live = l.live() {
		before := l.used()
		l.refund(live[len(live)-1].at, cost)
		cost -= before - l.used()
	}
}

// shrink lets go of the memory that a past burst needed.
func (l *eventLog) shrink() {
	if live := l.live(); cap(l.records) > 8 && len(live) < cap(l.records)/4 {
		l.records, l.head = append(make([]record, 0, 2*len(live)), live...), 0
	}
}
