// Package storagetest has stand-ins for Caddy's storage modules. Each behaves as the
// source of its module reads, where that differs from the file system.
package storagetest

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
)

// Module names a behaviour.
type Module string

const (
	// Plain keeps to Caddy's contract.
	Plain Module = ""
	// S3 is ss098/certmagic-s3. It lists by a plain prefix, starts each key with a
	// slash, reports a failure as an empty key or a missing one, and locks nothing.
	S3 Module = "s3"
	// GenericS3 is techknowlogick/certmagic-s3, which lists all levels whatever it is asked.
	GenericS3 Module = "generic_s3"
	// GCS is grafana/certmagic-gcs. It lists by a plain prefix and leaves out folders,
	// and fails to delete a missing key.
	GCS Module = "gcs"
	// Redis is pberkel/caddy-storage-redis. It reports a failed load as a missing key.
	// The stand-in also takes a value of over 4 MiB and then cannot load it.
	Redis Module = "redis"
	// Consul is pteich/caddy-tlsconsul. It lists by a plain prefix, fails to list or
	// delete what is missing, and takes 512 KiB after base64.
	Consul Module = "consul"
)

// Modules lists every behaviour.
var Modules = []Module{Plain, S3, GenericS3, GCS, Redis, Consul}

// Values is where a [Storage] keeps its keys. The storage calls one method at a time.
type Values interface {
	Keys() []string
	Get(key string) (value []byte, found bool)
	Put(key string, value []byte)
	Remove(key string)
}

type memory map[string][]byte

func (m memory) Keys() []string                { return slices.Sorted(maps.Keys(m)) }
func (m memory) Get(key string) ([]byte, bool) { value, found := m[key]; return value, found }
func (m memory) Put(key string, value []byte)  { m[key] = slices.Clone(value) }
func (m memory) Remove(key string)             { delete(m, key) }

// Fault comes before each call, such as "Load" of a key. It may block, and its error fails the call.
type Fault func(call, key string) error

// Storage is safe for concurrent use.
type Storage struct {
	module Module
	mu     sync.Mutex
	values Values
	fault  Fault
	locks  map[string]chan struct{}
}

// New returns a storage in memory.
func New(module Module) *Storage { return Over(module, memory{}) }

// Over returns a storage of these values.
func Over(module Module, values Values) *Storage {
	return &Storage{module: module, values: values, locks: map[string]chan struct{}{}}
}

// SetFault replaces the fault, which may be nil.
func (s *Storage) SetFault(fault Fault) { s.With(func(Values) { s.fault = fault }) }

// Fail makes every call fail, or with nil, work again.
func (s *Storage) Fail(err error) { s.SetFault(func(string, string) error { return err }) }

// With reaches the values behind the module's back.
func (s *Storage) With(use func(Values)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	use(s.values)
}

// Put stores a value behind the module's back.
func (s *Storage) Put(key, value string) *Storage {
	s.With(func(v Values) { v.Put(key, []byte(value)) })
	return s
}

// All returns every key with its value.
func (s *Storage) All() map[string]string {
	all := map[string]string{}
	s.With(func(v Values) {
		for _, key := range v.Keys() {
			value, _ := v.Get(key)
			all[key] = string(value)
		}
	})
	return all
}

// Clear deletes every key.
func (s *Storage) Clear() {
	s.With(func(v Values) {
		for _, key := range v.Keys() {
			v.Remove(key)
		}
	})
}

func (s *Storage) call(name, key string, work func(Values) error) (err error) {
	var fault Fault
	s.With(func(Values) { fault = s.fault })
	if fault != nil {
		if err := fault(name, key); err != nil {
			return err
		}
	}
	s.With(func(v Values) { err = work(v) })
	return err
}

// Load implements Caddy's storage, as the methods below do.
func (s *Storage) Load(_ context.Context, key string) (value []byte, err error) {
	err = s.call("Load", key, func(v Values) error {
		var found bool
		if value, found = v.Get(key); !found {
			return fs.ErrNotExist
		}
		return nil
	})
	switch {
	case err != nil && (s.module == S3 || s.module == Redis):
		return nil, fs.ErrNotExist
	case s.module == Redis && len(value) > 4<<20:
		return nil, errors.New("the value is too large")
	}
	return value, err
}

// Store puts a value.
func (s *Storage) Store(_ context.Context, key string, value []byte) error {
	return s.call("Store", key, func(v Values) error {
		if s.module == Consul && len(value)*4/3 > 512<<10 {
			return errors.New("413 request body too large")
		}
		v.Put(key, value)
		return nil
	})
}

// Delete removes one key, and never a folder.
func (s *Storage) Delete(_ context.Context, key string) error {
	return s.call("Delete", key, func(v Values) error {
		if _, found := v.Get(key); !found && (s.module == GCS || s.module == Consul) {
			return fs.ErrNotExist
		}
		v.Remove(key)
		return nil
	})
}

// Exists is false for a folder.
func (s *Storage) Exists(ctx context.Context, key string) bool {
	_, err := s.Load(ctx, key)
	return err == nil
}

// List is where the modules differ most.
func (s *Storage) List(_ context.Context, folder string, recursive bool) (keys []string, err error) {
	prefix := folder + "/"
	if s.module == S3 || s.module == GCS || s.module == Consul {
		prefix = folder
	}
	err = s.call("List", folder, func(v Values) error {
		for _, key := range v.Keys() {
			rest, found := strings.CutPrefix(key, prefix)
			if s.module == Consul {
				rest = strings.TrimPrefix(rest, "/")
			}
			first, _, deeper := strings.Cut(rest, "/")
			switch {
			case !found:
			case recursive || !deeper || s.module == GenericS3:
				keys = append(keys, key)
			case s.module == S3:
				keys = append(keys, prefix+first+"/")
			case s.module != GCS:
				keys = append(keys, path.Join(folder, first))
			}
		}
		if keys == nil && (s.module == Plain || s.module == Consul) {
			return fs.ErrNotExist
		}
		return nil
	})
	if s.module == S3 && err != nil {
		return []string{""}, nil
	} else if s.module == S3 {
		for i := range keys {
			keys[i] = "/" + keys[i]
		}
	}
	return slices.Compact(keys), err
}

// Lock waits for its turn within this process.
func (s *Storage) Lock(ctx context.Context, name string) error {
	var turn chan struct{}
	if err := s.call("Lock", name, func(Values) error {
		if s.locks[name] == nil {
			s.locks[name] = make(chan struct{}, 1)
		}
		turn = s.locks[name]
		return nil
	}); err != nil || s.module == S3 {
		return err
	}
	select {
	case turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Unlock heeds no fault, as if the lock had gone stale.
func (s *Storage) Unlock(_ context.Context, name string) error {
	s.With(func(Values) {
		select {
		case <-s.locks[name]:
		default:
		}
	})
	return nil
}
