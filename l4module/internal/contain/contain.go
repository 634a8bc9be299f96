// Package contain stops panics. caddy-l4 recovers none, so one in a matcher, a
// handler or their goroutines would end the process.
package contain

import (
	"fmt"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddyguard/caddy-guard/internal/throttle"
)

var lines throttle.Throttle

// Panic, when deferred, recovers and logs a panic, and then runs instead,
// which may be nil.
func Panic(instead func()) {
	cause := recover()
	if cause == nil {
		return
	}
	if omitted, ok := lines.Admit(time.Now().UnixNano(), 1); ok {
		caddy.Log().Named("guard").Error("internal fault on layer4",
			zap.Any("panic", cause), zap.Any("omitted", omitted), zap.Stack("stack"))
	}
	if instead != nil {
		instead()
	}
}

// Fault, when deferred, recovers a panic and leaves the logging to handle.
func Fault(handle func(cause error)) {
	if cause := recover(); cause != nil {
		handle(fmt.Errorf("panic: %v", cause))
	}
}
