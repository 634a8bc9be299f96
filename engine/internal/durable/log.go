package durable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/garbage"
)

const (
	// maxSmallFiles is how many files that are less than half full are joined.
	maxSmallFiles = 32
	// checkEvery is how often a folder is checked for lost files at least. A remote listing may be billed.
	checkEvery = 10 * time.Second
	// compactRetry spares a storage that fails a reading of all files at every save.
	compactRetry = 30 * time.Second
)

// Reader passes the records of a log's files to take, in no order and concurrently.
// A record can come more than once.
type Reader[R ~string] func(take func([]R)) error

// Contents is the state in memory that a [Log] keeps.
type Contents[R ~string] interface {
	// Restore is called for each config until it succeeds, and reads the files that are new to this process.
	Restore(Reader[R]) error
	// Unsaved hands over the records of what has changed, or with all, of everything.
	Unsaved(all bool) iter.Seq[[]R]
	// Outdated reports whether files of this size are worth compacting.
	Outdated(Size) bool
	// Compact reads all files, and returns the records that replace them. It runs beside Unsaved.
	Compact(Reader[R]) (iter.Seq[R], error)
}

// Log keeps contents in a folder. Each save adds a file of what has changed, so it
// costs what the traffic does and not what the contents hold. If files are lost, or
// the storage is another one, all is written again. A log outlives a config.
type Log[R ~string] struct {
	folder[R]
	contents Contents[R]
	// place is that of the latest config, which also takes the last saves of the one before it.
	place    atomic.Pointer[Place]
	restored sync.Once

	// saving guards the fields below it.
	saving                         sync.Mutex
	restoredIn, checkedIn, savedIn *Storage
	checkedAt                      time.Time
	// pending are handed over and not yet stored. incomplete means that the storage lacks others too.
	pending    []R
	incomplete bool

	// compacting guards the fields below it. obsolete files have been replaced, but not yet deleted.
	compacting sync.Mutex
	obsolete   []string
	retryAt    time.Time

	reporting           sync.Mutex
	saveErr, compactErr error
	problem             string
}

// Place is one config's storage and logger.
type Place struct {
	Storage *Storage
	Log     *slog.Logger
}

// NewLog touches nothing.
func NewLog[R ~string](key string, format *Format[R], contents Contents[R]) *Log[R] {
	return &Log[R]{folder: folder[R]{key: key, format: format, known: map[string]file{}, unreadable: map[string]error{}}, contents: contents}
}

// Restore reads the files, once in a process, and writes nothing. After [Patience]
// it returns and lets the reading go on. After a failure each save tries again.
func (l *Log[R]) Restore(at *Place) {
	l.restored.Do(func() {
		l.place.CompareAndSwap(nil, at)
		waitAtMost(Patience, func() {
			l.saving.Lock()
			defer l.saving.Unlock()
			l.report(&l.saveErr, l.restore(l.place.Load().Storage))
		})
	})
}

func (l *Log[R]) restore(s *Storage) error {
	if l.restoredIn == s {
		return nil
	}
	err := l.contents.Restore(func(take func([]R)) error {
		read, err := l.read(context.Background(), s, l.knownFiles(), take)
		l.mu.Lock()
		defer l.mu.Unlock()
		maps.Copy(l.known, read)
		return err
	})
	if err == nil {
		l.restoredIn = s
	}
	return err
}

// Refresh reads the files that other processes have written since. It waits for [Patience] at most.
func (l *Log[R]) Refresh() {
	waitAtMost(Patience, func() {
		l.saving.Lock()
		defer l.saving.Unlock()
		l.restoredIn = nil
		if err := l.restore(l.place.Load().Storage); err != nil {
			l.report(&l.saveErr, err)
		}
	})
}

// MoveTo is for a config that has become the running one.
func (l *Log[R]) MoveTo(at *Place) { l.place.Store(at) }

// Tend saves and compacts in the background, unless the last round is still doing so.
func (l *Log[R]) Tend(ctx context.Context) {
	if !l.saving.TryLock() {
		return
	}
	go func() {
		err := l.save(false)
		storage := l.savedIn
		l.saving.Unlock()
		if err == nil && l.compacting.TryLock() {
			defer l.compacting.Unlock()
			if time.Now().Before(l.retryAt) {
				return
			}
			if err = l.compact(ctx, storage); ctx.Err() == nil {
				l.report(&l.compactErr, err)
			}
			if err != nil && ctx.Err() == nil {
				l.retryAt = time.Now().Add(compactRetry)
			}
		}
	}()
}

// Flush saves now. It waits for [Patience] at most, and hardly for a storage that is
// failing. With check, it first makes sure that no file has been lost.
func (l *Log[R]) Flush(check bool) {
	if l.place.Load() == nil {
		return
	}
	patience := Patience
	l.reporting.Lock()
	if l.saveErr != nil {
		patience = time.Second
	}
	l.reporting.Unlock()
	waitAtMost(patience, func() {
		l.saving.Lock()
		defer l.saving.Unlock()
		_ = l.save(check) // it has been reported
	})
}

