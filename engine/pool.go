package engine

import (
	"fmt"
	"io"
)

// Pool shares state between the configs of one process by counting references.
type Pool interface {
	// Acquire returns the value under key, made by create if there is none.
	Acquire(key string, create func() (io.Closer, error)) (io.Closer, error)
	// Release drops one reference, and closes the value with the last.
	Release(key string)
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

// acquire returns the state with this identity, which an earlier config may
// have made.
func acquire[T any](e *Engine, class, identity string, create func() (*T, error), closeValue func(*T)) (*T, error) {
	key := fmt.Sprintf("%s\x00%s", class, identity)
	entry, err := e.host.Pool.Acquire(key, func() (io.Closer, error) {
		value, err := create()
		return &pooled[T]{value, closeValue}, err
	})
	if err != nil {
		return nil, err
	}
	e.heldMu.Lock()
	e.held = append(e.held, key)
	e.heldMu.Unlock()
	return entry.(*pooled[T]).value, nil
}

// acquireMemory is acquire for state that cannot fail and needs no closing.
func acquireMemory[T any](e *Engine, class, identity string, create func() *T) *T {
	value, _ := acquire(e, class, identity, func() (*T, error) { return create(), nil }, nil)
	return value
}

func acquireZero[T any](e *Engine, class, identity string) *T {
	return acquireMemory(e, class, identity, func() *T { return new(T) })
}

func (e *Engine) releaseAll() {
	e.heldMu.Lock()
	held := e.held
	e.held = nil
	e.heldMu.Unlock()
	for _, key := range held {
		e.host.Pool.Release(key)
	}
}

// privatePool serves an engine that shares nothing with another.
type privatePool map[string]io.Closer

func (p privatePool) Acquire(key string, create func() (io.Closer, error)) (io.Closer, error) {
	if value, ok := p[key]; ok {
		return value, nil
	}
	value, err := create()
	if err == nil {
		p[key] = value
	}
	return value, err
}

func (p privatePool) Release(key string) {
	if value, ok := p[key]; ok {
		delete(p, key)
		_ = value.Close() // pooled.Close cannot fail
	}
}
