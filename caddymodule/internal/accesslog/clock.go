package accesslog

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	commonLogLayout = "02/Jan/2006:15:04:05 -0700"
	// Times outside these years are mistakes, and far ones would overflow.
	firstYear, lastYear = 1990, 2200
	longestRequest      = 365 * 24 * time.Hour
)

// layouts are Caddy's named time formats. Parsing accepts a fraction after the
// seconds of each.
var layouts = []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006/01/02 15:04:05", commonLogLayout, time.DateTime}

// clock reads the times and durations of one log, and remembers their form.
type clock struct {
	layout string
	// unit is what the durations so far suggest for those that are whole numbers.
	unit time.Duration
	// guessed is set once a duration has depended on that.
	guessed bool
}

// times are those of one of Caddy's lines, as they are written.
type times struct{ stamp, duration string }

// date gives a record its time. The lines of a log must come in their order.
func (c *clock) date(record *Record, written times, options *Options) (err error) {
	if record.logged, err = c.parseTime(written.stamp, options); err != nil {
		return err
	}
	took, err := c.parseDuration(written.duration, options)
	record.Start, record.wholeSecond = record.logged-int64(took), record.logged%1e9 == 0
	return err
}

func (c *clock) parseTime(text string, options *Options) (int64, error) {
	if text == "" {
		return 0, errors.New("it has no time: if the log sets time_key, set it in this config's log too")
	}
	if c.layout == "" {
		if nanoseconds, ok := parseEpoch(text); ok {
			return nanoseconds, nil
		}
	}
	zone := cmp.Or(options.Zone, time.UTC)
	if at, err := time.ParseInLocation(c.layout, text, zone); err == nil {
		return plausible(at, text)
	}
	for _, layout := range slices.Concat(options.TimeLayouts, layouts) {
		if at, err := time.ParseInLocation(layout, text, zone); err == nil {
			c.layout = layout
			return plausible(at, text)
		}
	}
	if nanoseconds, ok := parseEpoch(text); ok {
		c.layout = ""
		return nanoseconds, nil
	}
	return 0, fmt.Errorf("its time %.40q is in no known format: set the log's time_format in this config's log too", text)
}

func plausible(at time.Time, text string) (int64, error) {
	if year := at.Year(); year < firstYear || year >= lastYear {
		return 0, fmt.Errorf("its time %.40q is not between the years %d and %d", text, firstYear, lastYear)
	}
	return at.UnixNano(), nil
}

// parseEpoch reads Unix seconds, milliseconds, microseconds or nanoseconds.
// Only one of them can give a plausible year.
func parseEpoch(text string) (nanoseconds int64, ok bool) {
	const secondsAYear = 31_556_952
	const first, last = (firstYear - 1970) * secondsAYear, (lastYear - 1970) * secondsAYear
	number, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, false
	}
	for unit := int64(time.Second); unit > 0; unit /= 1000 {
		if seconds := number * float64(unit) / 1e9; first <= seconds && seconds < last {
			// Scaling the fraction alone keeps its precision.
			whole := int64(number)
			return whole*unit + int64((number-float64(whole))*float64(unit)), true
		}
	}
	return 0, false
}

// parseDuration reads seconds with a fraction, a text such as "1.5ms", or a
// whole number of milliseconds or nanoseconds.
func (c *clock) parseDuration(text string, options *Options) (time.Duration, error) {
	if text == "" || text == "null" {
		return 0, nil
	}
	number, err := strconv.ParseFloat(text, 64)
	switch {
	case err != nil:
		var parsed time.Duration
		parsed, err = time.ParseDuration(text)
		number = float64(parsed)
	case strings.ContainsAny(text, ".eE"):
		number, c.unit = number*float64(time.Second), time.Second
	case c.unit == time.Second:
		number *= float64(time.Second)
	case options.DurationUnit != 0:
		number *= float64(options.DurationUnit)
	default:
		// No request is served in under a microsecond, so a small number settles it.
		if number < 1000 {
			c.unit = time.Millisecond
		}
		c.unit, c.guessed = cmp.Or(c.unit, time.Nanosecond), c.guessed || number != 0
		number *= float64(c.unit)
	}
	if inRange := number >= 0 && number <= float64(longestRequest); err != nil || !inRange {
		return 0, fmt.Errorf("its duration %.40q is not one: set the log's duration_format in this config's log too", text)
	}
	return time.Duration(number), nil
}
