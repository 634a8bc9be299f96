package billing

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/throttle"
)

const (
	usageFolder = "guard/usage"
	// sendEvery is how soon a node's events reach the store, and readEvery how often it reads the others' and saves.
	sendEvery, readEvery = 200 * time.Millisecond, 2 * time.Second
	// lastSend is how long a stopping config waits for its store.
	lastSend = 2 * time.Second
)

// New returns an empty book. The hash of the identity names it in storage.
func New(identity string, maxKeys int) *Book {
	b := &Book{writer: newWriter(), folder: nameOf(identity)}
	b.log = durable.NewLog(path.Join(usageFolder, b.folder), format, contents{b})
	b.maxKeys.Store(int64(maxKeys))
	return b
}

func nameOf(identity string) string { return fmt.Sprintf("%.10x", sha256.Sum256([]byte(identity))) }

// LogName is what a store calls the log of a book with this identity.
func LogName(identity string) string { return "usage:" + nameOf(identity) }

// Kept is a book as one config keeps it.
type Kept struct {
	*Book
	MaxKeys int
	// At is nil if the book is not saved, and Fleet if it is not shared.
	At    *durable.Place
	Fleet Log
	// Counted gives the running period's counts that an earlier process left. It may be nil.
	Counted func() (*Period, iter.Seq2[limit.Key, int64])
	// CountsRestored reports whether Counted has all of them yet.
	CountsRestored func() bool
}

// adoptCounts starts a book that the storage has never had with the limiter's counts, which
// a release without books has saved. Every node enters them as the same share, so they count once.
// It reports whether the book has all that was saved.
func (k Kept) adoptCounts() (whole bool) {
	switch {
	case !k.restored.Load():
		return false
	case k.Counted == nil || k.hasHistory.Load():
		return true
	case !k.CountsRestored():
		return false
	}
	k.adopting.Do(func() { k.adopt(k.Counted()) })
	return true
}

func (k Kept) adopt(period *Period, counts iter.Seq2[limit.Key, int64]) {
	for key, used := range counts {
		k.Enter(nowMilli())
		k.mu.Lock()
		s := k.sheetOf(period.heading)
		r, _ := s.find(key)
		if earlier := used - r.shareOf(k.writer); earlier > 0 && s.merge(Row{Key: key, shares: []share{{earlierWriter, earlier}}}) {
			k.unsaved.add(s, key, true)
		}
		k.mu.Unlock()
	}
}

// CatchUp enters this node's events, and reads what the store and the storage have. It
// first gives other nodes time to send theirs. It says what could not be read.
func (k Kept) CatchUp(ctx context.Context) (problems []string) {
	if k.Fleet != nil {
		time.Sleep(5 * sendEvery / 2)
		k.sharer.Lock()
		_, err := k.read(ctx, k.Fleet, time.Now())
		if err == nil {
			err = probe(ctx, k.Fleet)
		}
		if err = cmp.Or(err, k.sharer.unreadable); err != nil {
			problems = append(problems, fmt.Sprintf("the store has not given other nodes' latest usage (%v): ask again when it works", err))
		}
		k.sharer.Unlock()
	}
	if k.At != nil {
		k.log.Restore(k.At)
		k.log.Refresh()
		whole := k.adoptCounts()
		if problem := k.log.Problem(); problem != "" {
			problems = append(problems, problem)
		} else if !whole {
			problems = append(problems, "the saved usage is still being read: ask again in a moment")
		}
	}
	k.Enter(nowMilli())
	return problems
}

// Problem says why a restart would lose usage, or is empty.
func (k Kept) Problem() string {
	if k.At == nil {
		return ""
	}
	return k.log.Problem()
}

// Books are those of a config.
type Books []Kept

