package load

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"
)

// visitorPatience is when a client of a fast site gives up.
const visitorPatience = 2 * time.Second

// stream is open-loop traffic: its requests come at random, whatever became of the earlier ones.
type stream struct {
	from, to time.Duration
	// rate is requests a second.
	rate   float64
	client func(*rand.Rand) string
	// target is a path, or "/" if empty. patience is visitorPatience if zero.
	target   string
	patience time.Duration
	// body, if set, makes the requests uploads.
	body func() io.Reader

	mu    sync.Mutex
	calls []call
}

type call struct {
	sent, took time.Duration
	// status is zero if the whole answer did not come in time.
	status int
}

func fortyVisitors(random *rand.Rand) string { return fmt.Sprintf("11.%d.1.1", random.IntN(40)) }
func oneAddress(*rand.Rand) string           { return "203.0.113.9" }

func fourNetworks(random *rand.Rand) string {
	return fmt.Sprintf("45.%d.%d.%d", random.IntN(4), random.IntN(256), random.IntN(256))
}

func newAddresses(random *rand.Rand) string {
	return fmt.Sprintf("%d.%d.%d.%d", 12+random.IntN(200), random.IntN(256), random.IntN(256), random.IntN(256))
}

type flood struct {
	name    string
	clients func(*rand.Rand) string
}

var floods = []flood{{"One address", oneAddress}, {"Four /16s", fourNetworks}, {"A new address each time", newAddresses}}

// sendStreams returns when every request has ended.
func sendStreams(address string, start time.Time, streams ...*stream) {
	transport := &http.Transport{MaxIdleConnsPerHost: 4096}
	defer transport.CloseIdleConnections()
	var all sync.WaitGroup
	defer all.Wait()
	for i, s := range streams {
		all.Go(func() {
			random := rand.New(rand.NewPCG(uint64(start.UnixNano()), uint64(i)))
			for at := s.from; at < s.to; at += time.Duration(random.ExpFloat64() / s.rate * float64(time.Second)) {
				time.Sleep(time.Until(start.Add(at)))
				client := s.client(random)
				all.Go(func() {
					status := s.send(transport, address, client)
					s.mu.Lock()
					defer s.mu.Unlock()
					// The time counts from when the request was due, so a late sender hides no delay.
					s.calls = append(s.calls, call{at, time.Since(start) - at, status})
				})
			}
		})
	}
}

func (s *stream) send(transport *http.Transport, address, client string) (status int) {
	patience, method, body := visitorPatience, http.MethodGet, io.Reader(nil)
	if s.patience != 0 {
		patience = s.patience
	}
	if s.body != nil {
		method, body = http.MethodPost, s.body()
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, "http://"+address+s.target, body)
	if err != nil {
		return 0
	}
	request.Header.Set("X-Forwarded-For", client)
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil {
		return 0
	}
	return response.StatusCode
}

// outcome is what became of some requests.
type outcome struct {
	sent, answered, refused int
	// served is the part that got 200 in time, and p95 is of those.
	served float64
	p95    time.Duration
}

func (o outcome) String() string {
	return fmt.Sprintf("%.1f%% of %d served, %d refused, %v at p95", 100*o.served, o.sent, o.refused, o.p95.Round(time.Millisecond))
}

// since sums up the requests that were due from a time on.
func (s *stream) since(from time.Duration) (o outcome) {
	var times []time.Duration
	for _, c := range s.calls {
		if c.sent < from {
			continue
		}
		o.sent++
		if c.status == http.StatusOK {
			times = append(times, c.took)
		} else if c.status != 0 {
			o.refused++
		}
	}
	o.answered = len(times)
	if len(times) > 0 {
		slices.Sort(times)
		o.served, o.p95 = float64(len(times))/float64(o.sent), times[len(times)*95/100]
	}
	return o
}
