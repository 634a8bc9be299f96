package engine

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

const (
	day       = 24 * time.Hour
	minWindow = time.Second
	maxWindow = 31 * day
)

// List is a JSON array of strings. One value alone is read as a list of one, and
// a number, such as a status or an array index, as its digits.
type List []string

// UnmarshalJSON implements [json.Unmarshaler].
func (l *List) UnmarshalJSON(data []byte) error {
	values := []json.RawMessage{data}
	if data[0] == '[' || data[0] == 'n' {
		values = nil
		if err := json.Unmarshal(data, &values); err != nil {
			return err
		}
	}
	*l = nil
	for _, value := range values {
		text := string(value)
		if isNumber := value[0] == '-' || '0' <= value[0] && value[0] <= '9'; !isNumber && (value[0] != '"' || json.Unmarshal(value, &text) != nil) {
			return fmt.Errorf("%.80s is not a list of strings: put each value in quotes", data)
		}
		*l = append(*l, text)
	}
	return nil
}

// Duration is a string such as "90s", "1h30m" or "7d" in JSON, or nanoseconds.
type Duration time.Duration

// Off is the reload_interval that turns watching off.
const Off Duration = -1

// ParseDuration reads a positive duration; "d" is 24 hours.
func ParseDuration(text string) (Duration, error) {
	if text == "off" {
		return Off, nil
	}
	var total time.Duration
	var err error
	days, rest, hasDays := strings.Cut(text, "d")
	if hasDays {
		if total, err = time.ParseDuration(days + "h"); total > math.MaxInt64/48 {
			return 0, fmt.Errorf("%q is too long a duration", text)
		}
		total *= 24
	} else {
		rest = text
	}
	if err == nil && rest != "" {
		var part time.Duration
		part, err = time.ParseDuration(rest)
		total += part
	}
	if err != nil || total <= 0 {
		return 0, fmt.Errorf("%q is not a duration: write a positive number and a unit, such as 100ms, 30s, 15m, 1h or 7d", text)
	}
	return Duration(total), nil
}

// String uses the largest unit that divides the duration.
func (d Duration) String() string {
	if d == Off {
		return "off"
	}
	for _, unit := range []struct {
		size   time.Duration
		symbol string
	}{{day, "d"}, {time.Hour, "h"}, {time.Minute, "m"}, {time.Second, "s"}} {
		if d != 0 && time.Duration(d)%unit.size == 0 {
			return strconv.FormatInt(int64(time.Duration(d)/unit.size), 10) + unit.symbol
		}
	}
	return time.Duration(d).String()
}

// MarshalJSON implements [json.Marshaler].
func (d Duration) MarshalJSON() ([]byte, error) {
	if d == 0 {
		return []byte("0"), nil
	}
	return json.Marshal(d.String())
}

// UnmarshalJSON implements [json.Unmarshaler].
func (d *Duration) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return json.Unmarshal(data, (*int64)(d))
	}
	var text string
	err := json.Unmarshal(data, &text)
	if err == nil {
		*d, err = ParseDuration(text)
	}
	return err
}

// Rate is a number of events in a window, written "600/m" or "5/15m".
// The zero value is no rate.
type Rate struct {
	Events int64
	Window time.Duration
}

var (
	// rateLike matches what is meant as a rate, spelled right or not.
	rateLike = regexp.MustCompile(`(?i)^-?[\d.,_]+(k?\s*(r|req|reqs|requests)?\s*/.*|(r|rp|r?p?[smhd])?)$`)
	// spelledUnits are the windows that other tools accept.
	spelledUnits = map[string]string{
		"sec": "s", "second": "s", "min": "m", "minute": "m", "hr": "h", "hour": "h", "day": "d",
	}
)

// LooksLikeRate tells a rate, even a misspelled one, from a policy's name.
func LooksLikeRate(text string) bool { return rateLike.MatchString(text) }

// ParseRate reads "<n>/<window>".
func ParseRate(text string) (Rate, error) {
	const form = "write <n>/<window>, such as 20/s, 600/m, 1000/h, 50/d or 5/15m"
	count, window, hasWindow := strings.Cut(text, "/")
	events, err := strconv.ParseUint(count, 10, 63)
	digits := count[:len(count)-len(strings.TrimLeft(count, "0123456789"))]
	switch {
	case !hasWindow && digits != "":
		return Rate{}, fmt.Errorf("rate %q has no window: write it as %s/s, %[2]s/m or %[2]s/h", text, digits)
	case err != nil && digits != "" && count == digits+"r":
		return Rate{}, fmt.Errorf("rate %q is in nginx's spelling: write %s/%s", text, digits, window)
	case err != nil && digits != count:
		return Rate{}, fmt.Errorf("rate %q does not start with a whole number: %s", text, form)
	case err != nil && digits == "":
		return Rate{}, fmt.Errorf("rate %q has no number: %s", text, form)
	case err != nil || events > limit.MaxEvents:
		return Rate{}, fmt.Errorf("rate %q is past the limit of %d events a window: use a shorter window", text, limit.MaxEvents)
	}
	if symbol, ok := spelledUnits[strings.TrimSuffix(strings.ToLower(window), "s")]; ok {
		return Rate{}, fmt.Errorf("rate %q has an unknown unit: write %s/%s", text, count, symbol)
	}
	if window != "" && (window[0] < '0' || window[0] > '9') {
		window = "1" + window
	}
	length, err := ParseDuration(window)
	if err != nil || length == Off {
		return Rate{}, fmt.Errorf("rate %q has no valid window: %s", text, form)
	}
	if time.Duration(length) < minWindow || time.Duration(length) > maxWindow {
		return Rate{}, fmt.Errorf("rate %q has a window outside the limits of 1s to 31d: scale the number to a window within them", text)
	}
	return Rate{int64(events), time.Duration(length)}, nil
}

// String is the form that [ParseRate] reads.
func (r Rate) String() string { return fmt.Sprintf("%d/%s", r.Events, r.per()) }

// per is the window as a rate spells it: "m", not "1m".
func (r Rate) per() string {
	window := Duration(r.Window).String()
	if len(window) == 2 && window[0] == '1' {
		return window[1:]
	}
	return window
}

// MarshalText implements [encoding.TextMarshaler].
func (r Rate) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (r *Rate) UnmarshalText(text []byte) (err error) {
	*r, err = ParseRate(string(text))
	return err
}
