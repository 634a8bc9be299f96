package limittest

import (
	"math/big"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/calendar"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// berlin is the calendar of every limiter of the suite. Its clocks change twice a year.
var berlin, _ = calendar.In("Europe/Berlin")

// fixedCounter has a tally for each time from which a period has counted.
type fixedCounter struct {
	now     int64
	period  calendar.Period
	tallies []tally
}

type tally struct{ since, until, count int64 }

func (f fixedCounter) at(now int64) counter {
	f.now = now
	f.tallies = slices.DeleteFunc(slices.Clone(f.tallies), func(t tally) bool { return t.count == 0 || now >= t.until })
	return f
}

// current returns the position of the period's tally, or -1. The oldest is the largest.
func (f fixedCounter) current() int {
	p, slack := f.period, min((f.period.End-f.period.Start)/2, (26*hour).Microseconds())
	return slices.IndexFunc(f.tallies, func(t tally) bool {
		inOtherZone := p.End-p.Start >= (23*hour).Microseconds() && t.since >= p.Start-slack && t.until != p.End && t.until >= p.End-slack && t.until <= p.End+slack
		return t.count > 0 && f.now < p.End && (t.since >= p.Start || inOtherZone)
	})
}

func (f fixedCounter) adopt(_, window int64) counter {
	f.period, f.tallies = berlin.At(f.now, time.Duration(window)*micro), slices.Clone(f.tallies)
	if i := f.current(); i >= 0 {
		f.tallies[i].since, f.tallies[i].until = max(f.tallies[i].since, f.period.Start), max(f.tallies[i].until, f.period.End)
	}
	return f
}

func (f fixedCounter) used() *big.Rat {
	if i := f.current(); i >= 0 {
		return whole(f.tallies[i].count)
	}
	return whole(0)
}

func (f fixedCounter) spend(cost, _ int64) counter {
	if f.tallies = slices.Clone(f.tallies); f.current() < 0 {
		f.tallies = append(f.tallies, tally{since: f.now, until: f.period.End})
	}
	for i, t := range f.tallies {
		f.tallies[i].count = min(t.count+cost, limit.MaxFixedCount)
	}
	return f
}

func (f fixedCounter) refund(spentAt, cost, _ int64) counter {
	f.tallies = slices.Clone(f.tallies)
	for i, t := range f.tallies {
		if spentAt >= t.since {
			f.tallies[i].count = max(t.count-cost, 0)
		}
	}
	return f.at(f.now)
}

var fixed = []limit.Algorithm{limit.FixedWindow}

// until is the time from the start of a story to a boundary.
func until(year int, month time.Month, day, utcHour int) time.Duration {
	return time.Date(year, month, day, utcHour, 0, 0, 0, time.UTC).Sub(time.Unix(0, epoch))
}

// Stories start on Friday 15 January 2027.
var calendarStories = []story{
	{"a count past 32 bits is exact, in each of a key's windows", fixed, []settings{{quota: per(1e12, calendar.Month), billed: true}}, []step{
		{times: 4, cost: 1e9},
		{cost: 1<<32 - 4e9, remaining: left(1e12 - 1<<32)},
		{after: hour, quota: per(5e9, hour), times: 5, cost: 1e9, remaining: left(0)},
		{quota: per(5e9, hour), refused: true, verdicts: over},
		{after: hour, quota: per(1e12, calendar.Month), remaining: left(1e12 - 1<<32 - 5e9 - 1)},
	}},
	{"a month ends at midnight in its time zone", fixed, []settings{{quota: per(2, calendar.Month)}}, []step{
		{do: peek, remaining: left(2), reset: until(2027, 1, 31, 23)},
		{times: 2, remaining: left(0)},
		{refused: true, verdicts: over, wait: until(2027, 1, 31, 23)},
		{after: until(2027, 1, 31, 23) - micro, refused: true, verdicts: over, wait: micro},
		{after: micro, remaining: left(1), reset: 28 * day},
		{do: refund},
		{remaining: left(0)},
		{after: 28 * day, remaining: left(1), reset: 31*day - hour},
		{cost: 3, refused: true, verdicts: over, wait: 31*day - hour},
	}},
	{"a suspension does not end the month", fixed, []settings{{quota: per(3, calendar.Month)}}, []step{
		{times: 2, remaining: left(1)},
		{quota: per(0, time.Minute), refused: true, verdicts: over},
		{after: hour, quota: per(3, calendar.Month), remaining: left(0)},
	}},
	{"February 2028 has a leap day", fixed, []settings{{quota: per(1, calendar.Month)}}, []step{
		{after: until(2028, 1, 31, 23), reset: 29 * day},
		{after: 28 * day, refused: true, verdicts: over, wait: day},
	}},
	{"a week starts on Monday, and a changed limit keeps the count", fixed, []settings{{quota: per(3, calendar.Week)}}, []step{
		{times: 3, reset: until(2027, 1, 17, 23)},
		{quota: per(4, calendar.Week), remaining: left(0)},
		{quota: per(6, calendar.Month), remaining: left(1), reset: until(2027, 1, 31, 23)},
	}},
}
