package fetch

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"path"
	"regexp"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/durable"
)

const (
	// SweepInterval is how often a running config must call [Sweep].
	SweepInterval = 24 * time.Hour
	// keepUnused is how long a config that is rolled back still finds its copy.
	keepUnused = 35 * 24 * time.Hour
	markName   = "unused.json"
)

var validID = regexp.MustCompile(`^[0-9a-f]{32}$`)

// unusedMark says since when no config has claimed a request.
type unusedMark struct {
	Version int       `json:"version"`
	Since   time.Time `json:"since"`
}

// Sweep removes the stored values of requests that no config has named for
// keepUnused. Configs that share a storage know nothing of each other, so each
// marks what it does not name and unmarks what it does. The age of a copy says
// nothing: it may be in use with `refresh off`, or through a publisher's outage.
func Sweep(ctx context.Context, storage *durable.Storage, named []Request, now time.Time) (removed int, err error) {
	var unnamed []string
	// Most servers have no copy, and need no warning of a storage that they do not use.
	stored, _ := storage.Folders(ctx, sourcesFolder)
	ids := make(map[string]bool, len(named))
	for _, request := range named {
		ids[request.ID()] = true
	}
	for _, id := range stored {
		switch {
		case ids[id]:
			err = cmp.Or(err, unmark(ctx, storage, path.Join(sourcesFolder, id)))
		case validID.MatchString(id):
			unnamed = append(unnamed, path.Join(sourcesFolder, id))
		}
	}
	for _, folder := range unnamed {
		gone, failure := markOrRemove(ctx, storage, folder, now)
		if err = cmp.Or(err, failure); gone {
			removed++
		}
	}
	return removed, err
}

// unmark reads first, so that a storage with nothing unused is never written.
func unmark(ctx context.Context, storage *durable.Storage, folder string) error {
	document := storage.Document(path.Join(folder, markName))
	_, err := document.Load(ctx)
	if err == nil {
		err = document.Delete(ctx)
	}
	return unlessMissing(err)
}

func markOrRemove(ctx context.Context, storage *durable.Storage, folder string, now time.Time) (removed bool, err error) {
	document := storage.Document(path.Join(folder, markName))
	value, err := document.Load(ctx)
	// A config that has been replaced must not mark what the next one names.
	if err := cmp.Or(unlessMissing(err), ctx.Err()); err != nil {
		return false, err
	}
	var mark unusedMark
	err = json.Unmarshal(value, &mark)
	switch {
	case mark.Version > storedVersion:
		return false, nil
	case err != nil || mark.Since.IsZero():
		value, _ = json.Marshal(unusedMark{storedVersion, now.UTC()}) // its fields always encode
		return false, document.Store(ctx, value)
	case now.Sub(mark.Since) < keepUnused:
		return false, nil
	}
	// The state goes first, since without its copy it would keep the answer from being
	// stored again. The mark goes last, so that a removal that is cut short is resumed.
	for _, name := range []string{"state.json", "copy", markName} {
		if err := storage.Document(path.Join(folder, name)).Delete(ctx); err != nil {
			return false, err
		}
	}
	return true, storage.RemoveIfEmpty(ctx, folder)
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
