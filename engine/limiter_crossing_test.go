package engine

import (
	"testing"
	"time"
)

func TestAFloodIsOneCrossingHoweverSmallTheLimit(t *testing.T) {
	for options, perFlood := range map[string]int{
		`"rate": "1/s"`: 1,
		`"rate": "2/s"`: 1,
		`"rate": "5/s"`: 1,
		`"rate": "5/s", "algorithm": "sliding_window"`: 1,
		`"rate": "2/s", "algorithm": "sliding_log"`:    1,
		`"rate": "10/s", "burst": 10, "cost": 6`:       1,
		`"concurrent": 1`:                              1,
		`"rate": "1/s", "ban": "4s"`:                   3,
	} {
		crossings := 0
		d := newFixture(t, `{"rate_limiters": {"api": {"keys": [], `+options+`}}}`, Host{OnCrossing: func(Crossing) { crossings++ }})
		event := Event{Time: Now()}
		for flood := 1; flood <= 2; flood++ {
			// Ten seconds of requests in overlapping pairs, then a pause.
			for range 100 {
				_, first := d.gates["api"].Decide(&event, nil)
				_, second := d.gates["api"].Decide(&event, nil)
				first.Release()
				second.Release()
				event.Time += int64(time.Second / 10)
			}
			event.Time += int64(5 * time.Second)
			if crossings != flood*perFlood {
				t.Errorf("%s: %d crossings after flood %d, want %d", options, crossings, flood, flood*perFlood)
			}
		}
	}
}
