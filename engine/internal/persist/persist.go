// Package persist keeps limiters' counts in Caddy's storage, so that they survive a
// restart. A crash loses what came after the last save.
//
// Processes that share a storage each count by themselves. A record says what its
// writer has spent since its last one, so one that starts has the usage of all.
package persist

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/throttle"
)

const (
	countsFolder = "guard/counts"
	saveEvery    = 2 * time.Second
	cleanEvery   = time.Hour
)

// Keep changes nothing until the table is restored.
func Keep(identity string, buckets *limit.Buckets) *Table {
	t := &Table{buckets: buckets, key: folderOf(identity)}
	t.log = durable.NewLog(t.key, format, contents{t})
	return t
}

// folderOf is part of the stored format.
func folderOf(identity string) string {
	return fmt.Sprintf("%s/%.10x", countsFolder, sha256.Sum256([]byte(identity)))
}

// Close ends the saving.
func (t *Table) Close() { t.buckets.TrackChanges(false) }

// Kept is a table in one config's storage.
type Kept struct {
	*Table
	At *durable.Place
}

// Tables are those of a limiter or of a config.
type Tables []Kept

// Restore reads the saved counts, the first time that it is called. If that fails
// or takes long, the limiter serves without them, and they are added when they come.
func (tables Tables) Restore() {
	for _, t := range tables {
		t.restore()
	}
}

func (t Kept) restore() {
	t.tracked.Do(func() {
		t.logger, t.inUse = t.At.Log, t.buckets.Len() > 0
		t.buckets.TrackChanges(true)
	})
	t.log.Restore(t.At)
}

// Restored reports whether all saved counts are in their tables.
func (tables Tables) Restored() bool {
	return !slices.ContainsFunc(tables, func(t Kept) bool { return !t.restored.Load() })
}

// Problem says why counts would not survive a restart, or is empty.
func (tables Tables) Problem() string {
	for _, t := range tables {
		if problem := t.log.Problem(); problem != "" {
			return strings.ToUpper(problem[:1]) + problem[1:] + "."
		}
	}
	return ""
}

// begin works on all tables at once, so that their waits do not add up.
func (tables Tables) begin(work func(Kept)) (wait func()) {
	var working sync.WaitGroup
	for _, t := range tables {
		working.Go(func() { work(t) })
	}
	return working.Wait
}

// BeginRestore is [Tables.Restore] in the background.
func (tables Tables) BeginRestore() (wait func()) {
	return tables.begin(Kept.restore)
}

// Flush saves what has changed.
func (tables Tables) Flush() { tables.begin(func(t Kept) { t.log.Flush(false) })() }

// Run saves until ctx ends, and then once more. If no config follows, it first makes sure that no file has been lost.
func (tables Tables) Run(ctx context.Context, isLast func() bool) {
	for _, t := range tables {
		t.log.MoveTo(t.At)
	}
	for len(tables) > 0 && ctx.Err() == nil {
		for _, t := range tables {
			t.log.Tend(ctx)
		}
		pause(ctx)
	}
	check := isLast()
	tables.begin(func(t Kept) { t.log.Flush(check) })()
}

func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
	case <-time.After(saveEvery):
	}
	return ctx.Err() == nil
}

// Clean deletes the folders that limiters have left behind, soon and then every hour
// until ctx ends. pace outlives the config, so that reloads do not each search the storage.
func (tables Tables) Clean(ctx context.Context, storage *durable.Storage, pace *throttle.Throttle, log *slog.Logger) {
	for pause(ctx) {
		if !pace.Once(clock.Now(), cleanEvery) {
			continue
		}
		// No count is at risk, and a limiter reports a storage that fails it.
		if err := tables.clean(ctx, storage, time.Now().UnixMicro()); err != nil {
			log.Debug("the counts of removed limiters could not be cleared away", "error", err.Error())
		}
	}
}

// clean deletes a folder only once nothing in it counts any more, since a limiter
// that is not in this config may be in another node's, or come back.
func (tables Tables) clean(ctx context.Context, storage *durable.Storage, wall int64) error {
	names, err := storage.Folders(ctx, countsFolder)
	for _, name := range names {
		if key := path.Join(countsFolder, name); !slices.ContainsFunc(tables, func(t Kept) bool { return t.key == key }) && folderName.MatchString(name) {
			err = errors.Join(err, durable.DeleteIfEnded(ctx, storage, key, format, func(r record) bool {
				u, _ := r.update() // the format has checked it
				return u.Ended(u.algorithm, wall)
			}))
		}
	}
	return err
}

var folderName = regexp.MustCompile(`^[0-9a-f]{20}$`)

// CountKeys returns how many keys have saved counts under an identity, as far as they can be read.
func CountKeys(ctx context.Context, storage *durable.Storage, identity string) (keys int) {
	f, err := fold(durable.ReaderOf(ctx, storage, folderOf(identity), format), math.MaxInt64, time.Now().UnixMicro())
	if err != nil {
		return 0
	}
	for range drain(f.totals[:]) {
		keys++
	}
	return keys
}
