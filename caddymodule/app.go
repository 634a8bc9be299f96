// Package caddymodule registers the guard app, the HTTP handlers and matchers,
// and the listener wrapper with Caddy. It builds events from requests and
// renders the engine's decisions; it decides nothing itself.
package caddymodule

import (
	"cmp"
	"fmt"
	"log/slog"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/pace"
	"github.com/caddyguard/caddy-guard/engine"
)

func init() { caddy.RegisterModule(new(App)) }

// App holds the policies, locators and stores that are defined by name. It is
// loaded with an empty config when only inline policies are used.
type App struct {
	engine.Config

	engine *engine.Engine
	logger *zap.Logger
	events *eventQueue
	fronts serverFronts
	// listening is set at the start, if the kernel is to drop banned peers there.
	listening []caddy.NetworkAddress
	// warned keeps each warning about a server to one line a load.
	warned map[serverWarning]bool
	// lastGuard is the handler that was loaded last, and lastLabel its place.
	lastGuard *guard
	lastLabel string
}

type serverWarning struct {
	server *caddyhttp.Server
	text   string
}

// CaddyModule implements [caddy.Module].
func (*App) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "guard", New: func() caddy.Module { return new(App) }}
}

// Provision compiles the config.
func (app *App) Provision(ctx caddy.Context) (err error) {
	app.logger = ctx.Logger()
	app.warned = map[serverWarning]bool{}
	if app.events, err = newEventQueue(ctx); err != nil {
		return err
	}
	app.engine, err = engine.New(app.Config, engine.Host{
		Log:        slog.New(logHandler(app.logger)),
		ProcessLog: slog.New(logHandler(zap.New(currentCore{}))),
		Pool:       statePool,
		Expand:     expandAtLoad,
		OnCrossing: app.events.crossing,
		OnBan:      app.events.ban,
		IsProxy:    app.fronts.isProxy,
		Proxies:    app.fronts.allProxies,
		Sockets:    func() []engine.Socket { return socketsAt(app.listening) },
		Exiting:    caddy.Exiting,
		Storage:    ctx.Storage(),
		Offline:    host.Validating(),
		// Caddy forgets its config before it stops it, which may be just after the load.
		Committed: func() bool { return ActiveApp() == app || caddy.Exiting() },
	})
	if err != nil {
		return err
	}
	if err := RegisterMetrics(ctx); err != nil {
		return err
	}
	if app.PaceRefusals == nil || *app.PaceRefusals {
		app.fronts.pacing = pace.NewHandler(app.logger)
		if err := app.events.app.On("stopping", app.fronts.pacing); err != nil {
			return err
		}
	}
	// This comes last, since it may load the HTTP app, whose handlers use this one.
	app.fronts.loadingHTTP = true
	if app.fronts.http, err = host.HTTPApp(ctx); err != nil {
		return err
	}
	app.fronts.loadingHTTP, app.fronts.covered = false, map[*caddyhttp.Server]bool{}
	return app.fronts.cover(app.engine)
}

// Start implements [caddy.App].
func (app *App) Start() (err error) {
	if err := cmp.Or(app.fronts.check(), app.engine.CheckSuccession()); err != nil {
		return err
	}
	if app.NFTables {
		if app.listening, err = app.fronts.listenAddresses(app.events.ctx); err != nil {
			return err
		}
	}
	runningLogs.add(app.logger)
	app.engine.WarnOfIdlePolicies()
	app.events.start()
	app.engine.Start()
	return nil
}

// Stop implements [caddy.App].
func (app *App) Stop() error {
	app.fronts.pacing.Stop()
	app.engine.Stop()
	return nil
}

// Cleanup lets go of the state that the next config has not taken over.
func (app *App) Cleanup() error {
	if app.engine != nil {
		if host.Validated(app.events.ctx) {
			app.engine.WarnOfIdlePolicies() // `caddy validate` starts no app
		}
		app.engine.Close()
	}
	// An open request or connection keeps this config's modules alive.
	app.Config, app.warned = engine.Config{}, nil
	runningLogs.remove(app.logger)
	return nil
}

// Engine returns the compiled config.
func (app *App) Engine() *engine.Engine { return app.engine }

// LoadApp returns the guard app of the config that is being provisioned.
func LoadApp(ctx caddy.Context) (*App, error) {
	app, err := ctx.App("guard")
	if err != nil {
		return nil, err
	}
	return app.(*App), nil
}

// ActiveApp returns the guard app of the running config, or nil. After a
// failed reload the admin endpoint belongs to the failed config, so what it
// serves must ask anew each time.
func ActiveApp() *App {
	app, err := caddy.ActiveContext().AppIfConfigured("guard")
	if err != nil {
		return nil
	}
	return app.(*App)
}

// expandAtLoad resolves global placeholders such as {env.NAME} and {file.PATH}.
// Errors name the placeholder, never the text around it, which may be a secret.
func expandAtLoad(text string) (string, error) {
	var empty string
	global, checked := caddy.NewReplacer(), caddy.NewEmptyReplacer()
	checked.Map(func(key string) (any, bool) {
		value, known := global.GetString(key)
		if known && value == "" {
			empty = key
		}
		return value, known
	})
	expanded := checked.ReplaceKnown(text, "")
	if empty != "" {
		return "", fmt.Errorf("the placeholder {%s} is empty: set it in Caddy's environment, or remove it", empty)
	}
	return expanded, nil
}

var (
	_ caddy.App          = (*App)(nil)
	_ caddy.Provisioner  = (*App)(nil)
	_ caddy.CleanerUpper = (*App)(nil)
)
