package engine

import (
	"fmt"

	"github.com/caddyguard/caddy-guard/engine/internal/locator"
	"github.com/caddyguard/caddy-guard/engine/internal/pool"
)

const defaultLocator = "default"

// GeoLocator is a source of clients' locations.
type GeoLocator = locator.Config

func (e *Engine) addLocator(name string, config GeoLocator) error {
	err := firstError(CheckName(name), config.Check())
	if err == nil {
		e.locators[name], err = config.Open(e.files, e.expand, pool.Zero[locator.Lookups](e.leases, "lookups", name))
	}
	if err != nil {
		return config.Origin.Wrap(fmt.Sprintf("geo_locator %q", name), err)
	}
	return nil
}