func (l *Log[R]) save(check bool) (err error) {
	defer func() { l.report(&l.saveErr, err) }()
	ctx, s := context.Background(), l.place.Load().Storage
	l.savedIn = s
	same := s.isSame(l.checkedIn)
	due := check || !same || time.Since(l.checkedAt) >= checkEvery || s.hasSpareCheck()
	if due {
		var lost, unknown bool
		if lost, unknown, err = l.lostFiles(ctx, s, same); err == nil {
			l.checkedIn, l.checkedAt, l.incomplete = s, time.Now(), l.incomplete || lost
			if !unknown && l.restoredIn != nil {
				l.restoredIn = s
			}
		}
	}
	// A new config in the same storage reads other processes' files with its first check.
	if err == nil && (due || !s.isSame(l.restoredIn)) {
		err = l.restore(s)
	}
	if err != nil {
		l.checkedAt = time.Time{} // only another check can tell that the problem is over
	}
	// New records are saved even if the old ones cannot be read.
	return cmp.Or(l.writeUnsaved(ctx, s), err)
}

func (l *Log[R]) writeUnsaved(ctx context.Context, s *Storage) error {
	// While the storage fails, changes stay with the contents, which bound them.
	if _, err := l.write(ctx, s, ".", &l.pending, false); err != nil {
		return err
	}
	var job garbage.Job
	for records := range l.contents.Unsaved(l.incomplete) {
		l.pending = append(l.pending, records...)
		written, err := l.write(ctx, s, ".", &l.pending, true)
		if err != nil {
			return err
		}
		if len(written) > 0 {
			job.Step()
		}
	}
	l.incomplete = false
	_, err := l.write(ctx, s, ".", &l.pending, false)
	return err
}

// compact bounds the number of files, and of outdated records in them.
func (l *Log[R]) compact(ctx context.Context, s *Storage) (err error) {
	if err := l.delete(ctx, s, &l.obsolete); err != nil {
		return err
	}
	var total Size
	var joined, replaced []string
	var migrating bool
	for name, f := range l.knownFiles() {
		total, migrating = Size{total.Records + f.Records, total.Bytes + f.Bytes}, migrating || f.earlier
		if f.Bytes < maxValue/2 || f.earlier {
			joined = append(joined, name)
		}
	}
	var replacement iter.Seq[R]
	switch {
	case l.contents.Outdated(total):
		replacement, err = l.contents.Compact(func(take func([]R)) error {
			read, err := l.read(ctx, s, nil, take)
			replaced = slices.Collect(maps.Keys(read))
			return err
		})
	case len(joined) >= maxSmallFiles || migrating:
		replacement = func(yield func(R) bool) {
			for _, name := range joined {
				records, _, failure := l.load(ctx, s, name)
				if !errors.Is(failure, fs.ErrNotExist) && failure != nil || slices.ContainsFunc(records, func(r R) bool { return !yield(r) }) {
					err = cmp.Or(err, failure)
					return
				} else if len(records) > 0 {
					replaced = append(replaced, name)
				}
			}
		}
	}
	if replacement == nil || err != nil {
		return err
	}
	// If the writing fails, it is the new files that are obsolete.
	var pending []R
	var job garbage.Job
	write := func(more bool) bool {
		written, failure := l.write(ctx, s, mergedMark, &pending, more)
		l.obsolete, err = append(l.obsolete, written...), cmp.Or(err, failure)
		job.Step()
		return err == nil
	}
	for r := range replacement {
		if pending = append(pending, r); len(pending)%256 == 0 && !write(true) {
			break
		}
	}
	if err != nil || !write(false) {
		return err
	}
	l.obsolete = slices.Sorted(slices.Values(replaced))
	return l.delete(ctx, s, &l.obsolete)
}

// report notes the outcome of a save or a compaction, and logs a problem when it begins and when it ends.
func (l *Log[R]) report(outcome *error, err error) {
	l.reporting.Lock()
	defer l.reporting.Unlock()
	*outcome = err
	at, earlier := l.place.Load(), l.problem
	l.problem = l.damage(at.Storage)
	if err := cmp.Or(l.saveErr, l.compactErr); err != nil {
		l.problem = fmt.Sprintf("%s cannot be kept in %s (%v). They still apply, but a restart would lose some: repair the storage",
			l.format.Name, at.Storage.location(l.key), err)
	}
	if earlier == "" && l.problem != "" {
		at.Log.Error(l.format.Name+" are not being kept", "detail", l.problem)
	} else if earlier != "" && l.problem == "" {
		at.Log.Info(l.format.Name + " are being kept again")
	}
}

// Problem says why a restart would lose records, or is empty.
func (l *Log[R]) Problem() string {
	l.reporting.Lock()
	defer l.reporting.Unlock()
	return l.problem
}

// waitAtMost leaves work that takes longer running in the background.
func waitAtMost(patience time.Duration, work func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
	case <-time.After(patience):
	}
}
