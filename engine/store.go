package engine

import (
	"fmt"
	"maps"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/internal/redisstore"
)

// defaultStore is the store that shares overrides and `distributed` zones.
const defaultStore = "default"

// Store is a Redis or Valkey server, Sentinel group or Cluster.
type Store = redisstore.Config

func (e *Engine) addStore(name string, config Store) error {
	err := firstError(CheckName(name), config.Check())
	if err == nil {
		e.stores[name], err = config.Open(name, e.leases, e.expand, e.host.ProcessLog)
	}
	if err != nil {
		return config.Origin.Wrap(fmt.Sprintf("store %q", name), err)
	}
	return nil
}

func (e *Engine) storeNamed(name string) (*redisstore.Store, error) {
	found, ok := e.stores[name]
	if !ok {
		return nil, fmt.Errorf("store: %w", undefined("store", name, slices.Collect(maps.Keys(e.stores))))
	}
	return found, nil
}
