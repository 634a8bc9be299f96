// Package durable is the one way into Caddy's storage. It keeps a [Document],
// which is replaced whole, or a [Log] of records, to which each save adds a file.
//
// Storage modules differ from the file system and from each other, and any of them
// can hang. [Storage] hides that, so that no other package has to know.
package durable

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/internal/throttle"
)

const (
	// Patience is how long the storage may take to answer, and how long a start,
	// a stop or a first request waits for it.
	Patience = 10 * time.Second
	// maxValue fits in Consul's 512 KiB after its module has encoded and encrypted it.
	maxValue = 256 << 10
	// parallel is how many values are read at once.
	parallel = 8
	// maxProbes bounds the calls that pile up in a storage which heeds no deadline.
	maxProbes = 8
	// spareChecks is how many listings a second the file system gets beyond those that are due.
	// A few logs are then checked at each save, and thousands cost no more than remote ones.
	spareChecks = 64
)

// Backend is the part of Caddy's storage that this package uses.
type Backend interface {
	Load(ctx context.Context, key string) ([]byte, error)
	Store(ctx context.Context, key string, value []byte) error
	Delete(ctx context.Context, key string) error
	Exists(ctx context.Context, key string) bool
	List(ctx context.Context, folder string, recursive bool) ([]string, error)
	Lock(ctx context.Context, name string) error
	Unlock(ctx context.Context, name string) error
}

// fileSystem is the backend that keeps each key in a file.
type fileSystem interface{ Filename(key string) string }

// Storage is one config's backend. Once a call has gone unanswered for [Patience],
// all calls fail at once until a probe is answered. So a storage that hangs costs
// one wait, however many things are kept in it.
type Storage struct {
	backend Backend
	// files is nil for a remote backend, and root is then empty.
	files     fileSystem
	root      string
	answering atomic.Pointer[spell]
	probes    atomic.Int32
	probePace throttle.Throttle
	checkPace throttle.Throttle
}

// spell is a time in which the backend answers.
type spell struct {
	context.Context
	end context.CancelFunc
}

var errHangs = fmt.Errorf("the storage did not answer within %s", Patience)

// Open touches nothing. It returns nil for a nil backend.
func Open(backend Backend) *Storage {
	if backend == nil {
		return nil
	}
	s := &Storage{backend: backend}
	if s.files, _ = backend.(fileSystem); s.files != nil {
		s.root = s.files.Filename("guard")
	}
	s.beginSpell()
	return s
}

// isSame reports whether two configs are known to have one backend. other may be nil.
func (s *Storage) isSame(other *Storage) bool {
	return s == other || other != nil && s.root != "" && s.root == other.root
}

// hasSpareCheck reports whether a folder may be listed before it is due.
func (s *Storage) hasSpareCheck() bool {
	if s.files == nil {
		return false
	}
	_, ok := s.checkPace.Admit(clock.Now(), spareChecks)
	return ok
}

func (s *Storage) beginSpell() {
	ctx, end := context.WithCancel(context.Background())
	s.answering.Store(&spell{ctx, end})
}

func (s *Storage) probe() {
	if s.probes.Load() >= maxProbes || !s.probePace.Once(clock.Now(), Patience) {
		return
	}
	s.probes.Add(1)
	go func() {
		defer s.probes.Add(-1)
		ctx, cancel := context.WithTimeout(context.Background(), Patience)
		defer cancel()
		_, _ = s.backend.Load(ctx, "guard/probe") // an error is an answer too
		if ctx.Err() == nil && s.answering.Load().Err() != nil {
			s.beginSpell()
		}
	}()
}

