package waiting

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

func newCharge(rule *Rule, quota limit.Quota, concurrent int64) limit.Charge {
	rule.Room, rule.SharedKey = NewRoom(), true
	l := &limit.Limiter{Buckets: limit.NewBuckets(limit.TokenBucket, 10), Slots: limit.NewSlots(10), Concurrent: concurrent, Lines: &rule.Room.Lines}
	return limit.Charge{Limiter: l, Quota: quota, Cost: 1}
}

func takeOne(now int64, rule *Rule, c limit.Charge, client uint64, watch func() <-chan struct{}) (limit.Charge, bool) {
	group := []limit.Charge{c}
	_, left := Take(now, group, []Member{{Rule: rule, Client: limit.Key{Lo: client}}}, watch)
	return group[0], left
}

func TestWaitersAreServedInOrderAndNoClientTakesEveryPlace(t *testing.T) {
	rule := &Rule{Wait: time.Minute, MaxWaiting: 8}
	c := newCharge(rule, limit.Quota{}, 1)
	first, _ := takeOne(clock.Now(), rule, c, 0, nil)
	var served []int
	var wg sync.WaitGroup
	leave := make(chan struct{})
	for i, client := range []uint64{1, 1, 1, 1, 1, 1, 2, 2, 2, 3, 4, 5} {
		settled := make(chan struct{})
		wg.Go(func() {
			settle := sync.OnceFunc(func() { close(settled) })
			defer settle()
			got, left := takeOne(clock.Now(), rule, c, client, func() <-chan struct{} {
				if settle(); i == 1 {
					return leave
				}
				return nil
			})
			if got.Holding {
				served = append(served, i) // the slot is the lock
				limit.Release(&got)
			} else if left {
				limit.Release(&first)
			}
		})
		<-settled
	}
	close(leave)
	wg.Wait()
	if want := []int{0, 2, 3, 6, 7, 9, 10}; !slices.Equal(served, want) {
		t.Errorf("served %v, want %v", served, want)
	}
	if r := rule.Room; r.Served.Load() != 7 || r.Left.Load() != 1 || r.taken.Load() != 0 || len(r.held)+len(r.byKey)+len(r.byClient) != 0 {
		t.Errorf("the room is %+v", r)
	}
}

func TestAShutdownAnswersEveryWaiter(t *testing.T) {
	t.Parallel()
	var exiting atomic.Bool
	rule := &Rule{Wait: time.Hour, MaxWaiting: 8, Exiting: exiting.Load}
	c := newCharge(rule, limit.Quota{}, 1)
	takeOne(clock.Now(), rule, c, 0, nil)
	var wg sync.WaitGroup
	for client := range uint64(3) {
		wg.Go(func() {
			takeOne(clock.Now(), rule, c, client, func() <-chan struct{} { exiting.Store(true); return nil })
		})
	}
	if wg.Wait(); rule.Room.Refused.Load() != 3 {
		t.Errorf("%d were refused", rule.Room.Refused.Load())
	}
}

func TestSimulatedWaitingRefusesWhatWaitingWould(t *testing.T) {
	rule := &Rule{Wait: 800 * time.Millisecond, MaxWaiting: 100}
	c := newCharge(rule, limit.Quota{Events: 5, Window: time.Second, Burst: 1}, 0)
	for _, step := range []struct {
		at   time.Duration
		want int
	}{{0, 5}, {400 * time.Millisecond, 2}, {time.Minute, 5}} {
		var passed int
		for range 15 {
			if got, _ := takeOne(int64(time.Hour+step.at), rule, c, 0, nil); got.Verdict == limit.Within {
				passed++
			}
		}
		if passed != step.want {
			t.Errorf("at %v, %d passed; want %d", step.at, passed, step.want)
		}
	}
}

func TestNobodyWaitsOnlyToBeRefusedByAnotherLimiter(t *testing.T) {
	rule := &Rule{Wait: time.Hour, MaxWaiting: 8}
	waits, other := newCharge(rule, limit.Quota{}, 2), newCharge(new(Rule), limit.Quota{Events: 1, Window: time.Hour}, 0)
	take := func() []limit.Charge {
		group := []limit.Charge{other, waits}
		Take(clock.Now(), group, []Member{{}, {Rule: rule}}, func() <-chan struct{} { t.Fatal("it waits"); return nil })
		return group
	}
	take()
	if got := take(); got[0].Verdict != limit.OverRate || waits.Limiter.Slots.InFlight() != 1 {
		t.Errorf("the slot was not given back: %+v", got)
	}
	takeOne(clock.Now(), rule, waits, 0, nil)
	if got := take(); got[0].Verdict != limit.OverRate {
		t.Errorf("got %+v", got)
	}
}

func TestSimulatedWaitersOfQuietKeysFreeTheirPlaces(t *testing.T) {
	rule := &Rule{Wait: time.Second, MaxWaiting: 2}
	c := newCharge(rule, limit.Quota{Events: 1, Window: time.Second}, 0)
	for c.Key.Lo = range uint64(5) {
		for range 2 {
			if got, _ := takeOne(int64(c.Key.Lo+1)*int64(time.Minute), rule, c, c.Key.Lo, nil); got.Verdict != limit.Within {
				t.Fatalf("key %d was refused", c.Key.Lo)
			}
		}
	}
}

func TestAShadowIsServedAtOnceAndJudgedInItsTurn(t *testing.T) {
	rule := &Rule{Wait: time.Minute, MaxWaiting: 8}
	c := newCharge(rule, limit.Quota{}, 1)
	c.Shadow = true
	first, _ := takeOne(clock.Now(), rule, c, 0, nil)
	verdicts, second := make(chan limit.Verdict, 1), []limit.Charge{c}
	Take(clock.Now(), second, []Member{{Rule: rule, Later: func(answer func() limit.Charge) { verdicts <- answer().Verdict }}}, nil)
	if got := second[0]; got.Verdict != limit.Within || !got.Receipt.Pending || len(verdicts) != 0 {
		t.Fatalf("got %+v", got.Result)
	}
	limit.Release(&second[0])
	if limit.Release(&first); <-verdicts != limit.Within {
		t.Error("it was refused in its turn")
	}
}

func TestOneClientGetsHalfOfThePlacesThatARateLeaves(t *testing.T) {
	for _, known := range []bool{true, false} {
		rule := &Rule{Wait: 5 * time.Second, MaxWaiting: 1000, SharedLines: known}
		c := newCharge(rule, limit.Quota{Events: 10, Window: time.Second, Burst: 1}, 0)
		now := clock.Now()
		admitted := func(client uint64, requests int) (n int) {
			for range requests {
				if got, _ := takeOne(now, rule, c, client, nil); got.Verdict == limit.Within {
					n++
				}
			}
			return n
		}
		// The first passes at once. A client that seems to have the key to itself gets every place.
		if got, want := admitted(0, 70), map[bool]int{true: 26, false: 51}[known]; got != want {
			t.Errorf("%d requests of the flood passed or wait, want %d", got, want)
		}
		others := 0
		for client := range uint64(30) {
			others += admitted(1+client, 1)
			now += int64(150 * time.Millisecond)
			admitted(0, 70)
		}
		if want := map[bool]int{true: 30, false: 29}[known]; others != want {
			t.Errorf("%d other clients got a place, want %d", others, want)
		}
		rule.Room.CatchUp(now + int64(time.Minute))
		if r := rule.Room; len(r.inLine)+len(r.contended) != 0 {
			t.Errorf("the room is %+v", r)
		}
	}
}
