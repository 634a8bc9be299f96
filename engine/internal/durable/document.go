package durable

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"path"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/caddyguard/caddy-guard/internal/version"
)

// A document that is too large for one value of a remote backend is in parts. Its
// key then holds this line, with the version, a checksum that names the parts, and their number.
const partsLine = "caddy-guard parts %d %s %d\n"

// Document is one value of any size. Its content says which version of its format it has.
type Document struct {
	storage *Storage
	key     string
}

// Document touches nothing.
func (s *Storage) Document(key string) *Document { return &Document{s, key} }

// Name is for messages.
func (*Document) Name() string { return "Caddy's storage" }

// Location says where a person finds the document.
func (d *Document) Location() string { return d.storage.location(d.key) }

func (d *Document) partsIn(value []byte) (keys []string) {
	var written, count int
	var sum string
	if _, err := fmt.Fscanf(bytes.NewReader(value), partsLine, &written, &sum, &count); err != nil || written != version.Parts || count > 1<<16 {
		return nil
	}
	for i := range count {
		keys = append(keys, fmt.Sprintf("%s.parts/%s-%d", d.key, path.Base(sum), i))
	}
	return keys
}

// Load fails with [fs.ErrNotExist] if there is no document.
func (d *Document) Load(ctx context.Context) ([]byte, error) {
	value, err := d.storage.load(ctx, d.key)
	keys := d.partsIn(value)
	if keys == nil {
		return value, err
	}
	parts := make([][]byte, len(keys))
	if err := inParallel(keys, func(i int, key string) (err error) {
		parts[i], err = d.storage.load(ctx, key)
		return err
	}); err != nil {
		return nil, fmt.Errorf("a part of %s cannot be read: %s", d.Location(), err.Error())
	}
	return bytes.Join(parts, nil), nil
}

// Store replaces the document. A reader gets the old one or the new one, never a mix.
func (d *Document) Store(ctx context.Context, value []byte) error {
	if d.storage.files != nil {
		return d.storage.store(ctx, d.key, value)
	}
	whole := value
	if len(whole) > maxValue {
		value = fmt.Appendf(nil, partsLine, version.Parts, fmt.Sprintf("%.10x", sha256.Sum256(whole)), (len(whole)+maxValue-1)/maxValue)
	}
	if err := inParallel(d.partsIn(value), func(i int, key string) error {
		return d.storage.store(ctx, key, whole[i*maxValue:min((i+1)*maxValue, len(whole))])
	}); err != nil {
		return err
	}
	replaced, _ := d.storage.load(ctx, d.key) // at worst its parts stay until the document is deleted
	if err := d.storage.store(ctx, d.key, value); err != nil || bytes.Equal(replaced, value) {
		return err
	}
	return inParallel(d.partsIn(replaced), func(_ int, key string) error { return d.storage.delete(ctx, key) })
}

// Delete succeeds if there is no document.
func (d *Document) Delete(ctx context.Context) error {
	if err := d.storage.delete(ctx, d.key); err != nil {
		return err
	}
	parts, err := d.storage.list(ctx, d.key+".parts")
	return errors.Join(err, inParallel(parts, func(_ int, name string) error { return d.storage.delete(ctx, d.key+".parts/"+name) }))
}

// Read returns the document and its revision, which is zero if there is none.
func (d *Document) Read(ctx context.Context, _ uint64) (value []byte, revision uint64, err error) {
	if value, err = d.Load(ctx); errors.Is(err, fs.ErrNotExist) {
		return nil, 0, nil
	} else if err != nil {
		return nil, 0, err
	}
	hash := fnv.New64a()
	hash.Write(value)
	return value, max(hash.Sum64(), 1), nil
}

// Swap replaces the document if its revision is still the expected one. The lock
// of guard/overrides.json is guard_overrides.
func (d *Document) Swap(ctx context.Context, expect uint64, value []byte) (swapped bool, err error) {
	unlock, err := d.storage.Lock(ctx, strings.ReplaceAll(strings.TrimSuffix(d.key, path.Ext(d.key)), "/", "_"))
	if err != nil {
		return false, err
	}
	defer unlock()
	if _, revision, err := d.Read(ctx, expect); err != nil || revision != expect {
		return false, err
	}
	// A write that went on after its caller had left would do so without the lock.
	return true, d.Store(context.WithoutCancel(ctx), value)
}

func inParallel(keys []string, work func(i int, key string) error) error {
	var group errgroup.Group
	group.SetLimit(parallel)
	for i, key := range keys {
		group.Go(func() error { return work(i, key) })
	}
	return group.Wait()
}
