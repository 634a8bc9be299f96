package caddymodule

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/accesslog"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/logwalk"
	"github.com/caddyguard/caddy-guard/engine"
)

// replayAppKey holds, in a context, the app that an offline config attaches to.
type replayAppKey struct{}

// attachingApp is [LoadApp], except in an offline config.
func attachingApp(ctx caddy.Context) (*App, error) {
	if app, ok := ctx.Value(replayAppKey{}).(*App); ok {
		return app, nil
	}
	return LoadApp(ctx)
}

// offlineConfig is a config that is loaded for a replay or for cases. None of its
// apps is, so nothing listens or writes. Its engine must be closed.
type offlineConfig struct {
	rehearsal *engine.Rehearsal
	app       *App
	servers   *logwalk.App
}

// loadOffline takes the host of requests that have none, and the run that judges cases. Both are optional.
func loadOffline(configJSON []byte, host string, run *caseRun, rehearse func(engine.Config) (*engine.Rehearsal, error)) (*offlineConfig, error) {
	var config struct {
		Apps struct {
			Guard json.RawMessage `json:"guard"`
			HTTP  caddyhttp.App   `json:"http"`
		} `json:"apps"`
	}
	var definitions engine.Config
	err := json.Unmarshal(caddy.RemoveMetaFields(configJSON), &config)
	if err == nil && config.Apps.Guard != nil {
		err = caddy.StrictUnmarshalJSON(config.Apps.Guard, &definitions)
	}
	if err != nil {
		return nil, fmt.Errorf("decoding the config: %w", err)
	}
	// Matchers need a context with a config. This one has no app and no admin endpoint.
	ctx, err := caddy.ProvisionContext(&caddy.Config{Logging: &caddy.Logging{Logs: map[string]*caddy.CustomLog{
		caddy.DefaultLoggerName: {BaseLog: caddy.BaseLog{Level: "PANIC"}},
	}}})
	if err != nil {
		return nil, err
	}
	rehearsal, err := rehearse(definitions)
	if err != nil {
		return nil, err
	}
	r := &logReplayer{rehearsal: rehearsal, cases: run, lastSkipped: map[*engine.Policy]*accesslog.Record{}}
	r.loader = logwalk.Loader{Handler: r.loadHandler, Listener: r.loadListener, Cases: run != nil}
	for _, locator := range definitions.GeoLocators {
		if locator.Type == "header" {
			r.loader.GeoNeeds = []logwalk.Need{logwalk.Header("*")}
		}
	}
	app := &App{engine: rehearsal.Engine(), logger: zap.NewNop(), warned: map[serverWarning]bool{}}
	servers, err := r.loader.Load(ctx.WithValue(replayAppKey{}, app), &config.Apps.HTTP, host)
	if err == nil && len(app.engine.Policies()) == 0 {
		err = errors.New("the config has no policy for HTTP, such as an ip_acl or a rate_limit: add the policies to try")
	}
	if err != nil {
		app.engine.Close()
		return nil, err
	}
	return &offlineConfig{rehearsal, app, servers}, nil
}
