package recent

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

func entriesOf(l *Log) ([]Entry, int64) {
	s := l.Snapshot()
	defer s.Close()
	return slices.Collect(s.Since(0)), s.DroppedUntil
}

func keyed(at int64) Entry {
	return Entry{Time: at, Client: netip.MustParseAddr("192.0.2.1"), Key: limit.Key{Lo: uint64(at)}, Keyed: true}
}

func bytesHeld(logs ...*Log) (size int) {
	for _, l := range logs {
		s := l.Snapshot()
		for _, data := range s.blocks {
			size += cap(data)
		}
		s.Close()
	}
	return size
}

func TestEntriesComeBackAsTheyWereAdded(t *testing.T) {
	l := NewRing(1 << 20).NewLog(0)
	want := []Entry{
		{Time: 1},
		{Time: 2, Client: netip.MustParseAddr("2001:db8::1"), UserAgent: "curl", Host: "a.test", Method: "GET", Path: "/\x00é"},
		{
			Time: 3, Client: netip.MustParseAddr("192.0.2.1"), Key: limit.Key{Hi: 1, Lo: 2}, Keyed: true, Cost: 7, Value: limit.Key{Hi: 3, Lo: 4},
			Quota: limit.Quota{Events: 5, Window: time.Hour, Burst: 6}, OwnQuota: true,
			Signs: browser.Induced | browser.Foreign, Navigation: true, RefusedBeside: true, Followed: true, Serial: 1,
		},
		{Time: 4, Step: Answered, Serial: 1, Status: 401},
		{Time: 5, Step: Ended, Serial: 1},
	}
	for _, e := range want {
		l.Add(&e)
	}
	long := strings.Repeat("x", 5000)
	l.Add(&Entry{Time: 6, UserAgent: long, Host: long, Method: long, Path: long})
	want = append(want, Entry{Time: 6, UserAgent: long[:MaxUserAgent], UserAgentCut: true, Host: long[:maxHost], Method: long[:maxMethod], Path: long[:maxPath]})
	if got, dropped := entriesOf(l); !slices.Equal(got, want) || dropped != 0 {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestBusyLogsShareWhatQuietOnesLeave(t *testing.T) {
	const size, quietEntries = 1 << 20, 300
	ring := NewRing(size)
	early, late, first, second := ring.NewLog(0), ring.NewLog(0), ring.NewLog(0), ring.NewLog(0)
	var now int64
	add := func(l *Log, count int) {
		for range count {
			now++
			l.Add(new(keyed(now)))
		}
	}
	add(early, quietEntries)
	add(first, 100_000)
	add(second, 100_000)
	add(late, quietEntries)
	add(first, 100_000)
	for name, l := range map[string]*Log{"before": early, "during": late} {
		if got, dropped := entriesOf(l); len(got) != quietEntries || dropped != 0 {
			t.Errorf("a quiet log from %s the flood has %d entries", name, len(got))
		}
	}
	if a, b := bytesHeld(first), bytesHeld(second); max(a-b, b-a) > blockSize || bytesHeld(early, late, first, second) != size {
		t.Errorf("the busy logs have %d and %d bytes of %d", a, b, size)
	}
	if got, dropped := entriesOf(first); got[len(got)-1].Time != now || dropped != got[0].Time-1 {
		t.Errorf("the log runs from %d to %d, and says that it lost all until %d", got[0].Time, got[len(got)-1].Time, dropped)
	}
	if allocations := testing.AllocsPerRun(10, func() { add(first, 1000) }); allocations != 0 {
		t.Errorf("a full ring allocates %v times", allocations)
	}
	second.Close()
	add(second, 1)
	add(first, 100_000)
	if bytesHeld(second) != 0 || bytesHeld(early, late, first) != size {
		t.Errorf("a closed log left %d bytes of %d to the others", bytesHeld(early, late, first), size)
	}
}

func TestMoreLogsThanBlocksTakeNoMoreMemory(t *testing.T) {
	const size = 8 * blockSize
	ring, random := NewRing(size), rand.New(rand.NewPCG(1, 2))
	logs := make([]*Log, 20)
	for i := range logs {
		logs[i] = ring.NewLog(0)
	}
	for now := range int64(20_000) {
		logs[random.IntN(len(logs))].Add(new(keyed(now + 1)))
	}
	for i, l := range logs {
		if _, dropped := entriesOf(l); dropped == 0 {
			t.Errorf("log %d does not say that it lost entries", i)
		}
	}
	if held := bytesHeld(logs...); held != size {
		t.Errorf("%d bytes are held of %d", held, size)
	}
}

func TestASnapshotDoesNotChangeWhileOthersAdd(t *testing.T) {
	ring := NewRing(16 * blockSize)
	mine, other := ring.NewLog(0), ring.NewLog(0)
	var adding sync.WaitGroup
	for _, l := range []*Log{mine, other} {
		adding.Go(func() {
			for now := range int64(50_000) {
				l.Add(new(keyed(now + 1)))
			}
		})
	}
	for range 200 {
		entries, _ := entriesOf(mine)
		for i, e := range entries {
			if e != keyed(entries[0].Time+int64(i)) {
				t.Fatalf("entry %d of a snapshot from %d is %+v", i, entries[0].Time, e)
			}
		}
	}
	adding.Wait()
}
