// Package source loads the files and downloads of one config and keeps them fresh while
// it serves. A replacement takes effect only once it has stopped changing and
// has parsed; until then the last good data stays in use.
package source

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Counters counts the watcher's reloads of one file. Loading a config never
// changes them, so they can be pooled across configs.
type Counters struct{ Successes, Failures atomic.Uint64 }

// Watch says how a file is kept fresh. When several users watch one file, the
// shortest Interval and the shortest MaxAge apply.
type Watch struct {
	Interval time.Duration // 0: never reloaded
	MaxAge   time.Duration // 0: never stale
}

// Status describes the data that is serving from one file.
type Status struct {
	Path      string
	Entries   int
	Timestamp time.Time
	Stale     bool
	LastError string // why the file on disk is not the one serving, or ""
	Counters  *Counters

	Remote    bool
	Missing   bool // there is no data yet, and so no Timestamp
	NextFetch time.Time
	Held      string // why the latest answer is held back and how to accept it, or ""
}

// Set is the files of one loaded config. It is safe for concurrent use.
type Set struct {
	log       *slog.Logger
	counters  func(path string) *Counters
	process   *Process
	downloads Downloads

	// loading is held while files are read, and guards every watched.
	loading sync.Mutex
	byPath  map[string]*watched
	files   []*watched
	epoch   time.Time // the first poll; files with one interval keep in step from it
	// names counts the remote sources by what may be shown of them.
	names  map[string]int
	firsts firsts

	// mu is never held while a file is read, so Status does not wait for one.
	mu      sync.Mutex
	reports map[*watched]report

	// renewed wakes the renewing loop after a fetch that it did not start.
	renewed chan struct{}

	shared sync.Map // shareKey[T] -> *T
}

type report struct {
	Status
	maxAge time.Duration
}

func (r report) staleAt(now time.Time) bool {
	return r.maxAge > 0 && !r.Missing && now.Sub(r.Timestamp) > r.maxAge
}

// NewSet returns an empty Set. It calls counters once for each file that
// opens; with nil it keeps counters of its own.
func NewSet(log *slog.Logger, counters func(path string) *Counters) *Set {
	if counters == nil {
		counters = func(string) *Counters { return new(Counters) }
	}
	return &Set{
		log: log, counters: counters, process: new(Process), names: map[string]int{},
		byPath: map[string]*watched{}, reports: map[*watched]report{}, renewed: make(chan struct{}, 1),
	}
}

// Run polls the files and renews the remote data opened so far, until ctx ends.
// It returns at once if none of them is watched.
func (s *Set) Run(ctx context.Context) {
	s.startSweeping(ctx)
	var renewing sync.WaitGroup
	defer renewing.Wait()
	renewing.Go(func() { s.keepRenewing(ctx) })
	for ctx.Err() == nil {
		s.Poll(time.Now())
		next := s.nextPoll()
		if next.IsZero() {
			return
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Until(next)):
		}
	}
}

func (s *Set) nextPoll() (next time.Time) {
	s.loading.Lock()
	defer s.loading.Unlock()
	for _, w := range s.files {
		if w.watch != (Watch{}) && (next.IsZero() || w.due.Before(next)) {
			next = w.due
		}
	}
	return next
}

// Poll looks at the files that are due. A change takes two polls: one notices
// it, and one at least half an interval (at most 5 s) later finds it unchanged
// and loads it. The onChange functions run after every file has been swapped.
func (s *Set) Poll(now time.Time) {
	s.loading.Lock()
	defer s.loading.Unlock()
	if s.epoch.IsZero() {
		s.epoch = now
	}
	var changed []view
	var checked []*watched
	for _, w := range s.files {
		if w.watch == (Watch{}) || now.Before(w.due) {
			continue
		}
		if w.watch.Interval > 0 {
			changed = append(changed, w.check(now)...)
		}
		w.schedule(s.epoch, now)
		checked = append(checked, w)
	}
	s.notify(changed)
	// Last, so that whoever sees a reload counted also sees its effect.
	for _, w := range checked {
		s.publish(w, now)
		if w.toCount != nil {
			w.toCount.Add(1)
			w.toCount = nil
		}
	}
}

func (s *Set) notify(changed []view) {
	for _, v := range changed {
		if err := v.notify(); err != nil {
			s.log.Error("a reloaded file could not be applied", "error", err)
		}
	}
}

// publish makes the state of w visible to Status, and warns when it turns stale.
func (s *Set) publish(w *watched, now time.Time) {
	r := w.report()
	stale := r.staleAt(now)
	if stale && !w.warnedStale {
		w.log.Warn("file is older than max_age; check the job or the publisher that updates it",
			"age", now.Sub(r.Timestamp).Round(time.Second).String(), "max_age", r.maxAge.String())
	}
	w.warnedStale = stale
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reports[w] = r
}

// Status describes each distinct file, sorted by path.
func (s *Set) Status(now time.Time) []Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make([]Status, 0, len(s.reports))
	for _, r := range s.reports {
		r.Stale = r.staleAt(now)
		all = append(all, r.Status)
	}
	slices.SortFunc(all, func(a, b Status) int { return strings.Compare(a.Path, b.Path) })
	return all
}

// Held says which of these sources has an answer held back, why, and what to do. It is "" if none has.
func (s *Set) Held(names []string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var held []string
	for _, r := range s.reports {
		if r.Held != "" && slices.Contains(names, r.Path) {
			held = append(held, fmt.Sprintf("It goes on with the last good data from %s: %s.", r.Path, r.Held))
		}
	}
	slices.Sort(held)
	return strings.Join(held, " ")
}

// identity is the same for "a.txt" and "./a.txt". Symlinks are left alone,
// because their targets change.
func identity(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}

type shareKey[T any] string

// Share returns the value that s holds under key, calling build if there is
// none yet. It lets identical policies of one config share what they compile.
func Share[T any](s *Set, key string, build func() (*T, error)) (*T, error) {
	held, ok := s.shared.Load(shareKey[T](key))
	if !ok {
		built, err := build()
		if err != nil {
			return nil, err
		}
		held, _ = s.shared.LoadOrStore(shareKey[T](key), built)
	}
	return held.(*T), nil
}

// Forget lets go of everything, for a config that has stopped. What was opened
// keeps its last content.
func (s *Set) Forget() {
	s.loading.Lock()
	defer s.loading.Unlock()
	for _, w := range s.files {
		for _, v := range w.views {
			v.dropUsers()
		}
	}
	s.files = nil
	clear(s.byPath)
	clear(s.names)
	s.shared.Clear()
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.reports)
}
