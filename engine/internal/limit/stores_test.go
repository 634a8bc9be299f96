package limit

import (
	"errors"
	"testing"
	"time"
)

// fakeStore keeps state in a second set of tables, and counts its round trips.
type fakeStore struct {
	remote    map[*Limiter]*Limiter
	now       int64
	trips     int
	down      bool
	knownOver bool
}

var errDown = errors.New("store is down")

func (s *fakeStore) newCharge(events int64, onError OnStoreError) Charge {
	c := newCharge(SlidingLog, 10, events, time.Hour).withSlots(10, 100)
	c.Limiter.Store, c.Limiter.OnStoreError = s, onError
	if s.remote == nil {
		s.remote = map[*Limiter]*Limiter{}
	}
	s.remote[c.Limiter] = newCharge(SlidingLog, 10, 0, 0).withSlots(10, 100).Limiter
	return c
}

func (s *fakeStore) there(c Charge) *Charge {
	c.Limiter, c.Receipt.Remote = s.remote[c.Limiter], false
	return &c
}

func (s *fakeStore) Take(now int64, charges []Charge, dryRun bool) error {
	if s.trips++; s.down {
		return errDown
	}
	var group []Charge
	for _, c := range charges {
		group = append(group, *s.there(c))
	}
	if dryRun {
		_ = Peek(now, &group[0])
	} else {
		Take(now, group)
	}
	for i := range charges {
		charges[i].Result = group[i].Result
	}
	return nil
}

func (s *fakeStore) KnownOver(_ int64, c *Charge) bool {
	if s.knownOver {
		c.refuse(OverRate, time.Minute)
	}
	return s.knownOver
}

func (*fakeStore) Forget(*Limiter, Key) {}

func (s *fakeStore) Refund(c Charge)  { Refund(s.now, s.there(c)) }
func (s *fakeStore) Release(c Charge) { Release(s.there(c)) }

func (s *fakeStore) Reset(l *Limiter, key Key) (bool, error) {
	if s.down {
		return false, errDown
	}
	return Reset(s.remote[l], key)
}

func wantLeft(t *testing.T, group []Charge, want ...int64) {
	t.Helper()
	for i, c := range group {
		if got := c.peek(0, 0).Remaining; got != want[i] {
			t.Errorf("limiter %d has %d left, want %d", i+1, got, want[i])
		}
	}
}

func TestEachStoreIsAskedOnce(t *testing.T) {
	a, b := new(fakeStore), new(fakeStore)
	group := []Charge{a.newCharge(2, FailOpen), newCharge(TokenBucket, 1, 3, time.Hour), b.newCharge(4, FailOpen), a.newCharge(5, FailOpen)}
	if !Take(0, group) || a.trips != 1 || b.trips != 1 {
		t.Fatalf("%d and %d round trips: %+v", a.trips, b.trips, group)
	}
	wantLeft(t, group, 1, 2, 3, 4)
	for i := range group {
		Refund(0, &group[i])
	}
	wantLeft(t, group, 2, 3, 4, 5)
}

func TestLaterRefusalUndoesEarlierParts(t *testing.T) {
	a, b := new(fakeStore), new(fakeStore)
	group := []Charge{newCharge(SlidingWindow, 1, 3, time.Hour).withSlots(1, 1), a.newCharge(3, FailOpen), b.newCharge(0, FailOpen)}
	if Take(0, group) {
		t.Fatal("admitted")
	}
	for _, c := range group[:2] {
		if c.Spent || c.Holding || c.Remaining != 3 {
			t.Errorf("got %+v", c.Result)
		}
	}
	wantLeft(t, group, 3, 3, 0)
	if held := group[0].Limiter.Slots.InFlight() + a.remote[group[1].Limiter].Slots.InFlight(); held != 0 {
		t.Errorf("%d slots are held", held)
	}
}

func TestKnownRefusalMakesNoRoundTrip(t *testing.T) {
	for _, knownOver := range []bool{false, true} {
		s := &fakeStore{knownOver: knownOver}
		group := []Charge{s.newCharge(3, FailOpen), newCharge(SlidingWindow, 1, 0, time.Hour)}
		if knownOver {
			group[1].Quota.Events = 3
		}
		if Take(0, group) || s.trips != 0 || group[1].Spent || group[0].Unjudged == knownOver {
			t.Errorf("known over %t: %d round trips: %+v", knownOver, s.trips, group)
		}
	}
}

func TestShadowsSpendAsAGroupAcrossParts(t *testing.T) {
	for _, limits := range [][2]int64{{0, 3}, {3, 0}} {
		s := new(fakeStore)
		group := []Charge{newCharge(SlidingWindow, 1, limits[0], time.Hour), s.newCharge(limits[1], FailOpen), s.newCharge(3, FailOpen)}
		group[0].Shadow, group[1].Shadow = true, true
		if !Take(0, group) {
			t.Error("refused by a shadow")
		}
		wantLeft(t, group, limits[0], limits[1], 2)
	}
}

