package throttle

import (
	"testing"
	"time"
)

func TestOnceAdmitsOneReportInEachPeriod(t *testing.T) {
	for _, period := range []time.Duration{time.Minute, time.Hour} {
		var throttle Throttle
		for _, step := range []struct {
			at   time.Duration
			want bool
		}{{0, true}, {0, false}, {period - 1, false}, {period, true}, {5*period + 1, true}, {6 * period, false}} {
			if got := throttle.Once(int64(step.at), period); got != step.want {
				t.Errorf("once in %s, at %s: got %t", period, step.at, got)
			}
		}
	}
}

func TestAdmitCountsWhatItLeavesOut(t *testing.T) {
	const second = int64(time.Second)
	var throttle Throttle
	for i, step := range []struct {
		at      int64
		omitted uint64
		ok      bool
	}{{0, 0, true}, {1, 0, true}, {2, 0, false}, {3, 0, false}, {second, 2, true}, {second, 0, true}, {second, 0, false}} {
		if omitted, ok := throttle.Admit(step.at, 2); omitted != step.omitted || ok != step.ok {
			t.Errorf("step %d: got %d and %t", i, omitted, ok)
		}
	}
	if early, due := throttle.Flush(2*second-1), throttle.Flush(2*second); early != 0 || due != 1 {
		t.Errorf("flushed %d within the second, and %d after it", early, due)
	}
}
