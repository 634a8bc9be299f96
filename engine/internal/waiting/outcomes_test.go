package waiting

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

func never() <-chan struct{} { return nil }

func TestDeferredWorkRunsOnlyIfEveryEventCounts(t *testing.T) {
	for _, refunded := range []bool{false, true} {
		var o Outcomes
		runs := 0
		work := func(int64) { runs++ }
		if o.Defer(limit.Key{}, work) {
			t.Fatal("work was deferred with no event open")
		}
		first, second := o.Enter(limit.Key{}), o.Enter(limit.Key{})
		o.Defer(limit.Key{}, work)
		if !o.Defer(limit.Key{}, work) || o.Defer(limit.Key{Lo: 1}, work) {
			t.Fatal("work is deferred for the keys with open events, and only for those")
		}
		first.Settle(0, refunded)
		first.Settle(0, false)
		if runs != 0 {
			t.Error("the work ran while an event was open")
		}
		if second.Settle(0, false); (runs == 1) == refunded || len(o.keys) != 0 {
			t.Errorf("with a refund %v, the work ran %d times and %d keys are left", refunded, runs, len(o.keys))
		}
	}
}

func TestAnEventLearnsHowTheOthersEnded(t *testing.T) {
	for want, others := range map[News]func(first, second *Outcome){
		Refunded:   func(first, _ *Outcome) { first.Settle(0, true) },
		AllCounted: func(first, second *Outcome) { first.Settle(0, false); second.Settle(0, false) },
		StillOpen:  func(first, _ *Outcome) { first.Settle(0, false) },
	} {
		for _, meanwhile := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				var o Outcomes
				first, second, refused := o.Enter(limit.Key{}), o.Enter(limit.Key{}), o.Enter(limit.Key{})
				if meanwhile {
					time.AfterFunc(time.Second, func() { others(&first, &second) })
				} else {
					others(&first, &second)
				}
				if got := refused.Await(time.Minute, never); got != want {
					t.Errorf("the news is %d, want %d", got, want)
				}
			})
		}
	}
}

func TestOneKeyCannotTakeEveryPlaceToWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var o Outcomes
		flooded, other := o.Enter(limit.Key{}), o.Enter(limit.Key{Lo: 1})
		var turnedAway atomic.Int64
		for range 2 * mostAwaiting {
			go func() {
				e := o.Enter(limit.Key{})
				if e.Await(time.Minute, never) == StillOpen {
					turnedAway.Add(1)
				}
				e.Settle(0, false)
			}()
		}
		synctest.Wait()
		if got := turnedAway.Load(); got != 2*mostAwaiting-mostAwaitingForKey {
			t.Errorf("%d events were turned away", got)
		}
		time.AfterFunc(time.Second, func() { other.Settle(0, true) })
		if news := new(o.Enter(limit.Key{Lo: 1})).Await(time.Minute, never); news != Refunded {
			t.Errorf("another key's event learned %d", news)
		}
		flooded.Settle(0, false)
	})
}
