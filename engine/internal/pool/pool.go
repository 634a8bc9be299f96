// Package pool carries state from one config to the next. State is found by its class
// and its identity, so a config gets an earlier one's buckets, connections or counters
// exactly when it would have made the same ones.
package pool

import (
	"io"
	"sync"
)

// Pool shares state between the configs of one process by counting references.
type Pool interface {
	// Acquire returns the value under key, made by create if there is none.
	Acquire(key string, create func() (io.Closer, error)) (io.Closer, error)
	// Release drops one reference, and closes the value with the last.
	Release(key string)
}

// Leases are one config's references to pooled state.
type Leases struct {
	pool Pool
	mu   sync.Mutex
	held []string
}

// From returns empty leases on a pool. With a nil pool, nothing is shared with another config.
func From(pool Pool) *Leases {
	if pool == nil {
		pool = private{}
	}
	return &Leases{pool: pool}
}

type pooled[T any] struct {
	value *T
	close func(*T)
}

func (p *pooled[T]) Close() error {
	if p.close != nil {
		p.close(p.value)
	}
	return nil
}

// Acquire returns the state with this identity, which an earlier config may have made.
func Acquire[T any](l *Leases, class, identity string, create func() (*T, error), closeValue func(*T)) (*T, error) {
	key := class + "\x00" + identity
	entry, err := l.pool.Acquire(key, func() (io.Closer, error) {
		value, err := create()
		return &pooled[T]{value, closeValue}, err
	})
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held = append(l.held, key)
	return entry.(*pooled[T]).value, nil
}

// Memory is [Acquire] for state that cannot fail and needs no closing.
func Memory[T any](l *Leases, class, identity string, create func() *T) *T {
	value, _ := Acquire(l, class, identity, func() (*T, error) { return create(), nil }, nil)
	return value
}

// Zero is [Memory] for state that starts as its zero value.
func Zero[T any](l *Leases, class, identity string) *T {
	return Memory(l, class, identity, func() *T { return new(T) })
}

// ReleaseAll lets go of everything that was acquired.
func (l *Leases) ReleaseAll() {
	l.mu.Lock()
	held := l.held
	l.held = nil
	l.mu.Unlock()
	for _, key := range held {
		l.pool.Release(key)
	}
}

type private map[string]io.Closer

func (p private) Acquire(key string, create func() (io.Closer, error)) (io.Closer, error) {
	if value, ok := p[key]; ok {
		return value, nil
	}
	value, err := create()
	if err == nil {
		p[key] = value
	}
	return value, err
}

func (p private) Release(key string) {
	if value, ok := p[key]; ok {
		delete(p, key)
		_ = value.Close() // pooled.Close cannot fail
	}
}
