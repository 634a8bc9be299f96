// Package admin serves the guard routes of Caddy's admin API.
package admin

import (
	"github.com/caddyserver/caddy/v2"

	"github.com/caddyguard/caddy-guard/caddymodule"
)

func init() { caddy.RegisterModule(api{}) }

type api struct{}

func (api) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "admin.api.guard", New: func() caddy.Module { return new(api) }}
}

// Provision registers the metrics, because after a failed reload /metrics
// serves the registry of a config whose guard app may never have loaded.
func (api) Provision(ctx caddy.Context) error { return caddymodule.RegisterMetrics(ctx) }

func (api) Routes() []caddy.AdminRoute { return nil }
