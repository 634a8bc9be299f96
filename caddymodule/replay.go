package caddymodule

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/tidwall/gjson"
	"go.uber.org/zap"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/accesslog"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/logwalk"
	"github.com/caddyguard/caddy-guard/engine"
	"github.com/caddyguard/caddy-guard/engine/api"
)

// LogReplay is what a config would have refused of the requests in some logs.
type LogReplay struct {
	api.OfflineReplay
	accesslog.Stats
	logwalk.Unmatched
}

// replayAppKey holds, in a context, the app that an offline replay attaches to.
type replayAppKey struct{}

// attachingApp is [LoadApp], except in an offline replay.
func attachingApp(ctx caddy.Context) (*App, error) {
	if app, ok := ctx.Value(replayAppKey{}).(*App); ok {
		return app, nil
	}
	return LoadApp(ctx)
}

// ReplayLogs runs the HTTP policies of a JSON config over access logs. host is
// for logs that have none. No app of the config is loaded, so nothing listens,
// connects or writes. It quiets Caddy's default log: it is for a command, not
// for a running server.
func ReplayLogs(configJSON []byte, logs []accesslog.Log, host string) (*LogReplay, error) {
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
	rehearsal, err := engine.NewRehearsal(definitions, expandAtLoad)
	if err != nil {
		return nil, err
	}
	defer rehearsal.Engine().Close()
	servers, err := loadForReplay(rehearsal, definitions, &config.Apps.HTTP, host)
	if err != nil {
		return nil, err
	}
	if len(rehearsal.Engine().Policies()) == 0 {
		return nil, errors.New("the config has no ip_acl, geo_acl, rate_limit or abuse_defense for HTTP: add the policies to try")
	}

	reader, err := accesslog.NewReader(logs, logOptions(configJSON))
	if err != nil {
		return nil, err
	}
	reader.Each(func(record *accesslog.Record) {
		rehearsal.Begin(record.Start)
		servers.Serve(record)
	})
	replay := &LogReplay{rehearsal.Report(), reader.Stats, servers.Unmatched}
	replay.Notes = append(replay.Notes, slices.Concat(reader.Notes(), servers.Notes())...)
	if gjson.GetBytes(configJSON, "apps.layer4").Exists() {
		replay.Notes = append(replay.Notes, "Policies in the layer4 app were not replayed: an access log has no layer4 traffic.")
	}
	return replay, nil
}

func loadForReplay(rehearsal *engine.Rehearsal, definitions engine.Config, config *caddyhttp.App, host string) (*logwalk.App, error) {
	// Matchers need a context with a config. This one has no app and no admin endpoint.
	ctx, err := caddy.ProvisionContext(&caddy.Config{Logging: &caddy.Logging{Logs: map[string]*caddy.CustomLog{
		caddy.DefaultLoggerName: {BaseLog: caddy.BaseLog{Level: "PANIC"}},
	}}})
	if err != nil {
		return nil, err
	}
	r := &logReplayer{rehearsal: rehearsal, lastSkipped: map[*engine.Policy]*accesslog.Record{}}
	r.loader = logwalk.Loader{Handler: r.loadHandler, Listener: r.loadListener}
	for _, locator := range definitions.GeoLocators {
		if locator.Type == "header" {
			r.loader.GeoNeeds = []logwalk.Need{logwalk.Header("*")}
		}
	}
	app := &App{engine: rehearsal.Engine(), logger: zap.NewNop(), warned: map[serverWarning]bool{}}
	servers, err := r.loader.Load(ctx.WithValue(replayAppKey{}, app), config, host)
	if err == nil && app.engine.BansEverywhere() {
		servers.Front = func(v *logwalk.Visit, _ string) bool { return rehearsal.Banned(new(loggedEvent(v, nil))) }
	}
	return servers, err
}

var durationFormats = map[string]time.Duration{
	"ns": time.Nanosecond, "nano": time.Nanosecond, "nanos": time.Nanosecond,
	"ms": time.Millisecond, "milli": time.Millisecond, "millis": time.Millisecond,
}

// logOptions reads how the config's own logs are encoded.
func logOptions(configJSON []byte) (options accesslog.Options) {
	units := map[time.Duration]bool{}
	gjson.GetBytes(configJSON, "logging.logs").ForEach(func(_, log gjson.Result) bool {
		for encoder := log.Get("encoder"); encoder.Exists(); encoder = encoder.Get("wrap") {
			if key := encoder.Get("time_key").Str; key != "" {
				options.TimeKeys = append(options.TimeKeys, key)
			}
			// A named format is no layout, and parses nothing.
			if layout := encoder.Get("time_format").Str; layout != "" {
				options.TimeLayouts = append(options.TimeLayouts, layout)
			}
			if encoder.Get("time_local").Bool() {
				options.Zone = time.Local
			}
			if unit := durationFormats[encoder.Get("duration_format").Str]; unit != 0 {
				options.DurationUnit, units[unit] = unit, true
			}
		}
		return true
	})
	if len(units) > 1 {
		options.DurationUnit = 0
	}
	return options
}
