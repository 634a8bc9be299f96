package caddymodule

import (
	"context"
	"errors"
	"hash/fnv"
	"io/fs"

	"github.com/caddyserver/certmagic"
)

const (
	overridesKey  = "guard/overrides.json"
	overridesLock = "guard_overrides"
)

// overrideStorage keeps the overrides in Caddy's storage, which other
// processes may share. A document's revision is a hash of it.
type overrideStorage struct{ storage certmagic.Storage }

func (s overrideStorage) Read(ctx context.Context, _ uint64) (doc []byte, revision uint64, err error) {
	doc, err = s.storage.Load(ctx, overridesKey)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, 0, nil
	}
	if err != nil {
		return nil, 0, err
	}
	hash := fnv.New64a()
	hash.Write(doc)
	return doc, max(hash.Sum64(), 1), nil
}

func (s overrideStorage) Swap(ctx context.Context, expect uint64, doc []byte) (swapped bool, err error) {
	if err := s.storage.Lock(ctx, overridesLock); err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, s.storage.Unlock(context.WithoutCancel(ctx), overridesLock)) }()
	if _, revision, err := s.Read(ctx, expect); err != nil || revision != expect {
		return false, err
	}
	return true, s.storage.Store(ctx, overridesKey, doc)
}

func (overrideStorage) Name() string { return "Caddy's storage" }

func (s overrideStorage) Location() string {
	if files, ok := s.storage.(*certmagic.FileStorage); ok {
		return files.Filename(overridesKey)
	}
	return "its key " + overridesKey
}
