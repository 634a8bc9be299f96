package replay

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// headroom is the factor between the busiest client and a suggested limit.
const headroom = 2

// arrivals holds what each client has sent.
type arrivals []sender

type sender struct {
	client   limit.Key
	requests uint64
	// times are those of the requests that were put to the rate.
	times []int64
}

// peak sorts the times of each client. There must be some.
func (a arrivals) peak(prefixes key.Prefixes) *api.Peak {
	var peak api.Peak
	var busiest limit.Key
	for i := range a {
		client, times := a[i].client, a[i].times
		slices.Sort(times)
		peak.PerSecond = max(peak.PerSecond, mostWithin(times, time.Second))
		if most := mostWithin(times, time.Minute); most > peak.PerMinute || most == peak.PerMinute && cmp.Or(cmp.Compare(client.Hi, busiest.Hi), cmp.Compare(client.Lo, busiest.Lo)) < 0 {
			busiest, peak.PerMinute = client, most
		}
	}
	peak.Client = showClient(busiest, prefixes)
	return &peak
}

// suggestWindow returns a rate for this window that refuses none of the sorted arrivals.
func (a arrivals) suggestWindow(window time.Duration) *api.Suggestion {
	var most int64
	for i := range a {
		most = max(most, mostWithin(a[i].times, window))
	}
	return &api.Suggestion{Rate: setting.Rate{Events: roundUp(headroom * most), Window: window}}
}

// suggestBucket returns a token bucket that refuses none of the sorted arrivals.
func (a arrivals) suggestBucket(peak *api.Peak) *api.Suggestion {
	rate := setting.Rate{Events: roundUp(headroom * peak.PerMinute), Window: time.Minute}
	if rate.Events >= 60 {
		rate = setting.Rate{Events: roundUp((headroom*peak.PerMinute + 59) / 60), Window: time.Second}
	}
	var deepest int64
	for i := range a {
		deepest = max(deepest, burstNeeded(a[i].times, rate))
	}
	return &api.Suggestion{Rate: rate, Burst: roundUp(headroom * deepest)}
}

// mostWithin is the most of the sorted times that fall into one window.
func mostWithin(times []int64, window time.Duration) (most int64) {
	first := 0
	for last, at := range times {
		for at-times[first] >= int64(window) {
			first++
		}
		most = max(most, int64(last-first+1))
	}
	return most
}

// burstNeeded is the smallest bucket that admits all the sorted times at a rate.
func burstNeeded(times []int64, rate setting.Rate) int64 {
	var used, deepest float64
	for i, at := range times {
		refilled := float64(at-times[max(i-1, 0)]) * float64(rate.Events) / float64(rate.Window)
		used = max(used-refilled, 0) + 1
		deepest = max(deepest, used)
	}
	return int64(math.Ceil(deepest))
}

// roundUp gives a number that a person would write: one digit and zeros, and at least 1.
func roundUp(n int64) int64 {
	step := int64(1)
	for n > 10*step {
		step *= 10
	}
	return max((n+step-1)/step, 1) * step
}
