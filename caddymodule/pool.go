package caddymodule

import (
	"io"

	"github.com/caddyserver/caddy/v2"
)

// statePool carries buckets, counters and store clients across reloads.
var statePool = usagePool{caddy.NewUsagePool()}

// usagePool lends Caddy's pool to the engine, which imports no Caddy.
type usagePool struct{ pool *caddy.UsagePool }

type destructible struct{ io.Closer }

func (d destructible) Destruct() error { return d.Close() }

func (p usagePool) Acquire(key string, create func() (io.Closer, error)) (io.Closer, error) {
	value, _, err := p.pool.LoadOrNew(key, func() (caddy.Destructor, error) {
		created, err := create()
		return destructible{created}, err
	})
	if err != nil {
		return nil, err
	}
	return value.(destructible).Closer, nil
}

func (p usagePool) Release(key string) {
	_, _ = p.pool.Delete(key) // the engine's state closes without error
}
