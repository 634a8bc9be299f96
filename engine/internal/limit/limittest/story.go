package limittest

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// story is a few limiters and what happens to them, in order.
type story struct {
	name       string
	algorithms []limit.Algorithm
	limiters   []settings
	steps      []step
}

type action int

const (
	take action = iota
	peek
	// spend, and twice over refund and release, apply to the oldest admitted
	// event that has had none of them.
	spend
	refund
	release
	reset
)

// step is one action, on all of the story's limiters as a group.
type step struct {
	after time.Duration
	do    action
	times int
	// key, cost and quota apply to the first limiter, which also gives the
	// answers that are checked. quota holds for this step alone.
	key   uint64
	cost  int64
	quota limit.Quota

	// refused means the group is not admitted. verdicts defaults to Within.
	refused  bool
	verdicts []limit.Verdict
	// The rest is checked where set, after the last repeat.
	wait, reset time.Duration
	remaining   *int64
	crossed     *bool
}

func per(events int64, window time.Duration) limit.Quota {
	return limit.Quota{Events: events, Window: window}
}

func left(n int64) *int64 { return &n }

func (s story) tell(t *testing.T, r *rig, a limit.Algorithm) {
	var charges []limit.Charge
	for _, settings := range s.limiters {
		charges = append(charges, r.newCharge(a, settings))
	}
	var open [][]limit.Charge
	for i, st := range s.steps {
		r.pass(st.after)
		group := slices.Clone(charges)
		first := &group[0]
		first.Key.Lo, first.Cost, first.Quota = st.key, cmp.Or(st.cost, 1), cmp.Or(st.quota, first.Quota)
		for range max(st.times, 1) {
			switch st.do {
			case take:
				if admitted := limit.Take(r.now, group); admitted == st.refused {
					t.Fatalf("step %d: admitted = %t with %+v", i+1, admitted, first.Result)
				} else if admitted {
					open = append(open, slices.Clone(group))
				}
			case peek:
				if err := limit.Peek(r.now, first); err != nil {
					t.Fatalf("step %d: %v", i+1, err)
				}
			case spend:
				first.Result = limit.Spend(r.now, &open[0][0]).Result
				open = open[1:]
			case refund, release:
				finish(r.now, st.do, open[0])
				open = open[1:]
			case reset:
				if found, err := limit.Reset(first.Limiter, first.Key); found == st.refused || err != nil {
					t.Fatalf("step %d: reset = %t, %v", i+1, found, err)
				}
			}
		}
		st.check(t, i+1, group)
	}
}

func finish(now int64, how action, group []limit.Charge) {
	for i := range 2 * len(group) {
		if c := &group[i/2]; how == refund {
			limit.Refund(now, c)
		} else {
			limit.Release(c)
		}
	}
}

func (st step) check(t *testing.T, number int, group []limit.Charge) {
	for i, c := range group {
		want := limit.Within
		if i < len(st.verdicts) {
			want = st.verdicts[i]
		}
		if c.Verdict != want {
			t.Fatalf("step %d: limiter %d gave %+v, want verdict %d", number, i+1, c.Result, want)
		}
	}
	got := group[0].Result
	want := got
	want.Wait, want.Reset = cmp.Or(st.wait, got.Wait), cmp.Or(st.reset, st.wait, got.Reset)
	want.Excess = got.Excess // the model checks it
	want.Remaining, want.Crossed = *cmp.Or(st.remaining, &got.Remaining), *cmp.Or(st.crossed, &got.Crossed)
	if got != want {
		t.Fatalf("step %d:\n got %+v\nwant %+v", number, got, want)
	}
}
