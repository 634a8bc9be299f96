package billing

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/calendar"
)

// PeriodsKept is the running period and the three before it.
const PeriodsKept = 4

// heading is what is stored of a period. Times are Unix milliseconds.
type heading struct {
	// Name is such as 2026-12. It stays the same when the time zone changes, so it identifies the period.
	Name             string
	Window           time.Duration
	start, keepUntil int64
}

// compare puts newer periods first.
func (h heading) compare(other heading) int {
	return cmp.Or(cmp.Compare(other.start, h.start), cmp.Compare(h.Name, other.Name))
}

// Period is a month, a week, a day or a part of one.
type Period struct {
	heading
	calendar.Period
}

// Periods divides time by one window of a calendar.
type Periods struct {
	Calendar *calendar.Calendar
	Window   time.Duration
	latest   atomic.Pointer[Period]
}

// At returns the period that holds an instant, in Unix microseconds.
func (p *Periods) At(now int64) *Period {
	if latest := p.latest.Load(); latest != nil && latest.Start <= now && now < latest.End {
		return latest
	}
	span := p.Calendar.At(now, p.Window)
	last := span
	for range PeriodsKept - 1 {
		last = p.Calendar.At(last.End, p.Window)
	}
	period := &Period{heading{p.name(span), p.Window, span.Start / 1000, last.End / 1000}, span}
	p.latest.Store(period)
	return period
}

// Kept returns the names of the periods that are kept at an instant, newest first.
func (p *Periods) Kept(now int64) (names []string) {
	for range PeriodsKept {
		span := p.Calendar.At(now, p.Window)
		names, now = append(names, p.name(span)), span.Start-1
	}
	return names
}

// name follows ISO 8601. A time has its offset, since the clocks repeat an hour.
func (p *Periods) name(span calendar.Period) string {
	switch start := p.Calendar.Local(span.Start); {
	case p.Window == calendar.Month:
		return start.Format("2006-01")
	case p.Window == calendar.Week:
		year, week := start.ISOWeek()
		return fmt.Sprintf("%d-W%02d", year, week)
	case p.Window%(24*time.Hour) == 0:
		return start.Format(time.DateOnly)
	case p.Window%time.Minute == 0:
		return start.Format("2006-01-02T15:04Z07:00")
	default:
		return start.Format(time.RFC3339Nano)
	}
}

func nowMilli() int64 { return time.Now().UnixMilli() }
