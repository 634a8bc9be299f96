package durable

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/garbage"
)

const (
	// mergedMark is in the name of a file that replaces others.
	mergedMark = "-merged."
	// readAttempts bounds the races that a reader may lose to a process that merges files.
	readAttempts = 5
)

var errNoValue = errors.New("it is listed, but has no content")

// folder is what one process knows of the files of a log. A file is never changed,
// and is deleted only once its records are in another. So processes share a folder
// without a lock, and may be killed at any point.
type folder[R ~string] struct {
	key    string
	format *Format[R]

	mu sync.Mutex
	// known has the files that this process has read or written.
	known map[string]file
	// unreadable says what is wrong with each file that is left alone.
	unreadable map[string]error
}

type file struct {
	Size
	// earlier means that it is in an earlier version of the format.
	earlier bool
}

func (f *folder[R]) knownFiles() map[string]file {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.known)
}

func (f *folder[R]) list(ctx context.Context, s *Storage) ([]string, error) {
	names, err := s.list(ctx, f.key)
	return slices.DeleteFunc(names, func(name string) bool { return path.Ext(name) != "."+f.format.Name || strings.Contains(name, "/") }), err
}

// load returns the records of a file. For one that cannot be decoded it notes why, and returns none.
func (f *folder[R]) load(ctx context.Context, s *Storage, name string) (records []R, about file, err error) {
	batch, err := s.load(ctx, path.Join(f.key, name))
	if err != nil {
		return nil, about, err
	}
	records, about.earlier, err = f.format.Decode(batch)
	f.mu.Lock()
	defer f.mu.Unlock()
	if delete(f.unreadable, name); err != nil {
		f.unreadable[name] = err
		return nil, file{}, nil
	}
	for _, r := range records {
		about.Size = Size{about.Records + 1, about.Bytes + len(r)}
	}
	return records, about, nil
}

// read passes the records of each file but the skipped ones to take, which must be
// safe for concurrent use. It returns the files that it could decode.
func (f *folder[R]) read(ctx context.Context, s *Storage, skipped map[string]file, take func([]R)) (map[string]file, error) {
	read := map[string]file{}
	var missing []string
	var job garbage.Job
	for attempt := range readAttempts {
		time.Sleep(time.Duration(attempt) * 50 * time.Millisecond)
		names, err := f.list(ctx, s)
		if err != nil {
			return nil, err
		}
		before := missing
		missing = nil
		if err := inParallel(slices.DeleteFunc(names, func(name string) bool { return read[name].Records+skipped[name].Records > 0 }), func(_ int, name string) error {
			records, about, err := f.load(ctx, s, name)
			take(records)
			job.Step()
			f.mu.Lock()
			defer f.mu.Unlock()
			if errors.Is(err, fs.ErrNotExist) {
				missing = append(missing, name)
				return nil
			} else if about.Records > 0 {
				read[name] = about
			}
			return err
		}); err != nil {
			return nil, err
		}
		// The Redis module lists a key before it has a value, and for good if its writer dies.
		slices.Sort(missing)
		if len(missing) == 0 || attempt == readAttempts-1 && slices.Equal(missing, before) {
			f.mu.Lock()
			defer f.mu.Unlock()
			for _, name := range missing {
				f.unreadable[name] = errNoValue
			}
			return read, nil
		}
	}
	return nil, errors.New("other writers keep replacing its files")
}

// write stores the pending records, or with more to come only those that fill a
// file. It returns the files that it made, and leaves the other records pending.
func (f *folder[R]) write(ctx context.Context, s *Storage, mark string, pending *[]R, more bool) (names []string, err error) {
	for len(*pending) > 0 {
		size := firstBatch(*pending)
		if more && size.Records == len(*pending) {
			return names, nil
		}
		// Names sort by their time.
		name := fmt.Sprintf("%016x-%.12s%s%s", time.Now().UnixMicro(), strings.ToLower(rand.Text()), mark, f.format.Name)
		if err := s.store(ctx, path.Join(f.key, name), f.format.Encode((*pending)[:size.Records])); err != nil {
			return names, err
		}
		f.mu.Lock()
		f.known[name] = file{Size: size}
		f.mu.Unlock()
		names, *pending = append(names, name), (*pending)[size.Records:]
	}
	*pending = nil
	return names, nil
}

// delete removes files, and leaves in names those that it could not.
func (f *folder[R]) delete(ctx context.Context, s *Storage, names *[]string) error {
	for ; len(*names) > 0; *names = (*names)[1:] {
		f.mu.Lock()
		delete(f.known, (*names)[0])
		f.mu.Unlock()
		if err := s.delete(ctx, path.Join(f.key, (*names)[0])); err != nil {
			return err
		}
	}
	return nil
}

// lostFiles forgets the files that are gone, and reports whether their records may
// be too. If trusting, it takes it that another process's later merge holds them.
// unknown reports a file that this process has neither read nor written.
func (f *folder[R]) lostFiles(ctx context.Context, s *Storage, trusting bool) (lost, unknown bool, err error) {
	before := f.knownFiles()
	names, err := f.list(ctx, s)
	if err != nil {
		return false, false, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	var mergedUpTo string
	for _, name := range names {
		isUnknown := f.known[name].Records == 0
		if unknown = unknown || isUnknown; trusting && isUnknown && strings.Contains(name, mergedMark) {
			mergedUpTo = name
		}
	}
	isGone := func(name string) bool { _, listed := slices.BinarySearch(names, name); return !listed }
	maps.DeleteFunc(f.unreadable, func(name string, _ error) bool { return isGone(name) })
	for name := range before {
		if f.known[name].Records > 0 && isGone(name) {
			delete(f.known, name)
			lost = lost || name > mergedUpTo
		}
	}
	return lost, unknown, nil
}

// damage describes the files that cannot be read, or is empty.
func (f *folder[R]) damage(s *Storage) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.unreadable) == 0 {
		return ""
	}
	name := slices.Min(slices.Collect(maps.Keys(f.unreadable)))
	fix := "delete it, or restore it and restart"
	if errors.Is(f.unreadable[name], errNewer) {
		fix = "upgrade this node, or delete it"
	}
	return fmt.Sprintf("the %s in %d of the files are left out; %s cannot be read, as %v: %s",
		f.format.Name, len(f.unreadable), s.location(f.key, name), f.unreadable[name], fix)
}

// DeleteIfEnded deletes a log in which every record has ended. It deletes all files
// or none, since a record that has ended may hide an older one.
func DeleteIfEnded[R ~string](ctx context.Context, s *Storage, key string, format *Format[R], ended func(R) bool) error {
	f := folder[R]{key: key, format: format, unreadable: map[string]error{}}
	names, err := f.list(ctx, s)
	if err != nil {
		return err
	}
	for _, name := range names {
		if records, _, err := f.load(ctx, s, name); len(records) == 0 || slices.ContainsFunc(records, func(r R) bool { return !ended(r) }) {
			return err
		}
	}
	return errors.Join(f.delete(ctx, s, &names), s.RemoveIfEmpty(ctx, key))
}

// ReaderOf reads a log that nobody keeps.
func ReaderOf[R ~string](ctx context.Context, s *Storage, key string, format *Format[R]) Reader[R] {
	return func(take func([]R)) error {
		f := folder[R]{key: key, format: format, unreadable: map[string]error{}}
		_, err := f.read(ctx, s, nil, take)
		return err
	}
}