// call runs an operation apart from its caller, since not every backend heeds a
// context. The operation is timed to its end even if the caller leaves.
func call[T any](ctx context.Context, s *Storage, patience time.Duration, operation func(context.Context) (T, error)) (none T, _ error) {
	current := s.answering.Load()
	if current.Err() != nil {
		s.probe()
		return none, errHangs
	} else if ctx.Err() != nil {
		return none, ctx.Err()
	}
	var value T
	done := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		defer context.AfterFunc(ctx, current.end)()
		var err error
		// A late answer is dropped, as some modules report a timeout as a missing key.
		if value, err = operation(ctx); ctx.Err() == nil {
			done <- err
		} else {
			current.end()
		}
	}()
	select {
	case err := <-done:
		return value, err
	case <-current.Done():
		s.probe()
		return none, errHangs
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

func (s *Storage) do(ctx context.Context, patience time.Duration, operation func(context.Context) error) error {
	_, err := call(ctx, s, patience, func(ctx context.Context) (struct{}, error) { return struct{}{}, operation(ctx) })
	return err
}

func (s *Storage) load(ctx context.Context, key string) ([]byte, error) {
	return call(ctx, s, Patience, func(ctx context.Context) ([]byte, error) { return s.backend.Load(ctx, key) })
}

// store allows a slow disk another second for each MiB.
func (s *Storage) store(ctx context.Context, key string, value []byte) error {
	return s.do(ctx, Patience+time.Duration(len(value)>>20)*time.Second, func(ctx context.Context) error { return s.backend.Store(ctx, key, value) })
}

func (s *Storage) delete(ctx context.Context, key string) error {
	err := s.do(ctx, Patience, func(ctx context.Context) error { return s.backend.Delete(ctx, key) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// list returns the sorted paths below a folder, from that folder on. It always asks
// for all levels: for one level, the S3 and GCS modules return none of its files.
func (s *Storage) list(ctx context.Context, folder string) ([]string, error) {
	keys, err := call(ctx, s, Patience, func(ctx context.Context) ([]string, error) {
		for {
			keys, err := s.backend.List(ctx, folder, true)
			if !errors.Is(err, fs.ErrNotExist) || ctx.Err() != nil {
				return keys, err
			}
			// On the file system, a file that is deleted meanwhile ends the walk.
			if s.files == nil || !s.backend.Exists(ctx, folder) {
				return nil, nil
			}
		}
	})
	var paths []string
	for _, key := range keys {
		// Modules add a prefix of their own, or the folder's neighbours. One reports a failure as an empty key.
		if _, below, found := strings.Cut("/"+key, "/"+folder+"/"); found && below != "" {
			paths = append(paths, below)
		} else if key == "" {
			err = errors.New("the storage could not list its keys")
		}
	}
	slices.Sort(paths)
	return paths, err
}

// Folders returns the names of the folders in a folder.
func (s *Storage) Folders(ctx context.Context, folder string) ([]string, error) {
	names, err := s.list(ctx, folder)
	for i := range names {
		names[i], _, _ = strings.Cut(names[i], "/")
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// RemoveIfEmpty removes a folder that has no key. Only the file system has such folders.
func (s *Storage) RemoveIfEmpty(ctx context.Context, folder string) error {
	if s.files == nil {
		return nil
	}
	if paths, err := s.list(ctx, folder); err != nil || len(paths) > 0 {
		return err
	}
	return s.delete(ctx, folder)
}

// Lock waits for a lock until ctx ends or the storage hangs. Some modules grant it to everyone.
func (s *Storage) Lock(ctx context.Context, name string) (_ func(), err error) {
	current := s.answering.Load()
	if current.Err() != nil {
		return nil, errHangs
	}
	// Some modules renew a lock only while its context lasts.
	held, release := context.WithCancel(context.Background())
	unlock := func() {
		defer release()
		_ = s.do(context.Background(), Patience, func(ctx context.Context) error { return s.backend.Unlock(ctx, name) }) // a lock that stays goes stale
	}
	done := make(chan error, 1)
	go func() { done <- s.backend.Lock(held, name) }()
	select {
	case err = <-done:
		if err == nil {
			return unlock, nil
		}
		release()
		return nil, err
	case <-current.Done():
		err = errHangs
	case <-ctx.Done():
		err = ctx.Err()
	}
	release()
	go func() {
		if <-done == nil {
			unlock()
		}
	}()
	return nil, err
}

// location says where a person finds a key.
func (s *Storage) location(key ...string) string {
	if s.files != nil {
		return s.files.Filename(path.Join(key...))
	}
	return path.Join(key...) + " of Caddy's storage"
}
