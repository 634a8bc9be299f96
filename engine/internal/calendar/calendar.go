// Package calendar finds the hour, day, week or month that an instant is in, by
// the clocks of one time zone. Times are Unix microseconds.
package calendar

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"time"
	_ "time/tzdata" // Containers often have no zone files.
)

const day = 24 * time.Hour

// Week and Month are the windows of "/week" and "/month". A rate has only a
// duration to say so with, and the odd microsecond tells them from 7d and 30d.
const (
	Week  = 7*day + time.Microsecond
	Month = 30*day + time.Microsecond
)

// IsNamed reports a window that only a calendar can give.
func IsNamed(window time.Duration) bool { return window == Week || window == Month }

// Period is the time from Start up to, but not including, End.
type Period struct{ Start, End int64 }

// Calendar is safe for concurrent use. Its zero value is that of UTC.
type Calendar struct {
	zone *time.Location
	// recent has the last period of each window, as far as they do not collide.
	recent [13]atomic.Pointer[remembered]
}

type remembered struct {
	Period
	window time.Duration
	// around is worked out when it is first asked for.
	around atomic.Pointer[[4]int64]
}

// In returns the calendar of an IANA time zone. The empty name is UTC.
func In(name string) (*Calendar, error) {
	zone, err := time.LoadLocation(name)
	// Local could differ from node to node.
	if err != nil || zone == time.Local {
		return nil, fmt.Errorf("%q is not a time zone: write its IANA name, such as Europe/Berlin, America/New_York or UTC", name)
	}
	return &Calendar{zone: zone}, nil
}

// At returns the period of a window that holds an instant.
func (c *Calendar) At(now int64, window time.Duration) Period { return c.recall(now, window).Period }

func (c *Calendar) recall(now int64, window time.Duration) *remembered {
	slot := &c.recent[uint64(window)%uint64(len(c.recent))]
	if p := slot.Load(); p != nil && p.window == window && p.Start <= now && now < p.End {
		return p
	}
	p := &remembered{Period: c.find(now, window), window: window}
	slot.Store(p)
	return p
}

// Around returns the boundaries of the period at an instant and of its two neighbours.
func (c *Calendar) Around(now int64, window time.Duration) [4]int64 {
	p := c.recall(now, window)
	if p.around.Load() == nil {
		p.around.Store(&[4]int64{c.find(p.Start-1, window).Start, p.Start, p.End, c.find(p.End, window).End})
	}
	return *p.around.Load()
}

func (c *Calendar) find(now int64, window time.Duration) Period {
	if day%window != 0 && window%day != 0 && !IsNamed(window) {
		start := roundDown(now, window)
		return Period{start, start + window.Microseconds()}
	}
	offset, rule := c.offsetAt(now)
	if window <= time.Hour {
		// An hour that the clocks repeat is two periods.
		start := roundDown(now+offset, window) - offset
		return Period{max(start, rule.Start), min(start+window.Microseconds(), rule.End)}
	}
	for local := now + offset; ; {
		shown := onTheClock(local, window)
		if end := c.reaches(shown.End); end > now {
			return Period{c.reaches(shown.Start), end}
		}
		local = shown.End // the clocks were put back over the boundary
	}
}

// onTheClock returns the period around a reading of the local clock, as readings.
func onTheClock(local int64, window time.Duration) Period {
	switch window {
	case Month:
		year, month, _ := time.UnixMicro(local).UTC().Date()
		first := time.Date(year, month, 1, 0, 0, 0, 0, time.UTC)
		return Period{first.UnixMicro(), first.AddDate(0, 1, 0).UnixMicro()}
	case Week:
		window = 7 * day
	}
	start := roundDown(local, window)
	return Period{start, start + window.Microseconds()}
}

// roundDown counts windows from the start of the year 1, which was a Monday.
func roundDown(at int64, window time.Duration) int64 {
	return time.UnixMicro(at).Truncate(window).UnixMicro()
}

// reaches returns the first instant at which the local clock shows a reading or a
// later one. [time.Date] does not promise that for one that is skipped or repeated.
func (c *Calendar) reaches(local int64) int64 {
	for from := local - day.Microseconds(); ; {
		offset, rule := c.offsetAt(from)
		if at := max(local-offset, from); at < rule.End {
			return at
		}
		from = rule.End
	}
}

// offsetAt returns how far the local clock is ahead of UTC, and for which time that holds.
func (c *Calendar) offsetAt(at int64) (offset int64, rule Period) {
	rule = Period{-1 << 62, 1 << 62}
	if c.zone == nil {
		return 0, rule
	}
	t := time.UnixMicro(at).In(c.zone)
	_, seconds := t.Zone()
	start, end := t.ZoneBounds()
	if !start.IsZero() {
		rule.Start = start.UnixMicro()
	}
	// On the last day of a leap year, ZoneBounds can give an end that has passed.
	if end.After(t) {
		rule.End = end.UnixMicro()
	}
	return int64(seconds) * 1e6, rule
}

// Local returns an instant as the calendar's clocks show it.
func (c *Calendar) Local(at int64) time.Time {
	return time.UnixMicro(at).In(cmp.Or(c.zone, time.UTC))
}