// Run enters, shares and saves until ctx ends.
func (books Books) Run(ctx context.Context) {
	for _, k := range books {
		k.maxKeys.Store(int64(k.MaxKeys))
		if k.At != nil {
			k.log.MoveTo(k.At)
		} else {
			k.owe(&k.unsaved) // to a storage or a store that a later config may have
		}
		if k.Fleet == nil {
			k.owe(&k.unshared)
		}
	}
	var working sync.WaitGroup
	defer working.Wait()
	ticker := time.NewTicker(sendEvery)
	defer ticker.Stop()
	for tick := 0; len(books) > 0 && ctx.Err() == nil; tick++ {
		for _, k := range books {
			k.tend(ctx, &working, tick%int(readEvery/sendEvery) == 0)
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

func (k Kept) tend(ctx context.Context, working *sync.WaitGroup, thorough bool) {
	k.Enter(nowMilli())
	k.adoptCounts()
	save := func() {
		if thorough && k.At != nil {
			k.log.Tend(ctx)
		}
	}
	// Each send packs the whole backlog, which grows while the store is down, so failed ones are repeated less often.
	if k.Fleet == nil || !thorough && (!k.owesFleet() || k.sharer.failing.Load()) || !k.sharer.TryLock() {
		save()
		return
	}
	working.Go(func() {
		// A process that starts reads the store before the storage, and so sends only what the store lacks.
		defer save()
		defer k.sharer.Unlock()
		// The rows stay in the backlog, and the limiter reports a store that is down.
		if thorough {
			_ = k.exchange(ctx, k.Fleet, time.Now())
		} else {
			_ = k.send(ctx, k.Fleet)
		}
	})
}

func (b *Book) owesFleet() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.unshared.all || b.unshared.noted > 0
}

// Flush shares and saves now, and waits a bounded time for that. check is as for [durable.Log.Flush].
func (books Books) Flush(check bool) {
	ctx, cancel := context.WithTimeout(context.Background(), lastSend)
	defer cancel()
	var working sync.WaitGroup
	for _, k := range books {
		k.Enter(nowMilli())
		k.adoptCounts()
		if k.At != nil {
			working.Go(func() { k.log.Flush(check) })
		}
		// Sending needs no cursor, and so no lock.
		if k.Fleet != nil {
			working.Go(func() { _ = k.send(ctx, k.Fleet) }) // the next config or start sends it from memory or storage
		}
	}
	working.Wait()
}

// Clean deletes the folders that limiters have left behind, soon and then every hour until
// ctx ends. pace outlives the config, so that reloads do not each search the storage.
func (books Books) Clean(ctx context.Context, storage *durable.Storage, pace *throttle.Throttle, log *slog.Logger) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(readEvery):
		}
		if !pace.Once(clock.Now(), time.Hour) {
			continue
		}
		if err := books.clean(ctx, storage, time.Now()); err != nil {
			log.Debug("the usage of removed limiters could not be cleared away", "error", err.Error())
		}
	}
}

// clean deletes a folder only once none of its periods is kept any more.
func (books Books) clean(ctx context.Context, storage *durable.Storage, now time.Time) error {
	names, err := storage.Folders(ctx, usageFolder)
	for _, name := range names {
		if !slices.ContainsFunc(books, func(k Kept) bool { return k.At != nil && k.folder == name }) {
			err = errors.Join(err, durable.DeleteIfEnded(ctx, storage, path.Join(usageFolder, name), format, func(r record) bool {
				h, _, _ := r.split() // the format has checked it
				return h.keepUntil <= now.UnixMilli()
			}))
		}
	}
	return err
}

// contents has the methods that only the log in storage calls.
type contents struct{ *Book }

func (b contents) Restore(read durable.Reader[record]) error {
	err := read(func(records []record) {
		if len(records) > 0 && !b.restored.Load() {
			b.hasHistory.Store(true)
		}
		b.merge(nowMilli(), records, &b.unshared)
	})
	if err == nil {
		b.restored.Store(true)
	}
	return err
}

func (b contents) Unsaved(all bool) iter.Seq[[]record] {
	return func(yield func([]record) bool) {
		if all {
			b.owe(&b.unsaved)
		}
		records, putBack := b.take(&b.unsaved)
		for r := range records {
			if !yield([]record{r}) {
				putBack()
				return
			}
		}
	}
}

func (b contents) Outdated(files durable.Size) bool {
	live := b.size()
	return files.Bytes > 2*live+slackBytes || live == 0 && files.Records > 0
}

func (b contents) Compact(read durable.Reader[record]) (iter.Seq[record], error) {
	return b.everything, b.Restore(read)
}
