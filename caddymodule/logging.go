package caddymodule

import (
	"log/slog"
	"math"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
	"go.uber.org/zap/exp/zapslog"
	"go.uber.org/zap/zapcore"
)

// logHandler lets the engine, which logs through slog, write to a Caddy logger.
func logHandler(logger *zap.Logger) slog.Handler {
	const never = slog.Level(math.MaxInt)
	return zapslog.NewHandler(logger.Core(), zapslog.WithName("guard"), zapslog.AddStacktraceAt(never))
}

// currentCore writes to the default log of whichever config is loaded now.
// Pooled state needs it: a config's own log writers close with that config.
type currentCore struct{ fields []zapcore.Field }

func (currentCore) Enabled(level zapcore.Level) bool { return caddy.Log().Core().Enabled(level) }

func (c currentCore) With(fields []zapcore.Field) zapcore.Core {
	return currentCore{slices.Concat(c.fields, fields)}
}

func (c currentCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	return caddy.Log().Core().With(c.fields).Check(entry, checked)
}

func (c currentCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	return caddy.Log().Core().With(c.fields).Write(entry, fields)
}

func (currentCore) Sync() error { return caddy.Log().Sync() }
