package setting

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
)

func TestParseRate(t *testing.T) {
	for text, want := range map[string]Rate{
		"20/s": {20, time.Second}, "600/m": {600, time.Minute}, "1000/h": {1000, time.Hour}, "50/d": {50, Day},
		"5/15m": {5, 15 * time.Minute}, "5/90s": {5, 90 * time.Second}, "1/31d": {1, MaxWindow}, "0/s": {0, time.Second},
		"3/1d12h": {3, 36 * time.Hour}, "3/1.5s": {3, 1500 * time.Millisecond},
		"20k/s": {20_000, time.Second}, "1.5M/d": {1_500_000, Day}, "1000G/h": {1e12, time.Hour}, "010/s": {10, time.Second},
	} {
		got, err := ParseRate(text)
		again, _ := ParseRate(got.String())
		if err != nil || got != want || again != want {
			t.Errorf("%s: %v (printed and read again: %v), %v", text, got, again, err)
		}
	}
	for text, want := range map[string]string{
		"100": "100/s", "100r/s": "write 100/s", "100/min": "write 100/m", "100/hours": "write 100/h", "1.5/s": "whole number",
		"-1/s": "whole number", "/s": "no number", "5/": "no valid window", "5/15": "no valid window", "5/0s": "no valid window",
		"5/ms": "1s to 31d", "5/32d": "1s to 31d", "5/99999999d": "no valid window", "99999999999999999999/s": "past the limit",
		"1001G/d": "past the limit", "5K/s": "write 5k", "5m/d": "write 5M", "2B/d": "write 2G", "1.0001k/s": "whole number", "5k": "5k/s", "k/s": "whole number",
	} {
		if _, err := ParseRate(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", text, err, want)
		}
	}
}

func TestDurationsInJSON(t *testing.T) {
	for text, want := range map[string]Duration{`"90s"`: 90e9, `"7d"`: Duration(7 * Day), `"off"`: Off, `1000`: 1000, `"100ms"`: 100e6} {
		var got, again Duration
		err := json.Unmarshal([]byte(text), &got)
		printed, _ := json.Marshal(got)
		if err != nil || got != want || json.Unmarshal(printed, &again) != nil || again != want {
			t.Errorf("%s: %d, printed as %s, %v", text, got, printed, err)
		}
	}
}
