package source

import (
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	// firstAtOnce bounds the first downloads of a load. firstFromPublisher bounds those
	// from one host, at the number of connections that a browser opens to it.
	firstAtOnce, firstFromPublisher = 32, 6
	// optionalPatience is how long one load waits for all its optional sources together.
	optionalPatience = 5 * time.Second
)

// firsts gets the first data of a load's remote sources side by side.
type firsts struct {
	running sync.WaitGroup

	mu          sync.Mutex
	turns       chan struct{}
	byPublisher map[string]chan struct{}
	// begun numbers the downloads. After the one numbered failedAt has failed, no later one starts.
	begun, failedAt int
	failure         error
	// waited is for how long some optional download had been running, up to waitingSince.
	waited       time.Duration
	waitingSince time.Time
	optional     int
	// deferred is what [Set.Await] has to do.
	deferred []deferred
}

type deferred struct {
	work func() error
	wrap func(error) error
}

// first is one download of a load.
type first struct {
	done chan struct{}
	err  error
}

// wait returns at once for nil.
func (f *first) wait() error {
	if f == nil {
		return nil
	}
	<-f.done
	return f.err
}

// begin runs get in its turn. An error of get must be one that fails the load.
func (fs *firsts) begin(publisher string, get func() error) *first {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.turns == nil {
		fs.turns, fs.byPublisher = make(chan struct{}, firstAtOnce), map[string]chan struct{}{}
	}
	if fs.byPublisher[publisher] == nil {
		fs.byPublisher[publisher] = make(chan struct{}, firstFromPublisher)
	}
	fs.begun++
	f, number := &first{done: make(chan struct{})}, fs.begun
	// A slow publisher's queue must not hold the turns of the others.
	queues := [...]chan struct{}{fs.byPublisher[publisher], fs.turns}
	fs.running.Go(func() {
		defer close(f.done)
		for _, queue := range queues {
			queue <- struct{}{}
			defer func() { <-queue }()
		}
		if f.err = fs.failureBefore(number); f.err != nil {
			return
		}
		if f.err = get(); f.err != nil {
			fs.fail(number, f.err)
		}
	})
	return f
}

func (fs *firsts) fail(number int, err error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.failure == nil || number < fs.failedAt {
		fs.failedAt, fs.failure = number, err
	}
}

func (fs *firsts) failureBefore(number int) error {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.failure == nil || number < fs.failedAt {
		return nil
	}
	return fmt.Errorf("it was not fetched, since the load has failed: %w", fs.failure)
}

// beginOptional returns what is left of the load's patience, which runs down until end is called.
func (fs *firsts) beginOptional() (left time.Duration, end func()) {
	change := func(by int) time.Duration {
		fs.mu.Lock()
		defer fs.mu.Unlock()
		now := time.Now()
		if fs.optional > 0 {
			fs.waited += now.Sub(fs.waitingSince)
		}
		fs.optional, fs.waitingSince = fs.optional+by, now
		return optionalPatience - fs.waited
	}
	return change(1), func() { change(-1) }
}

// Defer leaves work that waits for downloads to [Set.Await]. wrap says where an error of it belongs.
func (s *Set) Defer(work func() error, wrap func(error) error) {
	s.firsts.mu.Lock()
	defer s.firsts.mu.Unlock()
	s.firsts.deferred = append(s.firsts.deferred, deferred{work, wrap})
}

// Await does what was deferred, in its order and up to the first error.
func (s *Set) Await() error {
	s.firsts.mu.Lock()
	all := s.firsts.deferred
	s.firsts.deferred = nil
	s.firsts.mu.Unlock()
	for _, d := range all {
		if err := d.work(); err != nil {
			return d.wrap(err)
		}
	}
	return nil
}

// Abandon is for a load that may have failed. It starts no further download, and waits
// for those under way, so that an answer which has spent a quota is stored.
func (s *Set) Abandon() {
	s.firsts.fail(0, errors.New("its config is closed"))
	s.firsts.running.Wait()
}
