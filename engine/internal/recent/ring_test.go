package recent

import (
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
)

func held(r *Ring, from int64) []Request {
	snapshot := r.Snapshot()
	defer snapshot.Close()
	return slices.Collect(snapshot.Since(from))
}

func (r *Ring) bytes() (total int) {
	for _, b := range r.blocks {
		total += cap(b.data)
	}
	return total
}

func TestRingGivesBackWhatItWasGivenCutToSize(t *testing.T) {
	long := strings.Repeat("x", 5000)
	given := []Request{
		{Time: 1, Client: netip.MustParseAddr("192.0.2.1"), UserAgent: "curl/8", Host: "a.test", Method: "GET", Path: "/"},
		{Time: 2, Client: netip.MustParseAddr("2001:db8::1"), UserAgent: "\xff\x00"},
		{Time: 3, UserAgent: long, Host: long, Method: long, Path: long},
	}
	r := NewRing(10_000, 1<<20)
	for i := range given {
		r.Add(&given[i])
	}
	want := slices.Clone(given)
	want[2] = Request{Time: 3, UserAgent: long[:512], Host: long[:255], Method: long[:16], Path: long[:256], UserAgentCut: true}
	if got := held(r, 0); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got := held(r, 2); !slices.Equal(got, want[1:]) {
		t.Errorf("since 2: got %v", got)
	}
	if r.bytes() > 4<<10 {
		t.Errorf("three requests take %d bytes", r.bytes())
	}
}

func TestRingKeepsTheNewestWithinBothBounds(t *testing.T) {
	const maxRequests, maxBytes, added = 10_000, 1 << 20, 50_000
	for _, c := range []struct {
		agent   string
		atLeast int
	}{{"", 8000}, {strings.Repeat("x", 2000), 1800}} {
		r := NewRing(maxRequests, maxBytes)
		request := Request{UserAgent: c.agent}
		for request.Time = 1; request.Time <= added; request.Time++ {
			if r.Add(&request); r.requests > maxRequests || r.bytes() > maxBytes {
				t.Fatalf("it holds %d requests in %d bytes", r.requests, r.bytes())
			}
		}
		got := held(r, 0)
		for i, request := range got {
			if want := int64(added - len(got) + 1 + i); request.Time != want {
				t.Fatalf("request %d has time %d, want %d", i, request.Time, want)
			}
		}
		if len(got) < c.atLeast || r.droppedUntil != got[0].Time-1 {
			t.Errorf("it holds %d requests from %d on, and has dropped those until %d", len(got), got[0].Time, r.droppedUntil)
		}
		if allocations := testing.AllocsPerRun(3, func() {
			for range 5000 {
				r.Add(&request)
			}
		}); allocations != 0 {
			t.Errorf("a full ring allocates %v times in 5,000 requests", allocations)
		}
	}
}

func TestSnapshotStaysTheSameWhileTheRingTurnsOver(t *testing.T) {
	r := NewRing(5000, 128<<10)
	fill := func(path string) {
		for range 10_000 {
			r.Add(&Request{Path: path})
		}
	}
	fill("/old")
	snapshot := r.Snapshot()
	defer snapshot.Close()
	before := slices.Collect(snapshot.Since(0))
	var writers sync.WaitGroup
	writers.Go(func() { fill("/new") })
	writers.Go(func() { fill("/newer") })
	during := slices.Collect(snapshot.Since(0))
	writers.Wait()
	if len(before) == 0 || !slices.Equal(before, during) || !slices.Equal(before, slices.Collect(snapshot.Since(0))) {
		t.Error("the snapshot changed")
	}
}

func BenchmarkAdd(b *testing.B) {
	r := NewRing(100_000, 16<<20)
	request := Request{
		Client: netip.MustParseAddr("192.0.2.1"), Host: "app.example.com", Method: "GET", Path: "/products/1234",
		UserAgent: "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
	}
	b.ReportAllocs()
	for b.Loop() {
		r.Add(&request)
	}
}
