package setting

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/calendar"
)

// The shortest and the longest window of a rate.
const (
	MinWindow = time.Second
	MaxWindow = 31 * Day
)

// Rate is a number of events in a window, written "600/m" or "5/15m".
// The zero value is no rate. The Window of "/week" is 7 days and a microsecond,
// and that of "/month" 30 days and a microsecond.
type Rate struct {
	Events int64
	Window time.Duration
}

var (
	// rateLike matches what is meant as a rate, spelled right or not.
	rateLike = regexp.MustCompile(`(?i)^-?[\d.,_]+([kmgbt]?\s*(r|req|reqs|requests)?\s*/.*|(r|rp|r?p?[smhd])?)$`)
	// spelledUnits are the windows that other tools accept.
	spelledUnits = map[string]string{
		"sec": "s", "second": "s", "min": "m", "minute": "m", "hr": "h", "hour": "h", "day": "d",
		"week": "week", "w": "week", "wk": "week", "month": "month", "mo": "month",
	}
	namedWindows = map[string]time.Duration{"week": calendar.Week, "month": calendar.Month}
)

// LooksLikeRate tells a rate, even a misspelled one, from a policy's name.
func LooksLikeRate(text string) bool { return rateLike.MatchString(text) }

// ParseRate reads "<n>/<window>". Only a calendar takes more than a billion, which its limiter checks.
func ParseRate(text string) (Rate, error) {
	const form = "write <n>/<window>, such as 20/s, 600/m, 1000/h, 50/d, 1000/month or 5/15m"
	count, window, hasWindow := strings.Cut(text, "/")
	events, err := ParseCount(count)
	digits := count[:len(count)-len(strings.TrimLeft(count, "0123456789"))]
	switch {
	case !hasWindow && digits != "":
		if err == nil {
			digits = count
		}
		return Rate{}, fmt.Errorf("rate %q has no window: write it as %s/s, %[2]s/m or %[2]s/h", text, digits)
	case err != nil && digits != "" && count == digits+"r":
		return Rate{}, fmt.Errorf("rate %q is in nginx's spelling: write %s/%s", text, digits, window)
	case count == "":
		return Rate{}, fmt.Errorf("rate %q has no number: %s", text, form)
	case err != nil:
		return Rate{}, fmt.Errorf("rate %q: %w", text, err)
	}
	if length, ok := namedWindows[window]; ok {
		return Rate{events, length}, nil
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
	if time.Duration(length) < MinWindow || time.Duration(length) > MaxWindow {
		return Rate{}, fmt.Errorf("rate %q has a window outside the limits of 1s to 31d: scale the number to a window within them", text)
	}
	return Rate{events, time.Duration(length)}, nil
}

// String is the form that [ParseRate] reads.
func (r Rate) String() string { return fmt.Sprintf("%d/%s", r.Events, Per(r)) }

// Per is the window as a rate spells it: "m", not "1m".
func Per(r Rate) string {
	switch r.Window {
	case calendar.Week:
		return "week"
	case calendar.Month:
		return "month"
	}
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
