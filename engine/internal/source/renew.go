package source

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/fetch"
)

const (
	// downloadsAtOnce keeps a slow publisher from holding up the others.
	downloadsAtOnce = 4
	// longestSleep notices a wall clock that has jumped, as after a suspend.
	longestSleep = time.Minute
	// heldCheck is how often a node that holds an answer looks in the storage for its acceptance by another.
	heldCheck = 2 * time.Second
)

// occasion is why a source is renewed.
type occasion int

const (
	whenDue occasion = iota
	onCommand
	toAccept
)

// Renewal is the result of one attempt to renew remote data.
type Renewal struct {
	Status
	Changed bool
}

// keepRenewing fetches each remote source when it is due, until ctx ends.
func (s *Set) keepRenewing(ctx context.Context) {
	remotes := s.remotes(nil)
	busy, done := map[*watched]bool{}, make(chan *watched, downloadsAtOnce)
	visited := map[*watched]time.Time{}
	var workers sync.WaitGroup
	defer workers.Wait()
	for len(remotes) > 0 && ctx.Err() == nil {
		sleep := longestSleep
		for _, w := range remotes {
			switch wait := time.Until(s.nextVisit(w, visited[w])); {
			case busy[w]:
			case wait > 0:
				sleep = min(sleep, wait)
			case len(busy) < downloadsAtOnce:
				busy[w] = true
				workers.Go(func() {
					s.renew(ctx, w, whenDue)
					done <- w
				})
			}
		}
		select {
		case <-ctx.Done():
		case w := <-done:
			delete(busy, w)
			visited[w] = time.Now()
		case <-s.renewed:
		case <-time.After(sleep):
		}
	}
}

// keepSweeping has the storage drop the copies that no config names, until ctx ends.
func (s *Set) keepSweeping(ctx context.Context, named []fetch.Request) {
	for {
		removed, err := fetch.Sweep(ctx, s.downloads.Storage, named, time.Now())
		if removed > 0 {
			s.log.Info("removed the stored copies of URLs and names that no config uses any more", "count", removed)
		}
		if err != nil && ctx.Err() == nil {
			s.log.Warn("cannot remove unused copies of URLs from Caddy's storage: check that it can be written", "error", err.Error())
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(fetch.SweepInterval):
		}
	}
}

// startSweeping is not waited for, since a reload must not wait for the storage.
func (s *Set) startSweeping(ctx context.Context) {
	if s.downloads.Storage == nil || s.downloads.Offline {
		return
	}
	var named []fetch.Request
	for _, w := range s.remotes(nil) {
		named = append(named, w.download.request)
	}
	go s.keepSweeping(ctx, named)
}

func (s *Set) statusOf(w *watched) Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reports[w].Status
}

// nextVisit is when to fetch w, or to look for the end of its hold.
func (s *Set) nextVisit(w *watched, lastVisit time.Time) time.Time {
	status := s.statusOf(w)
	if check := lastVisit.Add(heldCheck); status.Held != "" && check.Before(status.NextFetch) {
		return check
	}
	return status.NextFetch
}

// remotes returns the remote sources with these names, or for nil all of them.
func (s *Set) remotes(names []string) []*watched {
	s.loading.Lock()
	defer s.loading.Unlock()
	return slices.DeleteFunc(slices.Clone(s.files), func(w *watched) bool {
		return w.download == nil || s.downloads.Offline || names != nil && !slices.Contains(names, w.path)
	})
}

// Renew fetches the remote sources with these names now, or for nil all of them. With accept
// it takes answers that it would hold, and if some of the sources are held it fetches only those.
func (s *Set) Renew(ctx context.Context, names []string, accept bool) []Renewal {
	remotes, why := s.remotes(names), onCommand
	if accept {
		why = toAccept
		if held := slices.DeleteFunc(slices.Clone(remotes), func(w *watched) bool { return s.statusOf(w).Held == "" }); len(held) > 0 {
			remotes = held
		}
	}
	results := make([]Renewal, len(remotes))
	turns := make(chan struct{}, downloadsAtOnce)
	var workers sync.WaitGroup
	for i, w := range remotes {
		turns <- struct{}{}
		workers.Go(func() {
			results[i] = s.renew(ctx, w, why)
			<-turns
		})
	}
	workers.Wait()
	select {
	case s.renewed <- struct{}{}:
	default:
	}
	return results
}

func (s *Set) renew(ctx context.Context, w *watched, why occasion) (result Renewal) {
	d := w.download
	d.fetching.Lock()
	defer d.fetching.Unlock()
	s.loading.Lock()
	job, before := s.job(w), d.state
	s.loading.Unlock()
	job.Overrule = why == toAccept
	job.Accept = func(body []byte, trusted bool) error {
		s.loading.Lock()
		defer s.loading.Unlock()
		changed, err := w.accept(body, trusted)
		var said []string
		for _, v := range changed {
			said = w.warnAbout(v, said)
		}
		s.notify(changed)
		result.Changed = result.Changed || len(changed) > 0
		return err
	}
	var state fetch.State
	var err error
	if now := time.Now(); why != whenDue || !now.Before(before.Due(job.Refresh)) {
		state, err = job.Renew(ctx, before, now, why != whenDue)
	} else if state, err = job.Follow(ctx, before, now); state == before {
		return result
	}

	s.loading.Lock()
	defer s.loading.Unlock()
	d.state = state
	w.warnOfStorage(job)
	counter := &w.counters.Successes
	switch {
	case err != nil && ctx.Err() != nil: // the config is being replaced
		counter = nil
	case err != nil:
		counter = &w.counters.Failures
		w.refuse(err)
	case state.Held.Active():
		counter, w.lastError = &w.counters.Failures, ""
		if state.Held.Doubt != before.Held.Doubt {
			w.log.Warn("answer held; the last good data keeps serving", "condition", "SourceHeld", "detail", state.Held.Explain())
		}
	case result.Changed || w.lastError != "" || before.Held.Active():
		w.lastError = ""
		w.log.Info("fetched", "entries", w.report().Entries)
	}
	s.publish(w, time.Now())
	if counter != nil {
		counter.Add(1)
	}
	result.Status = w.report().Status
	return result
}
