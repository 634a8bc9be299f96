package history

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestRecentAgreesWithAListOfEveryEvent(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var h History
	var events []int64
	now := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC).UnixNano()
	for range 500 {
		now += random.Int64N(int64([]time.Duration{time.Second, time.Minute, 2 * time.Hour}[random.IntN(40)/19]))
		for range random.IntN(3) {
			events = append(events, now)
		}
		h.Sample(now, func() Counts { return Counts{2: uint64(len(events))} })

		var want [2][Slots]Counts
		for i, period := range []int64{int64(time.Second), int64(time.Minute)} {
			for _, at := range events {
				if age := now/period - at/period; age < Slots {
					want[i][Slots-1-age][2]++
				}
			}
		}
		if seconds, minutes := h.Recent(now); seconds != want[0] || minutes != want[1] {
			t.Fatalf("after %d events: got %v and %v, want %v", len(events), seconds, minutes, want)
		}
	}
}

func TestAnIdleHistoryKeepsNoRings(t *testing.T) {
	var h History
	h.Sample(1, func() Counts { return Counts{} })
	if h.Recent(2); h.seconds.slots != nil || h.minutes.slots != nil {
		t.Error("slots were made with nothing to remember")
	}
}