func TestStoreError(t *testing.T) {
	s := &fakeStore{down: true}
	open, local, closed := s.newCharge(1, FailOpen), s.newCharge(2, FailLocal), s.newCharge(1, FailClosed)
	memory := newCharge(SlidingWindow, 1, 5, time.Hour)

	group := []Charge{memory, local, closed}
	if Take(0, group) || group[2].Verdict != StoreDown || group[2].Wait != ShortWait {
		t.Errorf("FailClosed: %+v", group[2].Result)
	}
	wantLeft(t, group[:2], 5, 2)

	group = []Charge{open, local, memory}
	for i, want := range []bool{true, true, false} {
		if Take(0, group) != want || group[0].FailedOpen != want || group[0].Spent || group[1].Spent != want {
			t.Errorf("event %d: %+v", i+1, group)
		}
		Release(&group[1])
	}
	wantLeft(t, group[1:], 0, 3)
	if held := local.Limiter.Slots.InFlight(); held != 0 {
		t.Errorf("%d local slots are held", held)
	}
	if err := Peek(0, &local); !errors.Is(err, errDown) || local.Verdict != OverRate {
		t.Errorf("Peek = %v with %+v", err, local.Result)
	}
	if found, err := Reset(local.Limiter, Key{}); !found || !errors.Is(err, errDown) {
		t.Errorf("Reset = %t, %v", found, err)
	}
}

func TestARefusalInMemoryOutlastsTheOutage(t *testing.T) {
	s := &fakeStore{down: true}
	abuser := s.newCharge(2, FailLocal)
	customer := abuser
	customer.Key.Lo = 1
	admits := func(at time.Duration, c Charge) bool { return Take(int64(at), []Charge{c}) }
	for _, c := range []Charge{abuser, abuser, customer} {
		if !admits(0, c) {
			t.Fatal("memory refused a client within its limit")
		}
	}
	s.down, s.trips = false, 0
	if admits(time.Minute, abuser) || s.trips != 0 {
		t.Errorf("the store's return gave a second quota, in %d round trips", s.trips)
	}
	if err := Peek(int64(time.Minute), &abuser); err != nil || abuser.Verdict != OverRate || abuser.Wait != 59*time.Minute {
		t.Errorf("Peek = %v with %+v", err, abuser.Result)
	}
	if !admits(time.Minute, customer) || !admits(time.Hour, abuser) || s.trips != 3 {
		t.Errorf("a client with room was refused, or the store was not asked: %d round trips", s.trips)
	}
}

func TestAStoreThatAnswersOnlySomeEventsGivesOneQuota(t *testing.T) {
	s := new(hookedStore)
	c := s.newCharge(1, FailLocal)
	c.Limiter.Store = s
	// While the first event is with the store, a second finds it down.
	s.before = func() {
		s.before, s.down = func() {}, true
		if !Take(0, []Charge{c}) {
			t.Error("memory refused a client within its limit")
		}
		s.down = false
	}
	if Take(0, []Charge{c}) {
		t.Error("both events were admitted")
	}
	if there := s.there(c); there.peek(0, 0).Remaining != 1 || there.Limiter.Slots.InFlight() != 0 {
		t.Error("the store was not given back what the refused event took")
	}
}

func TestAnOutageGivesNoSecondQuota(t *testing.T) {
	s := new(fakeStore)
	c := s.newCharge(4, FailLocal)
	c.Limiter.WhenFull = Evict
	admitted := func(at time.Duration, events int) (n int) {
		for range events {
			if Take(int64(at), []Charge{c}) {
				n++
			}
		}
		return n
	}
	refunded := []Charge{c}
	Take(0, refunded)
	Refund(0, &refunded[0])
	for _, step := range []struct {
		at           time.Duration
		down         bool
		events, want int
	}{
		{0, false, 1, 1},
		{30 * time.Minute, true, 9, 3},
		{31 * time.Minute, false, 9, 0},
		// The store has room for four, but three of the last hour's were counted in memory.
		{61 * time.Minute, false, 9, 1},
		{5 * time.Hour, false, 9, 4},
	} {
		s.down, s.now = step.down, int64(step.at)
		if got := admitted(step.at, step.events); got != step.want {
			t.Errorf("%+v: %d were admitted", step, got)
		}
	}
	// Long after the outage, a reset on another node is enough.
	if _, err := s.Reset(c.Limiter, c.Key); err != nil || admitted(5*time.Hour, 9) != 4 {
		t.Errorf("memory overruled the store after a reset: %v", err)
	}
}

// hookedStore runs a function before it answers.
type hookedStore struct {
	fakeStore
	before func()
}

func (s *hookedStore) Take(now int64, charges []Charge, dryRun bool) error {
	s.before()
	return s.fakeStore.Take(now, charges, dryRun)
}

func groupOnTwoStores(before func()) (group []Charge) {
	for range 2 {
		s := &hookedStore{before: before}
		c := s.newCharge(1, FailClosed)
		c.Limiter.Store = s
		group = append(group, c)
	}
	return group
}

func TestStoresAreAskedSideBySide(t *testing.T) {
	meeting := make(chan struct{})
	admitted := Take(0, groupOnTwoStores(func() {
		select {
		case meeting <- struct{}{}:
		case <-meeting:
		case <-time.After(time.Minute):
			t.Error("one store was waited for before the other was asked")
		}
	}))
	if !admitted {
		t.Error("refused")
	}
}

func TestAStoresPanicReachesTheCaller(t *testing.T) {
	defer func() {
		if cause := recover(); cause != "broken" {
			t.Errorf("recovered %v", cause)
		}
	}()
	Take(0, groupOnTwoStores(func() { panic("broken") }))
}
