package shed

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestRoutes(t *testing.T) {
	type request struct{ method, host, path, query string }
	of := func(r request) uint64 { return RouteOf(r.method, r.host, r.path, r.query) }
	get := func(path, query string) request { return request{"GET", "example.com", path, query} }
	for _, alike := range [][2]request{
		{get("/users/17/posts", ""), get("/users/90210/posts", "")},
		{get("/img/cat.png", ""), get("/img/dog.png", "")},
		{get("/search", "q=a"), get("/search", "q=b&page=2")},
		{get("/a/b/c/d", ""), get("/a/b/c/e", "")},
		{get("/poll/abcdefabcdefabcdefabcdefabcdef", ""), get("/poll/fedcbafedcbafedcbafedcbafedcba", "")},
	} {
		if of(alike[0]) != of(alike[1]) {
			t.Errorf("%v are two routes", alike)
		}
	}
	for _, unlike := range [][2]request{
		{get("/users/17/posts", ""), get("/users/17/export", "")},
		{get("/", ""), get("/", "s=word")},
		{get("/wp/index.php", ""), get("/wp/login.php", "")},
		{get("/", ""), {"POST", "example.com", "/", ""}},
		{get("/", ""), {"GET", "example.org", "/", ""}},
	} {
		if of(unlike[0]) == of(unlike[1]) {
			t.Errorf("%v are one route", unlike)
		}
	}
}

func TestHealthChecks(t *testing.T) {
	for request, want := range map[[3]string]bool{
		{"GET", "/healthz", ""}: true, {"HEAD", "/api/health/", ""}: true, {"GET", "/", "kube-probe/1.30"}: true, {"OPTIONS", "/", ""}: true,
		{"GET", "/", "curl/8"}: false, {"POST", "/health", ""}: false, {"GET", "/health/articles", ""}: false, {"GET", "", ""}: false,
	} {
		if got := IsHealthCheck(request[0], request[1], request[2]); got != want {
			t.Errorf("%q: %v", request, got)
		}
	}
}

func TestStatusShowsWhoTakesTheUpstream(t *testing.T) {
	w, _ := smallSite(1)
	w.flood(onset, oneAddress("203.0.113.9"))
	w.flood(onset, w.fourNetworks())
	w.run(onset - sec)
	if got := w.Status(); got.SheddingSince != 0 || got.Capacity != 0 || len(w.Takers(5)) != 0 {
		t.Errorf("in calm times: %+v", got)
	}
	w.run(end - sec)
	if got := w.Status(); got.SheddingSince == 0 || got.Capacity < 8 || got.Capacity > 18 || got.InFlight < 4 || got.Waiting < 1000 {
		t.Errorf("during the flood: %+v", got)
	}
	clients, networks := 0, 0
	for _, taker := range w.Takers(5) {
		if taker.Key == keyOf("203.0.113.9") && taker.Bits == 0 {
			clients++
		} else if taker.Bits == 16 {
			networks++
		}
	}
	if clients != 1 || networks != 4 {
		t.Errorf("takers: %+v", w.Takers(5))
	}
	if got := w.Standing(keyOf("10.0.1.1"), false, w.now); !got.Trusted || got.MustWait {
		t.Errorf("a regular: %+v", got)
	}
	if got := w.Standing(keyOf("203.0.113.9"), false, w.now); got.Trusted || got.NetworkShare < 0.05 {
		t.Errorf("the flood: %+v", got)
	}
	w.run(end + 20*sec)
	if got := w.Status(); got.SheddingSince != 0 || got.Capacity == 0 || got.InFlight+got.Waiting != 0 {
		t.Errorf("afterwards: %+v", got)
	}
}

// The clock moves with each call, so the goroutines meet episodes in whatever order they run.
func TestEveryPlaceIsGivenBack(t *testing.T) {
	w, _ := smallSite(1)
	w.flood(onset, w.fourNetworks())
	w.run(onset + 5*sec)
	var now atomic.Int64
	now.Store(w.now)
	tick := func() int64 { return now.Add(millisecond / 10) }
	var clients sync.WaitGroup
	for seed := range uint64(32) {
		clients.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 200 {
				r := &Request{Client: ipv4(random.Uint32N(1 << 18)), Route: random.Uint64N(4), Uploading: random.IntN(3) == 0, HasPass: seed%2 == 0}
				await := func(verdict Verdict) Verdict {
					if verdict != Waiting {
						return verdict
					}
					select {
					case <-r.Turn():
					case <-time.After(50 * time.Microsecond):
					}
					return w.EndWait(r, random.IntN(2) == 0, tick())
				}
				if await(w.Enter(r, tick())) == Admitted {
					await(w.Uploaded(r, tick()))
					w.Done(r, Answer{Status: 200 + 300*random.IntN(2)}, tick())
					w.Done(r, Answer{}, tick())
				}
			}
		})
	}
	clients.Wait()
	w.at(time.Duration(now.Load()-epoch), func() {})
	w.run(end + 60*sec)
	w.wantEmpty(t)
}

func calmRequest(s *Shedder, r *Request, n int) {
	now := epoch + int64(n)*10_000
	*r = Request{Client: ipv4(uint32(n%1000) << 12), Route: RouteOf("GET", "example.com", "/products/1234/reviews", "page=2")}
	s.Enter(r, now)
	s.Done(r, Answer{Status: 200}, now+5000)
}

func TestACalmRequestAllocatesNothing(t *testing.T) {
	s, r, n := New(), new(Request), 0
	for ; n < 2000; n++ {
		calmRequest(s, r, n)
	}
	if allocs := testing.AllocsPerRun(1000, func() { n++; calmRequest(s, r, n) }); allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func BenchmarkCalmRequest(b *testing.B) {
	s, r := New(), new(Request)
	for n := 0; b.Loop(); n++ {
		calmRequest(s, r, n)
	}
}
