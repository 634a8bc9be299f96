package caddymodule

import (
	"os"
	"runtime/debug"
	"slices"
	"time"

	"github.com/tidwall/gjson"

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

// ReplayLogs runs the HTTP policies of a JSON config over access logs. host is
// for logs that have none. No app of the config is loaded, so nothing listens,
// connects or writes. It quiets Caddy's default log: it is for a command, not
// for a running server.
func ReplayLogs(configJSON []byte, logs []accesslog.Log, host string) (*LogReplay, error) {
	offline, err := loadOffline(configJSON, host, nil, func(config engine.Config) (*engine.Rehearsal, error) {
		return engine.NewRehearsal(config, expandAtLoad)
	})
	if err != nil {
		return nil, err
	}
	rehearsal, servers := offline.rehearsal, offline.servers
	defer rehearsal.Engine().Close()
	if rehearsal.Engine().BansEverywhere() {
		servers.Front = func(v *logwalk.Visit, _ string) bool { return rehearsal.Banned(new(loggedEvent(v, nil))) }
	}

	reader, err := accesslog.NewReader(logs, logOptions(configJSON))
	if err != nil {
		return nil, err
	}
	// The lines that wait to be sorted are most of the heap, and each collection looks at them all.
	if os.Getenv("GOGC") == "" {
		defer debug.SetGCPercent(debug.SetGCPercent(200))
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
